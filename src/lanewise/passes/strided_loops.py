"""Unrolls short loops whose step is known only at run time, as a grid-stride loop's is.

Such a loop has one load under way in each thread, which is too few for a GPU's bandwidth. The code
generators leave it alone, since counting its trips takes a division. Here no count is needed: a
first loop takes several trips at a time while they all fit, and the original takes the rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.dialects import core
from lanewise.ir import Constant, Module, Op, Value, types
from lanewise.ir.nodes import Effect
from lanewise.passes.rewriting import Rewriter

_TRIPS = 4
_MOST_OPS = 48  # A longer body has other work to do while its loads arrive.
_PREVENTS = Effect.CONTROL | Effect.CONVERGENT | Effect.AWAITED | Effect.TERMINATES


def unroll_strided_loops(module: Module) -> Module:
    found = {op: bounds for op in module.walk() if op.kind is core.LOOP and (bounds := _bounds(op))}
    return _Unrolling(found).module(module) if found else module


def _bounds(loop: Op) -> tuple[Value, Value] | None:
    """The stop and the step, if `loop` is what a rising FOR became and is worth unrolling."""
    (region,) = loop.regions
    if not region.arguments or not 4 <= len(region.ops) <= _MOST_OPS:
        return None
    counter, (test, branch, *body, end) = region.arguments[0], region.ops
    if test.kind is not core.COMPARE or test.attributes["predicate"] != ">=":
        return None
    if branch.kind is not core.IF or branch.operands[0] is not test.result:
        return None
    leaves, stays = (each.ops[0] for each in branch.regions)
    if leaves.kind is not core.LEAVE or stays.kind is not core.YIELD or end.kind is not core.YIELD:
        return None
    advance = body[-1]
    if not advance.attributes.get("rises") or advance.result is not end.operands[0]:
        return None
    if test.operands[0] is not counter or isinstance(step := advance.operands[1], Constant):
        return None
    if any(op.kind.effects & _PREVENTS or op.kind is core.ALLOCATE for op in body):
        return None
    loads = any(op.kind is core.LOAD and op.operands[0].type is types.GLOBAL for op in body)
    return (test.operands[1], step) if loads else None


class _Unrolling(Rewriter):
    def __init__(self, bounds: dict[Op, tuple[Value, Value]]) -> None:
        super().__init__()
        self.bounds = bounds
        self.handlers = {core.LOOP: self.loop}

    def loop(self, op: Op) -> Sequence[Value] | Value | None:
        if op not in self.bounds:
            return self.copy(op)
        build, (region,), initial = self.build, op.regions, self.operands(op)
        limit, step = map(self.get, self.bounds[op])
        kind: Any = step.type
        floor = build(core.ADD, Constant(kind, kind.lowest), step)  # So that nothing wraps.
        for _ in range(_TRIPS - 1):
            limit = build(core.SUBTRACT, build(core.MAXIMUM, limit, floor), step)
        first = core.loop(build, initial, [each.type for each in initial])
        with build.inside(first.regions[0]):
            values = list(first.regions[0].arguments)
            with core.when(build, core.compare(build, values[0], ">=", limit)):
                core.leave(build, first, values)
            for _ in range(_TRIPS):
                self.bind(region.arguments, values)
                self.ops(region.ops[2:-1])
                values = self.operands(region.ops[-1])
            build.emit(core.YIELD, values)
        self.bind(region.arguments, region.arguments)
        results = self.copy(op)
        self.copies[op].operands = list(first.results)
        return results
