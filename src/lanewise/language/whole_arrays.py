"""Arrays as wholes: flat iteration, flags, copies, searches and the rarer views."""

from __future__ import annotations

import importlib
import math
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.frontend.context import current
from lanewise.frontend.values import Array, Iteration, describe
from lanewise.language import assignment, indexing
from lanewise.language.arrays import (
    add_methods,
    axis_of,
    one_tuple,
    require_array,
    swapped_axes,
    transpose,
)
from lanewise.language.primitives import refuse
from lanewise.language.registry import (
    ARRAY_ATTRIBUTES,
    code_for,
    macro_for,
)


def _check_broadcast(own: Any, shape: Any) -> None:
    for size, wanted in zip(reversed(own), reversed(shape)):  # noqa: B905
        if size != wanted and size != 1:
            raise ValueError(f"an array of shape {own} cannot be broadcast to {shape}")


def _step(size: Any, stride: Any) -> Any:
    return 0 if size == 1 else stride


@macro_for(np.broadcast_to)
def broadcast_to(array: Array, shape: Any) -> Array:
    require_array(array)
    sizes = tuple(indexing.as_index(size, "broadcast_to()") for size in one_tuple((shape,)))
    if (added := len(sizes) - len(array.shape)) < 0:
        raise CompileError(f"{describe(array)} cannot be broadcast to {len(sizes)} axes.")
    call = current().call
    call(_check_broadcast, array.shape, sizes)
    strides = [call(_step, *pair) for pair in zip(array.shape, array.strides, strict=True)]
    storage = array.storage._replace(readonly=True)
    return Array(storage, array.pointer, sizes, (*[0] * added, *strides))


@code_for(np.asarray)
def _as_array(array: Any) -> Any:
    np.ndim(array)  # This refuses anything else.
    return array


@macro_for(np.swapaxes)
def swap_axes(array: Array, axis1: Any, axis2: Any) -> Array:
    require_array(array)
    return transpose(array, *swapped_axes(array, axis1, axis2))


@macro_for(np.expand_dims)
def expand_dims(array: Array, axis: Any) -> Array:
    require_array(array)
    return indexing.subscript(array, (*[slice(None)] * axis_of(array, axis, added=1), None))


@code_for(np.searchsorted)
def search_sorted(a: Any, v: Any, side: str = "left") -> Any:
    """NaN is sorted last."""
    if side not in ("left", "right"):
        refuse("The side of searchsorted() is 'left' or 'right'.")
    low, high = 0, len(a)
    while low < high:
        middle = (low + high) >> 1
        first, second = (a[middle], v) if side == "left" else (v, a[middle])
        is_less = (first < second) | ((second != second) & (first == first))
        low, high = (middle + 1, high) if is_less == (side == "left") else (low, middle)
    return np.int64(low)


def unravelled(position: Any, shape: Any) -> Any:
    if len(shape) < 2:
        return (position,) * len(shape)
    return (*unravelled(position // shape[-1], shape[:-1]), position % shape[-1])


@macro_for(np.ndindex)
def all_indices(*shape: Any) -> Iteration:
    call = current().call
    sizes = tuple(call(max, indexing.as_index(size, "ndindex()"), 0) for size in one_tuple(shape))
    return Iteration(0, math.prod(sizes), 1, lambda k: call(unravelled, k, sizes))


@code_for(np.ndenumerate)
def _numbered(array: Any) -> Any:
    return ((index, array[index]) for index in np.ndindex(array.shape))


@macro_for(np.copy)
def copy(array: Array) -> Any:
    """A local array, for which the shape must be known at compile time."""
    from lanewise.language.threads import local

    require_array(array)
    result = local(array.shape, array.dtype)
    assignment.write(result, Ellipsis, array)
    return result


add_methods(copy=copy, searchsorted=search_sorted, swapaxes=swap_axes)


def _facet(name: str) -> Any:
    return lambda array: getattr(importlib.import_module(f"{__package__}.facets"), name)(array)


ARRAY_ATTRIBUTES.update(flat=_facet("Flat"), flags=_facet("Flags"))
