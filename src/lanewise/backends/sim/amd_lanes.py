"""AMD's moves between the lanes of a wave. The lanes that are here are those of EXEC."""

from __future__ import annotations

import numpy as np

from lanewise.backends.sim.batch import Here
from lanewise.backends.sim.instructions import runs
from lanewise.backends.sim.lanes import Data
from lanewise.backends.sim.threads import by_warp
from lanewise.dialects import amdgpu

_NONE = -1


def _read(here: Here, value: Data, source: Data) -> tuple[Data, Data]:
    """The value of each lane's `source`, and whether that lane is here. If not, the value is 0."""
    batch, index = here.batch, here.lanes.index
    place = index // batch.warp, source % batch.warp
    present = by_warp(batch, index, np.True_)[place] & (source >= 0) & (source < batch.warp)
    return by_warp(batch, index, value)[place] * present, present


def _dpp_source(control: int, lane: Data, width: int) -> Data:
    """By the ISA's table of DPP_CTRL."""
    row, own, amount = lane & ~15, lane & 15, control & 15
    if control < 0x100:
        return lane & ~3 | control >> 2 * (lane & 3) & 3
    with_amount = {
        0x100: np.where(own + amount < 16, lane + amount, _NONE),
        0x110: np.where(own >= amount, lane - amount, _NONE),
        0x120: row + (own - amount) % 16,
        0x150: row + amount,
        0x160: lane ^ amount,
    }
    fixed = {
        0x130: lane + 1,
        0x134: (lane + 1) % width,
        0x138: lane - 1,
        0x13C: (lane - 1) % width,
        0x140: lane ^ 15,
        0x141: lane ^ 7,
        0x142: row - 1,
        0x143: (lane & 32) - 1,
    }
    return fixed[control] if control in fixed else with_amount[control - amount]


@runs(amdgpu.DPP)
def _dpp(here: Here, old: Data, value: Data, _: Data) -> Data:
    fields, lane = here.op.attributes, here.lanes.index % here.batch.warp
    found, present = _read(here, value, _dpp_source(fields["control"], lane, here.batch.warp))
    chosen = fields["row_mask"] >> lane // 16 & fields["bank_mask"] >> lane % 16 // 4 & 1
    return np.where(chosen & (present | fields["bound_control"]), found, old)


@runs(amdgpu.SWIZZLE)
def _swizzle(here: Here, value: Data, _: Data) -> Data:
    (kept, set_, flipped), lane = here.op.attributes["masks"], here.lanes.index % here.batch.warp
    return _read(here, value, lane & 32 | (lane & kept | set_) ^ flipped)[0]


@runs(amdgpu.READ_FIRST_LANE)
def _read_first_lane(here: Here, value: Data, _: Data) -> Data:
    waves = here.lanes.index // here.batch.warp
    return value[np.searchsorted(waves, waves)] if value.ndim else value


runs(amdgpu.HINT)(lambda _: None)
