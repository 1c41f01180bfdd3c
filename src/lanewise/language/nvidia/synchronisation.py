"""mbarriers, named barriers, clusters, fences and dependent launches."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.dialects import nvgpu
from lanewise.frontend.context import current, macro
from lanewise.frontend.values import Array, describe, strong, weak_int
from lanewise.ir import Value, types
from lanewise.language import indexing, operands, threads
from lanewise.language.primitives import refuse
from lanewise.language.threads import constant_axis, has, shared, thread_id

_COUNTS = range(1, 1 << 20)


@macro
def cluster_id(axis: int = 0) -> Any:
    """The position in the grid of this block's cluster. Without clusters it is the block's own."""
    return weak_int(current().build(nvgpu.CLUSTER_ID, to=types.I64, axis=constant_axis(axis)))


@macro
def cluster_size() -> int:
    """How many blocks a cluster has. It is a compile-time constant."""
    return math.prod(current().options.cluster or ())


@macro
def cluster_rank() -> Any:
    """This block's position in its cluster."""
    rank = weak_int(current().build(nvgpu.CLUSTER_RANK, to=types.I64))
    return current().call(min, rank & 15, cluster_size() - 1)  # This only tells the prover so.


@macro
def remote(array: Any, rank: Any) -> Any:
    """The same shared array in the cluster's block of that rank, which must still be running."""
    own = operands.array_in(array, types.SHARED, "What another block is asked for")
    number = operands.within(rank, "The rank of a block", range(cluster_size()))
    pointer = current().build(nvgpu.MAP_SHARED, own.pointer, number, to=types.CLUSTER)
    return Array(own.storage, pointer, own.shape, own.strides)


@macro
def cluster_arrive() -> None:
    """The first half of a cluster barrier."""
    current().build.emit(nvgpu.CLUSTER_ARRIVE, cooperates=True)


@macro
def cluster_wait() -> None:
    """The second half of a cluster barrier."""
    current().build.emit(nvgpu.CLUSTER_WAIT, cooperates=True)


@macro
def wait_for_previous() -> None:
    """Wait for the stream's earlier kernel to end, and see its writes."""
    current().build.emit(nvgpu.WAIT_FOR_PREVIOUS_GRID)


@macro
def launch_dependents() -> None:
    """Let the next kernel start, if it has `dependent=True`."""
    current().build.emit(nvgpu.LAUNCH_DEPENDENTS)


@macro
def _arrive_relaxed() -> None:
    current().build.emit(nvgpu.CLUSTER_ARRIVE, cooperates=True, relaxed=True)


@macro
def _publish_barriers() -> None:
    current().build.emit(nvgpu.MBARRIER_INIT_FENCE)


def cluster_barrier() -> None:
    """Wait for all threads of the cluster, and see what they wrote."""
    cluster_arrive()
    cluster_wait()


@macro
def proxy_fence(space: str = "shared") -> None:
    """Order this thread's "shared" accesses, or "all", before later TMA and wgmma."""
    if not isinstance(space, str) or space not in ("shared", "all"):
        raise CompileError('A proxy fence is for "shared" memory, or for "all".')
    current().build.emit(nvgpu.PROXY_FENCE, space=space)


@macro
def elect() -> Any:
    """True in one of the lanes that reach it together."""
    return strong(current().build(nvgpu.ELECT, to=types.BOOL))


@macro
def named_barrier(number: Any, threads: Any, wait: bool = True) -> None:
    """A barrier among whole warps, `threads` in all. Their numbers are 1 to 15."""
    which = operands.within(number, "The number of a barrier", range(1, 16))
    count = operands.within(threads, "The threads at a barrier", range(32, 1025, 32))
    operands.emit(
        nvgpu.NAMED_BARRIER,
        which,
        count,
        waits_for_others=bool(operands.bounded(wait, "wait=", range(2))),
    )


