"""Atomics and fences. The lanes of one op take effect in rising order.

A fence and a later atomic write release what the thread knew at the fence. An atomic read of that
cell and a later fence acquire it. Both fences must have a scope that includes the other thread.
The fence may also be that of another thread of the block, if a barrier comes between the two.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lanewise.backends.sim import clocks, memory, races
from lanewise.backends.sim.arithmetic import bits_of, dtype_of, narrow_dtype
from lanewise.backends.sim.batch import Batch, Here, Launch
from lanewise.backends.sim.clocks import Clock
from lanewise.backends.sim.divergence import Stores
from lanewise.backends.sim.instructions import runs
from lanewise.backends.sim.lanes import Data, groups, run_starts
from lanewise.backends.sim.memory import Area, Shared, Span
from lanewise.backends.sim.ordering import Moments, Ordering
from lanewise.backends.sim.shadow import Sort
from lanewise.dialects import core


class _Stepwise(NamedTuple):
    """As much of a ufunc as `combine_in_order` needs."""

    step: Callable[[Data, Data], Data]

    def __call__(self, old: Data, limit: Data) -> Data:
        return self.step(old, limit)

    def accumulate(self, terms: Data, dtype: Any) -> Data:
        return np.concatenate(list(itertools.accumulate(terms[:, None], self.step)), dtype=dtype)


COMBINERS: dict[str, Any] = {
    "increment": _Stepwise(lambda old, limit: np.where(old < limit, old + 1, 0)),
    "decrement": _Stepwise(lambda old, limit: np.minimum(old - 1, limit)),
    "add": np.add,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_BLOCK_BITS = 20


class _Kernel:
    def __init__(self, launch: Launch) -> None:
        ops = list(launch.program.module.walk())
        self.used = {value for op in ops for value in op.operands}
        self.scopes = {op.attributes["scope"] == "block" for op in ops if op.kind is core.FENCE}
        self.released: dict[Area, dict[int, Clock]] = {}  # At the scope of the device.


class _Scope:
    """What each lane knew at its fences, and what its next will acquire."""

    def __init__(self, batch: Batch, in_block: bool) -> None:
        self._batch, self._ordering, self._in_block = batch, batch.part(Ordering), in_block
        # A lane's last fence, and the last before that which a barrier has followed.
        tables = np.zeros((2, len(Moments._fields), batch.size), np.int64)
        self._last, self._earlier = (Moments(*table) for table in tables)
        self._has_fenced = np.zeros(batch.blocks, bool)
        self._pending = np.zeros(batch.size, np.int64)
        self._released: dict[Area, dict[int, Clock]] = {}
        self._ordering.holders += [self._last.view, self._earlier.view, self._pending]
        self._ordering.pooled.append(self._pending)

    def fence(self, lanes: Data) -> None:
        ordering = self._ordering
        for number, positions in groups(self._pending[lanes]):
            ordering.acquire(lanes[positions], ordering.views[number])
        self._pending[lanes] = 0
        now = ordering.moments(lanes)
        followed = lanes[self._last.time[lanes] <= np.maximum(now.warp_time, now.block_time)]
        for earlier, last, column in zip(self._earlier, self._last, now, strict=True):
            earlier[followed] = last[followed]
            last[lanes] = column
        self._has_fenced[lanes // self._batch.width] = True

    def _fenced_before(self, lanes: Data) -> Clock:
        """What `lanes` knew at their fences, and others at those before a common barrier."""
        ordering, known = self._ordering, [self._last.take(lanes)]
        batch = self._batch
        for width, times in ((batch.width, ordering.block_time), (batch.warp, ordering.warp_time)):
            rows = np.unique(lanes // width)
            others = (rows[times[rows] > 0, None] * width + np.arange(width)).ravel()
            for fences in (self._last, self._earlier):
                known.append(fences.take(others[fences.time[others] <= times[others // width]]))
        moments = Moments(*map(np.concatenate, zip(*known, strict=True)))
        return ordering.clock_of(moments.take(moments.time > 0))

    def meet(self, lanes: Data) -> None:
        """The next fence of each of `lanes` acquires what the last ones of its block released."""
        fenced = lanes[self._has_fenced[lanes // self._batch.width]]
        for _, positions in groups(fenced // self._batch.width):
            members = fenced[positions]
            self._ordering.acquire(members, self._fenced_before(members), self._pending)

    def exchange(self, span: Span, reads: bool, wrote: Data) -> None:
        keys, table, blocks = span.offsets, self._released, span.lanes // self._batch.width
        if self._in_block:
            keys = keys << _BLOCK_BITS | blocks
        elif not isinstance(span.area, Shared):
            table = self._batch.launch.part(_Kernel).released
        released = table.setdefault(span.area, {})
        releasing = np.flatnonzero(wrote & self._has_fenced[blocks])
        for key, positions in groups(keys[releasing]):
            known = self._fenced_before(span.lanes[releasing[positions]])
            released[key] = clocks.join([released.get(key, clocks.EMPTY), known])
        if reads and released:
            for key, positions in groups(keys):
                if key in released:
                    self._ordering.acquire(span.lanes[positions], released[key], self._pending)


def _scopes(batch: Batch) -> dict[bool, _Scope]:
    """By whether the scope is only the block."""
    return {in_block: _Scope(batch, in_block) for in_block in batch.launch.part(_Kernel).scopes}


@runs(core.FENCE)
def _fence(here: Here) -> None:
    here.batch.launch.tick(here.op)
    narrow = here.op.attributes["scope"] == "block"
    scopes = [scope for in_block, scope in here.batch.part(_scopes).items() if in_block >= narrow]
    for scope in scopes * len(scopes):  # Each passes on what the other acquires.
        scope.fence(here.lanes.index)


def join_fences(here: Here) -> None:
    """A barrier that does not order global memory still does so between a fence on each side."""
    for scope in here.batch.part(_scopes).values():
        scope.meet(here.lanes.index)


def combine_in_order(combine: Any, first: Data, starts: Data, values: Data) -> tuple[Data, Data]:
    """For runs of `values` that each update one of `first`: what each finds, and what is left."""
    lengths, found, left = np.diff(starts, append=len(values)), np.empty_like(values), first
    if len(starts) < lengths.max():
        for run, (start, length) in enumerate(zip(starts, lengths, strict=True)):
            terms = np.concatenate([first[run : run + 1], values[start : start + length]])
            totals = combine.accumulate(terms, dtype=terms.dtype)
            found[start : start + length], left[run] = totals[:-1], totals[-1]
        return found, left
    for turn in range(lengths.max()):
        runs_left = np.flatnonzero(lengths > turn)
        found[starts[runs_left] + turn] = left[runs_left]
        left[runs_left] = combine(left[runs_left], values[starts[runs_left] + turn])
    return found, left


def _exchange(first: Data, starts: Data, values: Data) -> tuple[Data, Data]:
    found = np.roll(values, 1)
    found[starts] = first
    return found, values[np.append(starts[1:], len(values)) - 1]


def _compare_exchange(first: Data, starts: Data, expected: Data, values: Data) -> tuple[Data, Data]:
    run = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(values)))
    found, left, later = first[run], first, np.arange(len(values))
    while (matching := later[found[later] == expected[later]]).size:
        winners = matching[run_starts(run[matching])]
        left[run[winners]] = values[winners]
        won_at = np.full(len(starts), len(values))
        won_at[run[winners]] = winners
        later = later[later > won_at[run[later]]]
        found[later] = left[run[later]]
    return found, left


def _update(span: Span, apply: Callable[..., tuple[Data, Data]], operands: list[Data]) -> Data:
    array, index = span.cells(operands[0].dtype)
    order = np.argsort(index, kind="stable")
    starts = run_starts(index[order])
    cells, old = index[order[starts]], np.empty_like(operands[0])
    old[order], array[cells] = apply(array[cells], starts, *(each[order] for each in operands))
    return old


@runs(core.ATOMIC, core.COMPARE_EXCHANGE, core.ATOMIC_LOAD, core.ATOMIC_STORE)
def _atomic(here: Here, address: Data, *given: Data) -> Data:
    op, launch = here.op, here.batch.launch
    dtype = given[0].dtype if given else dtype_of(op.result.type)
    worked = narrow_dtype(op.attributes["format"]) if "format" in op.attributes else dtype
    apply: Any = _compare_exchange if op.kind is core.COMPARE_EXCHANGE else _exchange
    if combine := COMBINERS.get(op.attributes.get("operation", "")):
        apply = lambda *columns: combine_in_order(combine, *columns)  # noqa: E731
    observes = not launch.part(_Kernel).used.isdisjoint(op.results)
    sort = Sort.ATOMIC_WRITE if given else Sort.ATOMIC_READ
    result = np.empty(here.lanes.size, dtype)
    for span in memory.locate(here, op.operands[0], address, dtype.itemsize, dtype.itemsize):
        overwrites = apply is _exchange and bool(given) and not observes
        races.check(here, span, sort, overwrites=overwrites, observes=observes)
        # A thread that returns leaves the grid's barrier through atomics on shared memory.
        if given and span.area.shadow is not None and not isinstance(span.area, Shared):
            here.batch.part(Stores).note(here)
        operands = [here.lanes.spread(each)[span.positions].view(worked) for each in given]
        old = _update(span, apply, operands) if given else span.read(dtype)
        result[span.positions] = old.view(dtype)
        wrote = bits_of(old) == bits_of(operands[0]) if len(given) == 2 else bool(given)
        for scope in here.batch.part(_scopes).values():
            scope.exchange(span, observes, wrote)
    return result
