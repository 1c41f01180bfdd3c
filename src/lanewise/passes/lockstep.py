"""Lets the lanes of a warp that has one program counter wait for each other.

Such a warp runs a branch or a loop to its end before its other lanes go on, and a barrier counts
it once whichever lanes come. So a kernel in which that matters is cut into steps, and each lane
keeps the number of its next one. The warp goes round a loop, and runs each step for the lanes that
are at it. A loop that may wait gives way on every trip. A warp operation waits for the lanes of its
mask. The one real barrier is at the end of the round, for when no lane can do anything else.

It takes a module that has masks, and whose functions are closed.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Any

from lanewise.dialects import core, gpu, simd
from lanewise.ir import Constant, Effect, Function, Module, Op, Region, Value, types
from lanewise.ir.types import I32, LOCAL, U32
from lanewise.passes.divergence import Divergence, all_ids_vary
from lanewise.passes.rewriting import Rewriter

_ENDED = 0  # Steps count from 1. A lane at a barrier holds the negative of the step after it.
_MEETS = Effect.CONVERGENT | Effect.AWAITED
_PLACES = (simd.VARIABLE, core.ALLOCATE, core.TABLE, gpu.SHARED_BASE, core.DISPLACE)


def lanes_must_part(module: Module) -> bool:
    """Whether running the kernel in lockstep could hang it, or miscount a barrier.

    Faults must not have become jumps yet. Nobody waits at a barrier for what a failing lane writes.
    """
    kernel, ops = module.kernel, list(module.kernel.body.walk())
    barriers = [op for op in ops if op.kind in gpu.BARRIERS]
    trip_ends = [op.regions[0].ops[-1] for op in ops if op.attributes.get("waits")]
    if not barriers and not trip_ends:
        return False
    divergence = Divergence(kernel, all_ids_vary)
    faults = [op for op in ops if op.kind is core.FAULT and trip_ends]
    if any(map(divergence.is_guarded, (*barriers, *trip_ends, *faults))):
        return True
    # A way out that never rejoins the others may be run last, and so after they have waited.
    last = max(
        kernel.body.ops.index((*divergence.enclosing[op], op)[0]) for op in barriers + trip_ends
    )
    earlier = (op for top in kernel.body.ops[: last + 1] for op in top.walk())
    regions = (region for op in earlier for region in op.regions)
    return any(_writes_and_exits(each) and divergence.is_guarded(each.ops[-1]) for each in regions)


def _writes_and_exits(region: Region) -> bool:
    if region.ops[-1].kind not in (core.EXIT, core.UNREACHABLE):
        return False
    kinds = {op.kind for op in region.walk()}
    return core.EXIT in kinds and any(kind.effects & Effect.WRITES for kind in kinds)


@dataclass(eq=False)
class _Step:
    """Ops that run without a pause. Only the first can be a warp operation."""

    parent: Op | None
    ops: list[Op] = field(default_factory=list)


def _pauses(op: Op) -> bool:
    return any(inner.kind.effects & _MEETS or inner.attributes.get("waits") for inner in op.walk())


class _Steps:
    """A kernel's steps, in the order of its text. A step ends with a terminator, a barrier or a
    control op that is cut open. Any other goes on to the next."""

    def __init__(self, kernel: Function) -> None:
        self.all: list[_Step] = []
        self.start: dict[Region, int] = {}
        self.after: dict[Op, int] = {}  # For each control op that is cut open, and each barrier.
        self.places: list[Op] = []  # Addresses that never change, and that all steps can share.
        self._fixed: set[Value] = set(kernel.body.arguments)
        self._cut(kernel.body, None)

    def _begin(self, parent: Op | None) -> int:
        self.all.append(_Step(parent))
        return len(self.all)

    def _cut(self, region: Region, parent: Op | None) -> None:
        self.start[region] = self._begin(parent)
        for op in region.ops:
            if op.kind in _PLACES and self._fixed.issuperset(op.operands):
                self.places.append(op)
                self._fixed.add(op.result)
                continue
            is_barrier = op.kind in gpu.BARRIERS
            if op.kind.effects & _MEETS and not is_barrier and self.all[-1].ops:
                self._begin(parent)
            self.all[-1].ops.append(op)
            if is_barrier or (op.regions and _pauses(op)):
                for inner in op.regions:
                    self._cut(inner, op)
                self.after[op] = self._begin(parent)

    def inside(self, step: _Step) -> list[Op]:
        return [inner for op in step.ops for inner in ([op] if op in self.after else op.walk())]

    def lasting(self) -> list[Value]:
        """The values that get from one step to another."""
        opened = [op for op in self.after if op.regions]
        found = [value for op in opened for value in (*op.results, *core.carried(op))]
        uses = Counter[Value]()
        for step in self.all:
            uses.update({value for op in self.inside(step) for value in op.operands})
        for step in self.all:
            own = {value for op in self.inside(step) for value in op.operands}
            results = (value for op in step.ops if op not in self.after for value in op.results)
            found += [value for value in results if uses[value] > (value in own)]
        return found


def take_turns(module: Module, warp_size: int) -> Module:
    return _Turns(module.kernel, warp_size).module(module)


class _Turns(Rewriter):
    def __init__(self, kernel: Function, warp_size: int) -> None:
        super().__init__()
        self.kernel, self.steps = kernel, _Steps(kernel)
        lanes = types.unsigned(warp_size)
        self.everyone = Constant(lanes, lanes.highest)
        self.variables: dict[Value, Value] = {}
        self.state: Value
        self.step_end: Op
        self.handlers = {
            core.LEAVE: self.leave,
            core.EXIT: lambda _: self.go(_ENDED),
        }

    def function(self, old: Function, new: Function) -> None:
        if old is not self.kernel:
            self.ops(old.body.ops)
            return
        build, steps = self.build, self.steps
        self.ops(steps.places)
        self.state = build(simd.VARIABLE, to=LOCAL, holds=I32)
        self.variables = {v: build(simd.VARIABLE, to=LOCAL, holds=v.type) for v in steps.lasting()}
        self.set_state(Constant(I32, 1))
        waits = [op for op in steps.after if op.attributes.get("waits")]
        build.location = next((op.location for op in (*waits, *steps.after)), None)
        rounds = core.loop(build)
        rounds.attributes = {"uncut": old} | ({"waits": True} if waits else {})
        with core.filling(build, rounds.regions[0]):
            for number, step in enumerate(steps.all, 1):
                self.step(number, step)
            build.location = rounds.location
            self.end_round()
        build.emit(core.UNREACHABLE)

    def set_state(self, state: Value, **notes: Any) -> None:
        """The `notes`, and `uncut` on the loop, let the simulator report in the kernel's terms."""
        self.build.emit(simd.SET, [self.state, state], **notes)

    def state_is(self, predicate: str, number: int) -> Value:
        return core.compare(self.build, self.build(simd.GET, self.state, to=I32), predicate, number)

    def lanes_where(self, condition: Value) -> Value:
        return self.build(gpu.BALLOT, condition, self.everyone, to=self.everyone.type)

    def get(self, old: Value) -> Value:
        if old in self.values or old not in self.variables:
            return super().get(old)
        return self.build(simd.GET, self.variables[old], to=old.type)

    def operands(self, op: Op) -> list[Value]:
        return list(map(self.get, op.operands))

    def step(self, number: int, step: _Step) -> None:
        build, first, shared = self.build, step.ops[0], dict(self.values)
        build.location = first.location
        ready = self.state_is("==", number)
        meets = first.kind.effects & _MEETS and first.kind not in gpu.BARRIERS
        if meets:
            here, living = self.lanes_where(ready), self.lanes_where(self.state_is("!=", _ENDED))
        with core.when(build, ready):
            self.step_end = core.block(build)
            with build.inside(self.step_end.regions[0]):
                if meets:
                    self.meet(first, here, living)
                self.run(step.ops[bool(meets) :], step.parent)
                if not build.region.terminated:
                    self.go(number + 1)
        self.values = shared

    def meet(self, op: Op, here: Value, living: Value) -> None:
        """Run `op` if all the lanes that it is for have come, and otherwise stay at this step."""
        build, operands = self.build, self.operands(op)
        if op.kind.effects & Effect.CONVERGENT:
            living = operands[-1] = build(core.AND, operands[-1], living)
        self.stay_unless_among(living, here)
        if op.kind.effects & Effect.CONVERGENT:
            self.stay_unless_among(living, self.lanes_where(self.next_lane_agrees(living)))
        self.bind(op.results, self.emit_like(op, operands, [v.type for v in op.results]).results)
        self.keep(op.results, [self.get(value) for value in op.results])

    def stay_unless_among(self, wanted: Value, lanes: Value) -> None:
        build = self.build
        with core.when(build, core.compare(build, build(core.AND, wanted, lanes), "!=", wanted)):
            core.leave(build, self.step_end)

    def next_lane_agrees(self, mask: Value) -> Value:
        """Whether the next lane round `mask` has the same one, and is not on an earlier trip.

        Of two masks that share a lane, one holds the other, so their sizes tell them apart.
        """
        build = self.build
        own = build(core.CAST, build(gpu.LANE_ID, to=U32), to=mask.type)
        higher = build(core.RAW_SHIFT_LEFT, Constant(mask.type, self.everyone.number - 1), own)
        above = build(core.AND, mask, higher)
        ahead = build(core.SELECT, core.compare(build, above, "==", 0), mask, above)
        lane = build(core.CAST, build(core.TRAILING_ZEROS, ahead), to=U32)
        size = build(core.CAST, build(core.POPULATION, mask), to=U32)
        return core.compare(build, build(gpu.SHUFFLE, size, lane, mask, mode="index"), "==", size)

    def run(self, ops: Sequence[Op], parent: Op | None) -> None:
        for op in ops:
            self.build.location = op.location
            if op.kind in gpu.BARRIERS:
                self.go(-self.steps.after[op], waits_at=op)
            elif op in self.steps.after:
                self.enter(op)
            elif op.kind is core.YIELD and parent is not None:
                self.keep(core.destination(op, parent), self.operands(op))
                if parent.kind is core.LOOP:
                    self.go(self.steps.start[parent.regions[0]], waits_at=parent)
                else:
                    self.go(self.steps.after[parent])
            else:
                self.ops([op])
                self.keep(op.results, [self.get(value) for value in op.results])

    def keep(self, receivers: Sequence[Value], values: Sequence[Value]) -> None:
        for receiver, value in zip(receivers, values, strict=True):
            if receiver in self.variables:
                self.build.emit(simd.SET, [self.variables[receiver], value])

    def go(self, state: int | Value, **notes: Any) -> None:
        self.set_state(state if isinstance(state, Value) else Constant(I32, state), **notes)
        core.leave(self.build, self.step_end)

    def enter(self, op: Op) -> None:
        starts = [Constant(I32, self.steps.start[region]) for region in op.regions]
        if op.kind is core.IF:
            self.go(self.build(core.SELECT, *self.operands(op), *starts))
        else:
            self.keep(core.carried(op), self.operands(op))
            self.go(starts[0])

    def leave(self, op: Op) -> None:
        target = op.attributes["target"]
        if target in self.steps.after:
            self.keep(target.results, self.operands(op))
            self.go(self.steps.after[target], rare=op.attributes.get("rare", False))
        else:
            self.copy(op)

    def end_round(self) -> None:
        """The lanes end together. A way out of their own could be run only after the loop."""
        build, living = self.build, self.lanes_where(self.state_is("!=", _ENDED))
        with core.when(build, core.compare(build, living, "==", 0)):
            build.emit(core.EXIT)
        barriers = [op for op in self.steps.after if op.kind in gpu.BARRIERS]
        if barriers:
            running = self.lanes_where(self.state_is(">", _ENDED))
            with core.when(build, core.compare(build, running, "==", 0)):
                self.barrier(barriers)
                self.set_state(build(core.NEGATE, build(simd.GET, self.state, to=I32)))

    def barrier(self, ops: Sequence[Op]) -> None:
        """The kind of barrier that the lanes are at. They may not be split between the two."""
        build = self.build
        block, grid = ([op for op in ops if op.kind is kind] for kind in gpu.BARRIERS)
        if not (block and grid):
            build.location = ops[0].location
            build.emit(ops[0].kind, self.operands(ops[0]), aligned=True)
            return
        tests = (self.state_is("==", -self.steps.after[op]) for op in grid)
        lanes = self.lanes_where(reduce(partial(build, core.OR), tests))
        branch = core.branch(build, core.compare(build, lanes, "==", 0))
        for region, alike in zip(branch.regions, (block, grid), strict=True):
            with core.filling(build, region):
                self.barrier(alike)