@dataclass(frozen=True)
class Barrier:
    """An mbarrier. A phase completes once all its arrivals and all the bytes it expects are in."""

    cell: Any

    def arrive(self, expect: Any = None, rank: Any = None) -> None:
        """Arrive, after expecting `expect` more bytes. With `rank`, at that block's barrier."""
        _arrive(self.cell if rank is None else remote(self.cell, rank), expect)

    def expect(self, size: Any) -> None:
        """Make this phase wait for `size` more bytes of copies."""
        _expect(self, size)

    def wait(self, phase: Any) -> None:
        """Wait until the phase of this number has completed. Phase -1 has at the start."""
        _look(self, phase, waits=True)

    def test(self, phase: Any) -> Any:
        """Whether the phase of this number has completed."""
        return _look(self, phase, waits=False)


@dataclass(frozen=True)
class Barriers:
    """mbarriers, to be indexed."""

    cells: Any

    def __getitem__(self, index: Any) -> Barrier:
        return Barrier(_cell(self.cells, index))

    def __len__(self) -> int:
        return len(self.cells)


@macro
def _cell(cells: Any, index: Any) -> Any:
    build = current().build
    inside = build.location
    build.location = (
        inside and inside.caller
    )  # The index is the caller's, and is checked if that is a user.
    cell = indexing.subscript(cells, indexing.as_index(index))
    build.location = inside
    return cell


def address_of(barrier: Any) -> Value:
    if not isinstance(barrier, Barrier):
        raise CompileError(
            f"One mbarrier is needed here, and this is {describe(barrier)}.",
            "Index nvgpu.mbarriers().",
        )
    pointer: Value = barrier.cell.pointer
    return pointer


def _bytes(size: Any) -> Value:
    return operands.within(size, "The bytes that a barrier expects", _COUNTS)


@macro
def _arrive(cell: Any, expect: Any) -> None:
    expected = [] if expect is None else [_bytes(expect)]
    operands.emit(
        nvgpu.MBARRIER_ARRIVE,
        cell.pointer,
        *expected,
        features=("mbarrier_expect_tx",) * len(expected),
    )


@macro
def _expect(barrier: Barrier, size: Any) -> None:
    operands.emit(nvgpu.MBARRIER_EXPECT, address_of(barrier), _bytes(size))


@macro
def _look(barrier: Barrier, phase: Any, waits: bool) -> Any:
    parity = operands.integer(current().call(int, phase) & 1, "A phase")
    if not waits:
        return strong(
            operands.emit(
                nvgpu.MBARRIER_TEST, address_of(barrier), parity, results=[types.BOOL]
            ).result
        )
    suspends = current().target.has("mbarrier_try_wait")
    features = ("mbarrier_try_wait",) * suspends
    operands.emit(
        nvgpu.MBARRIER_WAIT, address_of(barrier), parity, suspends=suspends, features=features
    )
    return None


@macro
def _initialise(barrier: Barrier, arrivals: Any) -> None:
    count = operands.within(arrivals, "The arrivals of a barrier", _COUNTS)
    operands.emit(nvgpu.MBARRIER_INIT, address_of(barrier), count)


def barrier_sets(count: int, arrivals: tuple[Any, ...]) -> tuple[Barriers, ...]:
    """`count` barriers for each of `arrivals`, ready for all threads of the cluster to use."""
    if count < 1:
        refuse("There must be at least one mbarrier.")
    sets = tuple(Barriers(shared(count, np.uint64)) for _ in arrivals)
    if thread_id(0) + thread_id(1) + thread_id(2) == 0:
        for position in range(count):
            for barriers, expected in zip(sets, arrivals):  # noqa: B905
                _initialise(barriers[position], expected)
        if has("barrier_cluster"):
            _publish_barriers()
    if cluster_size() > 1:
        _arrive_relaxed()  # The fence above has published all that this must.
        cluster_wait()
    else:
        threads.barrier()
    return sets


def mbarriers(count: int, arrivals: Any = 1) -> Barriers:
    """`count` barriers whose phases each take `arrivals`. The whole cluster must call it."""
    return barrier_sets(count, (arrivals,))[0]
