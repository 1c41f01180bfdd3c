"""Flattens a module into straight segments, numbered in the order of the source.

Running the lowest-numbered segment first makes lanes that parted meet again at the end of the
statement. A group can wait only at the start of a segment, so most values never leave theirs.

In lockstep, what leads only out of a loop is numbered after it. That is where LLVM puts it, so a
lane that is on its way to a `break` goes no further until the rest of its warp has left the loop.
LLVM may run either arm of a branch first, so one that leads to no barrier comes after them all.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from lanewise.backends.sim import accumulators, arithmetic, spinning, turns
from lanewise.backends.sim.batch import Here
from lanewise.backends.sim.instructions import STAGES, Gate
from lanewise.backends.sim.lanes import Data
from lanewise.diagnostics import KernelError, LaunchError
from lanewise.dialects import core, gpu, simd
from lanewise.ir import Constant, Function, Module, Op, Region, Value
from lanewise.ir.types import Vector


class Step(NamedTuple):
    function: Callable[..., Any]
    operands: Sequence[Value]
    results: Sequence[Value]
    op: Op | None  # With one, `function` is an action and takes a `Here` first.


@dataclass
class Segment:
    """It leaves through `end`: to its one target, or to one of two by the first of `passed`."""

    watched: bool  # Whether it is in a loop that may be a spin-wait.
    first: Op | None = None  # The first that has a place in the source.
    gate: tuple[Gate, Op] | None = None
    steps: list[Step] = field(default_factory=list)
    end: Op | None = None
    passed: Sequence[Value] = ()
    targets: list[int] = field(default_factory=list)
    watch: spinning.Watch | None = None  # If it ends a trip of such a loop.
    constants: dict[Value, Data] = field(default_factory=dict)
    inputs: list[Value] = field(default_factory=list)
    outputs: list[Value] = field(default_factory=list)

    @property
    def faults(self) -> bool:
        return bool(self.end and self.end.attributes.get("rare"))

    @property
    def is_barrier(self) -> bool:
        return self.gate is not None and self.gate[1].kind is gpu.BARRIER


def _same(*values: Data) -> Any:
    return list(values)


def _declared(here: Here, *operands: Data) -> list[Data]:
    """An op of a package's, which brings its own simulation."""
    assert here.op.kind.simulation is not None
    try:
        return here.op.kind.simulation(here.lanes.size, *map(here.lanes.spread, operands))
    except Exception as error:
        message = f"The simulation of {here.op.kind.name} raised {error!r}."
        raise KernelError(message, location=here.op.location) from error


