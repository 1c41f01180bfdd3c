"""Warp operations that name their members.

Lanes meet when all living members wait with the same mask and mode, at whichever ops.
"""

from __future__ import annotations

import numpy as np

from lanewise.backends.sim import threads
from lanewise.backends.sim.batch import Batch, Here
from lanewise.backends.sim.instructions import Gate, runs
from lanewise.backends.sim.lanes import WARP, Data, groups
from lanewise.backends.sim.ordering import Ordering
from lanewise.dialects import gpu


class _Meetings:
    def __init__(self, batch: Batch) -> None:
        self.awaited = np.zeros(batch.size, np.int64)  # Its mode and mask, while a lane waits.
        self.offered = np.zeros(batch.size, np.uint32)
        # For each lane, its last meeting: the members that came, and what each offered.
        self.present = np.zeros(batch.size, np.uint32)
        self.offers = np.zeros((batch.size, WARP), np.uint32)


@runs(*gpu.AMONG)
def _arrive(here: Here, *operands: Data) -> None:
    meetings, index = here.batch.part(_Meetings), here.lanes.index
    meetings.awaited[index] = operands[-1].astype(np.int64) | gpu.meeting_tag(here.op)
    meetings.offered[index] = operands[0]


def _have_met(here: Here, *_: Data) -> Data:
    batch, meetings = here.batch, here.batch.part(_Meetings)
    waiting = here.lanes.index[meetings.awaited[here.lanes.index] != 0]
    living = threads.as_mask(batch.alive.reshape(-1, WARP))
    for key, positions in groups(meetings.awaited[waiting]):
        members, warps = np.uint32(key % 2**WARP), np.unique(waiting[positions] // WARP)
        came = meetings.awaited.reshape(-1, WARP)[warps] == key
        present = threads.as_mask(came) & members
        came[present != living[warps] & members] = False
        rows, columns = np.nonzero(came)
        lanes = warps[rows] * WARP + columns
        meetings.awaited[lanes], meetings.present[lanes] = 0, present[rows]
        meetings.offers[lanes] = meetings.offered.reshape(-1, WARP)[warps[rows]]
        if here.op.kind is gpu.SYNC_AMONG and lanes.size:
            masks = present[rows]
            threads.synchronize(batch.part(Ordering), lanes, masks, masks == living[warps[rows]])
    return meetings.awaited[here.lanes.index] == 0


_MET = Gate(_have_met, lambda here, *_: f"at {here.op.kind.name} for other lanes of its mask")
runs(gpu.SYNC_AMONG, after=_MET)(lambda *_: None)


@runs(gpu.EXCHANGE_AMONG, after=_MET)
def _receive(here: Here, value: Data, given: Data, _: Data) -> Data:
    meetings, index, mode = here.batch.part(_Meetings), here.lanes.index, here.op.attributes["mode"]
    if mode not in ("ballot", "match"):
        return meetings.offers[index, threads.source_lanes(here, given)]
    agree = meetings.offers[index] == (here.lanes.spread(value)[:, None] if mode == "match" else 1)
    return threads.as_mask(agree) & meetings.present[index]
