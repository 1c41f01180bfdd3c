"""What each thread of a batch knows to have happened before it.

A thread knows its own past, its warp's and its block's up to their last barriers, and a clock of
all that it has acquired. Threads that have acquired the same things share that clock, their view.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from lanewise.backends.sim import clocks
from lanewise.backends.sim.batch import Batch
from lanewise.backends.sim.clocks import COPIES, UNIT, Clock, agent_of, time_of
from lanewise.backends.sim.lanes import Data, groups

_NEVER = 2**32 - 1
_SPARE_VIEWS = 256


class Moments(NamedTuple):
    """What some threads knew at one time each. Every field has a row for each thread."""

    lane: Data
    time: Data
    warp_time: Data
    block_time: Data
    view: Data

    def take(self, positions: Data) -> Moments:
        return Moments(*(column[positions] for column in self))


class Ordering:
    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self.warp = batch.warp
        self.view = np.zeros(batch.size, np.int64)
        self.warp_time = np.zeros(batch.size // self.warp, np.int64)
        self.block_time = np.zeros(batch.blocks, np.int64)
        self.shared_time = self.block_time.copy()  # It also counts the barriers for shared memory.
        self.views = {0: clocks.EMPTY}
        self.holders = [self.view]  # Every array that has numbers of views.
        self.pooled = [self.view]  # Those of them that a barrier joins.
        # For each time at which cp.async ran, when each lane's wait covered it.
        self.copies_done: dict[int, Data] = {}
        self._numbers = itertools.count(1)
        self._most_views = _SPARE_VIEWS

    def moments(self, lanes: Data) -> Moments:
        times = np.full(len(lanes), self._batch.launch.now)
        blocks = lanes // self._batch.width
        warp_times = self.warp_time[lanes // self.warp]
        return Moments(lanes, times, warp_times, self.block_time[blocks], self.view[lanes])

    def clock_of(self, moments: Moments) -> Clock:
        threads = moments.lane + self._batch.first
        own = (
            Clock(threads, moments.time),
            Clock(clocks.WHOLE_WARP + threads // self.warp, moments.warp_time),
            Clock(clocks.WHOLE_BLOCK + threads // self._batch.width, moments.block_time),
        )
        return clocks.join([*own, self.joined(moments.view)])

    def joined(self, views: Data) -> Clock:
        return clocks.join(self.views[number] for number in np.unique(views).tolist())

    def release(self, lanes: Data) -> Clock:
        """All that any of `lanes` knows."""
        return self.clock_of(self.moments(lanes))

    def acquire(self, lanes: Data, clock: Clock, holder: Data = None) -> None:
        """Add `clock` to the views of `lanes`, or to those that they have in `holder`."""
        holder = self.view if holder is None else holder
        for number, positions in groups(holder[lanes]):
            known = self.views[number]
            if (known.time(clock.agents) < clock.times).any():
                holder[lanes[positions]] = self._number(clocks.join([known, clock]))

    def _number(self, clock: Clock) -> int:
        if len(self.views) > self._most_views:
            held = np.unique(np.concatenate([[0], *self.holders])).tolist()
            self.views = {number: self.views[number] for number in held}
            self._most_views = 2 * len(held) + _SPARE_VIEWS
        number = next(self._numbers)
        self.views[number] = clock
        return number

    def _pool_views(self, rows: Data, width: int) -> None:
        for holder in self.pooled if len(self.views) > 1 else ():
            views = holder.reshape(-1, width)
            for row in rows[(views[rows] != views[rows, :1]).any(axis=1)]:
                views[row] = self._number(self.joined(views[row]))

    def synchronize_blocks(self, blocks: Data, *, shared_only: bool) -> None:
        self.shared_time[blocks] = self._batch.launch.now
        if not shared_only:
            self.block_time[blocks] = self._batch.launch.now
            self._pool_views(blocks, self._batch.width)

    def synchronize_warps(self, warps: Data) -> None:
        self.warp_time[warps] = self._batch.launch.now
        self._pool_views(warps, self.warp)

    def start_copies(self, time: int) -> None:
        self.copies_done[time] = np.full(self._batch.size, _NEVER, np.uint32)

    def _as_threads(self, stamps: Data) -> Data:
        """A cp.async counts as its thread's own access, made at the wait that covered it."""
        if not self.copies_done:
            return stamps
        agents, result = agent_of(stamps), stamps.copy()
        copies = np.flatnonzero((agents >= COPIES) & (agents < UNIT))
        for time, positions in groups(time_of(stamps[copies])):
            threads = agents[copies[positions]] - COPIES
            done = self.copies_done[time][threads - self._batch.first]
            finished = done != _NEVER
            result[copies[positions[finished]]] = clocks.stamp(threads, done)[finished]
        return result

    def plainly_before(self, stamps: Data, lanes: Data, in_shared: bool) -> Data:
        """Whether each access is the lane's own, or came before a barrier of its warp or block."""
        others, times, width = (
            agent_of(stamps) - self._batch.first,
            time_of(stamps),
            self._batch.width,
        )
        blocks, warps = lanes // width, lanes // self.warp
        barriers = self.shared_time if in_shared else self.block_time
        before = (others // width == blocks) & (times <= barriers[blocks])
        if not before.all():
            before |= (others == lanes) | (
                (others // self.warp == warps) & (times <= self.warp_time[warps])
            )
        return before

    def covers(self, clock: Clock, stamps: Data) -> Data:
        covered = time_of(stamps) <= clock.time(agent_of(stamps))
        if not covered.all():
            stamps = self._as_threads(stamps)
            agents = agent_of(stamps)
            warps, blocks = agents // self.warp, agents // self._batch.width
            for keys in (agents, clocks.WHOLE_WARP + warps, clocks.WHOLE_BLOCK + blocks):
                covered |= (time_of(stamps) <= clock.time(keys)) & (agents < COPIES)
        return covered

    def unordered(self, stamps: Data, lanes: Data, in_shared: bool = False) -> Data:
        """The positions of the accesses that have not happened before the lane beside them."""
        doubtful = np.flatnonzero((stamps != 0) & (agent_of(stamps) != lanes + self._batch.first))
        if doubtful.size:
            earlier = self._as_threads(stamps[doubtful])
            doubtful = doubtful[~self.plainly_before(earlier, lanes[doubtful], in_shared)]
        if not doubtful.size:
            return doubtful
        covered = np.zeros(len(doubtful), bool)
        for number, positions in groups(self.view[lanes[doubtful]]):
            covered[positions] = self.covers(self.views[number], stamps[doubtful[positions]])
        return doubtful[~covered]
