"""Rearranging tiles that are in memory: views, and a sort in the kernel language."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lanewise.dialects import tile
from lanewise.frontend.context import Macro, current
from lanewise.frontend.values import Array, Tile
from lanewise.ir import Op
from lanewise.language import indexing
from lanewise.language.arrays import dense_strides, transpose
from lanewise.language.primitives import select


def viewed(op: Op, array: Array) -> Array:
    """What the view `op` shows of `array`. To be reshaped, that must be dense."""
    shape = Tile(op.result).shape
    if op.kind is tile.TRANSPOSE:
        return transpose(array, *op.attributes["order"])
    if op.kind is tile.RESHAPE:
        return Array(array.storage, array.pointer, shape, dense_strides(shape))
    return part_of(array, op.attributes["ranges"])


def part_of(array: Array, ranges: Any) -> Array:
    corner = indexing.subscript(array, tuple(span.start for span in ranges), trusted=True)
    strides = tuple(stride * span.step for stride, span in zip(array.strides, ranges, strict=True))
    return Array(array.storage, corner.pointer, tuple(map(len, ranges)), strides)


def parts_of(op: Op, array: Array) -> list[Array]:
    """Where in `array` each operand of the concatenation `op` goes."""
    axis, start, parts = op.attributes["axis"], 0, []
    for each in map(Tile, op.operands):
        ranges = list(map(range, each.shape))
        ranges[axis] = range(start, start + each.shape[axis])
        parts.append(part_of(array, ranges))
        start += each.shape[axis]
    return parts


def _is_below(a: Any, b: Any) -> Any:
    return (a < b) | ((b != b) & (a == a))


def _order_pair(arrays: Any, low: Any, high: Any, descending: bool) -> None:
    first, second = [each[low] for each in arrays], [each[high] for each in arrays]
    smaller, larger = (second[0], first[0]) if descending else (first[0], second[0])
    swaps = _is_below(larger, smaller)
    if len(arrays) > 1:
        swaps |= ~_is_below(smaller, larger) & (second[1] < first[1])
    for array, a, b in zip(arrays, first, second):  # noqa: B905
        array[low], array[high] = select(swaps, (b, a), (a, b))


def _sort_rows(tiles: Any, descending: bool, rank: Any, threads: int, barrier: Any) -> None:
    """A bitonic network whose comparisons all point one way, so that it takes any length."""
    length, arrays = tiles[0].shape[-1], [each.ravel() for each in tiles]
    levels = (length - 1).bit_length()
    pairs = (1 << levels) // 2
    for level in range(levels):
        for shift in range(level, -1, -1):
            for number in range(rank, len(arrays[0]) // length * pairs, threads):
                row, pair = divmod(number, pairs)
                low = pair + (pair >> shift << shift)
                high = low ^ ((2 << shift) - 1 if shift == level else 1 << shift)
                if high < length:
                    _order_pair(arrays, row * length + low, row * length + high, descending)
            barrier()


def sort(
    op: Op, arrays: Sequence[Array], rank: Any, threads: int, barrier: Callable[[], None]
) -> None:
    """Do the sort `op` in place. This thread is `rank` of the `threads` that share the work."""
    descending = op.attributes["descending"]
    current().call(_sort_rows, tuple(arrays), descending, rank, threads, Macro(barrier))
