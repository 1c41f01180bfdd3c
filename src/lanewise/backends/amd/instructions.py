"""The LLVM intrinsics of the amdgpu ops. llvmlite has no parser for AMD's inline assembly."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.dialects import amdgpu
from lanewise.ir import Constant, Op, OpKind, Parameter, Value
from lanewise.ir.types import Type, Vector
from lanewise.layout.instructions import MatrixInstruction
from lanewise.llvm.emitter import Emitter, Lowering

# How an intrinsic's name spells a type. Both kinds of float8 have the same instructions.
_SPELLINGS = {
    **{"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64"},
    **{"int8": "i8", "uint8": "i8", "int32": "i32"},
    **{"float8_e4m3fn": "fp8", "float8_e4m3fnuz": "fp8"},
    **{"float8_e5m2": "bf8", "float8_e5m2fnuz": "bf8"},
}

# The last word of a buffer descriptor. Its format must not be zero, though these accesses ignore
# it. A chip that has several ways to check the range is told to compare the offset with the size,
# and has bit 24 reserved as 1. MLIR's amdgpu dialect and Triton use the same words.
_ANY_FORMAT = 7 << 12 | 4 << 15
_CHECKS_OFFSET = 1 << 24 | 3 << 28
_DESCRIPTOR = "ptr addrspace(8)"
_DEVICE_SCOPE = 2 << 3  # In the cache policy of a chip whose accesses each name their scope.
# For floats, signed integers and unsigned ones.
_ATOMICS = {
    "add": ("fadd", "add", "add"),
    "minimum": ("", "smin", "umin"),
    "maximum": ("", "smax", "umax"),
    "exchange": ("", "swap", "swap"),
    **{name: ("", name, name) for name in ("and", "or", "xor")},
}

_ONLY_SHARED = '!mmra !{!"amdgpu-synchronize-as", !"local"}'


def _call(out: Emitter, returned: str, name: str, *arguments: str) -> str:
    call = f"call {returned} @llvm.amdgcn.{name}({', '.join(arguments)})"
    if returned != "void":
        return out.emit(call)
    out.do(call)
    return ""


def _vector(element: str, count: int) -> str:
    return element if count == 1 else f"<{count} x {element}>"


def _gathered(out: Emitter, values: Sequence[Value], as_type: str = "") -> str:
    """`values` as one typed argument."""
    own = _vector(out.type(values[0].type), len(values))
    whole = out.name(values[0]) if len(values) == 1 else "poison"
    for position, value in enumerate(values if len(values) > 1 else ()):
        whole = out.emit(f"insertelement {own} {whole}, {out.typed(value)}, i32 {position}")
    if as_type in ("", own):
        return f"{own} {whole}"
    return f"{as_type} {out.emit(f'bitcast {own} {whole} to {as_type}')}"


def _operand_type(instruction: MatrixInstruction, name: str, words: int) -> str:
    """The type in which the intrinsic takes packed words. Floats go as they are."""
    if name == "float16":
        return _vector("half", 2 * words)
    if name == "bfloat16":
        return _vector("bfloat" if instruction.feature == "mfma_double_depth" else "i16", 2 * words)
    if name in ("float32", "float64"):
        return ""
    return "i64" if (instruction.name, words) == ("mfma", 2) else _vector("i32", words)


def _mfma_inputs(instruction: MatrixInstruction, a: str, b: str) -> str:
    """The end of an mfma's name. Those that came after CDNA 2 have a dot before it."""
    if instruction.rough:
        return ".xf32"
    if a in ("fp8", "bf8"):
        return f".{a}.{b}"
    if instruction.feature in ("mfma", "mfma_int8_half_depth"):
        return "bf16.1k" if a == "bf16" else a
    return f".{a}"


def _multiply_add(out: Emitter, op: Op) -> list[str]:
    instruction, types = op.attributes["instruction"], op.attributes["types"]
    *sides, sums = amdgpu.matrix_operands(op.operands, len(op.results))
    taken = _operand_type(instruction, types[0], len(sides[0]))
    a, b = (_gathered(out, side, taken) for side in sides)
    c, returned = _gathered(out, sums), _vector(out.type(sums[0].type), len(sums))
    left, right = (_SPELLINGS[each] for each in types)
    shape = "x".join(map(str, instruction.shape))
    name = f"{instruction.name}.{_SPELLINGS[instruction.sum]}.{shape}"
    if op.kind is amdgpu.MFMA:
        name += _mfma_inputs(instruction, left, right)
        arguments = [a, b, c, *["i32 0"] * 3]  # No lane or block is broadcast to others.
    elif left == "i8":
        signs = [f"i1 {int(each == 'int8')}" for each in types]
        name, arguments = f"{name}.iu8", [signs[0], a, signs[1], b, c, "i1 0"]  # The sum wraps.
    else:
        name += f".{left}.{right}" if left in ("fp8", "bf8") else f".{left}"
        arguments = [a, b, c]
    total = _call(out, returned, name, *arguments)
    return [out.emit(f"extractelement {returned} {total}, i32 {k}") for k in range(len(sums))]


def _in_scalars(out: Emitter, value: Value, op: Op) -> str:
    """Unless LLVM sees that all lanes agree on a descriptor, it loops over their values."""
    if not op.attributes.get("uniform") or isinstance(value, Constant | Parameter):
        return out.typed(value)
    type_ = out.type(value.type)
    return f"{type_} {_call(out, type_, 'readfirstlane', out.typed(value))}"


