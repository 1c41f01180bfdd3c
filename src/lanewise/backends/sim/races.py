"""Checks each access against the shadow of its memory, and words what it finds."""

from __future__ import annotations

import numpy as np

from lanewise.backends.sim import clocks, memory
from lanewise.backends.sim.batch import Batch, Here, Launch, source_of
from lanewise.backends.sim.clocks import COPIES, UNIT, agent_of, time_of
from lanewise.backends.sim.lanes import Data, groups
from lanewise.backends.sim.memory import Shared, Span
from lanewise.backends.sim.ordering import Ordering
from lanewise.backends.sim.shadow import READS, Race, Shadow, Sort
from lanewise.diagnostics import KernelError
from lanewise.dialects import core
from lanewise.ir import Op


class Units:
    """The agents that are not threads. Each works in order, on behalf of one thread."""

    def __init__(self, launch: Launch) -> None:
        self._agents: dict[tuple[str, int], int] = {}
        self.owners: dict[int, int] = {}  # By time: the thread that started the work.

    def stamp(self, here: Here, lane: int, *key: object) -> int:
        """The stamp of work that `lane` starts now, on the unit that `key` names."""
        batch = here.batch
        agent = self._agents.setdefault((repr(key), batch.first), UNIT + len(self._agents))
        time = batch.launch.tick(here.op)
        self.owners[time] = batch.first + int(lane)
        return int(clocks.stamp(agent, time))


def op_of(launch: Launch, stamp: int) -> Op:
    op: Op = launch.history[time_of(stamp)]
    return op


def author(launch: Launch, stamp: int) -> str:
    agent = agent_of(stamp)
    if agent < COPIES:
        return launch.thread_name(agent)
    thread = agent - COPIES if agent < UNIT else launch.part(Units).owners[time_of(stamp)]
    return f"the {op_of(launch, stamp).kind.name} that {launch.thread_name(thread)} started"


def _report(
    here: Here, span: Span, sort: Sort, stamp: int, position: int, race: Race
) -> KernelError:
    launch, asynchronous = here.batch.launch, agent_of(race.stamp) >= COPIES
    space = "shared" if isinstance(span.area, Shared) else "global"
    if asynchronous and race.sort in READS:
        advice = "Wait for it to finish reading, and only then release or reuse the slot."
    elif asynchronous:
        advice = (
            "Wait for it to complete. Other threads than the one that waits need a barrier too."
        )
    elif (
        agent_of(race.stamp) // launch.width
        == (here.batch.first + span.lanes[position]) // launch.width
    ):
        advice = "Put a barrier between the two, or make both atomic."
        ordering, block = here.batch.part(Ordering), span.lanes[position] // launch.width
        if time_of(race.stamp) <= ordering.shared_time[block]:
            advice = "The barrier between the two orders only shared memory. Use gpu.barrier()."
    else:
        advice = "Make both atomic, or order them with a flag that has a fence on each side."
    return KernelError(
        f"Data race on {space} memory: {author(launch, stamp)} "
        f"{'reads' if sort in READS else 'writes'} {memory.describe(here.batch, span, position)}.",
        f"Nothing orders that after this {'read' if race.sort in READS else 'write'} by "
        f"{author(launch, race.stamp)}:\n{source_of(op_of(launch, race.stamp))}\n{advice}",
        here.op.location,
    )


def own_stamps(here: Here, span: Span, first_agent: int = clocks.THREAD) -> Data:
    batch = here.batch
    return clocks.stamp(span.lanes + (first_agent + batch.first), batch.launch.tick(here.op))


