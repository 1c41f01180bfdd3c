"""Makes a strand that may run for long call `signals.look`, and give up if that says so.

A strand has **fuel**, which each trip of a long loop and each call of a function burns. It looks
when none is left. A kernel with neither stays as it is, since the pool looks between its parts.
"""

from __future__ import annotations

from lanewise.dialects import core, simd
from lanewise.ir import Constant, Function, Module, Op, Parameter, Region, Value
from lanewise.ir.types import I32, I64, LOCAL
from lanewise.passes.rewriting import Rewriter
from lanewise.targets import launch_record

# These count ops.
_FUEL = 1 << 17
_TILE_OP = 1 << 22  # Loops that end within so many are left alone, where LLVM vectorises them.
_UNKNOWN_LOOP = 1 << 12


def add_polls(module: Module, loops_are_vectorised: bool) -> Module:
    """An EXIT that has `abandons` is one after which no thread may pass a barrier."""
    polling = _Polling(loops_are_vectorised)
    for function in module.functions:
        work = polling.measure(function.body)
        if function is not module.kernel:
            polling.burnt[function] = work
    return polling.module(module) if polling.burnt else module


class _Polling(Rewriter):
    def __init__(self, loops_are_vectorised: bool) -> None:
        super().__init__()
        self.loops_are_vectorised = loops_are_vectorised
        self.brief = _TILE_OP if loops_are_vectorised else _FUEL
        self.burnt: dict[Op | Function, int] = {}  # By a trip or a call.
        self.watch = Parameter(I64, launch_record.WATCH, "watch")
        self.fuel: Value
        self.handlers = {core.YIELD: self.next_trip}

    def measure(self, region: Region) -> int:
        """The work that `region` does without burning fuel. Notes the loops that must burn it."""
        total = 0
        for op in region.ops:
            work = max(map(self.measure, op.regions), default=1)
            if op.kind is core.LOOP:
                trips = op.attributes.get("most_trips")
                if trips is not None and trips * work <= self.brief:
                    work *= trips
                elif trips is not None and self.loops_are_vectorised and _only_streams(op):
                    work = _UNKNOWN_LOOP  # LLVM would not vectorise it with a call inside.
                else:
                    self.burnt[op], work = work, 1
            total += work
        return total

    def function(self, old: Function, new: Function) -> None:
        if old in self.burnt:
            self.burn(self.burnt[old])
        else:
            new.body.arguments.append(self.watch)
            self.fuel = self.build(simd.VARIABLE, to=LOCAL, holds=I32)
            self.build.emit(simd.SET, [self.fuel, Constant(I32, _FUEL)])
        self.ops(old.body.ops)

    def next_trip(self, op: Op) -> None:
        if self.parents[-1] in self.burnt:
            self.burn(self.burnt[self.parents[-1]])
        self.copy(op)

    def burn(self, work: int) -> None:
        build, used = self.build, Constant(I32, min(work, _FUEL))
        left = build(core.SUBTRACT, build(simd.GET, self.fuel, to=I32), used)
        build.emit(simd.SET, [self.fuel, left])
        with core.when(build, core.compare(build, left, "<", 0)):
            build.emit(simd.SET, [self.fuel, Constant(I32, _FUEL)])
            stop = build.emit(core.CALL_FOREIGN, [self.watch], [I64], symbol="look").result
            with core.when(build, core.compare(build, stop, "!=", 0)):
                build.emit(core.EXIT, abandons=True)
            build.emit(core.YIELD, rare=True)


def _only_streams(loop: Op) -> bool:
    """Whether it is innermost and touches memory, so that the size of an array likely bounds it."""
    kinds = {op.kind for op in loop.regions[0].walk()}
    return core.LOOP not in kinds and not kinds.isdisjoint((core.LOAD, core.STORE))
