"""The LLVM instructions for the ops that mean the same on every target."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

from lanewise.dialects import core, simd
from lanewise.ir import Constant, Op, OpKind, Value, types
from lanewise.ir.types import Vector, element_of, shaped_like
from lanewise.llvm.emitter import Emitter, Lowering

_NARROW_TYPES = {"float16": "half", "bfloat16": "bfloat"}
_PREDICATES = {"<": "lt", "<=": "le", ">": "gt", ">=": "ge", "==": "eq", "!=": "ne"}


def _for_kind(op: Op, spellings: Sequence[str]) -> str:
    """The first spelling for floats, the second for signed integers, the last for the others."""
    return spellings[min({"f": 0, "i": 1}.get(op.operands[0].type.kind, 2), len(spellings) - 1)]


def _flags(op: Op) -> str:
    if op.result.type.kind != "f":
        return " nsw" if op.attributes.get("exact") else ""
    if op.attributes.get("fast"):
        return " contract reassoc nsz arcp afn"
    fusable = op.kind in (core.ADD, core.SUBTRACT, core.MULTIPLY)
    return " contract" if fusable and op.attributes.get("fuse", True) else ""


def _instruction(*spellings: str) -> Lowering:
    def lower(out: Emitter, op: Op) -> str:
        left, right = op.operands
        return out.emit(
            f"{_for_kind(op, spellings)}{_flags(op)} {out.typed(left)}, {out.name(right)}"
        )

    return lower


def _intrinsic(*spellings: str, extra: str = "") -> Lowering:
    """`extra` are further arguments that only the integer form takes."""

    def lower(out: Emitter, op: Op) -> str:
        type_ = op.result.type
        arguments = out.typed(*op.operands) + (extra if type_.integer else "")
        name = f"llvm.{_for_kind(op, spellings)}.{out.suffix(type_)}"
        return out.emit(
            f"call{'' if type_.integer else _flags(op)} {out.type(type_)} @{name}({arguments})"
        )

    return lower


def _negate(out: Emitter, op: Op) -> str:
    (value,) = op.operands
    if value.type.kind == "f":
        return out.emit(f"fneg {out.typed(value)}")
    return out.emit(f"sub{_flags(op)} {out.typed(Constant(value.type, 0))}, {out.name(value)}")


def _multiply_high(out: Emitter, op: Op) -> str:
    type_ = op.result.type
    double = shaped_like(type_, types.Scalar("double", "u", 2 * type_.bits))
    wide, extend = out.type(double), _for_kind(op, ("", "sext", "zext"))
    left, right = (out.emit(f"{extend} {out.typed(value)} to {wide}") for value in op.operands)
    product = out.emit(f"mul {wide} {left}, {right}")
    high = out.emit(f"lshr {wide} {product}, {out.literal(double, type_.bits)}")
    return out.emit(f"trunc {wide} {high} to {out.type(type_)}")


def _compare(out: Emitter, op: Op) -> str:
    left, right = op.operands
    test = _PREDICATES[op.attributes["predicate"]]
    if left.type.kind == "f":
        test = "fcmp une" if test == "ne" else f"fcmp o{test}"
    else:
        test = f"icmp {'' if test in ('eq', 'ne') else _for_kind(op, 'fsu')}{test}"
    return out.emit(f"{test} {out.typed(left)}, {out.name(right)}")


def saturate(out: Emitter, op: Op) -> str:
    """Float to integer. LLVM's own saturating form is done lane by lane on x86."""
    (value,) = op.operands
    to = op.result.type
    limits: Any = element_of(to)
    wanted, tests = out.type(to), out.type(shaped_like(to, types.BOOL))
    result = out.emit(f"fpto{'s' if to.kind == 'i' else 'u'}i {out.typed(value)} to {wanted}")
    cases = (
        ("oge", limits.highest + 1, limits.highest),
        ("ole", limits.lowest, limits.lowest),
        ("uno", 0, 0),
    )
    for test, bound, replacement in cases:
        beyond = out.emit(
            f"fcmp {test} {out.typed(value)}, {out.literal(value.type, float(bound))}"
        )
        result = out.emit(
            f"select {tests} {beyond}, {wanted} {out.literal(to, replacement)}, {wanted} {result}"
        )
    return result


