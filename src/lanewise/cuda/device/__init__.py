"""The names that numba-cuda's kernels use, on top of the core's builtins."""

from lanewise.cuda.device.atomics import atomic
from lanewise.cuda.device.memory import local, shared
from lanewise.cuda.device.positions import (
    blockDim,
    blockIdx,
    grid,
    gridDim,
    gridsize,
    laneid,
    threadIdx,
    warpsize,
)
from lanewise.language.threads import barrier as syncthreads

__all__ = [
    "atomic",
    "blockDim",
    "blockIdx",
    "grid",
    "gridDim",
    "gridsize",
    "laneid",
    "local",
    "shared",
    "syncthreads",
    "threadIdx",
    "warpsize",
]
