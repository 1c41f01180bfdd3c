"""Where a thread is."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.cuda.device.operands import cast
from lanewise.diagnostics.errors import BadValue
from lanewise.frontend.context import Reading, macro
from lanewise.frontend.values import constant_int
from lanewise.language import threads


def _register(name: str, source: Callable[..., Any], *axis: int) -> Any:
    def read() -> Any:
        return cast(source(*axis), np.int32)

    return Reading(read, name)


class Dim3:
    """Three int32 values, `x`, `y` and `z`, which a kernel can read."""

    x: Any
    y: Any
    z: Any


def _dim3(name: str, source: Callable[[int], Any], summary: str) -> Any:
    axes = {axis: _register(f"{name}.{axis}", source, k) for k, axis in enumerate("xyz")}
    return type(name, (Dim3,), {**axes, "__doc__": summary, "__module__": __name__})


threadIdx = _dim3("threadIdx", threads.thread_id, "This thread's position in its block.")
blockIdx = _dim3("blockIdx", threads.block_id, "This block's position in the grid.")
blockDim = _dim3("blockDim", threads.block_dim, "How many threads a block has along each axis.")
gridDim = _dim3("gridDim", threads.grid_dim, "How many blocks the grid has along each axis.")
laneid = _register("laneid", threads.lane_id)
warpsize = _register("warpsize", threads.warp_size)


def _along_axes(source: Callable[[int], Any], ndim: Any) -> Any:
    if (count := constant_int(ndim, "The number of dimensions")) not in (1, 2, 3):
        raise BadValue(f"The number of dimensions can only be 1, 2 or 3, not {count}.")
    values = tuple(cast(source(axis), np.int64) for axis in range(count))
    return values if count > 1 else values[0]


@macro
def grid(ndim: int) -> Any:
    """This thread's position in the whole grid: an int64, or a tuple of 2 or 3 of them."""
    return _along_axes(threads.global_id, ndim)


@macro
def gridsize(ndim: int) -> Any:
    """How many threads the whole grid has: an int64, or a tuple of 2 or 3 of them."""
    return _along_axes(threads.global_size, ndim)
