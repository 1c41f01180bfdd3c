"""Tells a loop that is getting somewhere from one that is waiting for another thread.

A trip is idle if all that decides whether to leave the loop is as it was on the trip before.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from lanewise.backends.sim.arithmetic import bits_of
from lanewise.backends.sim.batch import Batch, Here
from lanewise.backends.sim.lanes import Data, Lanes
from lanewise.dialects import core
from lanewise.ir import Effect, Op, Value

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_TURN = 64  # The trips after which a loop that reads through atomics lets other threads run.


class _Digests:
    def __init__(self, batch: Batch) -> None:
        self.current, self.previous = np.ones((2, batch.size), np.uint64)
        self.trips = 0


class Watch:
    """`reads` and `carried` are what the exits of `loop` depend on."""

    def __init__(self, loop: Op, reads: set[Op], carried: Sequence[Value]) -> None:
        self.loop = loop
        self.reads = reads
        self.carried = carried
        self._polls = any(op.kind.effects & Effect.ORDERS for op in reads)

    def _digests(self, batch: Batch) -> _Digests:
        return _Digests(batch)

    def _mix(self, batch: Batch, lanes: Lanes, values: Sequence[Data]) -> Data:
        digest = batch.part(self._digests).current[lanes.index]
        for value in values:
            bits = bits_of(value).astype(np.uint64)
            digest = (digest + (bits.sum(axis=1) if bits.ndim > 1 else bits)) * _MIXER
        return digest

    def observe(self, here: Here, *values: Data) -> None:
        digest = self._mix(here.batch, here.lanes, values)
        here.batch.part(self._digests).current[here.lanes.index] = digest

    def end_trip(self, batch: Batch, lanes: Lanes, carried: Sequence[Data]) -> tuple[bool, bool]:
        """Whether the trip was idle for all of `lanes`, and whether others should now run."""
        digests, digest = batch.part(self._digests), self._mix(batch, lanes, carried)
        idle = bool((digests.previous[lanes.index] == digest).all())
        digests.previous[lanes.index], digests.current[lanes.index] = digest, 1
        digests.trips += 1
        return idle, idle or (self._polls and digests.trips % _TURN == 0)


def _exit_conditions(op: Op, inner: set[Op]) -> Iterator[Value]:
    for each in op.walk():
        if each.kind is core.IF and any(_leaves(last, inner) for last in each.walk()):
            yield each.operands[0]


def _leaves(op: Op, inner: set[Op]) -> bool:
    if op.kind is core.LEAVE:
        return op.attributes["target"] not in inner and not op.attributes.get("rare")
    return op.kind is core.EXIT or op.kind is core.RETURN


def watch_for(loop: Op, flows: Mapping[Value, Sequence[Value]]) -> Watch | None:
    """None for a loop that only counts."""
    inner = set(loop.regions[0].walk())
    arguments = {value for op in (loop, *inner) for r in op.regions for value in r.arguments}
    pending, deciding = list(_exit_conditions(loop, inner)), set[Value]()
    while pending:
        value = pending.pop()
        if value not in deciding and (value.op in inner or value in arguments):
            deciding.add(value)
            pending += flows.get(value, ())
            if value.op is not None:
                branches = (op for op in value.op.walk() if op.kind is core.IF)
                pending += [*value.op.operands, *(op.operands[0] for op in branches)]
    makers = {value.op for value in deciding}
    reads = {op for op in inner & makers if op and op.kind.effects & Effect.READS}
    carried = [value for value in core.carried(loop) if value in deciding]
    return Watch(loop, reads, carried) if reads or not carried else None
