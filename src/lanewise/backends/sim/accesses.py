"""Loads and stores, and the ops that give the addresses of memories."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.backends.sim import counting, memory, races
from lanewise.backends.sim.arithmetic import dtype_of
from lanewise.backends.sim.batch import Here
from lanewise.backends.sim.divergence import Stores
from lanewise.backends.sim.instructions import runs
from lanewise.backends.sim.lanes import Data
from lanewise.backends.sim.memory import Globals, Span
from lanewise.backends.sim.shadow import Sort
from lanewise.dialects import core, gpu, simd
from lanewise.ir.types import Type, Vector

runs(core.ALLOCATE)(memory.allocate_local)
runs(gpu.SHARED_BASE)(lambda here: np.int64(memory.SHARED_START))
runs(core.STACK_POSITION)(lambda here: np.int64(-here.batch.stack[-1]))


@runs(core.TABLE)
def _table(here: Here) -> Data:
    data = here.op.attributes["data"]
    return here.batch.launch.part(Globals).constant(data, data, "a constant table")


@runs(gpu.GRID_STATE)
def _grid_state(here: Here) -> Data:
    return here.batch.launch.part(Globals).constant(here.op.kind, bytes(4), "the grid's barrier")


@runs(simd.SPLAT)
def _splat(here: Here, item: Data) -> Data:
    to: Any = here.op.result.type
    return here.lanes.spread(item)[:, None].repeat(to.lanes, axis=1)


def raw(size: int) -> np.dtype[Any]:
    """A type of `size` bytes whose values are equal only if their bits are."""
    return np.dtype(f"{'u' if size in (1, 2, 4, 8) else 'V'}{size}")


def _size(type_: Type) -> int:
    return dtype_of(type_).itemsize * (type_.lanes if isinstance(type_, Vector) else 1)


def gather(spans: list[Span], count: int) -> Data:
    """The raw contents of `spans`, which are `count` accesses in all."""
    dtype = raw(spans[0].size)
    if len(spans) == 1:
        return spans[0].read(dtype)
    result = np.empty(count, dtype)
    for span in spans:
        result[span.positions] = span.read(dtype)
    return result


def read(here: Here, spans: list[Span], count: int) -> Data:
    for span in spans:
        counting.count(here, span, writes=False)
        races.check(here, span, Sort.READ)
    return gather(spans, count)


def write(here: Here, spans: list[Span], data: Data) -> None:
    for span in spans:
        counting.count(here, span, writes=True)
        races.store(here, span, data[span.positions])


@runs(core.LOAD)
def _load(here: Here, address: Data) -> Data:
    op, to = here.op, here.op.result.type
    spans = memory.locate(here, op.operands[0], address, _size(to), op.attributes["alignment"])
    bits = read(here, spans, here.lanes.size)
    data = bits.view(dtype_of(to))
    if isinstance(to, Vector):
        return data.reshape(-1, to.lanes)
    return data[0] if not address.ndim and (bits == bits[0]).all() else data


@runs(core.STORE)
def _store(here: Here, address: Data, value: Data) -> None:
    (pointer, stored), alignment = here.op.operands, here.op.attributes["alignment"]
    size = _size(stored.type)
    data = np.ascontiguousarray(here.lanes.spread(value)).view(raw(size)).ravel()
    spans = memory.locate(here, pointer, address, size, alignment)
    write(here, spans, data)
    if spans[0].area.shadow is not None:
        here.batch.part(Stores).note(here)
