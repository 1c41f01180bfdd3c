"""Runs the matrix instructions, whose arithmetic and layouts are in `matrix_units`.

A wgmma is one operation of its whole warpgroup. Its reads of shared memory are those of a unit that
no thread is ordered after until a wait covers the wgmma's group.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from lanewise.backends.sim import accesses, clocks, matrix_units, memory, proxies
from lanewise.backends.sim.accumulators import Warpgroups
from lanewise.backends.sim.batch import Batch, Here
from lanewise.backends.sim.clocks import time_of
from lanewise.backends.sim.instructions import runs
from lanewise.backends.sim.lanes import WARP, WARPGROUP, Data
from lanewise.backends.sim.memory import Shared, Span
from lanewise.backends.sim.ordering import Ordering
from lanewise.backends.sim.races import Units
from lanewise.backends.sim.threads import WHOLE_WARP, WHOLE_WARPGROUP
from lanewise.dialects import nvgpu

_ROW_BYTES, _ROWS, _WGMMA_ROWS = 16, 8, 64


def _by_warp(here: Here, values: Sequence[Data]) -> list[Data]:
    return [here.lanes.spread(value).reshape(-1, WARP) for value in values]


def _rows(here: Here, address: Data, matrices: int) -> Span:
    """Each row counts as an access by the lane that gives its address."""
    addresses, lanes = (
        each[:, : _ROWS * matrices].ravel() for each in _by_warp(here, [address, here.lanes.index])
    )
    return memory.shared_span(here, here.op.operands[0], addresses, lanes, _ROW_BYTES, _ROW_BYTES)


@runs(nvgpu.LOAD_MATRICES, after=WHOLE_WARP)
def _load_matrices(here: Here, address: Data) -> list[Data]:
    span = _rows(here, address, matrices := len(here.op.results))
    rows = accesses.read(here, [span], len(span.lanes)).view(np.uint8)
    rows = rows.reshape(-1, _ROWS * matrices, _ROW_BYTES)
    registers = matrix_units.rows_to_registers(rows, here.op.attributes["transpose"])
    return [register.ravel() for register in registers]


@runs(nvgpu.STORE_MATRICES, after=WHOLE_WARP)
def _store_matrices(here: Here, address: Data, *registers: Data) -> None:
    rows = matrix_units.registers_to_rows(
        _by_warp(here, registers), here.op.attributes["transpose"]
    )
    data = np.ascontiguousarray(rows).view(accesses.raw(_ROW_BYTES)).ravel()
    accesses.write(here, [_rows(here, address, len(registers))], data)


@runs(nvgpu.MMA, after=WHOLE_WARP)
def _mma(here: Here, *registers: Data) -> list[Data]:
    return [
        each.ravel() for each in matrix_units.mma(_by_warp(here, registers), here.op.attributes)
    ]


def _groups(batch: Batch) -> dict[int, list[int]]:
    """By a warpgroup's first lane: the last stamp of each of its groups, and of the open one."""
    return {}


def _warpgroups(here: Here) -> Iterator[tuple[Data, list[int]]]:
    for lanes in here.lanes.index.reshape(-1, WARPGROUP):
        yield lanes, here.batch.part(_groups).setdefault(int(lanes[0]), [0])


@runs(nvgpu.WGMMA_FENCE, after=WHOLE_WARPGROUP)
def _fence(here: Here) -> None:
    here.batch.part(Warpgroups).fenced[here.lanes.index] = True


def _operand(here: Here, lanes: Data, descriptors: Data, side: int, stamp: int) -> Data:
    """The bytes of A, which is side 0, or of B."""
    batch, attributes = here.batch, here.op.attributes
    if (differs := np.flatnonzero(descriptors != descriptors[0])).size:
        problem = "gives a wgmma another tile than the rest of its divergent warpgroup does."
        raise here.error(lanes[differs[0]], problem)
    name, rows = attributes["types"][side], attributes["n"] if side else _WGMMA_ROWS
    transposed = attributes["transposed"][side]
    addresses = matrix_units.descriptor_addresses(int(descriptors[0]), rows, name, transposed)
    row, column = np.nonzero(addresses % _ROW_BYTES == 0)
    # Every warp reads all of B, and its own rows of A. Two lanes of a warp stand for all of them.
    if side:
        _, distinct = np.unique(batch.part(Ordering).view[lanes], return_index=True)
        readers = [np.full(len(row), lane) for lane in {*lanes[distinct], lanes[-1]}]
    else:
        readers = [lanes[row * WARPGROUP // rows // WARP * WARP + lane] for lane in (0, WARP - 1)]
    for each in readers:
        span = memory.shared_span(here, None, addresses[row, column], each, _ROW_BYTES, _ROW_BYTES)
        proxies.check_read(here, span, stamp)
    size, shift = matrix_units.element_bytes(name), span.offsets[0] - addresses[row[0], column[0]]
    elements = batch.part(Shared).bytes.view(accesses.raw(size))[(addresses + shift) // size]
    return np.ascontiguousarray(elements).view(np.uint8)


@runs(nvgpu.WGMMA, after=WHOLE_WARPGROUP)
def _wgmma(here: Here, *operands: Data) -> list[Data]:
    batch, count = here.batch, len(here.op.results)
    columns = [here.lanes.spread(each).reshape(-1, WARPGROUP) for each in operands]
    results, times = [], []
    for position, (lanes, groups) in enumerate(_warpgroups(here)):
        tag, adds, b, *rest = (column[position] for column in columns)
        if not tag[0] and not batch.part(Warpgroups).fenced[lanes[0]]:
            problem = "starts a wgmma on new registers with the wgmma fence missing."
            raise here.error(lanes[0], problem, "Fence after writing them, and before the wgmma.")
        stamp = groups[-1] = batch.launch.part(Units).stamp(here, lanes[0], "wgmma", int(lanes[0]))
        a, d = rest[:-count], rest[-count:]
        left = _operand(here, lanes, a[0], 0, stamp) if len(a) == 1 else a
        right = _operand(here, lanes, b, 1, stamp)
        results.append(matrix_units.wgmma(left, right, d, bool(adds[0]), here.op.attributes))
        times.append(time_of(stamp))
    return [*np.concatenate(results, axis=1), *[np.repeat(times, WARPGROUP)] * count]


@runs(nvgpu.WGMMA_COMMIT, after=WHOLE_WARPGROUP)
def _commit(here: Here) -> None:
    for _, groups in _warpgroups(here):
        groups.append(groups[-1])


@runs(nvgpu.WGMMA_WAIT, after=WHOLE_WARPGROUP)
def _wait(here: Here) -> None:
    for lanes, groups in _warpgroups(here):
        if stamp := max(groups[: -1 - here.op.attributes["pending"]][-1:], default=0):
            here.batch.part(Ordering).acquire(lanes, clocks.covering(stamp))
            complete = here.batch.part(Warpgroups).complete
            complete[lanes] = np.maximum(complete[lanes], time_of(stamp))
