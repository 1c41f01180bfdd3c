"""Layouts for the tiles that no product has a say in: those that suit memory, sums and scans."""

from __future__ import annotations

import math
from typing import Any

from lanewise.dialects import tile
from lanewise.ir import Op
from lanewise.language.tiles.memory import window_of
from lanewise.layout.tiles import Shape, TileLayout, coalesced
from lanewise.tiling.flow import Flow
from lanewise.tiling.layouts import (
    SECTOR_BYTES,
    VECTOR_BYTES,
    Node,
    dense_axis,
    is_access,
    longest_run,
    shape_of,
)

_LANE_DIGITS = 5
_RUNS_IN_A_LINE, _ELEMENTS_OF_A_ROW, _IN_ONE_THREAD = 8, 4, 32


def _span(layout: TileLayout, axis: int) -> int:
    """How many neighbouring elements along `axis` the lanes of a warp take in one access."""
    span = layout.run(axis)
    for digit in sorted(layout.threads[:_LANE_DIGITS], key=lambda digit: digit.stride):
        span *= digit.size if (digit.axis, digit.stride) == (axis, span) else 1
    return span


def _enough_for_memory(length: int, run: int, itemsize: int) -> int:
    """The span along a row that memory wants. Short rows share their sectors with the next ones."""
    sector = SECTOR_BYTES // itemsize
    short = max(length // _ELEMENTS_OF_A_ROW, min(sector, length // 2), 2 * run)
    return min(short, max(2 * sector, _RUNS_IN_A_LINE * run))


def _for_a_scan(layout: TileLayout, axis: int, warp_size: int) -> TileLayout:
    """Each run that a thread has takes an exchange, so its elements are as near as they can be.

    Only where lanes read along `axis` do they stay side by side. A warp then has one stretch.
    """
    count, rest = divmod(layout.shape[axis], layout.period(axis))
    is_across = math.prod(layout.shape[axis + 1 :]) > 1 and layout.run(axis) == 1
    first = 1 if is_across else warp_size
    moved = (
        d._replace(stride=d.stride * count) if d.axis == axis and weight >= first else d
        for d, weight in zip(layout.threads, layout.weights(), strict=True)
    )
    return layout if rest else TileLayout(layout.shape, tuple(moved))


def _without_ones(shape: Shape) -> Shape:
    """Tiles that differ only by axes of one element share their layout."""
    return tuple(size for size in shape if size > 1)


def _long_axes(shape: Shape) -> list[int]:
    return [axis for axis, size in enumerate(shape) if size > 1]


class Coalescer:
    def __init__(self, flow: Flow, threads: int, warp_size: int) -> None:
        self._threads, self._warp_size = threads, warp_size
        self._accesses = list(filter(is_access, flow.tile_ops))
        self._longest: dict[Shape, int] = {}
        for op in self._accesses:
            # The long runs of a narrow array would set the lanes of a wide one many sectors apart.
            array, shape = window_of(op).array, _without_ones(shape_of(op))
            own = SECTOR_BYTES // array.dtype.itemsize
            if op.kind is tile.STORE and longest_run(array) * array.dtype.itemsize < VECTOR_BYTES:
                own = longest_run(array)  # No cache joins the pieces of a sector that is stored.
            elif dense_axis(array) is None:
                own = max(4 // array.dtype.itemsize, 1)  # Its lanes are far apart as it is.
            self._longest[shape] = min(self._longest.get(shape, own), own)
        self._along: dict[tuple[Shape, Any], set[int]] = {}  # By their numbers among long axes.
        for op in (op for op in flow.tile_ops if op.kind in (tile.SCAN, tile.REDUCE)):
            axes = op.attributes["axes"] if op.kind is tile.REDUCE else [op.attributes["axis"]]
            numbers = (k for k, axis in enumerate(_long_axes(shape_of(op))) if axis in axes)
            self._along.setdefault((_without_ones(shape_of(op)), op.kind), set()).update(numbers)

    def _axes(self, shape: Shape, *kinds: Any) -> list[int]:
        """Those along which ops of these kinds go through a tile of this shape."""
        found = {k for kind in kinds for k in self._along.get((_without_ones(shape), kind), ())}
        return [_long_axes(shape)[k] for k in sorted(found)]

    def rank(self, node: Node) -> int:
        """The lowest decides for its shape: an access along what is summed, then any access."""
        if not (isinstance(node, Op) and is_access(node)):
            return 2
        return dense_axis(window_of(node).array) not in self._axes(shape_of(node), tile.REDUCE)

    def _for_memory(self, node: Node, longest: int = VECTOR_BYTES) -> TileLayout:
        """Threads that share a row must exchange its sum, and each repeats all that follows that.

        So they share one only as far as memory wants them to, while there are other rows.
        """
        shape = shape_of(node)
        axis, run, itemsize = len(shape) - 1, 1, 4
        if isinstance(node, Op) and is_access(node):
            array = window_of(node).array
            if (dense := dense_axis(array)) is not None:
                axis, run = dense, min(longest_run(array), longest)
                itemsize = array.dtype.itemsize
        enough = dict.fromkeys(self._axes(shape, tile.REDUCE, tile.SCAN), 1)
        length = math.prod(shape[each] for each in enough)
        if axis in enough:
            enough[axis] = _enough_for_memory(shape[axis], run, itemsize)
        elif 1 < length <= _IN_ONE_THREAD and (rows := math.prod(shape) // length // self._threads):
            run = min(run, 1 << rows.bit_length() - 1)
        return coalesced(shape, self._threads, axis, run, enough)

    def for_all_uses(self, node: Node) -> TileLayout:
        """One that suits `node`, and is fair to the other ops on tiles of its shape."""
        layout = self._for_memory(node, self._longest.get(_without_ones(shape_of(node)), 1))
        for axis in self._axes(layout.shape, tile.SCAN)[-1:]:
            layout = _for_a_scan(layout, axis, self._warp_size)
        return layout

    def mend_scattering(self, layouts: dict[Node, TileLayout], room: int, least: int) -> None:
        """An access that would scatter, as a transposed one does, takes a layout of its own.

        It scatters if a warp takes fewer than `least` neighbouring bytes. Its tile then passes
        through shared memory, so this is only for those of at most `room` bytes.
        """
        for op in (op for op in self._accesses if op in layouts):
            array, own = window_of(op).array, self._for_memory(op)
            axis, size = dense_axis(array), array.dtype.itemsize
            if axis is not None and math.prod(own.shape) * size <= room:
                now, best = (_span(each, axis) * size for each in (layouts[op], own))
                if now < least <= best and best > 2 * now:
                    layouts.update(dict.fromkeys((op, *op.results), own))
