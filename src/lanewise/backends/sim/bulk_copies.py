"""TMA copies, and the ops that change tensor maps.

The bytes move at once, as an access by a unit that no thread is ordered after. Waiting for the
mbarrier of a load, or for the group of a store, is what makes the unit's work known.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lanewise.backends.sim import accesses, clocks, mbarriers, memory, proxies, races, tensor_maps
from lanewise.backends.sim.atomics import COMBINERS
from lanewise.backends.sim.batch import Batch, Here, Launch, source_of
from lanewise.backends.sim.instructions import runs
from lanewise.backends.sim.lanes import WARP, Data, Lanes
from lanewise.backends.sim.memory import Globals, Shared, Span
from lanewise.backends.sim.ordering import Ordering
from lanewise.backends.sim.races import Units, Visits
from lanewise.backends.sim.shadow import Sort
from lanewise.backends.sim.tensor_maps import Box, TensorMap
from lanewise.backends.sim.threads import WHOLE_WARP
from lanewise.dialects import nvgpu
from lanewise.ir import Op, Value

_CHUNK, _TILE_ALIGNMENT, _MAP_ALIGNMENT = 16, 128, 64
_OPERATIONS = {"min": "minimum", "max": "maximum"}


def map_argument(launch: Launch, parameter: nvgpu.TensorMapParameter) -> Data:
    encoded = tensor_maps.of_launch(parameter.spec, launch.words).encode()
    return launch.part(Globals).constant(parameter, encoded, "a tensor map")


def _one_by_one(here: Here, operands: Sequence[Data]) -> Iterator[tuple[Here, list[Data]]]:
    columns = list(map(here.lanes.spread, operands))
    for position in range(here.lanes.size):
        lanes = Lanes(here.lanes.index[position : position + 1])
        yield here._replace(lanes=lanes), [column[position] for column in columns]


def _map_spans(here: Here, position: int, address: Data) -> list[Span]:
    return memory.locate(
        here, here.op.operands[position], address, tensor_maps.BYTES, _MAP_ALIGNMENT
    )


def _read_map(here: Here, position: int, address: Data) -> TensorMap:
    (span,) = _map_spans(here, position, address)
    races.check(here, span, Sort.READ)
    if (found := tensor_maps.decode(accesses.gather([span], 1).tobytes())) is None:
        raise here.error(span.lanes[0], "uses as a tensor map what is not one.")
    return found


def _write_map(here: Here, address: Data, written: TensorMap) -> None:
    (span,) = _map_spans(here, 0, address)
    data = np.frombuffer(written.encode(), accesses.raw(tensor_maps.BYTES))
    races.store(here, span, data)


def _published(launch: Launch) -> dict[int, tuple[Op, set[int]]]:
    """By the address of a map: what last wrote it, and the blocks that have acquired it since."""
    return {}


def _block(here: Here) -> int:
    return here.batch.first_block + int(here.lanes.index[0]) // here.batch.width


@runs(nvgpu.TENSOR_MAP_REPLACE)
def _replace(everyone: Here, *operands: Data) -> None:
    field, axis = everyone.op.attributes["field"], everyone.op.attributes.get("axis", 0)
    for here, (address, value) in _one_by_one(everyone, operands):
        _write_map(here, address, _read_map(here, 0, address).replaced(field, axis, int(value)))


@runs(nvgpu.TENSOR_MAP_PUBLISH, after=WHOLE_WARP)
def _publish(everyone: Here, *operands: Data) -> None:
    ordering = everyone.batch.part(Ordering)
    for here, (to, source) in _one_by_one(everyone, operands):
        if not (lane := here.lanes.index[0]) % WARP:
            _write_map(here, to, _read_map(here, 1, source))
            here.batch.launch.part(_published)[int(to)] = here.op, set()
            ordering.acquire(np.arange(lane, lane + WARP), ordering.release(here.lanes.index))


@runs(nvgpu.TENSOR_MAP_ACQUIRE)
def _acquire(everyone: Here, address: Data) -> None:
    published = everyone.batch.launch.part(_published)
    for here, (own,) in _one_by_one(everyone, [address]):
        published.get(int(own), (here.op, set()))[1].add(_block(here))


def _box(
    here: Here, address: Data, tile: Data, coordinates: Sequence[Data]
) -> tuple[TensorMap, Box]:
    found, lanes = _read_map(here, 0, address), here.lanes.index
    writer, blocks = here.batch.launch.part(_published).get(int(address), (None, set()))
    if writer is not None and _block(here) not in blocks:
        problem = "uses a tensor map with a proxy fence missing: its block has not acquired it."
        raise here.error(lanes[0], problem, f"It was published here:\n{source_of(writer)}")
    start = [int(each) for each in coordinates]
    if here.op.kind is nvgpu.TMA_STORE and min(start) < 0:
        problem = f"stores a tile at {tuple(start[::-1])}, which is out of range."
        raise here.error(lanes[0], problem, "Only a load can start at a negative coordinate.")
    memory.require_aligned(here, lanes, np.array([tile]), _TILE_ALIGNMENT)
    first = found.address * all(found.sizes) + start[0] * found.dtype.itemsize
    memory.require_aligned(here, lanes, np.array([first]), _CHUNK)
    return found, found.box_at(start, int(tile))


def _tile(here: Here, box: Box, size: int, pointer: Value, rank: int = -1) -> Span:
    """The shared side of a copy, in chunks that a swizzle leaves whole."""
    chunks = box.shared[:: _CHUNK // size] | (rank + 1) << memory.RANK_SHIFT
    lanes = here.lanes.index.repeat(len(chunks))
    return memory.shared_span(here, pointer, chunks, lanes, _CHUNK, _CHUNK, remote=rank >= 0)


def _far(here: Here, box: Box, size: int) -> list[Span]:
    addresses = box.far[box.inside]
    lanes = here.lanes.index.repeat(len(addresses))
    return memory.global_spans(here, addresses, lanes, size, size) if len(lanes) else []


def _receivers(here: Here, mask: Sequence[Data]) -> list[int]:
    """The ranks that a multicast goes to. -1 stands for wherever the addresses point."""
    count = here.batch.launch.cluster_blocks
    if mask and not 0 < int(mask[0]) < 1 << count:
        problem = (
            f"multicasts with the mask {int(mask[0]):#b}, out of range in a cluster of {count}."
        )
        raise here.error(here.lanes.index[0], problem)
    return [rank for rank in range(count) if int(mask[0]) >> rank & 1] if mask else [-1]


@runs(nvgpu.TMA_LOAD)
def _load(everyone: Here, *operands: Data) -> None:
    batch, op = everyone.batch, everyone.op
    for here, (address, tile, signal, *rest) in _one_by_one(everyone, operands):
        axes, lanes = len(rest) - bool(op.attributes.get("multicast")), here.lanes.index
        found, box = _box(here, address, tile, rest[:axes])
        size = found.dtype.itemsize
        data, sources = np.zeros(len(box.inside), accesses.raw(size)), _far(here, box, size)
        if sources:
            data[box.inside] = accesses.gather(sources, int(box.inside.sum()))
        for rank in _receivers(here, rest[axes:]):
            at = np.array([signal | (rank + 1) << memory.RANK_SHIFT])
            width = mbarriers.BYTES
            cell = memory.shared_span(
                here, op.operands[2], at, lanes, width, width, remote=rank >= 0
            )
            stamp = batch.launch.part(Units).stamp(here, lanes[0], "load", int(cell.offsets[0]))
            ((barrier, _),) = mbarriers.used(here, cell, stamp)
            for span in sources:
                proxies.check_read(here, span, stamp)
            span = _tile(here, box, size, op.operands[1], rank)
            races.store(here, span, data.view(accesses.raw(_CHUNK)), stamp)
            batch.part(Visits).add(int(span.offsets[0]) // batch.part(Shared).stride, stamp)
            barrier.copying = True
            barrier.update(clocks.covering(stamp), bytes_due=-data.nbytes)


def _groups(batch: Batch) -> dict[int, list[list[tuple[int, int]]]]:
    """By lane: its groups, the last still open, with the stamps of each store's read and write."""
    return {}


