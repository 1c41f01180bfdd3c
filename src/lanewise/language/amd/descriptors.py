"""From an array and an index to the operands of a buffer instruction.

A descriptor starts at the lowest byte of the argument that the array is a view of, so that all
lanes have the same one even where each has its own row. The hardware checks only the offset, in 32
bits. So each axis is checked here, in 64, and an index outside the array gets an offset that is
beyond any buffer.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.dialects import amdgpu, core, simd
from lanewise.frontend import dtypes
from lanewise.frontend.context import current, macro
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.values import Array, Number, strong, weak_int
from lanewise.ir import Constant, Op, OpKind, Value
from lanewise.ir.types import I32, I64, U8, U32, Scalar, Type, Vector, element_of, unsigned
from lanewise.language.conversions import convert, view
from lanewise.language.indexing import index_value
from lanewise.language.primitives import Bool, Integer, select
from lanewise.passes import polynomials as poly
from lanewise.passes.knowledge import Knowledge
from lanewise.passes.range_rules import RULES
from lanewise.targets.launch_record import BEYOND, LOWEST


@macro
def _whole(array: Any) -> Any:
    """The argument that `array` is part of, if only one can be."""
    roots = list(array.storage.roots)
    return current().recorder.arrays.get(roots[0], array) if len(roots) == 1 else array


def _lowest(array: Any) -> Integer:
    """Where its lowest byte is, from its first element."""
    pairs = zip(array.shape, array.strides)  # noqa: B905
    return sum([(length - 1) * min(stride, 0) for length, stride in pairs])


def _room_left(root: int) -> poly.Polynomial:
    lowest, beyond = (poly.unknown(root + word) for word in (LOWEST, BEYOND))
    return poly.shifted(poly.gap(lowest, beyond), amdgpu.BUFFER_BYTES)


def _assume_fit(ranges: Knowledge, op: Op) -> None:
    roots = op.attributes["roots"]
    holds = int(all(root >= 0 and ranges.facts.assume(_room_left(root)) for root in roots))
    ranges.fresh(op.result, (holds, holds))


RULES[amdgpu.KNOWN_TO_FIT] = _assume_fit


@macro
def _known_to_fit(array: Any) -> Any:
    roots = sorted(array.storage.roots)
    return weak_int(current().build(amdgpu.KNOWN_TO_FIT, to=I64, roots=roots)) if roots else 0


@macro
def _in_tile_kernel() -> bool:
    return bool(current().options.tiles)


def fits(array: Any) -> Bool:
    """Whether one descriptor can cover it."""
    if _in_tile_kernel():  # Only a plain access is made once for the block, and ordered with tiles.
        return False
    whole = _whole(array)
    span = whole.itemsize
    for length, stride in zip(whole.shape, whole.strides):  # noqa: B905
        span += abs((length - 1) * stride)
    # As an unsigned number, the span gives the prover no reason to assume more of the launch.
    return (_known_to_fit(array) != 0) | (np.uint64(span) <= amdgpu.BUFFER_BYTES)


def is_inside(array: Any, index: tuple[Integer, ...], count: int = 1) -> Bool:
    """Whether `count` elements along the last axis are, from `index` on."""
    inside = True
    for axis, position in enumerate(index):
        last = array.shape[axis] - (count if axis == len(index) - 1 else 1)
        inside &= (position >= 0) & (position <= last)
    return inside


def _low_word(number: Any) -> Number:
    return strong(current().build(core.CAST, index_value(number), to=U32))


def _access(
    kind: OpKind,
    array: Array,
    index: Sequence[Any],
    inside: Any,
    values: Sequence[Value] = (),
    results: Sequence[Type] = (),
    **attributes: Any,
) -> Op:
    tracer, whole, unit = current(), _whole(array), array.storage.unit
    build, lowest = tracer.build, tracer.call(_lowest, whole)
    start, first = (strong(build(core.BITCAST, each.pointer, to=I64)) for each in (whole, array))
    offset = _low_word((0 if whole.pointer is array.pointer else first - start) - lowest)
    for position, stride in zip(index, array.strides, strict=True):
        offset += _low_word(position) * _low_word(stride) * unit
    base = build(core.OFFSET, whole.pointer, index_value(lowest), unit=1)
    offset = select(inside, offset, np.uint32(amdgpu.OUTSIDE))
    operands = [base, Constant(U32, amdgpu.BUFFER_BYTES), offset.value, *values]
    alignment = min(unit, array.dtype.real.itemsize)
    return build.emit(
        kind, operands, results, alignment=alignment, roots=array.storage.roots, **attributes
    )


def _in_words(size: int) -> tuple[Scalar, int]:
    return unsigned(8 * min(size, 4)), max(size // 4, 1)


def _joined(parts: Sequence[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    whole: Value = Constant(Vector(element_of(parts[0].type), len(parts)), 0)
    for position, part in enumerate(parts):
        whole = current().build(simd.INSERT, whole, part, Constant(I32, position))
    return whole


def _split(whole: Value, part: Scalar, count: int) -> list[Value]:
    build = current().build
    whole = build(core.BITCAST, whole, to=Vector(part, count) if count > 1 else part)
    if count == 1:
        return [whole]
    return [build(simd.EXTRACT, whole, Constant(I32, k), to=part) for k in range(count)]


@macro
def to_words(array: Any, values: Any) -> Any:
    """Elements as they lie in `array`, in uint32s or else in one narrower integer."""
    dtype = array.dtype
    numbers = [convert(value, NumberType(dtype)) for value in values]
    numbers = [view(each, "u1") for each in numbers] if dtype is dtypes.BOOL else numbers
    whole = _joined([part for each in numbers for part in each.parts])
    return tuple(map(strong, _split(whole, *_in_words(len(values) * dtype.itemsize))))


@macro
def from_words(array: Any, words: Any, count: int) -> Any:
    dtype, whole = array.dtype, _joined([word.value for word in words])
    if dtype is dtypes.BOOL:
        return tuple(view(strong(byte), dtype) for byte in _split(whole, U8, count))
    each = 1 + (dtype.kind == "c")
    parts = _split(whole, dtype.part, count * each)
    return tuple(Number(NumberType(dtype), *parts[k * each :][:each]) for k in range(count))


@macro
def load(array: Any, index: Any, inside: Any, count: int) -> Any:
    """The words of `count` neighbouring elements, in one instruction. Zeros unless `inside`."""
    word, words = _in_words(count * array.dtype.itemsize)
    to = Vector(word, words) if words > 1 else word
    loaded = _access(amdgpu.BUFFER_LOAD, array, index, inside, results=[to]).result
    return tuple(map(strong, _split(loaded, word, words)))


@macro
def store(array: Any, index: Any, inside: Any, words: Any) -> None:
    """Write neighbouring elements in one instruction, if `inside`."""
    _access(amdgpu.BUFFER_STORE, array, index, inside, [_joined([word.value for word in words])])


@macro
def update(operation: str, array: Any, index: Any, inside: Any, values: Any) -> Any:
    """An atomic instruction, which changes nothing unless `inside`."""
    dtype, kind = array.dtype, amdgpu.BUFFER_ATOMIC
    attributes = {"operation": operation}
    if operation == "cas":
        kind, attributes = amdgpu.BUFFER_COMPARE_EXCHANGE, {}
    worked = f"u{dtype.itemsize}" if operation in ("cas", "exchange") else dtype
    operands = [view(convert(value, NumberType(dtype)), worked).value for value in values]
    op = _access(kind, array, index, inside, operands, [operands[0].type], **attributes)
    return view(strong(op.result), dtype)
