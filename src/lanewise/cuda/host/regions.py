"""Where an array's elements lie, and the arithmetic of views, which touches no memory.

NumPy does that arithmetic on a **phantom**: an array with the region's address, shape and strides,
whose elements have no bytes. Nothing that is done to one can reach the memory behind it.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.runtime.arrays import numpy_address
from lanewise.runtime.strides import (
    is_contiguous,
    is_dense,
    lie_alike,
    raw_array,
    span,
    strides_in_order,
)

Sizes = tuple[int, ...]
HostArray = np.ndarray[Any, Any]
_ORIGIN = 1 << 62  # The address of every phantom.


class Region(NamedTuple):
    """Strides are in bytes."""

    address: int
    shape: Sizes
    strides: Sizes
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def span(self) -> tuple[int, int]:
        """The lowest address of its bytes, and how many there are from there to the highest."""
        lowest, beyond = span(self.address, self.shape, self.strides, self.dtype.itemsize)
        return lowest, beyond - lowest

    def overlaps(self, other: Region) -> bool:
        (first, size), (second, other_size) = self.span(), other.span()
        return first < second + other_size and second < first + size

    def is_dense(self) -> bool:
        return is_dense(self.shape, self.strides, self.dtype.itemsize)

    def lies_like(self, strides: Sequence[int]) -> bool:
        """Whether an array of its shape with `strides` has each element at the same offset."""
        return lie_alike(self.shape, self.strides, strides)

    def is_contiguous(self, order: str) -> bool:
        return is_contiguous(self.shape, self.strides, self.dtype.itemsize, order)

    def viewed(self, change: Callable[[HostArray], HostArray]) -> Region:
        """The view that `change` takes of a NumPy array."""
        view = change(raw_array(_ORIGIN, self.shape, self.strides, 0, readonly=True))
        offset = numpy_address(view) - _ORIGIN if view.size else 0
        if abs(offset) > self.span()[1]:
            raise NotImplementedError("The operation requires copying the array.")
        return Region(self.address + offset, view.shape, view.strides, self.dtype)

    def indexed(self, key: Any) -> tuple[Region, bool]:
        """The view at a basic index, and whether that names one element."""
        items = tuple(map(_basic_index, key if isinstance(key, tuple) else (key,)))
        has_ellipsis = any(each is ... for each in items)
        view = self.viewed(operator.itemgetter(items if has_ellipsis else (*items, ...)))
        return view, not (view.shape or has_ellipsis)

    def reshaped(self, shape: Any, order: Any) -> Region:
        if order == "A":
            order = "F" if self.is_contiguous("F") and not self.is_contiguous("C") else "C"
        view = self.viewed(lambda phantom: phantom.reshape(shape, order=order))
        # NumPy works out the strides of axes of one element from the size of an element.
        return dense(view.shape, self.dtype, order, view.address) if view.size <= 1 else view

    def retyped(self, dtype: np.dtype[Any]) -> Region:
        """The same bytes as elements of `dtype`. The last axis makes up for a change of size."""
        if dtype.itemsize == self.dtype.itemsize:
            return _region(self.address, self.shape, self.strides, dtype)
        if not self.shape or (self.shape[-1] > 1 and self.strides[-1] != self.dtype.itemsize):
            raise ValueError(
                "To change to a dtype of a different size, the last axis must be contiguous."
            )
        count, rest = divmod(self.shape[-1] * self.dtype.itemsize, dtype.itemsize)
        if rest:
            raise ValueError(
                f"The bytes of the last axis are not a whole number of elements of {dtype}."
            )
        shape, strides = (*self.shape[:-1], count), (*self.strides[:-1], dtype.itemsize)
        return _region(self.address, shape, strides, dtype)

    def field(self, name: str) -> Region:
        if self.dtype.fields is None:
            raise KeyError(name)
        dtype, offset = self.dtype.fields[name][:2]
        return _region(self.address + offset, self.shape, self.strides, dtype)

    def compacted(self) -> Region:
        """A dense region at no address, with its axes in the same order of stride."""
        strides, stride = [0] * len(self.shape), self.dtype.itemsize
        for axis in reversed(self.axes_by_stride()):
            strides[axis], stride = stride, stride * max(self.shape[axis], 1)
        return Region(0, self.shape, tuple(strides), self.dtype)

    def axes_by_stride(self) -> list[int]:
        """The longest first. An axis that repeats an element counts as the longest."""
        return sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis] or _ORIGIN))

    def distinct(self) -> tuple[Any, ...]:
        """The index that leaves one element of each axis that repeats one."""
        return *(slice(None if stride else 1) for stride in self.strides), ...

    def on_host(self, owner: object = None, readonly: bool = False) -> HostArray:
        """The array that it is, if its address is the host's. That keeps `owner` alive."""
        if not self.nbytes:
            return np.empty(self.shape, self.dtype)
        raw = raw_array(*self[:3], self.dtype.itemsize, readonly, owner)
        return raw.view(self.dtype)


