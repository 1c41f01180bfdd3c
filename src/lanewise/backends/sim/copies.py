"""cp.async.

The bytes move at once, but no thread is ordered after the copy until a wait or an mbarrier covers
it. So any use before then is a race, just as if the copy had taken as long as it may.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from lanewise.backends.sim import accesses, clocks, counting, mbarriers, memory, races
from lanewise.backends.sim.batch import Batch, Here
from lanewise.backends.sim.instructions import runs
from lanewise.backends.sim.lanes import Data, groups
from lanewise.backends.sim.ordering import Ordering
from lanewise.dialects import nvgpu


class _Copy(NamedTuple):
    time: int
    lanes: Data
    group: Data  # How many groups each lane had committed before.


class _Groups:
    def __init__(self, batch: Batch) -> None:
        self.committed = np.zeros(batch.size, np.int64)
        self.pending: list[_Copy] = []


@runs(nvgpu.COPY_ASYNC)
def _copy(here: Here, to: Data, source: Data, size: Data) -> None:
    batch, lanes, width = here.batch, here.lanes, here.op.attributes["bytes"]
    data, sources = np.zeros((lanes.size, width), np.uint8), lanes.spread(source)
    for count, positions in groups(lanes.spread(size)):
        if count > width:
            problem = f"asks a cp.async of {width} bytes for {count:,}, which is out of range."
            raise here.error(lanes.index[positions[0]], problem)
        if count:
            spans = memory.global_spans(
                here, sources[positions], lanes.index[positions], count, width
            )
            read = accesses.read(here, spans, len(positions))
            data[positions, :count] = read.view(np.uint8).reshape(-1, count)
    (span,) = memory.locate(here, here.op.operands[0], to, width, width)
    counting.count(here, span, writes=True)
    stamps = races.own_stamps(here, span, clocks.COPIES)
    batch.part(Ordering).start_copies(time := batch.launch.now)
    races.store(here, span, data.view(accesses.raw(width)).ravel(), stamps)
    state = batch.part(_Groups)
    state.pending.append(_Copy(time, lanes.index, state.committed[lanes.index]))


@runs(nvgpu.COPY_ASYNC_COMMIT)
def _commit(here: Here) -> None:
    here.batch.part(_Groups).committed[here.lanes.index] += 1


@runs(nvgpu.COPY_ASYNC_WAIT)
def _wait(here: Here) -> None:
    batch, index = here.batch, here.lanes.index
    state, now, covered = batch.part(_Groups), batch.launch.tick(here.op), np.zeros(batch.size, int)
    covered[index] = state.committed[index] - here.op.attributes["pending"]
    copies, state.pending = state.pending, []
    for time, lanes, group in copies:
        done = group < covered[lanes]
        batch.part(Ordering).copies_done[time][lanes[done]] = now
        if not done.all():
            state.pending.append(_Copy(time, lanes[~done], group[~done]))


@runs(nvgpu.COPY_ASYNC_ARRIVE)
def _arrive(here: Here, address: Data) -> None:
    batch = here.batch
    for barrier, positions in mbarriers.named_by(here, address):
        lanes, barrier.copying = here.lanes.index[positions], True
        copies = clocks.at_time(clocks.COPIES + batch.first + lanes, batch.launch.now)
        barrier.arrive(here, lanes, copies)