class _Access:
    """Accesses that come after all that the lanes of `span` know, cell by cell."""

    def __init__(self, here: Here, span: Span, shadow: Shadow, sort: Sort, stamps: Data) -> None:
        self._here, self._span, self._shadow, self._sort = here, span, shadow, sort
        stamps = own_stamps(here, span) if stamps is None else stamps
        self._stamps = np.broadcast_to(stamps, len(span.lanes))
        self.cells, self._count = shadow.cells(span.offsets, span.size, span.low_bits)
        self.lanes, self.stamps = self.by_cell(span.lanes), self.by_cell(self._stamps)

    def by_cell(self, column: Data) -> Data:
        return column if self._count == 1 else column.repeat(self._count)

    def error(self, race: Race) -> KernelError:
        stamp, position = int(self.stamps[race.position]), race.position // self._count
        return _report(self._here, self._span, self._sort, stamp, position, race)

    def check(self, needs_contents: bool, unchanged: Data = None) -> None:
        here, span, shadow = self._here, self._span, self._shadow
        ordering = here.batch.part(Ordering)
        if race := shadow.race(ordering, self._sort, self.cells, self.lanes, unchanged):
            raise self.error(race)
        if not isinstance(span.area, Shared):
            return
        if here.batch.launch.cluster_blocks > 1:
            here.batch.part(Visits).note(here, span, self._stamps)
        if not needs_contents:
            shadow.defined()[self.cells] = True
        elif not (defined := shadow.defined()[self.cells]).all():
            raise _uninitialised(here, span, int(np.argmin(defined)) // self._count)


def check(
    here: Here,
    span: Span,
    sort: Sort,
    stamps: Data = None,
    *,
    overwrites: bool = False,
    observes: bool = False,
) -> None:
    """Check and record reads or atomics. The `stamps` are the lanes' own unless given.

    An atomic that `observes` its cell, by using the old value, comes after the earlier ones there.
    """
    if (shadow := span.area.shadow) is None:
        return
    access = _Access(here, span, shadow, sort, stamps)
    access.check(needs_contents=not overwrites)
    if observes:
        shadow.forget(access.cells, Sort.ATOMIC_WRITE)
    if observes and sort is Sort.ATOMIC_WRITE:
        shadow.forget(access.cells, Sort.ATOMIC_READ)
        shadow.replace(sort, access.cells, access.stamps)
    else:
        shadow.add(here.batch.part(Ordering), sort, access.cells, access.lanes, access.stamps)


def store(here: Here, span: Span, bits: Data, stamps: Data = None) -> None:
    """Check, record and make plain writes. Threads may race to write the same `bits`."""
    if (shadow := span.area.shadow) is None:
        span.write(bits)
        return
    access = _Access(here, span, shadow, Sort.WRITE, stamps)
    unchanged = access.by_cell(span.read(bits.dtype) == bits) if stamps is None else None
    access.check(needs_contents=False, unchanged=unchanged)
    span.write(bits)
    shadow.forget(access.cells, Sort.ATOMIC_WRITE, *READS)
    kept = shadow.replace(Sort.WRITE, access.cells, access.stamps)
    if (overwritten := kept != access.stamps).any():
        for cell in np.flatnonzero(overwritten & access.by_cell(span.read(bits.dtype) != bits)):
            raise access.error(Race(int(cell), Sort.WRITE, int(kept[cell])))


def _uninitialised(here: Here, span: Span, position: int) -> KernelError:
    where = memory.describe(here.batch, span, position)
    return here.error(
        span.lanes[position],
        f"reads uninitialised shared memory: {where}.",
        "Write it first. If another thread does, the two race unless a barrier comes between.",
    )


class Visits:
    """The accesses that must be over before a block ends and its shared memory goes."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self._last: dict[int, dict[int, int]] = {}  # By block and agent.
        # By offset: atomic stores, which are also over once their block has read what they wrote.
        self._unread: dict[int, int] = {}
        self.started = np.zeros(batch.blocks, bool)  # Whether it knows that its cluster has.

    def add(self, block: int, stamps: Data) -> None:
        stamps = np.unique(np.atleast_1d(stamps))
        pairs = zip(agent_of(stamps).tolist(), stamps.tolist(), strict=True)
        self._last.setdefault(block, {}).update(pairs)

    def note(self, here: Here, span: Span, stamps: Data) -> None:
        """Add those of `span` that are in another block."""
        owners = span.offsets // self._batch.part(Shared).stride
        visitors = span.lanes // self._batch.width
        remote = np.flatnonzero(owners != visitors)
        if (early := remote[~self.started[visitors[remote]]]).size:
            raise here.error(
                span.lanes[early[0]],
                f"touches the shared memory of {self._batch.block_name(owners[early[0]])}, which "
                "may not have started. That is a race.",
                "Put a cluster barrier before the first access to another block.",
            )
        if here.op.kind is core.ATOMIC_LOAD:
            for offset in self._unread.keys() & span.offsets[owners == visitors].tolist():
                del self._unread[offset]
        elif here.op.kind is core.ATOMIC_STORE:
            offsets = span.offsets[remote].tolist()
            self._unread.update(zip(offsets, stamps[remote].tolist(), strict=True))
            return
        for block, positions in groups(owners[remote]):
            self.add(block, stamps[remote[positions]])

    def require_over(self) -> None:
        batch, ordering = self._batch, self._batch.part(Ordering)
        visits = {block: list(last.values()) for block, last in self._last.items()}
        for offset, stamp in self._unread.items():
            visits.setdefault(offset // batch.part(Shared).stride, []).append(stamp)
        for block, stamps in zip(visits, map(np.array, visits.values()), strict=True):
            known = ordering.release(np.arange(batch.width) + block * batch.width)
            for stamp in stamps[~ordering.covers(known, stamps)].tolist():
                raise KernelError(
                    f"Race with the end of {batch.block_name(block)}: it may exit while "
                    f"{author(batch.launch, stamp)} still uses its shared memory.",
                    "Before the kernel ends, wait for that copy."
                    if agent_of(stamp) >= COPIES
                    else "Put a cluster barrier before the end of the kernel.",
                    op_of(batch.launch, stamp).location,
                )
