"""The attributes of arrays, and the methods that give another view of the same memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.frontend import elements
from lanewise.frontend.context import Macro, current, macro
from lanewise.frontend.values import Array, Method, constant_int, describe
from lanewise.language import assignment, indexing
from lanewise.language.conversions import item_of, truth
from lanewise.language.indexing import dense_strides as dense_strides
from lanewise.language.registry import ARRAY_ATTRIBUTES, macro_for, register


def one_tuple(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """Arguments that may be given one by one or as a tuple."""
    return tuple(items[0]) if len(items) == 1 and isinstance(items[0], tuple) else items


def require_array(item: Any) -> None:
    if not isinstance(item, Array):
        raise CompileError(
            f"An array is needed here, and this is {describe(item)}.",
            "For numbers and tuples, use Python's builtins, such as sum() and max().",
        )


def axis_of(array: Any, axis: Any, added: int = 0) -> int:
    """An axis of an array or a tile, counted from the start, once it has `added` more."""
    number, count = constant_int(axis, "The axis"), len(array.shape) + added
    if not -count <= number < count:
        raise CompileError(f"There is no axis {number} in {describe(array)}.")
    return number % count


def swapped_axes(array: Any, axis1: Any, axis2: Any) -> list[int]:
    order, first, second = [*range(len(array.shape))], axis_of(array, axis1), axis_of(array, axis2)
    order[first], order[second] = second, first
    return order


def permutation(array: Any, axes: tuple[Any, ...]) -> list[int]:
    """The order that the arguments of `transpose` give to the axes of an array or a tile."""
    ndim = len(array.shape)
    order = [constant_int(axis, "An axis") for axis in one_tuple(axes)] or [*range(ndim)][::-1]
    if sorted(axis + ndim * (axis < 0) for axis in order) != list(range(ndim)):
        raise CompileError(
            f"{tuple(order)} does not name each axis of {describe(array)} once.",
            f"Give the numbers in range({ndim}), in any order.",
        )
    return [axis % ndim for axis in order]


@macro_for(np.transpose)
def transpose(array: Array, *axes: Any) -> Array:
    require_array(array)
    order = permutation(array, axes)
    shape, strides = (tuple(each[axis] for axis in order) for each in (array.shape, array.strides))
    return Array(array.storage, array.pointer, shape, strides)


def _completed(shape: Any, count: Any) -> Any:
    """`shape`, with the size that is left over in place of its first -1."""
    given, sizes = math.prod([1 if size == -1 else size for size in shape]), ()
    for axis, size in enumerate(shape):
        is_open = (size == -1) & (-1 not in shape[:axis])
        sizes += (count // given if is_open else size,)  # type: ignore[assignment]
    return sizes


def _check_reshape(array: Any, strides: Any, dense: Any, shape: Any) -> None:
    for size, stride, wanted in zip(array.shape, strides, dense):  # noqa: B905
        if size > 1 and stride != wanted and array.size:
            raise ValueError("only an array that is dense, in C order, can be reshaped")
    if math.prod(shape) != array.size or min(shape, default=0) < 0:
        raise ValueError(f"an array of shape {array.shape} cannot be reshaped to {shape}")


@macro_for(np.reshape)
def reshape(array: Array, *sizes: Any) -> Array:
    require_array(array)
    shape = tuple(indexing.as_index(size, "reshape()") for size in one_tuple(sizes))
    shape = current().call(_completed, shape, math.prod(array.shape))
    flat = len(array.shape) == 1
    innermost = array.strides[0] if flat else array.dtype.itemsize // array.storage.unit
    dense = () if flat else dense_strides(array.shape, innermost)
    current().call(_check_reshape, array, array.strides, dense, shape)
    return Array(array.storage, array.pointer, shape, dense_strides(shape, innermost))


@macro_for(np.ravel)
def ravel(array: Array) -> Array:
    return reshape(array, -1)


@macro
def view(array: Array, dtype: Any) -> Array:
    """The same memory with another element type. A change of size rescales the last axis."""
    result = indexing.retyped(array, elements.parse(dtype))
    old, new = array.dtype.itemsize, result.dtype.itemsize
    if old == new:
        return result
    if not array.shape:
        raise CompileError(f"{describe(array)} can only be viewed as a type of the same size.")
    tracer, length = current(), array.shape[-1] * old
    adjacent = tracer.call(operator.eq, array.strides[-1], old // array.storage.unit)
    fits = (adjacent | (array.shape[-1] <= 1)) & (length % new <= 0)
    problem = f"the last axis must be dense, and hold a whole number of {result.dtype}"
    tracer.fail_unless(truth(fits), "ValueError", lambda: [problem])
    result.shape = (*array.shape[:-1], length // new)
    result.strides = (*result.strides[:-1], new // result.storage.unit)
    return result


def _imaginary(array: Array) -> Array:
    if array.dtype.kind != "c":
        raise CompileError(f"{describe(array)} has no imaginary part.", "Take .imag of an element.")
    return indexing.retyped(array, array.dtype.real, array.dtype.real.itemsize, regroups=False)


@macro
def fill(array: Array, value: Any) -> None:
    assignment.write(array, Ellipsis, value)


def _of_array(name: str) -> Callable[[Any], Any]:
    def body(array: Any, /) -> Any:
        require_array(array)
        return ARRAY_ATTRIBUTES[name](array)

    return body


ARRAY_ATTRIBUTES.update(
    T=transpose,
    dtype=lambda array: (
        getattr(array.dtype, "value_class", None) or np.dtype(array.dtype.scalar_type)
    ),
    imag=_imaginary,
    itemsize=lambda array: array.dtype.itemsize,
    nbytes=lambda array: math.prod(array.shape) * array.dtype.itemsize,
    ndim=lambda array: len(array.shape),
    real=lambda array: indexing.retyped(array, array.dtype.real, regroups=False),
    shape=lambda array: array.shape,
    size=lambda array: math.prod(array.shape),
    strides=lambda array: tuple(stride * array.storage.unit for stride in array.strides),
)
for _name in ("ndim", "shape", "size"):
    register(Macro(_of_array(_name), _name), getattr(np, _name))


def add_methods(**methods: Any) -> None:
    for name, function in methods.items():
        ARRAY_ATTRIBUTES[name] = lambda array, function=function: Method(function, array)  # type: ignore[misc]


add_methods(fill=fill, item=item_of, ravel=ravel, reshape=reshape, transpose=transpose, view=view)