def cast(out: Emitter, op: Op) -> str:
    (value,) = op.operands
    source, to = value.type, op.result.type
    if to.kind == "b":
        test = "fcmp une" if source.kind == "f" else "icmp ne"
        return out.emit(f"{test} {out.typed(value)}, {out.literal(source, 0)}")
    if source.kind == "f" and to.kind != "f":
        return saturate(out, op)
    if to.kind == "f" and source.kind != "f":
        how = "sitofp" if source.kind == "i" else "uitofp"
    elif to.bits == source.bits:
        return out.name(value)
    elif to.bits < source.bits:
        how = _for_kind(op, ("fptrunc", "trunc"))
    else:
        how = _for_kind(op, ("fpext", "sext", "zext"))
    return out.emit(f"{how} {out.typed(value)} to {out.type(to)}")


def _bitcast(out: Emitter, op: Op) -> str:
    (value,) = op.operands
    how = (
        "ptrtoint"
        if value.type.kind == "p"
        else "inttoptr"
        if op.result.type.kind == "p"
        else "bitcast"
    )
    return out.emit(f"{how} {out.typed(value)} to {out.type(op.result.type)}")


def _narrow_type(op: Op) -> str:
    name, model = _NARROW_TYPES[op.attributes["format"]], op.result.type
    return f"<{model.lanes} x {name}>" if isinstance(model, Vector) else name


def _widen_float(out: Emitter, op: Op) -> str:
    narrow = out.emit(f"bitcast {out.typed(*op.operands)} to {_narrow_type(op)}")
    return out.emit(f"fpext {_narrow_type(op)} {narrow} to {out.type(op.result.type)}")


def _narrow_float(out: Emitter, op: Op) -> str:
    narrow = out.emit(f"fptrunc {out.typed(*op.operands)} to {_narrow_type(op)}")
    return out.emit(f"bitcast {_narrow_type(op)} {narrow} to {out.type(op.result.type)}")


def _allocate(out: Emitter, op: Op) -> str:
    return out.reserve(f"[{op.attributes['bytes']} x i8]", op.attributes.get("alignment", 16))


def _table(out: Emitter, op: Op) -> str:
    data = op.attributes["data"]
    name = "@table_" + hashlib.blake2b(data, digest_size=12).hexdigest()
    space = out.address_spaces.get("constant", 0)
    text = "\\" + data.hex("\\")
    out.top_level[name] = (
        f'{name} = private addrspace({space}) constant [{len(data)} x i8] c"{text}", align 16'
    )
    return name


def _load(out: Emitter, op: Op) -> str:
    how = f"{out.type(op.result.type)}, {out.typed(*op.operands)}"
    return out.emit(f"load {how}, align {op.attributes['alignment']}")


def _store(out: Emitter, op: Op) -> None:
    pointer, value = op.operands
    out.do(f"store {out.typed(value, pointer)}, align {op.attributes['alignment']}")


def _atomic(out: Emitter, op: Op) -> str:
    pointer, value = op.operands
    operation = op.attributes["operation"]
    spellings = {
        "add": ("fadd", "add"),
        "minimum": ("", "min", "umin"),
        "maximum": ("", "max", "umax"),
        "exchange": ("xchg",),
        "increment": ("uinc_wrap",),
        "decrement": ("udec_wrap",),
    }.get(operation, (operation,))
    how = spellings[min({"f": 0, "i": 1}.get(value.type.kind, 2), len(spellings) - 1)]
    ordering = out.atomic_ordering + out.atomic_metadata
    if "format" not in op.attributes:
        return out.emit(f"atomicrmw {how} {out.typed(pointer, value)} {ordering}")
    narrow = _narrow_type(op)
    addend = out.emit(f"bitcast {out.typed(value)} to {narrow}")
    old = out.emit(f"atomicrmw fadd {out.typed(pointer)}, {narrow} {addend} {ordering}")
    return out.emit(f"bitcast {narrow} {old} to {out.type(value.type)}")


def _compare_exchange(out: Emitter, op: Op) -> str:
    orderings = f"{out.atomic_ordering} {out.atomic_ordering.split()[-1]}"
    pair = out.emit(f"cmpxchg {out.typed(*op.operands)} {orderings}")
    return out.emit(f"extractvalue {{{out.type(op.result.type)}, i1}} {pair}, 0")


