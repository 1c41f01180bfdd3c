"""Subscripts of arrays: elements, slices and views."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.diagnostics.sites import Field, Formatted, Site, Template
from lanewise.dialects import core
from lanewise.frontend import dtypes
from lanewise.frontend.context import current
from lanewise.frontend.dtypes import DType, NumberType
from lanewise.frontend.optionals import unwrapped
from lanewise.frontend.values import Array, Number, Storage, describe, known, number_type, weak_int
from lanewise.ir import Constant, Value, types
from lanewise.language.conversions import convert, finished
from lanewise.language.registry import ELEMENT_READERS, ELEMENT_WRITERS
from lanewise.layout import swizzles

_INDEX = dtypes.WEAK[int]


def as_index(item: Any, user: str = "An index") -> Any:
    """`item`, which must be an integer, as a Python int or a weak `Number`."""
    if type(item) is int or (type(item) is Number and item.type == _INDEX):
        return item
    if isinstance(item, Array) and not item.shape:
        item = load(item)
    type_ = number_type(item := unwrapped(item))
    if type_ is None or (type_.dtype.kind not in "iu" and type_ != dtypes.WEAK[bool]):
        remedy = "Use // to divide, or int() to truncate." if type_ else "Give one at a time."
        raise CompileError(f"{user} takes integers, and this is {describe(item)}.", remedy)
    if type_.dtype is dtypes.UINT64:
        item = current().call(min, item, np.uint64(types.I64.highest))  # It must not turn negative.
    return finished(known(item), _INDEX)


def index_value(item: Any) -> Value:
    return (
        Constant(types.I64, item)
        if type(item) is int and abs(item) < 2**63
        else convert(item, _INDEX).value
    )


@cache
def _out_of_bounds(axis: int, ndim: int) -> Template:
    whole = Field(np.int64, weak=True)
    middle = f" is out of bounds for axis {axis} of an array with shape "
    return Template(("index ", Formatted(whole), middle, Formatted((whole,) * ndim)))


@cache
def _past_the_items() -> Template:
    whole = Field(np.int64, weak=True)
    start = "tuple index out of range: index "
    return Template((start, Formatted(whole), " is outside the shape ", Formatted((whole,))))


def _is_trusted() -> bool:
    location = current().build.location
    return location is None or location.source.internal


def checked(index: Any, shape: Sequence[Any], axis: int, in_tuple: bool = False) -> Any:
    """A position along `axis`: counted from the end if negative, and in range."""
    tracer = current()
    index, size, location = as_index(index), shape[axis], tracer.build.location
    if _is_trusted() or (type(size) is int and size == types.I64.highest):  # Or a C pointer.
        return index
    if type(index) is int and type(size) is int and -size <= index < size:
        return index % size
    operands, site = [index, size], None
    if tracer.options.boundscheck:
        operands += shape
        message = _past_the_items() if in_tuple else _out_of_bounds(axis, len(shape))
        site = Site(message, location, "IndexError")
    return weak_int(tracer.build(core.INDEX, *map(index_value, operands), to=types.I64, site=site))


def range_length(start: Any, stop: Any, step: Any) -> Any:
    if step == 1:
        return max(stop - start, 0)
    return max(((stop - start if step > 0 else start - stop) - 1) // abs(step) + 1, 0)


def _clamp_bound(bound: Any, size: Any, low: Any) -> Any:
    return max(bound + size, low) if bound < 0 else min(bound, size + low)


def _slice_positions(start: Any, stop: Any, step: Any, size: Any) -> tuple[Any, Any]:
    """The first position of a slice, and how many it has."""
    if step == 0:
        raise ValueError("the step of a slice is zero")
    low, first, last = (-1, size - 1, -1) if step < 0 else (0, 0, size)
    first = first if start is None else _clamp_bound(start, size, low)
    last = last if stop is None else _clamp_bound(stop, size, low)
    whole = start is None and stop is None and abs(step) == 1
    return first, size if whole else range_length(first, last, step)


def _trusted_positions(start: Any, stop: Any, step: Any, size: Any) -> tuple[Any, Any]:
    if start is None and stop is None and step == 1:
        return 0, size
    first = 0 if start is None else start
    return first, range_length(first, size if stop is None else stop, step)


def expand(array: Any, key: Any) -> list[Any]:
    """`key` with an entry for every axis, and None for each new one."""
    entries = list(key) if isinstance(key, tuple) else [key]
    given = sum(entry is not None and entry is not Ellipsis for entry in entries)
    if given > len(array.shape):
        raise CompileError(
            f"{given} indices are too many for {describe(array)}.",
            "Give at most one for each axis.",
        )
    dots = [position for position, entry in enumerate(entries) if entry is Ellipsis]
    if len(dots) > 1:
        raise CompileError("An index can have only one ellipsis.", "Write `:` for each other axis.")
    at = dots[0] if dots else len(entries)
    entries[at : at + 1] = [slice(None)] * (len(array.shape) - given)
    return entries


def subscript(array: Array, key: Any, trusted: bool = False) -> Array:
    """The view that `key` selects. One element is a view with no axes."""
    tracer = current()
    shape, strides, terms, axis = [], [], [], 0
    for entry in expand(array, key):
        if entry is None:
            shape.append(1)
            strides.append(0)
            continue
        size, stride = array.shape[axis], array.strides[axis]
        if isinstance(entry, slice):
            given = (entry.start, entry.stop, 1 if entry.step is None else entry.step)
            bounds = [each if each is None else as_index(each, "A slice") for each in given]
            resolve = _trusted_positions if _is_trusted() else _slice_positions
            position, count = tracer.call(resolve, *bounds, size)
            shape.append(count)
            strides.append(stride * bounds[2])
        else:
            position = entry if trusted else checked(entry, array.shape, axis)
        if type(position) is not int or position:
            terms += [index_value(position), index_value(stride)]
        axis += 1
    pointer, storage = array.pointer, array.storage
    if terms:
        pointer = tracer.build(
            core.ELEMENT, pointer, *terms, unit=storage.unit, roots=storage.roots
        )
    return Array(storage, pointer, tuple(shape), tuple(strides))


def dense_strides(shape: tuple[Any, ...], innermost: Any = 1) -> tuple[Any, ...]:
    return tuple(math.prod(shape[axis + 1 :], start=innermost) for axis in range(len(shape)))


def dense_array(dtype: DType, pointer: Value, shape: tuple[Any, ...], **traits: Any) -> Array:
    """The array in C order that starts at `pointer`, which is aligned."""
    strides = dense_strides(shape, dtype.itemsize // dtype.unit)
    return Array(Storage(dtype, dtype.unit, **traits), pointer, shape, strides)


def retyped(array: Array, dtype: DType, offset: int = 0, regroups: bool = True) -> Array:
    """The elements of type `dtype` that start `offset` bytes into those of `array`.

    Without `regroups`, the caller will take just one from each element, whatever their sizes.
    """
    pointer, unit = array.pointer, math.gcd(array.storage.unit, dtype.unit, offset)
    if pointer.type is types.LOCAL and regroups and dtype.itemsize != array.dtype.itemsize:
        pointer = current().build(core.DISPLACE, pointer, bytes=offset, regroups=True)
    elif offset:
        pointer = current().build(core.DISPLACE, pointer, bytes=offset)
    strides = tuple(stride * (array.storage.unit // unit) for stride in array.strides)
    return Array(array.storage._replace(dtype=dtype, unit=unit), pointer, array.shape, strides)


def unswizzled(cell: Array) -> Array:
    """The same element, or run within 16 bytes, at the address where it really is."""
    if not (width := cell.storage.swizzle):
        return cell
    build = current().build
    address = build(core.CAST, build(core.BITCAST, cell.pointer, to=types.U64), to=types.U32)
    row = build(core.RAW_SHIFT_RIGHT, address, Constant(types.U32, 3))
    moved = build(
        core.XOR, address, build(core.AND, row, Constant(types.U32, swizzles.mask(width)))
    )
    distance = build(core.CAST, build(core.SUBTRACT, moved, address), to=types.I32)
    pointer = build(core.OFFSET, cell.pointer, build(core.CAST, distance, to=types.I64), unit=1)
    return Array(cell.storage._replace(swizzle=0), pointer, cell.shape, cell.strides)


def part_addresses(cell: Array) -> tuple[list[Value], int]:
    """The address of each part of an element, and their alignment."""
    if cell.dtype.kind != "c":
        return [cell.pointer], min(cell.storage.unit, cell.dtype.itemsize)
    half = cell.dtype.itemsize // 2
    second = current().build(core.DISPLACE, cell.pointer, bytes=half)
    return [cell.pointer, second], min(cell.storage.unit, half)


def load(cell: Array, **hints: Any) -> Any:
    if reader := ELEMENT_READERS.get(cell.dtype.kind):
        return reader(cell)
    build, dtype, cell = current().build, cell.dtype, unswizzled(cell)
    addresses, alignment = part_addresses(cell)
    read = partial(build, core.LOAD, alignment=alignment, roots=cell.storage.roots, **hints)
    if dtype is dtypes.BOOL:
        byte = read(cell.pointer, to=types.U8)
        return Number(NumberType(dtype), core.compare(build, byte, "!=", 0))
    return Number(NumberType(dtype), *(read(each, to=dtype.part) for each in addresses))


def require_writable(array: Array) -> None:
    if array.storage.readonly:
        raise CompileError("This array is read-only.", "Write to another array.")


def store(cell: Array, item: Any, **hints: Any) -> None:
    require_writable(cell)
    if writer := ELEMENT_WRITERS.get(cell.dtype.kind):
        return writer(cell, item)
    build, cell = current().build, unswizzled(cell)
    parts = convert(item, NumberType(cell.dtype)).parts
    if cell.dtype is dtypes.BOOL:
        parts = (build(core.CAST, parts[0], to=types.U8),)
    addresses, alignment = part_addresses(cell)
    for pair in zip(addresses, parts, strict=True):
        build.emit(core.STORE, pair, alignment=alignment, roots=cell.storage.roots, **hints)


def read(array: Array, key: Any, trusted: bool = False) -> Any:
    view = subscript(array, key, trusted)
    keeps_view = key is Ellipsis or (isinstance(key, tuple) and any(k is Ellipsis for k in key))
    return view if view.shape or keeps_view else load(view)