class Plan:
    def __init__(self, module: Module, *, in_lockstep: bool) -> None:
        self._in_lockstep = in_lockstep
        self.segments: list[Segment] = []
        self.entries: dict[Function, int] = {}
        self.fault_path: set[int] = set()  # The segments in which a thread reports its fault.
        self._tags = accumulators.Tags(module)
        self._step = turns.step_variable(module.kernel.body.walk())
        self._jumps: dict[Op, list[Segment]] = {}  # To the end of each control op.
        self._loops: list[tuple[int, spinning.Watch | None]] = []
        for function in module.functions:
            self._flows = core.sources(function.body)
            self.entries[function] = self._start()
            self._region(function.body, None)
            if tail := [number for number in self.fault_path if number > self.entries[function]]:
                self.fault_path.update(range(min(tail), len(self.segments)))
            own = range(self.entries[function], len(self.segments))
            if in_lockstep and (barriers := {n for n in own if self.segments[n].is_barrier}):
                self._put_first(barriers, own.start)
        self.values = sum(len(each.steps) for each in self.segments)
        self._connect()

    def next_op(self, number: int) -> Op:
        """What the lanes at a segment will do next."""
        segment = self.segments[number]
        while not segment.first and not segment.gate and len(segment.targets) == 1:
            segment = self.segments[segment.targets[0]]
        found = segment.gate[1] if segment.gate else segment.first or segment.end
        assert found is not None
        return found

    def _start(self) -> int:
        self.segments.append(Segment(any(watch for _, watch in self._loops)))
        return len(self.segments) - 1

    def _continue(self) -> int:
        self.segments[-1].targets = [len(self.segments)]
        return self._start()

    def _add(self, *step: Any) -> None:
        self.segments[-1].steps.append(Step(*step))

    def _move(self, sources: Sequence[Value], receivers: Sequence[Value]) -> None:
        if receivers:
            self._add(_same, *self._tags.moved(sources, receivers), None)

    def _region(self, region: Region, parent: Op | None) -> None:
        for op in region.ops:
            if op.location and op.kind not in (core.YIELD, core.LEAVE):
                self.segments[-1].first = self.segments[-1].first or op
            if self._step:
                self._follow_turns(op)
            if op.regions:
                self._control(op)
            elif op.kind is core.YIELD or op.kind is core.LEAVE:
                self._jump(op, parent)
            elif op.kind is core.CALL or op is region.ops[-1]:
                self.segments[-1].end, self.segments[-1].passed = op, op.operands
                if op.kind is core.CALL:
                    self._continue()
            elif (move := self._tags.move_of(op)) is not None and op.kind not in STAGES:
                self._move(*move)
            elif op.kind is simd.VARIABLE:
                self._move([Constant(op.attributes["holds"], 0)], op.results)
            else:
                self._instruction(op)

    def _follow_turns(self, op: Op) -> None:
        if op.kind is simd.SET and op.operands[0] is self._step:
            self._add(turns.note_step, op.operands[1:], (), op)
        for _, watch in self._loops:
            for causes in watch.causes if watch else ():
                if op in causes.variables:
                    self._add(causes.observe, causes.variables[op], (), op)

    def _instruction(self, op: Op) -> None:
        if tags := self._tags.read_by(op):
            self._add(accumulators.require_complete, tags, (), op)
        if (pure := arithmetic.function_of(op)) is not None:
            self._add(*pure, op.results, None)
            return
        if op.kind.simulation:
            self._add(_declared, op.operands, op.results, op)
            return
        if op.kind not in STAGES:
            raise _refusal(op)
        operands, results = self._tags.around(op)
        for position, stage in enumerate(STAGES[op.kind], start=1):
            if not isinstance(stage, Gate):
                self._add(stage, operands, results * (position == len(STAGES[op.kind])), op)
            elif not (stage.reconverges and self._in_lockstep):
                self.segments[self._continue()].gate = stage, op
        if (move := self._tags.move_of(op)) is not None:
            self._move(*move)
        for _, watch in self._loops:
            for causes in watch.causes if watch else ():
                if op in causes.reads:
                    self._add(causes.observe, [*spinning.addresses_read(op), *op.results], (), op)

    def _control(self, op: Op) -> None:
        jumps = self._jumps[op] = []
        if op.kind is core.IF:
            fork = self.segments[-1]
            fork.end, fork.passed = op, op.operands
            for region in op.regions:
                fork.targets.append(self._start())
                self._region(region, op)
        elif op.kind is core.LOOP:
            self._move(op.operands, core.carried(op))
            self._loops.append((len(self.segments), spinning.watch_for(op, self._flows)))
            self._continue()
            self._region(op.regions[0], op)
            head, _ = self._loops.pop()
            if self._in_lockstep:
                self._put_first({head}, head)
        else:
            self._region(op.regions[0], op)
        end = self._start()
        for segment in jumps:
            segment.targets = [end]
            if segment.faults:
                self.fault_path.add(end)

    def _put_first(self, goals: set[int], start: int) -> None:
        """Renumber the segments from `start` on, so that those that lead to `goals` come first."""
        numbers, leading, size = range(start, len(self.segments)), set(goals), 0
        while size < len(leading):
            size = len(leading)
            for number in reversed(numbers):
                if not leading.isdisjoint(self.segments[number].targets):
                    leading.add(number)
        # A fault keeps its place, so that it is reported before any of its effects.
        order = sorted(numbers, key=lambda n: n not in leading and not self.segments[n].faults)
        renamed = dict(zip(order, numbers, strict=True))
        self.segments[start:] = [self.segments[number] for number in order]
        for segment in self.segments[start:]:
            segment.targets = [renamed.get(target, target) for target in segment.targets]
        self.fault_path = {renamed.get(number, number) for number in self.fault_path}

    def _jump(self, op: Op, parent: Op | None) -> None:
        self._move(op.operands, core.destination(op, parent))
        segment = self.segments[-1]
        segment.end = op
        if op.kind is core.YIELD and parent and parent.kind is core.LOOP:
            head, segment.watch = self._loops[-1]
            segment.targets = [head]
            segment.passed = segment.watch.carried if segment.watch else ()
        else:
            target: Any = op.attributes.get("target", parent)
            self._jumps[target].append(segment)

    def _connect(self) -> None:
        """Work out which values each segment takes from registers, and which it leaves there."""
        written: list[dict[Value, None]] = []
        for segment in self.segments:
            known: dict[Value, None] = {}
            gate = segment.gate[1].operands if segment.gate else ()
            uses = [(gate, ()), *(step[1:3] for step in segment.steps), (segment.passed, ())]
            for operands, results in uses:
                for value in operands:
                    if isinstance(value, Constant) and not isinstance(value.type, Vector):
                        segment.constants[value] = arithmetic.scalar(value)
                    elif value not in known and value not in segment.inputs:
                        segment.inputs.append(value)
                known |= dict.fromkeys(results)
            written.append(known)
        needed = {value: None for segment in self.segments for value in segment.inputs}
        self.vectors = {v: _vector(v) for v in needed if isinstance(v, Constant)}
        for segment, known in zip(self.segments, written, strict=True):
            segment.outputs = [value for value in known if value in needed]


def _vector(constant: Any) -> Data:
    return np.full(constant.type.lanes, constant.number, arithmetic.dtype_of(constant.type))


def _refusal(op: Op) -> LaunchError:
    what = "inline assembly" if "text" in op.attributes else op.kind.name
    what = "linked code" if op.kind is core.CALL_LINKED else what
    return LaunchError(
        f"The simulator cannot run {what}.",
        "Run the kernel on a GPU, or give this call a body in Python with lanewise.Overlays.",
        op.location,
    )
