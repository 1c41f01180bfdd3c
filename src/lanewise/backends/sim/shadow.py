"""Remembers who last touched each part of a memory, and finds the accesses that race.

Two accesses race if they overlap, one writes, they are not both atomic, and neither happens before
the other. A cell keeps its last write, and of each other sort of access the two whose agents have
the lowest and the highest number. Where only barriers order threads, one of those two races if any
does. Named barriers and mbarriers can order just those two, so a shadow that keeps `every_warp`
also has one read for each warp or unit between them.
"""

from __future__ import annotations

import enum
from typing import NamedTuple

import numpy as np

from lanewise.backends.sim.clocks import COPIES, UNIT, agent_of
from lanewise.backends.sim.lanes import Data, groups
from lanewise.backends.sim.ordering import Ordering

_WIDEST_CELL = 16
_MOST_READERS = 32  # As many as a block has warps.


class Sort(enum.Enum):
    WRITE = "write"
    READ = "read"
    UNIT_READ = "asynchronous read"
    ATOMIC_WRITE = "atomic write"
    ATOMIC_READ = "atomic read"


READS = (Sort.READ, Sort.UNIT_READ, Sort.ATOMIC_READ)
_CONFLICTS = {
    Sort.WRITE: tuple(Sort),
    Sort.READ: (Sort.WRITE, Sort.ATOMIC_WRITE),
    Sort.UNIT_READ: (Sort.WRITE, Sort.ATOMIC_WRITE),
    Sort.ATOMIC_WRITE: (Sort.WRITE, Sort.READ, Sort.UNIT_READ),
    Sort.ATOMIC_READ: (Sort.WRITE,),
}


class Race(NamedTuple):
    position: int  # Among the cells of the later access.
    sort: Sort  # These two are of the earlier one.
    stamp: int


def _reader(stamps: Data, warp: int) -> Data:
    agents = agent_of(stamps)
    return np.where(agents < UNIT, agents // warp, agents)


class Shadow:
    """Its cells are as wide as the accesses so far allow."""

    def __init__(self, size: int, every_warp: bool = False, in_shared: bool = False) -> None:
        self.unit = _WIDEST_CELL
        self._size, self._in_shared = size, in_shared
        self._stamps: dict[Sort, Data] = {}
        self._between: dict[Sort, dict[int, Data]] = {}  # By reader.
        if every_warp:
            self._between = {Sort.READ: {}, Sort.UNIT_READ: {}}
        self._defined: Data = None

    def cells(self, offsets: Data, size: int, low_bits: int) -> tuple[Data, int]:
        """The cells of `size` bytes at each offset, and how many that is for one."""
        unit = (low_bits | size | self.unit) & -(low_bits | size | self.unit)
        if unit < self.unit:
            parts, self.unit = self.unit // unit, unit
            self._stamps = {sort: old.repeat(parts, axis=1) for sort, old in self._stamps.items()}
            for table in self._between.values():
                table.update({reader: old.repeat(parts) for reader, old in table.items()})
            self._defined = None if self._defined is None else self._defined.repeat(parts)
        first, count = offsets >> (unit.bit_length() - 1), size // unit
        return first if count == 1 else (first[:, None] + np.arange(count)).ravel(), count

    def defined(self) -> Data:
        if self._defined is None:
            self._defined = np.zeros(self._size // self.unit, bool)
        return self._defined

    def writes(self, cells: Data) -> Data:
        """The stamps of the writes that made the contents of `cells`."""
        sorts = [sort for sort in self._stamps if sort not in READS]
        found = [self._stamps[sort][:, cells].ravel() for sort in sorts]
        stamps = np.unique(np.concatenate([np.zeros(1, np.int64), *found]))
        return stamps[1:]

    def _rows(self, sort: Sort) -> list[Data]:
        return [*self._stamps.get(sort, ()), *self._between.get(sort, {}).values()]

    def race(
        self, ordering: Ordering, sort: Sort, cells: Data, lanes: Data, unchanged: Data = None
    ) -> Race | None:
        """Where a store leaves its cell `unchanged`, it does not race with a thread's store."""
        for other in _CONFLICTS[sort]:
            for slots in self._rows(other):
                stamps = slots[cells]
                racing = ordering.unordered(stamps, lanes, self._in_shared)
                if racing.size and other is Sort.WRITE and unchanged is not None:
                    racing = racing[~unchanged[racing] | (agent_of(stamps[racing]) >= COPIES)]
                if racing.size:
                    return Race(int(racing[0]), other, int(stamps[racing[0]]))
        return None

    def forget(self, cells: Data, *sorts: Sort) -> None:
        for sort in sorts:
            for slots in self._rows(sort):
                slots[cells] = 0

    def _slots(self, sort: Sort) -> Data:
        if sort not in self._stamps:
            shape = (1 if sort is Sort.WRITE else 2, self._size // self.unit)
            self._stamps[sort] = np.zeros(shape, np.int64)
        return self._stamps[sort]

    def replace(self, sort: Sort, cells: Data, stamps: Data) -> Data:
        """Keep only the last of `stamps` for each cell. Gives the one that is kept."""
        for slots in self._slots(sort):
            slots[cells] = stamps
        return slots[cells]

    def add(self, ordering: Ordering, sort: Sort, cells: Data, lanes: Data, stamps: Data) -> None:
        """`stamps` rise. Of several assignments to one cell, NumPy keeps the last."""
        lowest, highest = self._slots(sort)
        candidates = (lowest[cells], highest[cells], stamps) if sort in self._between else ()
        for slots, outranks, step in ((lowest, np.less, -1), (highest, np.greater, 1)):
            old, kept = slots[cells], stamps
            rivals = np.flatnonzero((old != 0) & outranks(agent_of(old), agent_of(stamps)))
            if rivals.size:
                plain = ordering.plainly_before(old[rivals], lanes[rivals], self._in_shared)
                rivals = rivals[~plain]
                kept = stamps.copy()
                kept[rivals] = old[rivals]
            slots[cells[::step]] = kept[::step]
        if candidates:
            self._keep_between(sort, cells, candidates, ordering.warp)

    def _keep_between(
        self, sort: Sort, cells: Data, candidates: tuple[Data, ...], warp: int
    ) -> None:
        """Keep those of `candidates` whose warp or unit has neither of its cell's two slots."""
        table, (lowest, highest) = self._between[sort], _reader(self._stamps[sort][:, cells], warp)
        for stamps in candidates:
            readers = _reader(stamps, warp)
            dropped = np.flatnonzero((stamps != 0) & (readers != lowest) & (readers != highest))
            for reader, positions in groups(readers[dropped] % _MOST_READERS):
                if reader not in table:
                    table[reader] = np.zeros(self._size // self.unit, np.int64)
                table[reader][cells[dropped[positions]]] = stamps[dropped[positions]]
