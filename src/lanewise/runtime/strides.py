"""Where the elements of a strided array lie. Strides are in bytes, and no memory is touched."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

Sizes = Sequence[int]


def dense_strides(shape: Sizes, itemsize: int) -> list[int]:
    return [itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def strides_in_order(shape: Sizes, itemsize: int, order: str) -> tuple[int, ...]:
    if order not in ("C", "F"):
        raise ValueError(f'The order is "C" or "F", not {order!r}.')
    step = 1 if order == "C" else -1
    return tuple(dense_strides(shape[::step], itemsize)[::step])


def lie_alike(shape: Sizes, strides: Sizes, others: Sizes) -> bool:
    """Whether both sets of strides put each element at the same offset."""
    axes = zip(shape, strides, others, strict=True)
    return 0 in shape or all(count == 1 or own == other for count, own, other in axes)


def is_contiguous(shape: Sizes, strides: Sizes, itemsize: int, order: str = "C") -> bool:
    return lie_alike(shape, strides, strides_in_order(shape, itemsize, order))


def is_dense(shape: Sizes, strides: Sizes, itemsize: int) -> bool:
    """Whether the elements fill their span, in whichever order."""
    for stride, count in sorted(zip(map(abs, strides), shape, strict=True)):
        if count > 1 and stride != itemsize:
            return False
        itemsize *= count
    return True


def span(address: int, shape: Sizes, strides: Sizes, itemsize: int) -> tuple[int, int]:
    """The lowest address of an array's bytes, and the first beyond them."""
    if 0 in shape:
        return address, address
    lowest, beyond = address, address + itemsize
    for count, stride in zip(shape, strides, strict=True):
        if stride < 0:
            lowest += stride * (count - 1)
        else:
            beyond += stride * (count - 1)
    return lowest, beyond


def raw_array(
    address: int,
    shape: Sizes,
    strides: Sizes,
    itemsize: int,
    readonly: bool = False,
    owner: object = None,
) -> np.ndarray[Any, Any]:
    """NumPy's array of plain bytes at `address`, which keeps `owner` alive."""
    interface = {"shape": tuple(shape), "strides": tuple(strides), "version": 3}
    interface |= {"typestr": f"|V{itemsize}", "data": (address or 1, readonly)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))