@runs(nvgpu.TMA_STORE)
def _store(everyone: Here, *operands: Data) -> None:
    batch, operation = everyone.batch, everyone.op.attributes.get("reduce")
    for here, (address, tile, *coordinates) in _one_by_one(everyone, operands):
        (found, box), lane = _box(here, address, tile, coordinates), int(here.lanes.index[0])
        size, units = found.dtype.itemsize, batch.launch.part(Units)
        reads, writes = (units.stamp(here, lane, side, lane) for side in ("read", "write"))
        source = _tile(here, box, size, here.op.operands[1])
        proxies.check_read(here, source, reads)
        batch.part(Visits).add(lane // batch.width, reads)
        dtype: Any = np.dtype(found.dtype.scalar_type)
        data = source.read(accesses.raw(_CHUNK)).view(dtype)[box.inside]
        for span in _far(here, box, size):
            if operation is None:
                races.store(here, span, data[span.positions].view(accesses.raw(size)), writes)
                continue
            races.check(here, span, Sort.ATOMIC_WRITE, writes)
            combine = COMBINERS[_OPERATIONS.get(operation, operation)]
            span.write(combine(span.read(dtype), data[span.positions]))
        batch.part(_groups).setdefault(lane, [[]])[-1].append((reads, writes))


def _with_stores(here: Here) -> Iterator[tuple[int, list[list[tuple[int, int]]]]]:
    table = here.batch.part(_groups)
    return ((lane, table[lane]) for lane in np.intersect1d(list(table), here.lanes.index).tolist())


@runs(nvgpu.TMA_COMMIT)
def _commit(here: Here) -> None:
    for _, groups in _with_stores(here):
        groups.append([])


@runs(nvgpu.TMA_WAIT)
def _wait(here: Here) -> None:
    sides = 1 if here.op.attributes.get("reads_only") else 2
    for lane, groups in _with_stores(here):
        covered = groups[: -1 - here.op.attributes["pending"]]
        if last := next(filter(None, reversed(covered)), None):
            known = clocks.join(map(clocks.covering, last[-1][:sides]))
            here.batch.part(Ordering).acquire(np.array([lane]), known)
