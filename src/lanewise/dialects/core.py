"""Arithmetic, memory and control flow, which every target has.

Arithmetic applies lane by lane to vectors. Integers wrap, and their type gives their signedness.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from lanewise.dialects import folding
from lanewise.ir import Builder, Constant, Effect, Op, OpKind, Region, Value
from lanewise.ir.types import Type

# `exact=True` promises that an integer result does not wrap. On floats, `fuse=False` keeps a
# product from becoming part of a fused multiply-add, and `fast=True` allows approximation.
# `rises=True` marks the exact sum that takes a loop's counter up by a positive step.
ADD = OpKind("add", "TT", "T")
SUBTRACT = OpKind("subtract", "TT", "T")
MULTIPLY = OpKind("multiply", "TT", "T")
NEGATE = OpKind("negate", "T", "T")
ABSOLUTE = OpKind("absolute", "T", "T")
MINIMUM = OpKind("minimum", "TT", "T")  # Of floats, the one that is not NaN.
MAXIMUM = OpKind("maximum", "TT", "T")

# These four have NumPy's results for all operands. Lowering turns them into the next four.
FLOOR_DIVIDE = OpKind("floor_divide", "TT", "T")
MODULO = OpKind("modulo", "TT", "T")
SHIFT_LEFT = OpKind("shift_left", "TT", "T")
SHIFT_RIGHT = OpKind("shift_right", "TT", "T")
# Undefined for a zero divisor, a quotient that overflows, or a shift by the width or more.
QUOTIENT = OpKind("quotient", "TT", "T")
REMAINDER = OpKind("remainder", "TT", "T")
RAW_SHIFT_LEFT = OpKind("raw_shift_left", "TT", "T")
RAW_SHIFT_RIGHT = OpKind("raw_shift_right", "TT", "T")

AND = OpKind("and", "TT", "T")
OR = OpKind("or", "TT", "T")
XOR = OpKind("xor", "TT", "T")
MULTIPLY_HIGH = OpKind("multiply_high", "TT", "T")
LEADING_ZEROS = OpKind("leading_zeros", "T", "T")
TRAILING_ZEROS = OpKind("trailing_zeros", "T", "T")
POPULATION = OpKind("population", "T", "T")
REVERSE_BITS = OpKind("reverse_bits", "T", "T")

DIVIDE = OpKind("divide", "TT", "T")
FMA = OpKind("fma", "TTT", "T")
SQUARE_ROOT = OpKind("square_root", "T", "T")
FLOOR = OpKind("floor", "T", "T")
CEILING = OpKind("ceiling", "T", "T")
TRUNCATE = OpKind("truncate", "T", "T")
ROUND_EVEN = OpKind("round_even", "T", "T")
COPY_SIGN = OpKind("copy_sign", "TT", "T")

COMPARE = OpKind("compare", "TT", "B")  # `predicate` is one of < <= > >= == !=.
SELECT = OpKind("select", "BTT", "T")
# Float to integer saturates, NaN giving 0. `roomy=True` promises that an integer is at least
# `HEADROOM` away from both ends of its type.
CAST = OpKind("cast", "A", "?")
BITCAST = OpKind("bitcast", "A", "?")  # Also between pointers and 64-bit integers.
# Between float32 and the bits of the narrow float that `format` names, in hardware.
WIDEN_FLOAT = OpKind("widen_float", "I", "?")
NARROW_FLOAT = OpKind("narrow_float", "A", "?")
HEADROOM = 1 << 12

# (index, size, *shape): the index counted from the end if negative. If it is out of range and
# `site` is not None, the thread fails. With `quiet`, it is for another thread to report that.
INDEX = OpKind("index", "II*", "?")
# (pointer, index, stride, index, stride, ...): the pointer moved by the sum of the products, in
# units of `unit` bytes. `roots` are the launch words of the arrays that it may point into.
ELEMENT = OpKind("element", "P*", "P")
OFFSET = OpKind("offset", "PI", "P")  # ELEMENT with the sum worked out.
# To a part of the same element, `bytes` further on. `regroups=True` says that the local array
# is then taken in elements of another size than it was allocated with.
DISPLACE = OpKind("displace", "P", "P")
C_ADDRESS = OpKind("c_address", "P", "?")  # As a 64-bit integer that C code can follow.
# `alignment` is in bytes. `cache` may name one of PTX's cache operators, as a hint.
LOAD = OpKind("load", "P", "?", Effect.READS | Effect.ACCESS)
STORE = OpKind("store", "PA", "-", Effect.WRITES | Effect.ACCESS)
ALLOCATE = OpKind("allocate", "", "?", Effect.PER_THREAD)  # `bytes`, in elements of `unit` bytes.
TABLE = OpKind("table", "", "?")  # Read-only memory that holds `data`.

_OBSERVES = Effect.READS | Effect.ORDERS | Effect.PER_THREAD | Effect.ACCESS
_ATOMIC = _OBSERVES | Effect.WRITES
# `operation` is add, minimum, maximum, and, or, xor or exchange, or else increment or decrement,
# which wrap between 0 and the operand. All give the old value.
ATOMIC = OpKind("atomic", "PT", "T", _ATOMIC)
COMPARE_EXCHANGE = OpKind("compare_exchange", "PTT", "T", _ATOMIC)
ATOMIC_LOAD = OpKind("atomic_load", "P", "?", _OBSERVES)
ATOMIC_STORE = OpKind("atomic_store", "PA", "-", Effect.WRITES | Effect.ORDERS | Effect.ACCESS)
FENCE = OpKind("fence", "", "-", Effect.ORDERS)  # `scope` is block, device or system.

IF = OpKind("if", "B", "?", Effect.CONTROL)
BLOCK = OpKind("block", "", "?", Effect.CONTROL)
# The operands are the first arguments of the region. It ends only through LEAVE. `waits=True`
# marks a loop that may be waiting for another thread.
LOOP = OpKind("loop", "*", "?", Effect.CONTROL)
# (start, stop, step, *carried), as Python's range. The region takes the counter and the carried
# values, and the results are the last carried values. The step is not zero.
FOR = OpKind("for", "TTT*", "?", Effect.CONTROL)
# To the results of an IF or a BLOCK, or to the next trip of a loop.
YIELD = OpKind("yield", "*", "-", Effect.TERMINATES)
LEAVE = OpKind("leave", "*", "-", Effect.TERMINATES)  # To the results of the enclosing `target`.
RETURN = OpKind("return", "*", "-", Effect.TERMINATES)
EXIT = OpKind("exit", "", "-", Effect.TERMINATES)  # The thread ends.
FAULT = OpKind("fault", "*", "-", Effect.TERMINATES)  # The thread ends and `site` is reported.
REPORT = OpKind("report", "*", "-", Effect.WRITES | Effect.PER_THREAD)  # FAULT, but it goes on.
UNREACHABLE = OpKind("unreachable", "", "-", Effect.TERMINATES)
PRINT = OpKind("print", "*", "-", Effect.WRITES | Effect.PER_THREAD)  # `site` formats the operands.
# Only the simulator stops here. `variables` says how to rebuild each from the operands.
BREAKPOINT = OpKind("breakpoint", "*", "-", Effect.WRITES | Effect.PER_THREAD)

_OPAQUE = Effect.READS | Effect.WRITES | Effect.PER_THREAD
CALL = OpKind("call", "*", "?", _OPAQUE)  # Of `callee`, a function of the module.
# Of the C function named `symbol`. With no symbol, the first operand is its address.
CALL_FOREIGN = OpKind("call_foreign", "*", "?", _OPAQUE | Effect.ORDERS)
# Of the linked function `extern`. The operands and results are the bytes of its C values, in words.
CALL_LINKED = OpKind("extern", "*", "?", _OPAQUE | Effect.ORDERS, "baseline")
STACK_POSITION = OpKind("stack_position", "", "?", Effect.READS | Effect.PER_THREAD)

folding.install(list(globals().values()))

LOOPS = (LOOP, FOR)


def compare(build: Builder, left: Value, predicate: str, right: Value | int) -> Value:
    if not isinstance(right, Value):
        right = Constant(left.type, right)
    return build(COMPARE, left, right, predicate=predicate)


def invert(build: Builder, condition: Value) -> Value:
    return build(XOR, condition, Constant(condition.type, True))


def branch(build: Builder, condition: Value, results: Sequence[Type] = ()) -> Op:
    """An IF with two empty regions."""
    return build.emit(IF, [condition], results, [Region(), Region()])


def block(build: Builder, results: Sequence[Type] = ()) -> Op:
    return build.emit(BLOCK, (), results, [Region()])


def loop(build: Builder, initial: Sequence[Value] = (), results: Sequence[Type] = ()) -> Op:
    return build.emit(LOOP, initial, results, [Region([Value(value.type) for value in initial])])


def leave(build: Builder, target: Op, values: Sequence[Value] = ()) -> None:
    build.emit(LEAVE, values, target=target)


@contextmanager
def filling(build: Builder, region: Region) -> Iterator[Region]:
    """Append to `region`, and end it with an empty YIELD unless it has ended already."""
    with build.inside(region):
        yield region
        if not region.terminated:
            build.emit(YIELD)


@contextmanager
def when(build: Builder, condition: Value) -> Iterator[None]:
    """What is built inside runs only if `condition` holds."""
    taken, skipped = branch(build, condition).regions
    with build.inside(skipped):
        build.emit(YIELD)
    with filling(build, taken):
        yield


def deciding(op: Op) -> Sequence[Value]:
    """The operands that steer a control op. Any others start what a loop carries."""
    return op.operands[: {IF: 1, FOR: 3}.get(op.kind, 0)]


def carried(op: Op) -> list[Value]:
    """The region arguments that a loop's YIELD gives values to."""
    return op.regions[0].arguments[op.kind is FOR :]


def destination(terminator: Op, parent: Op | None) -> Sequence[Value]:
    """The values that receive the operands of a YIELD or a LEAVE in a region of `parent`."""
    if terminator.kind is LEAVE:
        return list(terminator.attributes["target"].results)
    if terminator.kind is not YIELD or parent is None:
        return ()
    return carried(parent) if parent.kind in LOOPS else parent.results


def sources(region: Region) -> dict[Value, list[Value]]:
    """For each result and region argument of the control ops, the values that flow into it."""
    flows: dict[Value, list[Value]] = {}
    for op in region.walk():
        if not op.regions:
            continue
        pairs: list[tuple[Value, Value]] = []
        for inner in op.regions:
            end = inner.ops[-1]
            pairs += zip(destination(end, op), end.operands, strict=False)
        if op.kind is LOOP:
            pairs += zip(carried(op), op.operands, strict=True)
        elif op.kind is FOR:
            pairs += zip(carried(op), op.operands[3:], strict=True)
            pairs += zip(op.results, carried(op), strict=True)
            pairs += [(op.regions[0].arguments[0], bound) for bound in op.operands[:3]]
        for receiver, value in pairs:
            flows.setdefault(receiver, []).append(value)
    return flows
