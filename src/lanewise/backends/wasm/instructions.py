"""Lowerings for the ops that LLVM would turn into calls of a C library, or do lane by lane."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from lanewise.extend import Constant, Emitter, Lowering, Op, OpKind, core, operations, simd, types

FMA = "fma_of_bits"
_BYTE_LANES = 16


def _like(out: Emitter, op: Op, element: Any) -> str:
    return out.type(types.shaped_like(op.result.type, element))


def _fma_of_singles(out: Emitter, op: Op) -> str:
    """The product is exact in float64, and a sum that is rounded to odd can be rounded again."""
    wide, bits, test = (_like(out, op, each) for each in (types.F64, types.I64, types.BOOL))

    def do(how: str, left: str, right: Any) -> str:
        kind = types.F64 if how[0] == "f" else types.I64
        if not isinstance(right, str):
            right = out.literal(types.shaped_like(op.result.type, kind), right)
        return out.emit(f"{how} {_like(out, op, kind)} {left}, {right}")

    a, b, c = (out.emit(f"fpext {out.typed(value)} to {wide}") for value in op.operands)
    product = do("fmul", a, b)
    total = do("fadd", product, c)
    share = do("fsub", total, product)
    error = do("fadd", do("fsub", product, do("fsub", total, share)), do("fsub", c, share))
    own, other = (out.emit(f"bitcast {wide} {each} to {bits}") for each in (total, error))
    odd = do("or", do("sub", own, do("lshr", do("xor", own, other), 63)), 1)
    chosen = out.emit(f"select {test} {do('fcmp one', error, 0.0)}, {bits} {odd}, {bits} {own}")
    rounded = out.emit(f"bitcast {bits} {chosen} to {wide}")
    return out.emit(f"fptrunc {wide} {rounded} to {out.type(op.result.type)}")


def _fma(out: Emitter, op: Op) -> str:
    to, bits = op.result.type, _like(out, op, types.I64)
    if to.bits == 32:
        return _fma_of_singles(out, op)
    out.top_level[FMA] = ""
    operands = [out.emit(f"bitcast {out.typed(value)} to {bits}") for value in op.operands]

    def call(arguments: list[str]) -> str:
        return out.emit(f"call i64 @{FMA}({', '.join(f'i64 {each}' for each in arguments)})")

    if isinstance(to, types.Vector):
        result = "poison"
        for lane in range(to.lanes):
            # The function branches on its arguments, and those of an idle lane may be undefined.
            items = (out.emit(f"extractelement {bits} {each}, i32 {lane}") for each in operands)
            item = call([out.emit(f"freeze i64 {each}") for each in items])
            result = out.emit(f"insertelement {bits} {result}, i64 {item}, i32 {lane}")
    else:
        result = call(operands)
    return out.emit(f"bitcast {bits} {result} to {out.type(to)}")


def _for(applies: Callable[[Op], bool], lowering: Lowering) -> Lowering:
    """`lowering` where it applies, and elsewhere the usual one."""

    def lower(out: Emitter, op: Op) -> Any:
        return (lowering if applies(op) else operations.COMMON[op.kind])(out, op)

    return lower


def _extreme(out: Emitter, op: Op) -> str:
    """WebAssembly's own minimum and maximum give NaN if either argument is."""
    (left, right), test = op.operands, _like(out, op, types.BOOL)
    order = "olt" if op.kind is core.MINIMUM else "ogt"
    beats = out.emit(f"fcmp {order} {out.typed(right)}, {out.name(left)}")
    best = out.emit(f"select {test} {beats}, {out.typed(right, left)}")
    missing = out.emit(f"fcmp uno {out.typed(left)}, {out.name(left)}")
    return out.emit(f"select {test} {missing}, {out.typed(right)}, {out.type(left.type)} {best}")


def _saturate(out: Emitter, op: Op) -> str:
    (value,), to = op.operands, op.result.type
    name = f"llvm.fpto{'s' if to.kind == 'i' else 'u'}i.sat.{out.suffix(to)}"
    return out.emit(f"call {out.type(to)} @{name}.{out.suffix(value.type)}({out.typed(value)})")


def _is_float(op: Op) -> bool:
    return op.result.type.kind == "f"


def _truncates(op: Op) -> bool:
    to = op.result.type
    return op.operands[0].type.kind == "f" and to.kind in "iu" and to.bits >= 32


def _is_consecutive(op: Op) -> bool:
    return not isinstance(op.operands[0].type, types.Vector)


def _load_whole(out: Emitter, op: Op) -> str:
    """Memory has no holes, and some lane is active, so reading the idle lanes too cannot trap."""
    # LLVM may assume nothing about the object that a volatile load reads.
    return out.emit(
        f"load volatile {out.type(op.result.type)}, {out.typed(op.operands[0])}, align 1"
    )


def _is_of_a_warp(op: Op) -> bool:
    mask: Any = op.operands[0].type
    return bool(mask.lanes > _BYTE_LANES)


def _mask_bits(out: Emitter, op: Op) -> str:
    """LLVM fails an assertion on some masks that are wider than a register."""
    (mask,), result = op.operands, "0"
    for start in (0, _BYTE_LANES):
        lanes = Constant(
            types.Vector(types.I32, _BYTE_LANES), (*range(start, start + _BYTE_LANES),)
        )
        part = out.emit(f"shufflevector {out.typed(mask, mask, lanes)}")
        wide = out.emit(f"sext <16 x i1> {part} to <16 x i8>")
        bits = out.emit(f"call i32 @llvm.wasm.bitmask.v16i8(<16 x i8> {wide})")
        result = out.emit(f"or i32 {result}, {out.emit(f'shl i32 {bits}, {start}')}")
    return result


LOWERINGS: dict[OpKind, Lowering] = {
    core.FMA: _fma,
    core.MINIMUM: _for(_is_float, _extreme),
    core.MAXIMUM: _for(_is_float, _extreme),
    core.CAST: _for(_truncates, _saturate),
    simd.MASK_BITS: _for(_is_of_a_warp, _mask_bits),
    simd.MASKED_LOAD: _for(_is_consecutive, _load_whole),
}
