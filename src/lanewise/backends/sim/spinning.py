"""Tells a loop that is getting somewhere from one that is waiting for another thread.

A trip makes progress if what decides whether to leave the loop is new. Otherwise it is busy if what
decides its writes is new, since one of those may yet end the wait, and else it is idle. A counter
that only picks which cell to read decides nothing: the address and the contents stand for it.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from lanewise.backends.sim import turns
from lanewise.backends.sim.arithmetic import bits_of
from lanewise.backends.sim.batch import Batch, Here
from lanewise.backends.sim.lanes import Data, Lanes
from lanewise.dialects import core, simd
from lanewise.ir import Effect, Op, Region, Value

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


class _Body:
    """The ops of a loop, and how values flow among them."""

    def __init__(self, loop: Op, flows: _Flows) -> None:
        self.loop, self._flows = loop, flows
        self.ops = list(loop.regions[0].walk())
        self.inner = set(self.ops)
        self._arguments = {v for op in (loop, *self.ops) for r in op.regions for v in r.arguments}
        self.step = turns.step_variable(self.ops)
        # What each variable is set to, and the conditions under which it is.
        self.assigned: dict[Value, list[Value]] = {}
        self._find_assignments(loop.regions[0], ())

    def _find_assignments(self, region: Region, conditions: tuple[Value, ...]) -> None:
        for op in region.ops:
            if op.kind is simd.SET and op.operands[0] is not self.step:
                self.assigned.setdefault(op.operands[0], []).extend([op.operands[1], *conditions])
            for inner in op.regions:
                guards = op.operands if op.kind is core.IF else ()
                self._find_assignments(inner, (*conditions, *guards))

    def _may_change(self, value: Value) -> bool:
        if value.op and value.op.kind is simd.GET and value.op.operands[0] not in self.assigned:
            return False
        return value.op in self.inner or value in self._arguments

    def sources(self, values: Iterable[Value]) -> set[Value]:
        """All in the loop on which `values` depend."""
        pending, found = list(values), set[Value]()
        while pending:
            value = pending.pop()
            if value in found:
                continue
            if value in self.assigned:
                found.add(value)
                pending += self.assigned[value]
            elif self._may_change(value):
                found.add(value)
                pending += self._flows.get(value, ())
                if (maker := value.op) is not None:
                    addresses = () if maker.kind is simd.GET else addresses_read(maker)
                    pending += set(maker.operands).difference(addresses)
                    pending += (op.operands[0] for op in maker.walk() if op.kind is core.IF)
        return found


class _Causes:
    """The reads and the carried values of a loop on which the operands of `users` depend.

    Variables count only when the user that depends on them runs, since all steps are in the loop.
    """

    def __init__(self, body: _Body, users: Sequence[Op]) -> None:
        deciding = body.sources(value for op in users for value in op.operands)
        makers = {value.op for value in deciding}
        self.reads = {op for op in body.inner & makers if op and op.kind.effects & Effect.READS}
        self.carried = [value for value in core.carried(body.loop) if value in deciding]
        self.variables: dict[Op, list[Value]] = {}
        for op in users if body.step else ():
            sources = body.sources(op.operands[op.kind is simd.SET :])
            if variables := [value for value in body.assigned if value in sources]:
                self.variables[op] = variables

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


def _exits(body: _Body) -> Iterator[Op]:
    """The ops that decide whether to leave the loop, or which step of it comes next."""
    for each in body.ops:
        if _picks_step(each, body) or (
            each.kind is core.IF and any(_leaves(last, body) for last in each.walk())
        ):
            yield each


def _picks_step(op: Op, body: _Body) -> bool:
    return op.kind is simd.SET and op.operands[0] is body.step and not op.attributes.get("rare")


def _leaves(op: Op, body: _Body) -> bool:
    if op.kind is core.LEAVE:
        return op.attributes["target"] not in body.inner and not op.attributes.get("rare")
    return op.kind is core.EXIT or op.kind is core.RETURN or _picks_step(op, body)


def _writers(body: _Body) -> list[Op]:
    """The loop's writes, and the branches that may decide whether they run."""
    writes = [op for op in body.ops if op.kind.effects & Effect.WRITES and op.operands]
    writes = [op for op in writes if op.kind is not simd.SET or not body.step]
    return writes + [op for op in body.ops if op.kind is core.IF] if writes else []


def watch_for(loop: Op, flows: _Flows) -> Watch | None:
    """None for a loop that only counts."""
    body = _Body(loop, flows)
    exits = _Causes(body, list(_exits(body)))
    if exits.carried and not exits.reads:
        return None
    exits.carried += [body.step] if body.step else []
    return Watch(loop, exits, _Causes(body, _writers(body)))
