"""Tells a loop that is getting somewhere from one that is waiting for another thread.

A trip makes progress if what decides whether to leave the loop is new. Otherwise it is busy if what
decides its writes is new, since one of those may yet end the wait, and else it is idle. A counter
that only picks which cell to read decides nothing: the address and the contents stand for it.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from lanewise.backends.sim.arithmetic import bits_of
from lanewise.backends.sim.batch import Batch, Here
from lanewise.backends.sim.lanes import Data, Lanes
from lanewise.dialects import core
from lanewise.ir import Effect, Op, Value

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_TURN = 64  # The trips after which a loop that may be waiting lets other threads run.
_REMEMBERED_TRIPS = 1 << 18
_Flows = Mapping[Value, Sequence[Value]]


class Trip(enum.IntEnum):
    IDLE = 0
    BUSY = 1
    PROGRESS = 2


def addresses_read(op: Op) -> list[Value]:
    reads = op.kind.effects & Effect.READS
    return [each for each in op.operands if reads and each.type.kind == "p"]


class _Digests:
    def __init__(self, batch: Batch) -> None:
        self.current, self.previous = np.ones((2, batch.size), np.uint64)
        self.seen: set[int] = set()  # One for each trip of a group of lanes.
        self.trips = self.last_new_trip = 0


class _Causes:
    """The reads and the carried values of a loop on which some `values` depend."""

    def __init__(self, loop: Op, values: Iterable[Value], flows: _Flows) -> None:
        inner = set(loop.regions[0].walk())
        arguments = {value for op in (loop, *inner) for r in op.regions for value in r.arguments}
        pending, deciding = list(values), set[Value]()
        while pending:
            value = pending.pop()
            if value not in deciding and (value.op in inner or value in arguments):
                deciding.add(value)
                pending += flows.get(value, ())
                if value.op is not None:
                    pending += set(value.op.operands).difference(addresses_read(value.op))
                    pending += (op.operands[0] for op in value.op.walk() if op.kind is core.IF)
        makers = {value.op for value in deciding}
        self.reads = {op for op in inner & makers if op and op.kind.effects & Effect.READS}
        self.carried = [value for value in core.carried(loop) if value in deciding]

    def digests(self, batch: Batch) -> _Digests:
        return _Digests(batch)

    def _mix(self, batch: Batch, lanes: Lanes, values: Sequence[Data]) -> Data:
        digest = batch.part(self.digests).current[lanes.index]
        for value in values:
            bits = bits_of(value).astype(np.uint64)
            digest = (digest + (bits.sum(axis=1) if bits.ndim > 1 else bits)) * _MIXER
        return digest

    def observe(self, here: Here, *values: Data) -> None:
        digest = self._mix(here.batch, here.lanes, values)
        here.batch.part(self.digests).current[here.lanes.index] = digest

    def end_trip(self, batch: Batch, lanes: Lanes, carried: Sequence[Data]) -> tuple[bool, bool]:
        """Whether they are new for any of `lanes`, and whether they differ from the last trip's."""
        digests, digest = batch.part(self.digests), self._mix(batch, lanes, carried)
        changed = bool((digests.previous[lanes.index] != digest).any())
        digests.previous[lanes.index], digests.current[lanes.index] = digest, 1
        digests.trips += 1
        key = int((digest ^ digest >> 32) @ (2 * lanes.index + 1).astype(np.uint64))
        if not changed or key in digests.seen:
            return False, changed
        if len(digests.seen) == _REMEMBERED_TRIPS:
            digests.seen.clear()
        digests.seen.add(key)
        digests.last_new_trip = digests.trips
        return True, True


class Watch:
    """It must observe the `reads` of each of its `causes`, and be given `carried` after a trip."""

    def __init__(self, loop: Op, exits: _Causes, writes: _Causes) -> None:
        self.loop = loop
        self._exits, self._writes = exits, writes
        self.causes = exits, writes
        self.carried = exits.carried + writes.carried
        self._polls = any(op.kind.effects & Effect.ORDERS for op in exits.reads)

    def end_trip(self, batch: Batch, lanes: Lanes, carried: Sequence[Data]) -> tuple[Trip, bool]:
        """What the trip did, and whether others should now run."""
        count, digests = len(self._exits.carried), batch.part(self._exits.digests)
        new, changed = self._exits.end_trip(batch, lanes, carried[:count])
        turn_is_over = self._polls and digests.trips % _TURN == 0
        if new:
            return Trip.PROGRESS, turn_is_over
        busy, _ = self._writes.end_trip(batch, lanes, carried[count:])
        cycles = not changed or digests.trips - digests.last_new_trip > _TURN
        return Trip.BUSY if busy else Trip.IDLE, cycles or turn_is_over


def _exit_conditions(loop: Op) -> Iterator[Value]:
    inner = set(loop.regions[0].walk())
    for each in loop.walk():
        if each.kind is core.IF and any(_leaves(last, inner) for last in each.walk()):
            yield each.operands[0]


def _leaves(op: Op, inner: set[Op]) -> bool:
    if op.kind is core.LEAVE:
        return op.attributes["target"] not in inner and not op.attributes.get("rare")
    return op.kind is core.EXIT or op.kind is core.RETURN


def _write_inputs(loop: Op) -> Iterator[Value]:
    """The operands of the loop's writes, and the conditions that may decide whether they run."""
    ops = list(loop.regions[0].walk())
    if writes := [op for op in ops if op.kind.effects & Effect.WRITES and op.operands]:
        for op in writes + [op for op in ops if op.kind is core.IF]:
            yield from op.operands


def watch_for(loop: Op, flows: _Flows) -> Watch | None:
    """None for a loop that only counts."""
    exits = _Causes(loop, _exit_conditions(loop), flows)
    if exits.carried and not exits.reads:
        return None
    return Watch(loop, exits, _Causes(loop, _write_inputs(loop), flows))
