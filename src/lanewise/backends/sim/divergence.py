"""Finds the threads that go round a barrier at which the rest of their block waits."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lanewise.backends.sim.batch import Batch, Here, Launch, source_of
from lanewise.backends.sim.lanes import Data, groups
from lanewise.diagnostics import KernelError
from lanewise.dialects import core
from lanewise.ir import Op, Region

_Path = tuple[tuple[Op, Region], ...]


def _paths(launch: Launch) -> dict[Op, _Path]:
    """The ops that lead to each op of the kernel, each with the region that it is in."""

    def walk(region: Region, outer: _Path) -> Iterator[tuple[Op, _Path]]:
        for op in region.ops:
            yield op, (path := (*outer, (op, region)))
            for inner in op.regions:
                yield from walk(inner, path)

    return dict(walk(launch.program.module.kernel.body, ()))


def _follows(launch: Launch, later: Op, earlier: Op) -> bool:
    """Whether `later` is in a statement after that of `earlier`, with no loop around both."""
    paths = launch.part(_paths)
    for (one, region), (other, beside) in zip(paths.get(later, ()), paths[earlier], strict=False):
        if one is not other:
            return region is beside and region.ops.index(one) > region.ops.index(other)
        if one.kind is core.LOOP:
            break
    return False


class Stores:
    """When each lane last stored, which tells one that skipped a barrier from one that returned."""

    def __init__(self, batch: Batch) -> None:
        self._times = np.zeros(batch.size, np.int64)

    def note(self, here: Here) -> None:
        self._times[here.lanes.index] = here.batch.launch.now

    def require_none_skipped(self, here: Here, blocks: Data) -> None:
        batch, launch = here.batch, here.batch.launch
        ended = np.flatnonzero(~batch.alive & (self._times > 0))
        ended = ended[np.isin(ended // batch.width, blocks)]
        for time, positions in groups(self._times[ended]):
            if _follows(launch, store := launch.history[time], here.op):
                raise KernelError(
                    f"Divergent barrier: {batch.thread_name(ended[positions[0]])} skips a barrier "
                    "at which other threads of its block wait.",
                    f"It has not returned, but goes on to this line:\n{source_of(store)}\n"
                    "Move the barrier to where all threads reach it, or return before it.",
                    here.op.location,
                )