def _buffer_address(out: Any, op: Op, policy: int = 0) -> list[str]:
    """The descriptor, the lane's offset, the wave's offset and the cache policy."""
    base, size, offset = op.operands[:3]
    flags = _ANY_FORMAT | _CHECKS_OFFSET * out.target.has("buffer_range_modes")
    start, length = (_in_scalars(out, each, op) for each in (base, size))
    fields = start, "i16 0", f"i64 {out.emit(f'zext {length} to i64')}", f"i32 {flags}"
    descriptor = _call(out, _DESCRIPTOR, "make.buffer.rsrc", *fields)
    return [f"{_DESCRIPTOR} {descriptor}", out.typed(offset), "i32 0", f"i32 {policy}"]


def _in_words(type_: Type) -> str:
    """The type of the same size that every chip has a buffer instruction for."""
    bits = type_.bits * (type_.lanes if isinstance(type_, Vector) else 1)
    return f"i{bits}" if bits < 32 else _vector("i32", bits // 32)


def _buffer_load(out: Emitter, op: Op) -> str:
    moved = _in_words(op.result.type)
    loaded = _call(out, moved, "raw.ptr.buffer.load", *_buffer_address(out, op))
    return out.emit(f"bitcast {moved} {loaded} to {out.type(op.result.type)}")


def _buffer_store(out: Emitter, op: Op) -> None:
    value = _gathered(out, op.operands[3:], _in_words(op.operands[3].type))
    _call(out, "void", "raw.ptr.buffer.store", value, *_buffer_address(out, op))


def _buffer_atomic(out: Any, op: Op) -> str:
    type_, name = op.result.type, "cmpswap"
    if op.kind is amdgpu.BUFFER_ATOMIC:
        name = _ATOMICS[op.attributes["operation"]]["fiu".index(type_.kind)]
    values = out.typed(*reversed(op.operands[3:]))  # What is expected comes after what replaces it.
    address = _buffer_address(out, op, _DEVICE_SCOPE * out.target.has("buffer_scopes"))
    return _call(out, out.type(type_), f"raw.ptr.buffer.atomic.{name}", values, *address)


def _dpp(out: Emitter, op: Op) -> str:
    fields = (f"i32 {op.attributes[name]}" for name in ("control", "row_mask", "bank_mask"))
    zeros = f"i1 {int(op.attributes['bound_control'])}"
    return _call(out, "i32", "update.dpp", out.typed(*op.operands[:2]), *fields, zeros)


def _swizzle(out: Emitter, op: Op) -> str:
    pattern = sum(mask << 5 * position for position, mask in enumerate(op.attributes["masks"]))
    return _call(out, "i32", "ds.swizzle", out.typed(op.operands[0]), f"i32 {pattern}")


def _permute_bytes(out: Emitter, op: Op) -> str:
    selector = int.from_bytes(op.attributes["picks"], "little")
    return _call(out, "i32", "perm", out.typed(*reversed(op.operands)), f"i32 {selector}")


def _hint(out: Emitter, op: Op) -> None:
    name = op.attributes["hint"]
    fields = (f"{'i16' if name == 's_setprio' else 'i32'} {n}" for n in op.attributes["fields"])
    _call(out, "void", name.replace("_", "."), *fields)


def _narrow_float8(out: Emitter, op: Op) -> str:
    name, value = f"cvt.pk.{_SPELLINGS[op.attributes['format']]}.f32", out.typed(*op.operands)
    pair = _call(out, "i32", name, value, value, "i32 poison", "i1 0")
    return out.emit(f"trunc i32 {pair} to i8")


def _widen_float8(out: Emitter, op: Op) -> str:
    word = out.emit(f"zext {out.typed(*op.operands)} to i32")
    name = f"cvt.f32.{_SPELLINGS[op.attributes['format']]}"
    return _call(out, "float", name, f"i32 {word}", "i32 0")


def lds_barrier(out: Emitter) -> None:
    """A barrier that waits for no global access, so that those stay in flight across it."""
    out.do(f'fence syncscope("workgroup") release, {_ONLY_SHARED}')
    _call(out, "void", "s.barrier")
    out.do(f'fence syncscope("workgroup") acquire, {_ONLY_SHARED}')


def _approximate(out: Emitter, op: Op) -> str:
    name = op.attributes["function"].replace("log2", "log")
    return _call(out, "float", f"{name}.f32", out.typed(*op.operands))


LOWERINGS: dict[OpKind, Lowering] = {
    amdgpu.MFMA: _multiply_add,
    amdgpu.WMMA: _multiply_add,
    amdgpu.BUFFER_LOAD: _buffer_load,
    amdgpu.BUFFER_STORE: _buffer_store,
    amdgpu.BUFFER_ATOMIC: _buffer_atomic,
    amdgpu.BUFFER_COMPARE_EXCHANGE: _buffer_atomic,
    amdgpu.DPP: _dpp,
    amdgpu.SWIZZLE: _swizzle,
    amdgpu.READ_FIRST_LANE: lambda out, op: _call(
        out, "i32", "readfirstlane", out.typed(op.operands[0])
    ),
    amdgpu.PERMUTE_BYTES: _permute_bytes,
    amdgpu.HINT: _hint,
    amdgpu.APPROXIMATE: _approximate,
    amdgpu.NARROW_FLOAT8: _narrow_float8,
    amdgpu.WIDEN_FLOAT8: _widen_float8,
}
