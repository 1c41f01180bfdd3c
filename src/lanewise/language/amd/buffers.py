"""Loads, stores and atomics for which an index outside the array is no error.

Such an element reads as 0 and is not written. A negative index is outside. Where an array is too
large for a descriptor, or the chip has no such instruction, a plain access is made under a test.
"""

from __future__ import annotations

from typing import Any

from lanewise.diagnostics import CompileError
from lanewise.frontend.context import current, macro
from lanewise.frontend.dtypes import FLOAT32, FLOAT64, NumberType
from lanewise.frontend.values import Array, describe
from lanewise.ir.types import GLOBAL
from lanewise.language import atomics, indexing
from lanewise.language.amd import descriptors
from lanewise.language.amd.descriptors import fits, from_words, is_inside, to_words
from lanewise.language.amd.features import require
from lanewise.language.conversions import convert
from lanewise.language.operands import array_in, bounded
from lanewise.language.primitives import select

_WIDEST = 16  # The bytes that one instruction moves.
_FAR = 2**62  # A Python integer may have any size, and this one is outside every array too.
_COUNTS = range(1, 65)
_Index = tuple[Any, ...]


def _checked(name: str, array: Any, index: Any, writes: bool = True) -> _Index:
    require("buffer_access", f"amdgpu.{name}")
    array_in(array, GLOBAL, f"The first argument of {name}")
    entries = index if isinstance(index, tuple) else (index,)
    if len(entries) != len(array.shape):
        raise CompileError(
            f"{name} needs an index for each axis of {describe(array)}, and has {len(entries)}."
        )
    if writes:
        indexing.require_writable(array)
    places = (indexing.as_index(entry, name) for entry in entries)
    return tuple(max(-_FAR, min(each, _FAR)) if type(each) is int else each for each in places)


def _runs(array: Array, count: Any) -> list[tuple[int, int]]:
    """The first element and the length of each instruction's part of a wide access."""
    if not array.shape:
        raise CompileError("Several elements lie along the last axis, and this array has no axes.")
    size, stride = array.dtype.itemsize, array.strides[-1]
    longest = _WIDEST // size if type(stride) is int and stride * array.storage.unit == size else 1
    runs, first, count = [], 0, bounded(count, "The count of elements", _COUNTS)
    while first < count:
        runs.append((first, min(longest, 1 << (count - first).bit_length() - 1)))
        first += runs[-1][1]
    return runs


def _further(index: _Index, distance: int) -> _Index:
    return (*index[:-1], index[-1] + distance) if distance else index


def _straddles(array: Any, index: _Index, count: int) -> Any:
    """Whether one end of a run is beyond its row, while some of the run may be in it."""
    first, size = index[-1], array.shape[-1]
    return ((first < 0) & (first > -count)) | ((first < size) & (first > size - count))


def _load_whole(array: Any, index: _Index, count: int) -> Any:
    inside = is_inside(array, index, count)
    if fits(array):
        return descriptors.load(array, index, inside, count)
    if inside:
        return to_words(array, [array[_further(index, k)] for k in range(count)])
    return to_words(array, [0] * count)


def _load(array: Any, index: _Index, count: int) -> Any:
    # The branches join as words. Cutting those up sooner would wait for the load at once.
    words = _load_whole(array, index, count)
    if count > 1 and _straddles(array, index, count):
        singles = [_load_whole(array, _further(index, k), 1) for k in range(count)]
        words = to_words(array, [from_words(array, each, 1)[0] for each in singles])
    return from_words(array, words, count)


def _store_whole(array: Any, index: _Index, values: Any) -> None:
    inside = is_inside(array, index, len(values))
    if fits(array):
        descriptors.store(array, index, inside, to_words(array, values))
    elif inside:
        for distance, value in enumerate(values):
            array[_further(index, distance)] = value


def _store(array: Any, index: _Index, values: Any) -> None:
    _store_whole(array, index, values)
    if len(values) > 1 and _straddles(array, index, len(values)):
        for distance, value in enumerate(values):
            _store_whole(array, _further(index, distance), (value,))


