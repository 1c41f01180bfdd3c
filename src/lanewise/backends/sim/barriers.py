"""The barriers of a block, named barriers, and the barrier of a cluster.

Threads that have ended do not hold up a block or a cluster, and what they did is seen afterwards.
In lockstep a block's barrier counts warps, and one arrives as soon as any of its lanes does.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from lanewise.backends.sim import atomics, deadlocks, turns
from lanewise.backends.sim.batch import Batch, Here, source_of
from lanewise.backends.sim.clocks import EMPTY, Clock, join
from lanewise.backends.sim.divergence import Absentees, Stores
from lanewise.backends.sim.instructions import Gate, runs
from lanewise.backends.sim.lanes import WARP, Data, groups, run_starts
from lanewise.backends.sim.ordering import Ordering
from lanewise.backends.sim.races import Visits
from lanewise.backends.sim.threads import LIVING_WARP
from lanewise.dialects import gpu, nvgpu
from lanewise.ir import Op

_NAMED_BARRIERS = 16


def _block_is_here(here: Here, *_: Data) -> Data:
    batch = here.batch
    if here.lanes.size == batch.living:
        return True
    blocks = here.lanes.index // batch.width
    if batch.launch.target.in_lockstep:
        batch.part(Absentees).require_none(here)
        lacking = batch.living_in(batch.warp) > 0
        lacking[here.lanes.index // batch.warp] = False
        return ~lacking.reshape(batch.blocks, -1).any(axis=1)[blocks]
    return (np.bincount(blocks, minlength=batch.blocks) == batch.living_in(batch.width))[blocks]


def _require_same_as_written(here: Here) -> None:
    batch, written = here.batch, list(turns.as_written(here))
    blocks_at = [np.unique(each.lanes.index // batch.width) for each in written]
    if np.bincount(np.concatenate(blocks_at)).max() > 1:
        waiters = [deadlocks.Waiters(each, deadlocks.AT_BARRIER) for each in written]
        raise deadlocks.explain(batch, waiters)
    for each, blocks in zip(written, blocks_at, strict=True):
        if each.lanes.size < len(blocks) * batch.launch.threads:
            batch.part(Stores).require_none_skipped(each, blocks)


@runs(gpu.BARRIER, after=deadlocks.AT_BARRIER._replace(opens=_block_is_here))
def _barrier(here: Here, counted: Data = None) -> Data:
    batch = here.batch
    blocks = here.lanes.index // batch.width
    blocks = blocks[run_starts(blocks)]
    if turns.are_taken(batch):
        _require_same_as_written(here)
    elif here.lanes.size < len(blocks) * batch.launch.threads:
        batch.part(Stores).require_none_skipped(here, blocks)
    if batch.launch.target.in_lockstep:
        batch.part(Absentees).note_barrier(here, blocks)
    shared_only = bool(here.op.attributes.get("shared_only"))
    batch.part(Ordering).synchronize_blocks(blocks, shared_only=shared_only)
    if shared_only:
        atomics.join_fences(here)
    if counted is None:
        return None
    own = here.lanes.index // batch.width
    return np.bincount(own, here.lanes.spread(counted)).astype(np.uint32)[own]


@dataclass
class _Meeting:
    """One use of a named barrier."""

    expected: int
    first: Op
    arrived: int = 0
    clock: Clock = EMPTY
    waiting: list[Data] = field(default_factory=list)


class _Named:
    def __init__(self, batch: Batch) -> None:
        self.meetings: dict[tuple[int, int], _Meeting] = {}  # By block and number.
        self.held = np.zeros(batch.size, bool)


@runs(nvgpu.NAMED_BARRIER, after=LIVING_WARP)
def _arrive_at_named(here: Here, numbers: Data, counts: Data) -> None:
    batch, index = here.batch, here.lanes.index
    named, ordering = batch.part(_Named), batch.part(Ordering)
    numbers, counts = here.lanes.spread(numbers), here.lanes.spread(counts)
    for _, positions in groups(index // WARP):
        lanes, number, count = (
            index[positions],
            int(numbers[positions[0]]),
            int(counts[positions[0]]),
        )
        if number >= _NAMED_BARRIERS or count % WARP or not count:
            problem = f"asks for {count} threads at named barrier {number}."
            raise here.error(lanes[0], problem, "They are 0 to 15, and count whole warps.")
        key = int(lanes[0]) // batch.width, number
        meeting = named.meetings.setdefault(key, _Meeting(count, here.op))
        if meeting.expected != count:
            raise here.error(
                lanes[0],
                f"expects {count} threads at named barrier {number}.",
                f"Another warp there expects {meeting.expected}:\n{source_of(meeting.first)}",
            )
        meeting.arrived += WARP
        meeting.clock = join([meeting.clock, ordering.release(lanes)])
        if here.op.attributes.get("waits_for_others"):
            named.held[lanes] = True
            meeting.waiting.append(lanes)
        if meeting.arrived == count:
            waiting = np.concatenate([lanes[:0], *named.meetings.pop(key).waiting])
            named.held[waiting] = False
            ordering.acquire(waiting, meeting.clock)


def _awaited_at_named(here: Here, numbers: Data, _: Data) -> str:
    key = int(here.lanes.index[0]) // here.batch.width, int(numbers[0])
    meeting = here.batch.part(_Named).meetings[key]
    return f"at named barrier {key[1]}, which has {meeting.arrived} of {meeting.expected} threads"


_MET = Gate(lambda here, *_: ~here.batch.part(_Named).held[here.lanes.index], _awaited_at_named)
runs(nvgpu.NAMED_BARRIER, after=_MET)(lambda *_: None)


class _Clusters:
    def __init__(self, batch: Batch) -> None:
        self.width = batch.width * batch.launch.cluster_blocks
        self.arrivals, self.waits = np.zeros((2, batch.size), np.int64)
        self.clocks: dict[tuple[int, int], Clock] = {}  # By cluster and round.
        self.published = np.zeros(batch.size, np.int64)  # When each lane fenced its mbarriers.


@runs(nvgpu.MBARRIER_INIT_FENCE)
def _publish_mbarriers(here: Here) -> None:
    here.batch.part(_Clusters).published[here.lanes.index] = here.batch.launch.now


@runs(nvgpu.CLUSTER_ARRIVE)
def _arrive_at_cluster(here: Here) -> None:
    state, index = here.batch.part(_Clusters), here.lanes.index
    for lane in index[state.arrivals[index] > state.waits[index]]:
        raise here.error(lane, "arrives at the cluster's barrier twice, with no wait between.")
    for cluster, positions in groups(index // state.width):
        key = cluster, int(state.arrivals[index[positions[0]]])
        lanes = index[positions]
        if here.op.attributes.get("relaxed"):
            released = Clock(lanes + here.batch.first, state.published[lanes])
        else:
            released = here.batch.part(Ordering).release(lanes)
        state.clocks[key] = join([state.clocks.get(key, EMPTY), released])
    state.arrivals[index] += 1


def _cluster_has_arrived(here: Here) -> Data:
    state, index = here.batch.part(_Clusters), here.lanes.index
    arrivals = np.where(here.batch.alive, state.arrivals, np.iinfo(np.int64).max)
    return arrivals.reshape(-1, state.width).min(axis=1)[index // state.width] > state.waits[index]


_ARRIVED = Gate(_cluster_has_arrived, lambda _: "at a cluster barrier for the rest of the cluster")


@runs(nvgpu.CLUSTER_WAIT, after=_ARRIVED)
def _wait_for_cluster(here: Here) -> None:
    batch, index = here.batch, here.lanes.index
    state, ordering = batch.part(_Clusters), batch.part(Ordering)
    for key, positions in groups(index // state.width << 32 | state.waits[index]):
        cluster, round_ = divmod(key, 1 << 32)
        members = np.arange(state.width) + cluster * state.width
        ended = ordering.release(members[state.arrivals[members] <= round_])
        ordering.acquire(index[positions], join([state.clocks[cluster, round_], ended]))
        state.clocks.pop((cluster, round_ - 2), None)
    state.waits[index] += 1
    batch.part(Visits).started[index // batch.width] = True