def _atomically(out: Emitter, type_: types.Type) -> str:
    return f"{out.atomic_ordering}, align {type_.bits // 8}"


def _atomic_load(out: Emitter, op: Op) -> str:
    to = op.result.type
    return out.emit(f"load atomic {out.type(to)}, {out.typed(*op.operands)} {_atomically(out, to)}")


def _atomic_store(out: Emitter, op: Op) -> None:
    pointer, value = op.operands
    out.do(f"store atomic {out.typed(value, pointer)} {_atomically(out, value.type)}")


def invoke(
    out: Emitter, op: Op, callee: str, arguments: Sequence[Value], traits: str = ""
) -> Sequence[str]:
    returned = out.returned([result.type for result in op.results])
    call = f"call {returned} {callee}({out.typed(*arguments)}){traits}"
    if not op.results:
        out.do(call)
        return ()
    result = out.emit(call)
    if len(op.results) == 1:
        return [result]
    return [out.emit(f"extractvalue {returned} {result}, {k}") for k in range(len(op.results))]


def _call_foreign(out: Emitter, op: Op) -> Sequence[str]:
    if (name := op.attributes["symbol"]) is None:
        address = out.emit(f"inttoptr {out.typed(op.operands[0])} to ptr")
        return invoke(out, op, address, op.operands[1:])
    parameters = ", ".join(out.type(value.type) for value in op.operands)
    returned = out.returned([result.type for result in op.results])
    out.top_level.setdefault(name, f"declare {returned} @{name}({parameters})")
    return invoke(out, op, f"@{name}", op.operands)


def _return(out: Emitter, op: Op) -> None:
    if len(op.operands) < 2:
        out.do(f"ret {out.typed(*op.operands) or 'void'}")
        return
    returned, record = out.result_type(), "poison"
    for position, value in enumerate(op.operands):
        record = out.emit(f"insertvalue {returned} {record}, {out.typed(value)}, {position}")
    out.do(f"ret {returned} {record}")


def _splat(out: Emitter, op: Op) -> str:
    to: Any = op.result.type
    first = out.emit(f"insertelement {out.type(to)} poison, {out.typed(*op.operands)}, i32 0")
    lanes = f"<{to.lanes} x i32> zeroinitializer"
    return out.emit(f"shufflevector {out.type(to)} {first}, {out.type(to)} poison, {lanes}")


def _permute(out: Emitter, op: Op) -> str:
    # LLVM has no instruction for this, but recognises the pattern.
    values, indices = op.operands
    to: Any = values.type
    source, result = out.emit(f"freeze {out.typed(values)}"), "poison"
    for lane in range(to.lanes):
        index = out.emit(f"extractelement {out.typed(indices)}, i32 {lane}")
        item = out.emit(f"extractelement {out.type(to)} {source}, i32 {index}")
        result = out.emit(
            f"insertelement {out.type(to)} {result}, {out.type(to.element)} {item}, i32 {lane}"
        )
    return result


def _mask_bits(out: Emitter, op: Op) -> str:
    mask: Any = op.operands[0]
    bits = out.emit(f"bitcast {out.typed(mask)} to i{mask.type.lanes}")
    to = op.result.type
    return (
        bits
        if mask.type.lanes == to.bits
        else out.emit(f"zext i{mask.type.lanes} {bits} to {out.type(to)}")
    )


def _masked(out: Emitter, op: Op, names: tuple[str, str], data: types.Type) -> tuple[str, str]:
    """The name of a masked access, and its address argument."""
    address = op.operands[0]
    name = f"llvm.masked.{names[isinstance(address.type, Vector)]}"
    argument = f"{out.type(address.type)} align {op.attributes['alignment']} {out.name(address)}"
    return f"@{name}.{out.suffix(data)}.{out.suffix(address.type)}", argument


def _masked_load(out: Emitter, op: Op) -> str:
    to = op.result.type
    name, address = _masked(out, op, ("load", "gather"), to)
    return out.emit(
        f"call {out.type(to)} {name}({address}, {out.typed(op.operands[1], Constant(to, 0))})"
    )


def _masked_store(out: Emitter, op: Op) -> None:
    _, value, mask = op.operands
    name, address = _masked(out, op, ("store", "scatter"), value.type)
    out.do(f"call void {name}({out.typed(value)}, {address}, {out.typed(mask)})")


