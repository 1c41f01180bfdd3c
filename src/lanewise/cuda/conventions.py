"""How numba's values cross a call of a C function.

Tuples and complex numbers are passed member by member, and a record by its address. An array is
passed as two unused pointers, its size, item size, address and shape, and its strides in bytes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise import types
from lanewise.cuda.signatures import c_pointer
from lanewise.diagnostics import CompileError
from lanewise.frontend import dtypes
from lanewise.frontend.context import current
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.objects import attribute
from lanewise.frontend.values import Array, Number, describe, number_type
from lanewise.language.c_types import PointerType
from lanewise.types import Type

VOID_POINTER = PointerType(None, writable=True)


def c_result(type_: Type) -> Any:
    """The type as `lanewise.extern` takes it."""
    if isinstance(type_, types.Tuple):
        return tuple(map(c_result, type_))
    if isinstance(type_, types.CPointer | types.RawPointer):
        return c_pointer(type_)
    if not isinstance(type_, types.Number | types.Boolean | types.NoneType):
        raise CompileError(f"A C function cannot take or return {type_}.")
    return None if isinstance(type_, types.NoneType) else type_.dtype.type


def c_parameters(type_: Type) -> list[Any]:
    if isinstance(type_, types.Tuple):
        return [each for member in type_ for each in c_parameters(member)]
    if isinstance(type_, types.Complex):
        return [c_result(type_.underlying_float)] * 2
    if isinstance(type_, types.Array):
        sizes = [np.int64] * 2
        return [VOID_POINTER, VOID_POINTER, *sizes, c_pointer(type_), *sizes * type_.ndim]
    if isinstance(type_, types.Record):
        return [c_pointer(types.CPointer(type_))]
    return [c_result(type_)]


def parts(item: Any, type_: Type) -> list[Any]:
    """The argument for each of the type's `c_parameters`."""
    if isinstance(type_, types.Tuple):
        return [each for pair in zip(item, type_, strict=True) for each in parts(*pair)]
    if isinstance(type_, types.Complex):
        return [attribute(current(), item, name) for name in ("real", "imag")]
    if isinstance(type_, types.Array):
        first, strides = (
            Array(item.storage, item.pointer, (), ()),
            attribute(current(), item, "strides"),
        )
        return [
            None,
            None,
            math.prod(item.shape),
            item.dtype.itemsize,
            first,
            *item.shape,
            *strides,
        ]
    return [item]


def joined(given: Iterator[Any], type_: Type) -> Any:
    """The value whose `parts` come next."""
    if isinstance(type_, types.Tuple):
        return tuple([joined(given, member) for member in type_])
    items = [next(given) for _ in c_parameters(type_)]
    if isinstance(type_, types.Complex):
        return Number(NumberType(dtypes.parse(type_.dtype)), *(each.value for each in items))
    if isinstance(type_, types.Record):
        return Array(items[0].storage, items[0].pointer, (), ())
    if not isinstance(type_, types.Array):
        return items[0]
    first, sizes = items[4], [current().call(int, each) for each in items[5:]]
    strides = [each // first.storage.unit for each in sizes[type_.ndim :]]
    if type_.layout != "A" and strides:
        strides[-1 if type_.layout == "C" else 0] = first.dtype.itemsize // first.storage.unit
    return Array(first.storage, first.pointer, tuple(sizes[: type_.ndim]), tuple(strides))


def type_of_result(item: Any) -> Type:
    if isinstance(item, tuple):
        return types.Tuple(list(map(type_of_result, item)))
    if number := number_type(item):
        return types.from_dtype(number.dtype.scalar_type)
    if item is not None:
        raise CompileError(f"A C function cannot return {describe(item)}.")
    return types.void
