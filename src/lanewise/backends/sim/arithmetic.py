"""The ops whose results depend on their operands alone, as functions of NumPy values.

Each gives the chip's bits wherever IEEE 754 or the ISA fixes them. A pointer is an int64.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from lanewise.backends.sim.fused import fma
from lanewise.backends.sim.lanes import Data
from lanewise.dialects import amdgpu, core, nvgpu, simd
from lanewise.dialects.folding import PREDICATES
from lanewise.ir import Constant, Op, OpKind, Value
from lanewise.ir.types import Type, Vector

Function = Callable[..., Data]
TF32_BITS = np.uint32(
    0xFFFFE000
)  # A matrix unit keeps 10 bits of the fraction, and does not round.

APPROXIMATIONS: dict[str, Function] = {
    **dict.fromkeys(("ex2", "exp2"), np.exp2),
    **dict.fromkeys(("lg2", "log2"), np.log2),
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    **dict.fromkeys(("rsqrt", "rsq"), lambda x: 1 / np.sqrt(x)),
}


@functools.cache
def dtype_of(type_: Type) -> np.dtype[Any]:
    """That of one element, if `type_` is a vector."""
    if type_.kind == "b":
        return np.dtype(bool)
    return np.dtype(f"{'i' if type_.kind == 'p' else type_.kind}{type_.bits // 8}")


def narrow_dtype(name: str) -> np.dtype[Any]:
    return np.dtype(getattr(ml_dtypes, name, name))


def scalar(constant: Constant) -> Data:
    dtype = dtype_of(constant.type)
    if dtype.kind in "iu":
        return np.uint64(int(constant.number) % 2**64).astype(dtype)
    return dtype.type(constant.number)


def bits_of(x: Data) -> Data:
    return x.view(f"u{x.itemsize}")


def select(condition: Data, chosen: Data, other: Data) -> Data:
    if not condition.ndim:
        return chosen if condition else other
    return np.where(condition[:, None] if chosen.ndim > 1 else condition, chosen, other)


def _extreme(of_numbers: Function, of_zeros: Function) -> Function:
    def extreme(a: Data, b: Data) -> Data:
        if a.dtype.kind != "f":
            return of_numbers(a, b)
        a, b = select(a != a, b, a), select(b != b, a, b)
        return select(a == b, of_zeros(bits_of(a), bits_of(b)).view(a.dtype), of_numbers(a, b))

    return extreme


def _quotient(a: Data, b: Data) -> Data:
    return a // b if a.dtype.kind == "u" else (a - np.fmod(a, b)) // b


def _multiply_high(a: Data, b: Data) -> Data:
    if a.itemsize < 8:
        wide = f"{a.dtype.kind}8"
        return (a.astype(wide) * b.astype(wide) >> 8 * a.itemsize).astype(a.dtype)
    x, y, low = bits_of(a), bits_of(b), 2**32 - 1
    first = (x >> 32) * (y & low) + ((x & low) * (y & low) >> 32)
    second = (x & low) * (y >> 32) + (first & low)
    high = ((x >> 32) * (y >> 32) + (first >> 32) + (second >> 32)).view(a.dtype)
    return high - (a < 0) * b - (b < 0) * a


def _population(x: Data, model: Data) -> Data:
    return np.bitwise_count(bits_of(x)).astype(model.dtype)


def _leading_zeros(x: Data) -> Data:
    smeared = bits_of(x)
    for power in range((8 * x.itemsize).bit_length() - 1):
        smeared = smeared | smeared >> (1 << power)
    return _population(~smeared, x)


def _reverse_bits(x: Data) -> Data:
    bits, ones = bits_of(x), 2 ** (8 * x.itemsize) - 1
    for power in range((8 * x.itemsize).bit_length() - 1):
        span = 1 << power
        mask = ones // (2**span + 1)
        bits = (bits & mask) << span | (bits >> span) & mask
    return bits.view(x.dtype)


def _cast(op: Op) -> Function:
    to = dtype_of(op.result.type)
    if op.operands[0].type.kind != "f" or to.kind not in "iu":
        return lambda x: x.astype(to)
    lowest, highest = np.iinfo(to).min, np.iinfo(to).max

    def saturate(x: Data) -> Data:
        result = select(x >= float(highest + 1), to.type(highest), x.astype(to))
        return select(x != x, to.type(0), select(x <= float(lowest), to.type(lowest), result))

    return saturate


def _bitcast(op: Op) -> Function:
    to = dtype_of(op.result.type)
    if isinstance(op.result.type, Vector):
        return lambda x: np.ascontiguousarray(x).reshape(len(x), -1).view(to)
    if isinstance(op.operands[0].type, Vector):
        return lambda x: np.ascontiguousarray(x).view(to)[:, 0]
    return lambda x: x.view(to)


def _widen(op: Op) -> Function:
    narrow = narrow_dtype(op.attributes["format"])
    return lambda bits: np.asarray(bits).view(narrow).astype(np.float32)[()]


def _narrow(op: Op) -> Function:
    narrow = narrow_dtype(op.attributes["format"])
    to = np.dtype(f"u{narrow.itemsize}")
    limits: Any = ml_dtypes.finfo
    largest = float(limits(narrow).max) if op.kind is nvgpu.NARROW_FLOAT8 else np.inf
    nan = to.type(np.iinfo(to).max >> 1)
    return lambda x: select(
        x != x, nan, np.asarray(np.clip(x, -largest, largest)).astype(narrow).view(to)[()]
    )


def _narrow_pair(op: Op) -> Function:
    narrow = _narrow(op)
    return lambda low, high: narrow(low) | narrow(high).astype(np.uint32) << 16


def _subtract_pairs(op: Op) -> Function:
    narrow, pair = narrow_dtype(op.attributes["format"]), _narrow_pair(op)

    def half(word: Data, shift: int) -> Data:
        return np.asarray(word >> shift).astype(np.uint16).view(narrow).astype(np.float32)

    return lambda a, b: pair(half(a, 0) - half(b, 0), half(a, 16) - half(b, 16))


def _half_fma(*operands: Data) -> Data:
    """What float64 loses of such a sum is too little to make or break a tie."""
    a, b, c = (each.view(np.float16).astype(np.float64) for each in operands)
    return (a * b + c).astype(np.float16).view(np.uint16)


def flushed(x: Data) -> Data:
    return select(abs(x) < np.finfo(np.float32).tiny, np.copysign(np.float32(0), x), x)


def _high_word(x: Data) -> Data:
    """All that the approximations of a float64 read or write, with subnormals flushed."""
    kept = (np.asarray(x).view(np.int64) & -(2**32)).view(np.float64)
    return select(abs(x) < np.finfo(np.float64).tiny, np.copysign(0.0, x), kept)


def _approximate(op: Op) -> Function:
    exact = APPROXIMATIONS[op.attributes["function"]]
    if op.result.type.bits == 64:
        return lambda x: _high_word(exact(_high_word(x)))
    flush: Function = flushed if op.attributes["flush"] else lambda x: x
    return lambda x: flush(exact(flush(x).astype(np.float64)).astype(np.float32))


def _extreme_or_nan(op: Op) -> Function:
    of_numbers = _PLAIN[core.MAXIMUM if op.attributes["function"] == "max" else core.MINIMUM]
    return lambda a, b: select((a != a) | (b != b), np.float32(np.nan), of_numbers(a, b))


def _offset(op: Op) -> Function:
    unit = op.attributes["unit"]
    return lambda pointer, count: pointer + count.astype(np.int64, copy=False) * unit


def _insert(vector: Data, item: Data, position: Data) -> Data:
    result = vector.copy()
    result[np.arange(len(vector)), position] = item
    return result


_PLAIN: dict[OpKind, Function] = {
    core.ADD: operator.add,
    core.SUBTRACT: operator.sub,
    core.MULTIPLY: operator.mul,
    core.NEGATE: operator.neg,
    core.ABSOLUTE: operator.abs,
    core.MINIMUM: _extreme(np.minimum, operator.or_),
    core.MAXIMUM: _extreme(np.maximum, operator.and_),
    core.QUOTIENT: _quotient,
    core.REMAINDER: np.fmod,
    core.RAW_SHIFT_LEFT: operator.lshift,
    core.RAW_SHIFT_RIGHT: operator.rshift,
    core.AND: operator.and_,
    core.OR: operator.or_,
    core.XOR: operator.xor,
    core.MULTIPLY_HIGH: _multiply_high,
    core.LEADING_ZEROS: _leading_zeros,
    core.TRAILING_ZEROS: lambda x: _population(~x & (x - 1), x),
    core.POPULATION: lambda x: _population(x, x),
    core.REVERSE_BITS: _reverse_bits,
    core.DIVIDE: operator.truediv,
    core.FMA: fma,
    core.SQUARE_ROOT: np.sqrt,
    core.FLOOR: np.floor,
    core.CEILING: np.ceil,
    core.TRUNCATE: np.trunc,
    core.ROUND_EVEN: np.rint,
    core.COPY_SIGN: np.copysign,
    core.SELECT: select,
    core.C_ADDRESS: lambda pointer: pointer.view(np.uint64),
    simd.EXTRACT: lambda vector, position: vector[np.arange(len(vector)), position],
    simd.INSERT: _insert,
}
_BY_ATTRIBUTES: dict[OpKind, Callable[[Op], Function]] = {
    core.COMPARE: lambda op: PREDICATES[op.attributes["predicate"]],
    core.CAST: _cast,
    core.BITCAST: _bitcast,
    core.WIDEN_FLOAT: _widen,
    core.NARROW_FLOAT: _narrow,
    core.OFFSET: _offset,
    core.DISPLACE: lambda op: functools.partial(operator.add, op.attributes["bytes"]),
    amdgpu.WIDEN_FLOAT8: _widen,
    nvgpu.WIDEN_FLOAT8: _widen,
    nvgpu.NARROW_FLOAT8: _narrow,
    nvgpu.NARROW_PAIR: _narrow_pair,
    nvgpu.APPROXIMATE: _approximate,
    nvgpu.MOVE: lambda _: np.asarray,
    nvgpu.SUBTRACT_PAIRS: _subtract_pairs,
    nvgpu.HALF_FMA: lambda _: _half_fma,
    nvgpu.EXTREME: _extreme_or_nan,
}


def _may_fuse(op: Op | None, *kinds: OpKind) -> bool:
    if op is None or op.kind not in kinds:
        return False
    return op.result.type.kind == "f" and bool(op.attributes.get("fuse", True))


def function_of(op: Op) -> tuple[Function, Sequence[Value]] | None:
    """What computes the result of `op`, and from which values. A product fuses, as on the chip."""
    if _may_fuse(op, core.ADD, core.SUBTRACT):
        (left, right), adds = op.operands, op.kind is core.ADD
        if left.op and _may_fuse(left.op, core.MULTIPLY):
            return fma if adds else lambda a, b, c: fma(a, b, -c), [*left.op.operands, right]
        if right.op and _may_fuse(right.op, core.MULTIPLY):
            return fma if adds else lambda a, b, c: fma(-a, b, c), [*right.op.operands, left]
    if op.kind in _BY_ATTRIBUTES:
        return _BY_ATTRIBUTES[op.kind](op), op.operands
    return (_PLAIN[op.kind], op.operands) if op.kind in _PLAIN else None