def _offset(out: Emitter, op: Op) -> str:
    return out.emit(f"getelementptr [{op.attributes['unit']} x i8], {out.typed(*op.operands)}")


def _displace(out: Emitter, op: Op) -> str:
    return out.emit(f"getelementptr i8, {out.typed(*op.operands)}, i64 {op.attributes['bytes']}")


def _stack_position(out: Emitter, _: Op) -> str:
    return out.emit(f"ptrtoint ptr {out.reserve('i8', 1)} to i64")


COMMON: dict[OpKind, Lowering] = {
    core.ADD: _instruction("fadd", "add"),
    core.SUBTRACT: _instruction("fsub", "sub"),
    core.MULTIPLY: _instruction("fmul", "mul"),
    core.DIVIDE: _instruction("fdiv"),
    core.QUOTIENT: _instruction("", "sdiv", "udiv"),
    core.REMAINDER: _instruction("", "srem", "urem"),
    core.RAW_SHIFT_LEFT: _instruction("shl"),
    core.RAW_SHIFT_RIGHT: _instruction("", "ashr", "lshr"),
    core.AND: _instruction("and"),
    core.OR: _instruction("or"),
    core.XOR: _instruction("xor"),
    core.NEGATE: _negate,
    core.MULTIPLY_HIGH: _multiply_high,
    core.ABSOLUTE: _intrinsic("fabs", "abs", extra=", i1 false"),
    core.MINIMUM: _intrinsic("minnum", "smin", "umin"),
    core.MAXIMUM: _intrinsic("maxnum", "smax", "umax"),
    core.LEADING_ZEROS: _intrinsic("ctlz", extra=", i1 false"),
    core.TRAILING_ZEROS: _intrinsic("cttz", extra=", i1 false"),
    core.POPULATION: _intrinsic("ctpop"),
    core.REVERSE_BITS: _intrinsic("bitreverse"),
    core.FMA: _intrinsic("fma"),
    core.SQUARE_ROOT: _intrinsic("sqrt"),
    core.FLOOR: _intrinsic("floor"),
    core.CEILING: _intrinsic("ceil"),
    core.TRUNCATE: _intrinsic("trunc"),
    core.ROUND_EVEN: _intrinsic("roundeven"),
    core.COPY_SIGN: _intrinsic("copysign"),
    core.COMPARE: _compare,
    core.SELECT: lambda out, op: out.emit(f"select {out.typed(*op.operands)}"),
    core.CAST: cast,
    core.BITCAST: _bitcast,
    core.WIDEN_FLOAT: _widen_float,
    core.NARROW_FLOAT: _narrow_float,
    core.OFFSET: _offset,
    core.DISPLACE: _displace,
    core.LOAD: _load,
    core.STORE: _store,
    core.ALLOCATE: _allocate,
    core.TABLE: _table,
    core.ATOMIC: _atomic,
    core.COMPARE_EXCHANGE: _compare_exchange,
    core.ATOMIC_LOAD: _atomic_load,
    core.ATOMIC_STORE: _atomic_store,
    core.FENCE: lambda out, _: out.do("fence seq_cst"),
    core.CALL: lambda out, op: invoke(
        out, op, f"@{out.symbols[op.attributes['callee']]}", op.operands
    ),
    core.BREAKPOINT: lambda out, op: None,
    core.CALL_FOREIGN: _call_foreign,
    core.RETURN: _return,
    core.EXIT: _return,
    core.UNREACHABLE: lambda out, _: out.do("unreachable"),
    core.STACK_POSITION: _stack_position,
    simd.SPLAT: _splat,
    simd.EXTRACT: lambda out, op: out.emit(f"extractelement {out.typed(*op.operands)}"),
    simd.INSERT: lambda out, op: out.emit(f"insertelement {out.typed(*op.operands)}"),
    simd.PERMUTE: _permute,
    simd.MASK_BITS: _mask_bits,
    simd.MASKED_LOAD: _masked_load,
    simd.MASKED_STORE: _masked_store,
    simd.VARIABLE: lambda out, op: out.reserve(out.type(op.attributes["holds"]), 8),
    simd.GET: lambda out, op: out.emit(
        f"load {out.type(op.result.type)}, {out.typed(*op.operands)}, align 8"
    ),
    simd.SET: lambda out, op: out.do(f"store {out.typed(*op.operands[::-1])}, align 8"),
}
