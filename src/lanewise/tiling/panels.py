"""A 2-D tile in shared memory, in the swizzled form that copy engines and matrix units share.

Its dense axis is cut into panels of 32, 64 or 128 bytes. It is an array of (panels, rows, width).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise.frontend.dtypes import DType
from lanewise.frontend.values import Array
from lanewise.language import indexing, threads
from lanewise.layout import swizzles
from lanewise.layout.swizzles import LaneSwizzle


class PanelShape(NamedTuple):
    dtype: DType
    dense: int  # The axis.
    sizes: tuple[int, int, int]
    swizzle: LaneSwizzle | None = None  # With none, it is the one that copy engines know.

    @property
    def bytes(self) -> int:
        return math.prod(self.sizes) * self.dtype.itemsize

    def covers(self, shape: Sequence[int]) -> bool:
        """Whether it has no element beyond a tile of `shape`."""
        return math.prod(self.sizes) == math.prod(shape)

    def allocate(self, *outer: int) -> Array:
        array: Array = threads.shared((*outer, *self.sizes), self.dtype, swizzle=True)
        return array

    def over(self, array: Array) -> Panels:
        return Panels(array, self.dense, self.swizzle)


def panel_shape(dtype: DType, dense: int, cover: Sequence[int], piece: int = 0) -> PanelShape:
    """For at least `cover` elements, of which the dense axis is taken in parts of `piece`."""
    narrowest = min(swizzles.WIDTHS) // dtype.itemsize
    length = cover[dense] + -cover[dense] % narrowest
    width = math.gcd(
        length, max(piece, narrowest) if piece else 0, max(swizzles.WIDTHS) // dtype.itemsize
    )
    rows = cover[1 - dense] + -cover[1 - dense] % 8  # A swizzle repeats after so many.
    return PanelShape(dtype, dense, (length // width, rows, width))


class Panels(NamedTuple):
    array: Array
    dense: int
    swizzle: LaneSwizzle | None = None

    @property
    def T(self) -> Panels:
        return self._replace(dense=1 - self.dense)

    def cell(self, place: Sequence[Any]) -> Array:
        """The swizzle is worked out from the row, so that rows 8 apart share the arithmetic."""
        (count, _, width), array = self.array.shape, self.array
        row, along, size = place[1 - self.dense], place[self.dense], array.dtype.itemsize
        panel, along = (along // width, along % width) if count > 1 else (0, along)
        if self.swizzle:
            flips = self.swizzle.flipped(row) // size
            flips, row = flips % width, row ^ flips // width
        else:
            flips = swizzles.flips_of_row(row, width * size) * (swizzles.CHUNK // size)
        plain = Array(array.storage._replace(swizzle=0), array.pointer, array.shape, array.strides)
        key = panel, row, along ^ flips
        return indexing.subscript(plain, key, trusted=True)

    def folded(self, position: Sequence[int]) -> tuple[tuple[int, int], int]:
        """A position whose cell lies so many bytes before that of `position`, in every thread."""
        assert self.swizzle is not None
        (_, rows, width), size = self.array.shape, self.array.dtype.itemsize
        laps, row = divmod(position[1 - self.dense], self.swizzle.period)
        panel, along = divmod(position[self.dense], width)
        distance = (panel * rows + laps * self.swizzle.period) * width * size
        return (row, along) if self.dense else (along, row), distance

    def part(self, corner: Sequence[Any], shape: Sequence[int]) -> Array:
        """Whole panels, with the last two axes in the order of the tile's."""
        between, *strides = self.array.strides
        width = self.array.shape[2]
        sizes, order = [shape[1 - self.dense], width], slice(None, None, 1 if self.dense else -1)
        key = corner[self.dense] // width, corner[1 - self.dense], 0
        pointer = indexing.subscript(self.array, key, trusted=True).pointer
        layout = (shape[self.dense] // width, *sizes[order]), (between, *strides[order])
        return Array(self.array.storage, pointer, *layout)