@macro
def buffer_load(array: Any, index: Any, count: int | None = None) -> Any:
    """array[index], or 0 outside it. With `count`, a tuple of so many along the last axis."""
    call, index = current().call, _checked("buffer_load", array, index, writes=False)
    if count is None:
        return call(_load, array, index, 1)[0]
    runs = (call(_load, array, _further(index, k), length) for k, length in _runs(array, count))
    return tuple(value for run in runs for value in run)


@macro
def buffer_store(array: Any, index: Any, value: Any, count: int | None = None) -> None:
    """array[index] = value, if that is inside it.

    A tuple is stored along the last axis, and so are `count` copies of a number.
    """
    call, index = current().call, _checked("buffer_store", array, index)
    values, runs = value if isinstance(value, tuple) else (value,), [(0, 1)]
    if count is not None or values is value:
        runs = _runs(array, len(values) if count is None else count)
        if values is value and len(values) != sum(runs[-1]):
            raise CompileError(f"count= is {sum(runs[-1])}, and the value is {describe(value)}.")
    values = tuple(convert(each, NumberType(array.dtype)) for each in values)
    for first, length in runs:
        run = values * length if len(values) == 1 else values[first : first + length]
        call(_store, array, _further(index, first), run)


@macro
def _has_instruction(operation: str, array: Any) -> bool:
    """Minima and maxima of floats are left out, since the instructions' ignore NaN."""
    dtype, target = array.dtype, current().target
    if dtype.itemsize not in (4, 8) or array.storage.unit < dtype.itemsize:
        return False
    if dtype.kind in "iu" or operation in ("exchange", "cas"):
        return True
    adds = dtype is FLOAT32 or (dtype is FLOAT64 and target.has("buffer_add_float64"))
    return adds and operation == "add"


def _update(operation: str, plain: Any, array: Any, index: _Index, values: Any) -> Any:
    inside, zero = is_inside(array, index), array.dtype.type(0)
    if _has_instruction(operation, array) and fits(array):
        return select(inside, descriptors.update(operation, array, index, inside, values), zero)
    return plain(array, index, *values) if inside else zero


def _atomic(name: str, operation: str, array: Any, index: Any, *values: Any) -> Any:
    index = _checked(f"buffer_atomic_{name}", array, index)
    plain = getattr(atomics, f"atomic_{name}")
    values = tuple(convert(value, NumberType(array.dtype)) for value in values)
    return current().call(_update, operation, plain, array, index, values)


@macro
def buffer_atomic_add(array: Any, index: Any, value: Any) -> Any:
    """`gpu.atomic_add`, or 0 outside the array."""
    return _atomic("add", "add", array, index, value)


@macro
def buffer_atomic_min(array: Any, index: Any, value: Any) -> Any:
    """`gpu.atomic_min`, or 0 outside the array."""
    return _atomic("min", "minimum", array, index, value)


@macro
def buffer_atomic_max(array: Any, index: Any, value: Any) -> Any:
    """`gpu.atomic_max`, or 0 outside the array."""
    return _atomic("max", "maximum", array, index, value)


@macro
def buffer_atomic_and(array: Any, index: Any, value: Any) -> Any:
    """`gpu.atomic_and`, or 0 outside the array."""
    return _atomic("and", "and", array, index, value)


@macro
def buffer_atomic_or(array: Any, index: Any, value: Any) -> Any:
    """`gpu.atomic_or`, or 0 outside the array."""
    return _atomic("or", "or", array, index, value)


@macro
def buffer_atomic_xor(array: Any, index: Any, value: Any) -> Any:
    """`gpu.atomic_xor`, or 0 outside the array."""
    return _atomic("xor", "xor", array, index, value)


@macro
def buffer_atomic_exchange(array: Any, index: Any, value: Any) -> Any:
    """`gpu.atomic_exchange`, or 0 outside the array."""
    return _atomic("exchange", "exchange", array, index, value)


@macro
def buffer_atomic_cas(array: Any, index: Any, expected: Any, value: Any) -> Any:
    """`gpu.atomic_cas`, or 0 outside the array."""
    return _atomic("cas", "cas", array, index, expected, value)
