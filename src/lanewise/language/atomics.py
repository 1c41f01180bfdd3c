"""Atomic operations on array elements. Each gives the value that the element had before.

They are relaxed: use a fence to order other accesses around them. What the hardware has no
instruction for is a loop of compare-and-exchange.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.dialects import core
from lanewise.frontend import dtypes
from lanewise.frontend.context import current, macro
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.values import Array, Number, describe, strong
from lanewise.ir import OpKind, Value, types
from lanewise.language import indexing
from lanewise.language.conversions import convert, view
from lanewise.language.primitives import like


def _cell(array: Any, index: Any, whole: bool = True) -> Array:
    """The element that an atomic works on. Without `whole`, a complex one is taken in halves."""
    if not isinstance(array, Array):
        raise CompileError(f"An atomic takes an array and an index, and this is {describe(array)}.")
    cell = indexing.subscript(array, index)
    if cell.shape:
        raise CompileError(f"An atomic needs an index for each axis of {describe(array)}.")
    if cell.dtype.kind not in "biufc":
        raise CompileError(f"An atomic works on a number, and this is {describe(cell)}.")
    if cell.pointer.type is types.LOCAL:
        raise CompileError("No other thread can see a local array.", "Update it without an atomic.")
    size = (cell.dtype if whole else cell.dtype.real).itemsize
    if size > 8:
        raise CompileError(f"{cell.dtype} is too wide for this atomic.", "atomic_add takes it.")
    if cell.storage.unit < size:
        raise CompileError(f"An atomic needs an array whose elements are aligned to {size} bytes.")
    indexing.require_writable(cell)
    return indexing.unswizzled(cell)


def _bits(cell: Array, item: Any) -> Value:
    dtype = cell.dtype
    converted = convert(item, NumberType(dtype))
    return converted.value if dtype.kind in "iu" else view(converted, f"u{dtype.itemsize}").value


def _on_bits(kind: OpKind, cell: Array, *items: Any, **attributes: Any) -> Any:
    operands = [_bits(cell, item) for item in items]
    old = current().build(kind, cell.pointer, *operands, roots=cell.storage.roots, **attributes)
    return view(strong(old), cell.dtype)


@macro
def add_in_hardware(cell: Any, value: Any) -> Any:
    """The target's own float addition."""
    narrow = {"format": cell.dtype.name} if cell.dtype.narrow_float else {}
    operands = cell.pointer, value.value
    old = current().build(
        core.ATOMIC, *operands, operation="add", roots=cell.storage.roots, **narrow
    )
    return Number(value.type, old)


def update(cell: Any, value: Any, combine: Callable[[Any, Any], Any]) -> Any:
    bits = f"u{value.itemsize}"
    old = atomic_load(cell, ())
    while True:
        new = like(old, combine(old, value))
        if new.view(bits) == old.view(bits):
            return old
        seen = atomic_cas(cell, (), old, new)
        if seen.view(bits) == old.view(bits):
            return old
        old = seen


def add_narrow_float(cell: Any, value: Any) -> Any:
    return update(cell, value, operator.add)


@macro
def atomic_add(array: Any, index: Any, value: Any) -> Any:
    """array[index] += value. The two halves of a complex number are each added atomically."""
    cell = _cell(array, index, whole=False)
    dtype, call = cell.dtype, current().call
    value = convert(value, NumberType(dtype))
    if dtype.kind == "c":
        storage = cell.storage._replace(dtype=dtype.real)
        halves = (Array(storage, address, (), ()) for address in indexing.part_addresses(cell)[0])
        olds = map(add_in_hardware, halves, map(strong, value.parts))
        return Number(value.type, *(old.value for old in olds))
    if dtype.kind == "f":
        return call(add_narrow_float if dtype.narrow_float else add_in_hardware, cell, value)
    return _on_bits(core.ATOMIC, cell, value, operation="or" if dtype is dtypes.BOOL else "add")


def _extreme(operation: str, array: Any, index: Any, value: Any) -> Any:
    cell = _cell(array, index)
    if cell.dtype.kind in "biu":
        return _on_bits(core.ATOMIC, cell, value, operation=operation)
    return current().call(
        update, cell, convert(value, NumberType(cell.dtype)), getattr(np, operation)
    )


def _bitwise(operation: str, array: Any, index: Any, value: Any) -> Any:
    cell = _cell(array, index)
    if cell.dtype.kind not in "biu":
        raise CompileError(f"atomic_{operation} takes integers, not {cell.dtype}.")
    return _on_bits(core.ATOMIC, cell, value, operation=operation)


@macro
def atomic_min(array: Any, index: Any, value: Any) -> Any:
    """array[index] = np.minimum(array[index], value)."""
    return _extreme("minimum", array, index, value)


@macro
def atomic_max(array: Any, index: Any, value: Any) -> Any:
    """array[index] = np.maximum(array[index], value)."""
    return _extreme("maximum", array, index, value)


@macro
def atomic_and(array: Any, index: Any, value: Any) -> Any:
    """array[index] &= value."""
    return _bitwise("and", array, index, value)


@macro
def atomic_or(array: Any, index: Any, value: Any) -> Any:
    """array[index] |= value."""
    return _bitwise("or", array, index, value)


@macro
def atomic_xor(array: Any, index: Any, value: Any) -> Any:
    """array[index] ^= value."""
    return _bitwise("xor", array, index, value)


def _wrapping(operation: str, array: Any, index: Any, limit: Any) -> Any:
    cell = _cell(array, index)
    if cell.dtype.kind != "u":
        raise CompileError(f"An atomic {operation} takes unsigned integers, not {cell.dtype}.")
    return _on_bits(core.ATOMIC, cell, limit, operation=operation)


@macro
def atomic_increment(array: Any, index: Any, limit: Any) -> Any:
    """array[index] += 1, but it becomes 0 if it had reached `limit`."""
    return _wrapping("increment", array, index, limit)


@macro
def atomic_decrement(array: Any, index: Any, limit: Any) -> Any:
    """array[index] -= 1, but it becomes `limit` if it was 0 or above that."""
    return _wrapping("decrement", array, index, limit)


@macro
def atomic_update(array: Any, index: Any, value: Any, combine: Any) -> Any:
    """array[index] = combine(array[index], value)."""
    cell = _cell(array, index)
    return current().call(update, cell, convert(value, NumberType(cell.dtype)), combine)


@macro
def atomic_exchange(array: Any, index: Any, value: Any) -> Any:
    """array[index] = value."""
    return _on_bits(core.ATOMIC, _cell(array, index), value, operation="exchange")


@macro
def atomic_cas(array: Any, index: Any, expected: Any, value: Any) -> Any:
    """array[index] = value, if it has the bits of `expected`."""
    return _on_bits(core.COMPARE_EXCHANGE, _cell(array, index), expected, value)


@macro
def atomic_load(array: Any, index: Any) -> Any:
    """array[index], read afresh each time. Use it to wait for another thread."""
    cell = _cell(array, index)
    bits = types.unsigned(8 * cell.dtype.itemsize)
    return view(strong(current().build(core.ATOMIC_LOAD, cell.pointer, to=bits)), cell.dtype)


@macro
def atomic_store(array: Any, index: Any, value: Any) -> None:
    """array[index] = value, written at once."""
    cell = _cell(array, index)
    operands = cell.pointer, _bits(cell, value)
    current().build.emit(core.ATOMIC_STORE, operands, roots=cell.storage.roots)
