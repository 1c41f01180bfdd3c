"""Runs the threads of a batch to their ends, or to a deadlock.

All the lanes that are at one segment run as a group, the earliest segment first. Lanes at a closed
gate or in an idle loop stand aside until nothing else can run, so no thread starves another. In
lockstep, they take the rest of their warp with them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np

from lanewise.backends.sim import deadlocks, turns
from lanewise.backends.sim.arithmetic import scalar
from lanewise.backends.sim.batch import Batch, Here
from lanewise.backends.sim.instructions import Gate
from lanewise.backends.sim.lanes import Data, Lanes, Registers
from lanewise.backends.sim.lockstep import MaskedLanes
from lanewise.backends.sim.mbarriers import PHASE_OVER
from lanewise.backends.sim.memory import Frames
from lanewise.backends.sim.plan import Plan, Segment
from lanewise.backends.sim.spinning import Trip
from lanewise.dialects import core, nvgpu
from lanewise.ir import Constant, Function, Op, Value

# How many rounds of nothing but idle trips make a deadlock. A large batch is given fewer.
_MOST_IDLE_ROUNDS, _FEWEST_IDLE_ROUNDS, _IDLE_LANE_ROUNDS = 4096, 128, 1 << 22
_BUSY_ROUND = 1 / 32  # What a round counts for if one of its trips was busy.


class _Call:
    """The lanes that are in one call of a function, by the segment that they are at."""

    def __init__(self, batch: Batch, function: Function, lanes: Lanes, returns_to: Segment | None):
        self.function = function
        self.registers = Registers(batch.size, lanes.size)
        self.returns_to = returns_to
        self.ready: dict[int, Lanes] = {}
        self.waiting: dict[int, Lanes] = {}
        self.masked = MaskedLanes(batch, self.ready)

    def send(self, lanes: Lanes | None, target: int) -> None:
        if lanes is not None:
            self.ready[target] = lanes.joined(self.ready.get(target))

    def hold(self, lanes: Lanes, target: int) -> None:
        self.waiting[target] = lanes.joined(self.waiting.get(target))
        self.masked.mask_rest(lanes)

    def release(self, target: int) -> Lanes | None:
        if (lanes := self.waiting.pop(target, None)) is not None:
            self.masked.unmask_rest(lanes)
        return lanes


def _operands(call: _Call, op: Op, lanes: Lanes) -> list[Data]:
    read = call.registers.read
    return [scalar(v) if isinstance(v, Constant) else read(v, lanes) for v in op.operands]


class Scheduler:
    def __init__(self, plan: Plan, batch: Batch, arguments: Mapping[Value, Data]) -> None:
        self._plan = plan
        self._batch = batch
        self._calls: list[_Call] = []
        self._moved = False
        self._round = Trip.IDLE  # The most that any lanes have done in this round.
        self._spinning: dict[int, Op] = {}  # The loop that starts at a segment.
        self._idle_rounds = 0.0
        self._patience = min(
            max(_IDLE_LANE_ROUNDS // batch.size, _FEWEST_IDLE_ROUNDS), _MOST_IDLE_ROUNDS
        )
        everyone = Lanes(np.flatnonzero(batch.alive))
        self._enter(batch.launch.program.module.kernel, everyone, arguments, None)

    def _enter(
        self, function: Function, lanes: Lanes, given: Mapping[Value, Data], caller: Segment | None
    ) -> None:
        stack, frames = self._batch.stack, self._batch.launch.part(Frames).sizes
        stack.append(stack[-1] + frames[self._calls[-1].function] if stack else 0)
        call = _Call(self._batch, function, lanes, caller)
        for value, data in given.items():
            call.registers.write(value, lanes, data)
        for value, row in self._plan.vectors.items():
            call.registers.write(value, lanes, np.tile(row, (lanes.size, 1)))
        call.send(lanes, self._plan.entries[function])
        self._calls.append(call)

    def run(self) -> None:
        fault_path = self._plan.fault_path
        while self._calls:
            call = self._calls[-1]
            if call.ready:
                # A fault goes first, since what other threads meet next may be only its effect.
                last = max(call.ready)
                self._advance(call, last if last in fault_path else min(call.ready))
            elif call.waiting:
                self._next_round(call)
            else:
                self._calls.pop()
                self._batch.stack.pop()

    def _next_round(self, call: _Call) -> None:
        if self._round is Trip.PROGRESS:
            self._idle_rounds = 0
            turns.note_progress(self._batch)
        elif self._spinning:
            self._idle_rounds += _BUSY_ROUND if self._round is Trip.BUSY else 1
        if not self._moved or self._idle_rounds > self._patience:
            waiters = [self._waiters(call, number) for number in sorted(call.waiting)]
            waiters = [each for group in waiters for each in deadlocks.as_written(group)]
            masked = [
                Here(self._batch, self._plan.next_op(number), lanes)
                for number, lanes in sorted(call.masked.by_segment.items())
            ]
            raise deadlocks.explain(self._batch, waiters, masked)
        self._moved, self._round = False, Trip.IDLE
        self._spinning = {}
        for number in list(call.waiting):
            call.send(call.release(number), number)

    def _waiters(self, call: _Call, number: int) -> deadlocks.Waiters:
        lanes, gate, op = call.waiting[number], None, self._spinning.get(number)
        if op is None:
            gate, op = cast(tuple[Gate, Op], self._plan.segments[number].gate)
        elif (test := op.regions[0].ops[0]).kind is nvgpu.MBARRIER_TEST:
            gate, op = PHASE_OVER, test  # This is a wait that also watches for faults.
        operands = [lanes.spread(each) for each in _operands(call, op, lanes)] if gate else []
        return deadlocks.Waiters(Here(self._batch, op, lanes), gate, operands)

    def _admit(self, call: _Call, number: int, lanes: Lanes, gate: Gate, op: Op) -> Lanes | None:
        lanes = lanes.joined(call.release(number))
        opens = gate.opens(Here(self._batch, op, lanes), *_operands(call, op, lanes))
        admitted, held = lanes.split(opens)
        if held is not None:
            call.hold(held, number)
        return admitted

    def _advance(self, call: _Call, number: int) -> None:
        segment, batch = self._plan.segments[number], self._batch
        lanes = call.ready.pop(number)
        if segment.gate is not None:
            if (admitted := self._admit(call, number, lanes, *segment.gate)) is None:
                return
            lanes = admitted
        self._moved = True
        if not segment.watched:
            self._round = Trip.PROGRESS
        values = segment.constants.copy()
        for value in segment.inputs:
            values[value] = call.registers.read(value, lanes)
        for function, operands, results, op in segment.steps:
            given = [values[value] for value in operands]
            made = function(Here(batch, op, lanes), *given) if op else function(*given)
            if type(made) is list:
                values.update(zip(results, made, strict=True))
            elif results:
                values[results[0]] = made
        for value in segment.outputs:
            call.registers.write(value, lanes, values[value])
        self._leave(call, segment, lanes, [values[value] for value in segment.passed])

    def _leave(self, call: _Call, segment: Segment, lanes: Lanes, passed: Sequence[Data]) -> None:
        end, targets = segment.end, segment.targets
        if segment.watch is not None:
            trip, yields = segment.watch.end_trip(self._batch, lanes, passed)
            self._round = max(self._round, trip)
            if yields:
                self._spinning[targets[0]] = segment.watch.loop
                call.hold(lanes, targets[0])
                return
        if end is None or end.kind is core.YIELD or end.kind is core.LEAVE:
            call.send(lanes, targets[0])
        elif end.kind is core.IF:
            for side, target in zip(lanes.split(passed[0]), targets, strict=True):
                call.send(side, target)
        elif end.kind is core.CALL:
            callee = end.attributes["callee"]
            given = dict(zip(callee.body.arguments, passed, strict=True))
            call.send(lanes, targets[0])
            self._enter(callee, lanes, given, segment)
        else:
            call.registers.alive -= lanes.size
            if call.returns_to is None or call.returns_to.end is None:
                self._batch.end(lanes)
                return
            for value, data in zip(call.returns_to.end.results, passed, strict=True):
                self._calls[-2].registers.write(value, lanes, data)
