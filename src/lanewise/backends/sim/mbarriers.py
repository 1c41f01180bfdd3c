"""mbarriers. A phase completes when it has all its arrivals and all the bytes that it expects.

A thread that waits for a phase acquires what the arrivals released, and the copies that counted.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lanewise.backends.sim import memory, races
from lanewise.backends.sim.batch import Batch, Here
from lanewise.backends.sim.clocks import EMPTY, Clock, join
from lanewise.backends.sim.instructions import Gate, runs
from lanewise.backends.sim.lanes import Data, groups
from lanewise.backends.sim.memory import Span
from lanewise.backends.sim.ordering import Ordering
from lanewise.backends.sim.shadow import Sort
from lanewise.dialects import nvgpu

BYTES = 8
_MOST = 2**20 - 1  # Of arrivals, and of bytes in flight.


@dataclass
class Mbarrier:
    arrivals: int
    pending: int
    bytes_due: int = 0
    phase: int = 0
    released: Clock = EMPTY
    completed: Clock = EMPTY  # What had been released when the last phase ended.
    copying: bool = False  # Whether a copy counts on it that nobody has yet waited for.

    def update(self, clock: Clock, arrivals: int = 0, bytes_due: int = 0) -> None:
        self.released = join([self.released, clock])
        self.pending -= arrivals
        self.bytes_due += bytes_due
        if not self.pending and not self.bytes_due:
            self.phase, self.pending, self.completed = self.phase + 1, self.arrivals, self.released

    def arrive(self, here: Here, lanes: Data, clock: Clock) -> None:
        left = len(lanes)
        while left:
            if not self.pending:
                raise here.error(
                    lanes[-left],
                    f"arrives at an mbarrier whose phase has had all its {self.arrivals} arrivals, "
                    f"and has {self.bytes_due:,} bytes still due.",
                    "Give it the number of threads that arrive, and the bytes that are copied.",
                )
            taken = min(left, self.pending)
            self.update(clock, taken)
            left -= taken


def _table(batch: Batch) -> dict[int, Mbarrier]:
    """By offset in the batch's shared memory."""
    return {}


def _span(here: Here, address: Data) -> Span:
    return memory.locate(here, here.op.operands[0], address, BYTES, BYTES)[0]


def _each(here: Here, span: Span) -> Iterator[tuple[Mbarrier, Data]]:
    table = here.batch.part(_table)
    for offset, positions in groups(span.offsets):
        if offset not in table:
            where = memory.describe(here.batch, span, positions[0])
            raise here.error(
                span.lanes[positions[0]],
                f"uses an uninitialised mbarrier: {where}.",
                "Initialise it in one thread. With no barrier after that, its first use is a race.",
            )
        yield table[offset], positions


def used(here: Here, span: Span, stamps: Data = None) -> list[tuple[Mbarrier, Data]]:
    """The mbarriers of `span`, each with the positions that name it, once their use is checked."""
    found = list(_each(here, span))
    races.check(here, span, Sort.ATOMIC_READ, stamps)
    return found


def named_by(here: Here, address: Data) -> list[tuple[Mbarrier, Data]]:
    """`used`, for the op's first operand."""
    return used(here, _span(here, address))


@runs(nvgpu.MBARRIER_INIT)
def _initialise(here: Here, address: Data, arrivals: Data) -> None:
    span, counts = _span(here, address), here.lanes.spread(arrivals).astype(np.uint64)
    for lane, count in zip(span.lanes, counts.tolist(), strict=True):
        if not 0 < count <= _MOST:
            problem = f"gives an mbarrier {count:,} arrivals, which is out of range."
            raise here.error(lane, problem, f"It takes from 1 to {_MOST:,}.")
    races.store(here, span, counts)
    pairs = zip(span.offsets.tolist(), counts.tolist(), strict=True)
    here.batch.part(_table).update((offset, Mbarrier(count, count)) for offset, count in pairs)


@runs(nvgpu.MBARRIER_ARRIVE, nvgpu.MBARRIER_EXPECT)
def _arrive(here: Here, address: Data, *expected: Data) -> None:
    for barrier, positions in named_by(here, address):
        lanes = here.lanes.index[positions]
        for size in expected:
            barrier.update(EMPTY, bytes_due=int(here.lanes.spread(size)[positions].sum()))
        if here.op.kind is nvgpu.MBARRIER_ARRIVE:
            barrier.arrive(here, lanes, here.batch.part(Ordering).release(lanes))


def _has_completed(here: Here, address: Data, parity: Data) -> Data:
    phases = np.empty(here.lanes.size, np.int64)
    for barrier, positions in _each(here, _span(here, address)):
        phases[positions] = barrier.phase
    return phases % 2 != parity % 2


def _awaited(here: Here, address: Data, parity: Data) -> str:
    span = _span(here, address)
    barrier, _ = next(_each(here, span))
    return (
        f"for phase {barrier.phase} (parity {parity[0] % 2}) of the mbarrier at "
        f"{memory.describe(here.batch, span, 0)}, which lacks {barrier.pending} of its "
        f"{barrier.arrivals} arrivals and {barrier.bytes_due:,} bytes"
    )


PHASE_OVER = Gate(_has_completed, _awaited)


@runs(nvgpu.MBARRIER_TEST)
@runs(nvgpu.MBARRIER_WAIT, after=PHASE_OVER)
def _test(here: Here, address: Data, parity: Data) -> Data:
    done = _has_completed(here, address, parity)
    for barrier, positions in named_by(here, address):
        passed = positions[done[positions]]
        if barrier.copying and here.op.kind is nvgpu.MBARRIER_TEST:
            done[passed] = False  # A copy may take any time, so it is never over at the first look.
        else:
            here.batch.part(Ordering).acquire(here.lanes.index[passed], barrier.completed)
        barrier.copying &= not passed.size
    return done
