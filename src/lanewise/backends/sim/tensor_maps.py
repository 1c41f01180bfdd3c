"""Tensor maps in the simulator: their 128 bytes, and the addresses that a TMA copy touches.

The hardware's own encoding is not public. Kernels can only copy a map and change it through
`tensormap.replace`, so any encoding will do.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.dialects.nvgpu import TensorMapSpec
from lanewise.frontend import dtypes
from lanewise.frontend.dtypes import DType
from lanewise.layout import swizzles
from lanewise.targets import launch_record

Addresses = np.ndarray[Any, Any]
BYTES = 128
_MOST_AXES = 5
_MAGIC = 0x70616D72  # Bytes that do not start with this are not a map.
_ENCODING = struct.Struct("<IBBHq5q5q5H22x")
_DTYPES = list(dtypes.BY_NAME.values())


class Box(NamedTuple):
    """One entry for each element of a tile. Those not `inside` load as zero and are not stored."""

    shared: Addresses
    far: Addresses
    inside: Addresses


class TensorMap(NamedTuple):
    """Axes are listed from the innermost, and strides are in bytes."""

    dtype: DType
    swizzle: int
    address: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]

    def encode(self) -> bytes:
        lists = (
            (*each, *[0] * _MOST_AXES)[:_MOST_AXES] for each in (self.sizes, self.strides, self.box)
        )
        heading = _MAGIC, _DTYPES.index(self.dtype), len(self.box), self.swizzle, self.address
        return _ENCODING.pack(*heading, *(number for each in lists for number in each))

    def replaced(self, field: str, axis: int, value: int) -> TensorMap:
        """What TENSOR_MAP_REPLACE makes of it."""
        if field == "global_address":
            return self._replace(address=value)
        if field == "global_dim":
            return self._replace(sizes=(*self.sizes[:axis], value, *self.sizes[axis + 1 :]))
        return self._replace(strides=(*self.strides[: axis + 1], value, *self.strides[axis + 2 :]))

    def box_at(self, coordinates: Sequence[int], tile: int) -> Box:
        """The elements of a copy between `coordinates` and the shared address `tile`."""
        offsets = np.indices(self.box[::-1]).reshape(len(self.box), -1)[::-1]
        positions = offsets + np.array(coordinates, np.int64)[:, None]
        inside = ((positions >= 0) & (positions < np.array(self.sizes)[:, None])).all(axis=0)
        shared = swizzles.swizzled(
            tile + np.arange(inside.size) * self.dtype.itemsize, self.swizzle
        )
        return Box(shared, self.address + np.array(self.strides) @ positions, np.asarray(inside))


def of_launch(spec: TensorMapSpec, words: Sequence[int]) -> TensorMap:
    """The map that the runtime would build from this launch record."""
    sizes, count = spec.root + launch_record.SHAPE, len(spec.axes)
    strides = [1, *(words[sizes + count + axis] for axis in spec.axes[1:])]
    return TensorMap(
        dtypes.BY_NAME[spec.dtype],
        spec.swizzle,
        words[spec.root + launch_record.POINTER],
        tuple(words[sizes + axis] for axis in spec.axes),
        tuple(stride * spec.itemsize for stride in strides),
        spec.box,
    )


def decode(raw: bytes) -> TensorMap | None:
    magic, dtype, count, swizzle, address, *lists = _ENCODING.unpack(raw)
    if magic != _MAGIC:
        return None
    sizes, strides, box = (tuple(lists[k * _MOST_AXES :][:count]) for k in range(3))
    return TensorMap(_DTYPES[dtype], swizzle, address, sizes, strides, box)
