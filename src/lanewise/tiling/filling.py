"""How producers fill one tile of a slot. The window is turned so that the slot's rows are dense."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

from lanewise.frontend.context import current
from lanewise.frontend.values import Array
from lanewise.ir.types import GLOBAL
from lanewise.language import alignment, indexing, rings
from lanewise.language.tiles.memory import Window
from lanewise.layout.tiles import TileLayout, coalesced
from lanewise.tiling.arrangements import part_of
from lanewise.tiling.layouts import VECTOR_BYTES, dense_axis
from lanewise.tiling.panels import Panels
from lanewise.tiling.team import either, repeat
from lanewise.tiling.tma import box_rows
from lanewise.tiling.transfers import Memory, Mover, of_array, of_panels

_IN_ONE_PASS = 32  # The loads that a thread has under way at once.


def _boxes(slot: Array, window: Window) -> Iterator[tuple[Array, tuple[Any, Any]]]:
    """Parts of panels that one copy can take, and where each starts in the array."""
    (count, rows, width), (top, left) = slot.shape, window.start
    height = box_rows(rows)
    for number in range(count):
        panel = indexing.subscript(slot, number, trusted=True)
        for first in range(0, rows, height):
            box = part_of(panel, (range(first, first + height), range(width)))
            yield box, (top + first, left + number * width)


def by_tma(ring: rings.Ring, step: Any, slot: Array, window: Window, multicast: bool) -> None:
    for box, start in _boxes(slot, window):
        place = (*window.outer, *start)
        current().call(rings.Ring.load_by_tma, ring, step, box, window.whole, place, multicast)


def moves_by_elements(array: Array, along: int) -> bool:
    """Whether asynchronous copies can take one element each, with the lanes `along` this axis."""
    is_whole = array.storage.unit == array.dtype.itemsize >= 4 and array.dtype.kind in "iuf"
    return is_whole and array.pointer.type is GLOBAL and dense_axis(array) in (None, along)


def by_threads(ring: rings.Ring, step: Any, slot: Array, window: Window, mover: Mover) -> None:
    def asynchronously() -> None:
        for box, start in _boxes(slot, window):
            current().call(rings.Ring.load, ring, step, box, window.array, start)

    def by_elements() -> None:
        team = mover.team
        for box, start in _boxes(slot, window):
            current().call(rings.copy_in_runs, box, window.array, start, team.rank, team.size, 1)

    suits = rings.moves_in_chunks(indexing.subscript(slot, 0, trusted=True), window.array)
    unit = VECTOR_BYTES // slot.dtype.itemsize
    known = alignment.multiple_of(indexing.index_value(window.start[1])) >= unit
    aligned = suits and (known or window.start[1] % unit < 1)
    slowly = partial(_through_registers, slot, window, mover)
    either(aligned, asynchronously, by_elements if moves_by_elements(window.array, 1) else slowly)


def _patches(shape: tuple[int, int], source: Memory, threads: int) -> TileLayout:
    """If the array's columns are dense, each thread has a patch, with whole words of the slot."""
    size = source.dtype.itemsize
    if source.axis == 1:
        return coalesced(shape, threads, 1, source.run)
    word = max(4 // size, 1)
    narrow = coalesced((shape[0], shape[1] // word), threads, 0, source.run)
    widened = (d._replace(stride=d.stride * word) if d.axis == 1 else d for d in narrow.threads)
    return TileLayout(shape, tuple(widened))


def _through_registers(slot: Array, window: Window, mover: Mover) -> None:
    (count, rows, width), source, to = (
        slot.shape,
        of_array(window.array),
        of_panels(Panels(slot, 1)),
    )
    most = (
        mover.team.size * _IN_ONE_PASS * (2 if source.run > 1 and slot.dtype.itemsize == 1 else 1)
    )
    height = math.gcd(rows, max(most // width, 8))
    layout = _patches((height, width), source, mover.team.size)
    start, size = window.start[source.axis], window.array.shape[source.axis]
    run = mover.run_of(source, layout)

    def move(memory: Memory, number: Any) -> None:
        top, left = number % (rows // height) * height, number // (rows // height) * width
        part = window._replace(start=(window.start[0] + top, window.start[1] + left))
        moved = to._replace(cell=lambda at: to.cell((at[0] + top, at[1] + left)))
        mover.write(moved, mover.read(memory, layout, part))

    passes = [
        partial(repeat, 0, count * rows // height, 1, partial(move, memory))
        for memory in (source, source._replace(run=1))
    ]
    either(run == 1 or (start % run < 1) & (size % run < 1), *passes)
