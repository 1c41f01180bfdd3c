"""Where a thread is, and the operations among the lanes of a warp.

An operation with a mask waits for the lanes of the mask that have not ended. In lockstep it needs
none, and acts among the lanes that are there. One that is for a whole warp or warpgroup waits for
all of it, and is an error if they cannot all come.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lanewise.backends.sim import memory
from lanewise.backends.sim.arithmetic import dtype_of
from lanewise.backends.sim.atomics import COMBINERS
from lanewise.backends.sim.batch import Batch, Here, Launch
from lanewise.backends.sim.instructions import Gate, runs
from lanewise.backends.sim.lanes import WARP, WARPGROUP, Data, groups, run_starts
from lanewise.backends.sim.ordering import Ordering
from lanewise.dialects import gpu, nvgpu
from lanewise.ir import OpKind

_BITS = np.uint32(1) << np.arange(WARP, dtype=np.uint32)


def _global_id(launch: Launch, thread: Data, axis: int) -> Data:
    first, folds = launch.program.first_axis, launch.program.folds_rows
    axis = {0: first, first: 0}.get(axis, axis)
    if folds and axis == 2:
        return np.int64(0)
    block = launch.block_id(thread // launch.width, axis)
    if folds and axis == 1:
        block = block + launch.block_id(thread // launch.width, 2) * launch.grid[1]
    return block * launch.block[axis] + launch.thread_id(thread, axis)


def _position(kind: OpKind, find: Callable[[Launch, Data, int], Data]) -> None:
    @runs(kind)
    def action(here: Here) -> Data:
        threads, axis = here.lanes.index + here.batch.first, here.op.attributes.get("axis", 0)
        found = find(here.batch.launch, threads, axis).astype(dtype_of(here.op.result.type))
        return found[0] if found.ndim and (found == found[0]).all() else found


_position(gpu.THREAD_ID, Launch.thread_id)
_position(gpu.GLOBAL_ID, _global_id)
_position(gpu.BLOCK_ID, lambda launch, thread, axis: launch.block_id(thread // launch.width, axis))
_position(gpu.LANE_ID, lambda launch, thread, _: thread % launch.warp)
_position(gpu.WARP_ID, lambda launch, thread, _: thread % launch.width // launch.warp)
_position(nvgpu.CLUSTER_ID, lambda launch, t, axis: launch.cluster_id(t // launch.width, axis))
_position(nvgpu.CLUSTER_RANK, lambda launch, t, _: t // launch.width % launch.cluster_blocks)


@runs(nvgpu.MAP_SHARED)
def _remote(here: Here, address: Data, rank: Data) -> Data:
    count, ranks = here.batch.launch.cluster_blocks, here.lanes.spread(rank).astype(np.int64)
    for position in np.flatnonzero((ranks < 0) | (ranks >= count)):
        problem = f"names rank {ranks[position]}, which is out of range in a cluster of {count}."
        raise here.error(here.lanes.index[position], problem)
    return address & ((1 << memory.RANK_SHIFT) - 1) | (ranks + 1) << memory.RANK_SHIFT


def by_warp(batch: Batch, lanes: Data, values: Data) -> Data:
    """A row for each warp of the batch, with zero for the other lanes."""
    table = np.zeros(batch.size, values.dtype)
    table[lanes] = values
    return table.reshape(-1, batch.warp)


def as_mask(flags: Data) -> Data:
    """A word for each row of `flags`, which has a column for each lane of a warp."""
    return np.packbits(flags, bitorder="little").view(f"<u{flags.shape[-1] // 8}")


def _living(here: Here) -> Data:
    """For each lane, the mask of those of its warp that have not ended."""
    batch = here.batch
    return as_mask(batch.alive.reshape(-1, batch.warp))[here.lanes.index // batch.warp]


def _votes(here: Here, flags: Data) -> Data:
    """For each lane, the mask of those of its warp that are here and have their flag set."""
    index = here.lanes.index
    return as_mask(by_warp(here.batch, index, flags))[index // here.batch.warp]


def _have_met(here: Here, *operands: Data) -> Data:
    """Lanes that are here with another mask are on another trip of a loop, and do not count."""
    batch, index, mask = here.batch, here.lanes.index, operands[-1]
    if here.lanes.size == batch.living and not mask.ndim:
        return True
    wanted, warps = mask & _living(here), index // batch.warp
    masks = by_warp(batch, index, wanted)
    if (masks.max(1)[warps] == wanted).all():
        return wanted & ~_votes(here, np.True_) == 0
    return wanted & ~as_mask(masks[warps] == wanted[:, None]) == 0


_MASKED = Gate(
    _have_met,
    lambda here, *_: f"at {here.op.kind.name} for other lanes of the warp",
    reconverges=True,
)


def _whole(warps: int, name: str, ended_count: bool) -> Gate:
    remedy = f"All the threads of a {name} must run it together."

    def opens(here: Here, *_: Data) -> Data:
        batch, index, width = here.batch, here.lanes.index, warps * here.batch.warp
        firsts = index - index % batch.width % width
        starts = run_starts(firsts)
        counts = np.diff(starts, append=len(index))
        if (counts == width).all():
            return True
        for short in np.flatnonzero((counts < width) & batch.launch.target.in_lockstep):
            raise here.error(
                index[starts[short]],
                f"runs {here.op.kind.name} in a divergent {name}: only {counts[short]} of its "
                f"{width} are there.",
                remedy,
            )
        before = np.concatenate([[0], np.cumsum(batch.alive)])
        block_ends = (firsts[starts] // batch.width + 1) * batch.width
        living = before[np.minimum(firsts[starts] + width, block_ends)] - before[firsts[starts]]
        for short in np.flatnonzero((living < width) & ended_count):
            raise here.error(
                index[starts[short]],
                f"runs {here.op.kind.name} in a divergent {name}: only {counts[short]} of its "
                f"{width} are there, and {width - living[short]} have ended or are lacking.",
                remedy,
            )
        return np.repeat(counts == living, counts)

    return Gate(
        opens, lambda here, *_: f"at {here.op.kind.name} for the rest of a divergent {name}"
    )


WHOLE_WARP = _whole(1, "warp", ended_count=True)
LIVING_WARP = _whole(1, "warp", ended_count=False)
WHOLE_WARPGROUP = _whole(WARPGROUP // WARP, "warpgroup", ended_count=True)


@runs(gpu.BALLOT, after=_MASKED)
def _ballot(here: Here, condition: Data, mask: Data = None) -> Data:
    votes = _votes(here, condition)
    return votes if mask is None else votes & mask


@runs(gpu.SHUFFLE, after=_MASKED)
def _shuffle(here: Here, value: Data, given: Data, mask: Data = None) -> Data:
    if not value.ndim:
        return value
    index, warp = here.lanes.index, here.batch.warp
    return by_warp(here.batch, index, value)[index // warp, source_lanes(here, given)]


def source_lanes(here: Here, given: Data) -> Data:
    """The lane that each reads in a shuffle."""
    index, warp = here.lanes.index, here.batch.warp
    own, given, mode = index % warp, given.astype(np.int64) % warp, here.op.attributes["mode"]
    source = {"index": given, "xor": own ^ given, "up": own - given, "down": own + given}[mode]
    return np.where((source < 0) | (source >= warp), own, source)


def _peers(here: Here, value: Data, mask: Data) -> tuple[Data, Data]:
    """For each lane, the values of its whole warp, and which of those take part."""
    index = here.lanes.index
    taking_part = (_votes(here, np.True_) & mask)[:, None] & _BITS != 0
    return by_warp(here.batch, index, value)[index // WARP], taking_part


@runs(nvgpu.MATCH, after=_MASKED)
def _match(here: Here, value: Data, mask: Data) -> Data:
    values, taking_part = _peers(here, value, mask)
    return as_mask(taking_part & (values == here.lanes.spread(value)[:, None]))


@runs(nvgpu.REDUCE, after=_MASKED)
def _reduce(here: Here, value: Data, mask: Data) -> Data:
    (values, taking_part), operation = _peers(here, value, mask), here.op.attributes["operation"]
    limits = np.iinfo(value.dtype)
    neutral = {"minimum": limits.max, "maximum": limits.min}.get(operation, 0)
    return COMBINERS[operation].reduce(values, 1, value.dtype, initial=neutral, where=taking_part)


@runs(nvgpu.ELECT, after=_MASKED)
def _elect(here: Here, mask: Data) -> Data:
    present = _votes(here, np.True_) & mask
    return (present & -present == _BITS[here.lanes.index % WARP]).astype(
        dtype_of(here.op.result.type)
    )


@runs(gpu.SYNC_WARP, after=_MASKED)
def _sync_warp(here: Here, mask: Data = None) -> None:
    masks = _votes(here, np.True_) if mask is None else here.lanes.spread(mask)
    synchronize(here.batch.part(Ordering), here.lanes.index, masks, _living(here) & ~masks == 0)


def synchronize(ordering: Ordering, index: Data, masks: Data, whole: Data) -> None:
    """Each lane learns what those with its mask know. `whole` says if that is all its warp."""
    warp = ordering.warp
    ordering.synchronize_warps(np.unique(index[whole] // warp))
    if whole.all():
        return
    _, mask_numbers = np.unique(masks, return_inverse=True)
    for _, positions in groups((mask_numbers << 32 | index // warp)[~whole]):
        lanes = index[~whole][positions]
        ordering.acquire(lanes, ordering.release(lanes))


# One launch ends before the next starts, and registers are not counted.
runs(nvgpu.WAIT_FOR_PREVIOUS_GRID, nvgpu.LAUNCH_DEPENDENTS)(lambda _: None)
runs(nvgpu.SLEEP)(lambda *_: None)
runs(nvgpu.SET_REGISTERS, after=WHOLE_WARPGROUP)(lambda _: None)
