"""Structured arrays. A field is a strided view, and a record is an array with no axes."""

from __future__ import annotations

import math
import operator
from typing import Any, cast

from lanewise.diagnostics import CompileError, NeedsConstant
from lanewise.frontend import shapes
from lanewise.frontend.context import current
from lanewise.frontend.elements import Compound, Field, is_structured
from lanewise.frontend.values import (
    MAKE_CONSTANT,
    Array,
    Number,
    describe,
    field_names,
    is_record,
    is_reference,
    known,
    number_type,
    type_of,
)
from lanewise.language import indexing
from lanewise.language.registry import ELEMENT_READERS, ELEMENT_WRITERS

_LARGEST_STAGED_COPY = 64


def fields_of(item: Any) -> dict[str, Field]:
    """Those of a record or a structured array. Anything else has none."""
    structured = isinstance(item, Array) and is_structured(item.dtype)
    return cast(Compound, item.dtype).fields if structured else {}


def field(array: Array, name: str) -> Array:
    """The view of one field. The axes of a subarray follow those of `array`."""
    dtype, offset, shape = cast(Compound, array.dtype).fields[name]
    view = indexing.retyped(array, dtype, offset)
    inner = indexing.dense_strides(shape, dtype.itemsize // view.storage.unit)
    return Array(view.storage, view.pointer, view.shape + shape, view.strides + inner)


def selected(owner: Array, key: Any) -> Array | None:
    """The view of the field that the subscript `key` means, if it means one."""
    if not (names := tuple(fields_of(owner))):
        return None
    if not owner.shape and (type_ := number_type(key)) and type_.dtype.kind in "iu":
        if isinstance(position := known(key), Number):
            raise NeedsConstant("The field of a record is chosen at compile time.", MAKE_CONSTANT)
        key = names[position] if -len(names) <= position < len(names) else int(position)
    elif not isinstance(key, str):
        return None
    if key not in names:
        raise CompileError(
            f"There is no field {key!r} in {describe(owner)}.",
            f"Its fields are {', '.join(names)}.",
        )
    return field(owner, key)


def taken(view: Array) -> Any:
    """What naming a field gives: its element, or the view itself if that has axes."""
    return view if view.shape else indexing.load(view)


def items_of(record: Array) -> tuple[Any, ...]:
    return tuple(taken(field(record, name)) for name in fields_of(record))


def is_small(array: Array) -> bool:
    """Whether a thread can hold all of its elements at once."""
    constant = all(type(size) is int for size in array.shape)
    return constant and math.prod(array.shape) <= _LARGEST_STAGED_COPY


def contents(item: Any) -> Any:
    """A record or a small array as nested tuples, which later writes leave as they are."""
    if is_reference(item):
        return tuple(map(contents, items_of(item)))
    if not (isinstance(item, Array) and item.shape and is_small(item)) or fields_of(item):
        return item
    return tuple(contents(indexing.read(item, k, trusted=True)) for k in range(item.shape[0]))


def _read(cell: Array) -> Any:
    if (cls := cast(Compound, cell.dtype).value_class) is None:
        return cell
    return shapes.assemble(cls, field_names(cls), items_of(cell))


def _write(cell: Array, item: Any) -> None:
    """As in NumPy, fields are matched by position, and a scalar goes to all of them."""
    names, cls = tuple(fields_of(cell)), cast(Compound, cell.dtype).value_class
    if cls and type_of(item) is not cls:
        raise CompileError(f"An array of {cell.dtype} cannot hold {describe(item)}.")
    if is_reference(item):
        item = contents(item)
    elif cls or is_record(item):
        item = tuple(shapes.fields(item))
    items = item if isinstance(item, tuple) else (item,) * len(names)
    if len(items) != len(names):
        raise CompileError(
            f"{len(items)} values cannot be assigned to a record of {len(names)} fields.",
            f"Its fields are {', '.join(names)}.",
        )
    for name, each in zip(names, items, strict=True):
        current().call(operator.setitem, field(cell, name), Ellipsis, each)


ELEMENT_READERS["V"], ELEMENT_WRITERS["V"] = _read, _write
