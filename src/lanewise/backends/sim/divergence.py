"""Finds the threads that go round a barrier at which the rest of their block waits."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lanewise.backends.sim.batch import Batch, Here, Launch, source_of
from lanewise.backends.sim.lanes import Data, groups
from lanewise.diagnostics import KernelError, Location
from lanewise.dialects import core
from lanewise.ir import Op, Region

_Path = tuple[tuple[Op, Region], ...]


def _walk(region: Region, outer: _Path = ()) -> Iterator[_Path]:
    for op in region.ops:
        yield (path := (*outer, (op, region)))
        for inner in op.regions:
            yield from _walk(inner, path)


class _Paths:
    """The ops that lead to each op of the kernel as written, each with the region that it is in."""

    def __init__(self, launch: Launch) -> None:
        kernel = launch.program.module.kernel
        uncut = (op.attributes["uncut"] for op in kernel.body.walk() if "uncut" in op.attributes)
        self._by_op = {path[-1][0]: path for path in _walk(next(uncut, kernel).body)}
        self._by_location: dict[Location | None, list[_Path]] = {}
        for op, path in self._by_op.items():
            self._by_location.setdefault(op.location, []).append(path)

    def of(self, op: Op) -> list[_Path]:
        """For an op that only stands for one of those, the paths of all that it could be."""
        return [self._by_op[op]] if op in self._by_op else self._by_location.get(op.location, [()])


def _is_after(later: _Path, earlier: _Path) -> bool:
    for (one, region), (other, beside) in zip(later, earlier, strict=False):
        if one is not other:
            return region is beside and region.ops.index(one) > region.ops.index(other)
        if one.kind is core.LOOP:
            break
    return False


def _follows(launch: Launch, later: Op, earlier: Op) -> bool:
    """Whether `later` is in a statement after that of `earlier`, with no loop around both."""
    paths = launch.part(_Paths)
    return all(_is_after(one, other) for one in paths.of(later) for other in paths.of(earlier))


def _skipped(batch: Batch, lane: int, barrier: Op, store: Op) -> KernelError:
    return KernelError(
        f"Divergent barrier: {batch.thread_name(lane)} skips a barrier at which other threads of "
        "its block wait.",
        f"It has not returned, but goes on to this line:\n{source_of(store)}\n"
        "Move the barrier to where all threads reach it, or return before it.",
        barrier.location,
    )


class Stores:
    """When each lane last stored, which tells one that skipped a barrier from one that returned."""

    def __init__(self, batch: Batch) -> None:
        self._times = np.zeros(batch.size, np.int64)

    def note(self, here: Here) -> None:
        self._times[here.lanes.index] = here.batch.launch.now
        if Absentees in here.batch.parts:
            here.batch.part(Absentees).note_store(here)

    def require_none_skipped(self, here: Here, blocks: Data) -> None:
        batch, launch = here.batch, here.batch.launch
        absent = self._times > 0
        absent[here.lanes.index] = False
        ended = np.flatnonzero(absent)
        ended = ended[np.isin(ended // batch.width, blocks)]
        for time, positions in groups(self._times[ended]):
            if _follows(launch, store := launch.history[time], here.op):
                raise _skipped(batch, ended[positions[0]], here.op, store)


class Absentees:
    """The lanes that were masked off while their warp passed a barrier. They may only end."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._barriers: list[Op] = []
        self._missed = np.zeros(batch.size, np.int64)  # One more than a position in `_barriers`.

    def note_barrier(self, here: Here, blocks: Data) -> None:
        batch = self._batch
        self.require_none(here)
        if here.lanes.size < min(batch.living, len(blocks) * batch.launch.threads):
            absent = np.zeros((batch.blocks, batch.width), bool)
            absent[blocks] = True
            absent = absent.ravel() & batch.alive & (self._missed == 0)
            absent[here.lanes.index] = False
            if absent.any():
                self._barriers.append(here.op)
                self._missed[absent] = len(self._barriers)

    def _among(self, here: Here) -> Iterator[tuple[int, Op]]:
        """A lane of `here` for each barrier that some have missed."""
        if self._barriers:
            absent = here.lanes.index[self._missed[here.lanes.index] > 0]
            for number, positions in groups(self._missed[absent]):
                yield int(absent[positions[0]]), self._barriers[number - 1]

    def require_none(self, here: Here) -> None:
        for lane, missed in self._among(here):
            raise KernelError(
                f"Divergent barrier: {self._batch.thread_name(lane)} comes to a barrier apart "
                "from other lanes of its warp.",
                f"A barrier of {self._batch.launch.target} counts warps, and this one has already "
                f"passed here with that thread masked off:\n{source_of(missed)}\n"
                "Every thread of the block that has not returned must reach the same barrier.",
                here.op.location,
            )

    def note_store(self, here: Here) -> None:
        for lane, missed in self._among(here):
            if _follows(self._batch.launch, here.op, missed):
                raise _skipped(self._batch, lane, missed, here.op)