def _region(address: int, shape: Sizes, strides: Sizes, dtype: np.dtype[Any]) -> Region:
    """A dtype that is itself an array adds its axes."""
    inner = dense(dtype.shape, dtype.base)
    return Region(address, shape + inner.shape, strides + inner.strides, inner.dtype)


def _basic_index(item: Any) -> Any:
    if item is None or item is ... or isinstance(item, slice):
        return item
    if isinstance(item, bool | np.bool_) or not hasattr(item, "__index__") or np.ndim(item):
        raise TypeError(
            f"A device array is indexed by integers, slices, None and ..., not by "
            f"{type(item).__name__}. To pick elements, copy it to the host or write a kernel."
        )
    return operator.index(item)


def of_host(array: HostArray) -> Region:
    return Region(numpy_address(array), array.shape, array.strides, array.dtype)


def dense(shape: Sizes, dtype: np.dtype[Any], order: str = "C", address: int = 0) -> Region:
    return Region(address, shape, strides_in_order(shape, dtype.itemsize, order), dtype)


def shared_axes(alike: Sequence[Region]) -> list[Sizes]:
    """The fewest axes that walk regions of one shape, in the order of the first one's memory.

    Each is its count, and then the stride of each region.
    """
    first = alike[0]
    axes = ((first.shape[k], *(each.strides[k] for each in alike)) for k in first.axes_by_stride())
    return merged([axis for axis in axes if axis[0] != 1])


def merged(axes: Sequence[Sizes]) -> list[Sizes]:
    result: list[Sizes] = []
    for count, *strides in axes:
        if result and result[-1][1:] == tuple(count * stride for stride in strides):
            count *= result.pop()[0]
        result.append((count, *strides))
    return result


def _integers(given: Any, what: str) -> Sizes:
    try:
        many = isinstance(given, Iterable)
        return tuple(map(operator.index, given if many else (given,)))
    except TypeError:
        raise TypeError(f"The {what} must be an integer or integers, not {given!r}.") from None


def element_type(dtype: Any) -> np.dtype[Any]:
    result: np.dtype[Any] = np.dtype(dtype)
    if result.hasobject:
        raise TypeError(f"A device cannot hold Python objects, which an array of {result} does.")
    return result


def described(shape: Any, dtype: Any, strides: Any = None, order: str = "C") -> Region:
    """The region, at no address, that a user's arguments describe."""
    sizes, dtype = _integers(shape, "shape"), element_type(dtype)
    if min(sizes, default=0) < 0:
        raise ValueError(f"A shape cannot have negative sizes, as {sizes} does.")
    if not (steps := () if strides is None else _integers(strides, "strides")):
        return dense(sizes + dtype.shape, dtype.base, order)
    if len(steps) != len(sizes):
        raise ValueError(f"The shape {sizes} and the strides {steps} differ in length.")
    return _region(0, sizes, steps, dtype)


def like(array: Any) -> Region:
    """A dense region for a copy of `array`, with its axes in the same order."""
    given = described(array.shape, array.dtype, getattr(array, "strides", None))
    for order in "CF":
        if given.is_contiguous(order):
            return dense(given.shape, given.dtype, order)
    return given.compacted()
