"""Proxy fences. TMA and wgmma see a thread's write only if such a fence comes between the two."""

from __future__ import annotations

import numpy as np

from lanewise.backends.sim import clocks, memory, races
from lanewise.backends.sim.batch import Batch, Here, source_of
from lanewise.backends.sim.clocks import agent_of, time_of
from lanewise.backends.sim.instructions import runs
from lanewise.backends.sim.lanes import Data
from lanewise.backends.sim.memory import Shared, Span
from lanewise.backends.sim.ordering import Moments, Ordering
from lanewise.backends.sim.shadow import Sort
from lanewise.dialects import nvgpu


def _fences(batch: Batch) -> list[tuple[Moments, bool]]:
    """Each with whether it is for shared memory alone."""
    return []


@runs(nvgpu.PROXY_FENCE)
def _fence(here: Here) -> None:
    here.batch.launch.tick(here.op)
    ordering = here.batch.part(Ordering)
    moments = ordering.moments(here.lanes.index)
    ordering.holders.append(moments.view)
    here.batch.part(_fences).append((moments, here.op.attributes["space"] == "shared"))


def _unfenced(batch: Batch, writes: Data, reader: int, in_shared: bool) -> Data:
    ordering = batch.part(Ordering)
    writes = writes[(agent_of(writes) >= batch.first) & (agent_of(writes) < clocks.UNIT)]
    for moments, only_shared in reversed(batch.part(_fences)):
        if not writes.size or moments.time[0] < time_of(writes).min():
            break
        if in_shared or not only_shared:
            fences = clocks.stamp(moments.lane + batch.first, moments.time)
            earlier = np.ones(len(fences), bool)
            earlier[ordering.unordered(fences, np.full(len(fences), reader))] = False
            writes = writes[~ordering.covers(ordering.clock_of(moments.take(earlier)), writes)]
    return writes


def check_read(here: Here, span: Span, stamp: int) -> None:
    """Check and record a read that goes through the asynchronous proxy."""
    races.check(here, span, Sort.UNIT_READ, stamp)
    if (shadow := span.area.shadow) is None:
        return
    batch, in_shared = here.batch, isinstance(span.area, Shared)
    for reader in np.unique(span.lanes).tolist():
        own = np.flatnonzero(span.lanes == reader)
        cells, _ = shadow.cells(span.offsets[own], span.size, span.low_bits)
        for write in _unfenced(batch, shadow.writes(cells), reader, in_shared).tolist():
            raise here.error(
                reader,
                f"starts a {here.op.kind.name} with a proxy fence missing, so it may read stale "
                f"data from {memory.describe(batch, span, own[0])} on.",
                f"No proxy fence follows this write by {races.author(batch.launch, write)}:\n"
                f"{source_of(races.op_of(batch.launch, write))}\n"
                "Fence in the threads that write, before the barrier that hands the data over.",
            )
