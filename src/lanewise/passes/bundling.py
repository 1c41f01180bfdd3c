"""Gives each run of early exits one way out, for targets whose lanes are in lockstep.

There a divergent exit nests all that follows it, and holds a mask until its target. Hundreds of
bounds checks or `elif`s in a row would take hundreds of masks, and the code generator a time that
grows with their square.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from lanewise.dialects import core
from lanewise.ir import Constant, Module, Op, Value
from lanewise.ir.types import BOOL, LOCAL
from lanewise.passes.rewriting import Rewriter

_BUNDLE, _FEWEST_BUNDLES = 16, 4


def bundle_exits(module: Module) -> Module:
    regions = (region for op in module.walk() for region in op.regions)
    return _Bundling().module(module) if any(_exits(each.ops) for each in regions) else module


def _exits(ops: Sequence[Op]) -> list[tuple[int, Op]]:
    """The positions of the branches that leave for the commonest target, if there are many."""
    if len(ops) < _BUNDLE * _FEWEST_BUNDLES:
        return []
    ends = (
        (k, region.ops[-1])
        for k, op in enumerate(ops)
        if op.kind is core.IF
        for region in op.regions
    )
    exits = [(k, end.attributes["target"]) for k, end in ends if end.kind is core.LEAVE]
    for commonest, count in Counter(target for _, target in exits).most_common(1):
        if count >= _BUNDLE * _FEWEST_BUNDLES:
            return [each for each in exits if each[1] is commonest]
    return []


class _Bundling(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.detours: dict[Op, Op] = {}  # The bundle through which a target is now reached.
        self.handlers = {core.LEAVE: lambda op: self.leave(op, self.operands(op))}

    def ops(self, ops: Sequence[Op]) -> None:
        exits, start = _exits(ops), 0
        uses = ((v, k) for k, op in enumerate(ops) for each in op.walk() for v in each.operands)
        last_use = dict(uses) if exits else {}
        for end, target in exits[_BUNDLE - 1 :: _BUNDLE]:
            run = ops[start : end + 1]
            later = [v for op in run for v in op.results if last_use.get(v, 0) > end]
            if any(value.type is LOCAL for value in later):  # It must stay the one allocation.
                super().ops(run)
            else:
                self.bundle(run, target, later)
            start = end + 1
        super().ops(ops[start:])

    def bundle(self, run: Sequence[Op], target: Op, later: Sequence[Value]) -> None:
        """`later` are the results of `run` that are used after it."""
        build, outer = self.build, self.detours
        block = core.block(build, [BOOL, *(value.type for value in (*target.results, *later))])
        self.detours = outer | {target: block}
        with build.inside(block.regions[0]):
            super().ops(run)
            unused = (Constant(value.type, 0) for value in target.results)
            build.emit(core.YIELD, [Constant(BOOL, False), *unused, *map(self.get, later)])
        self.detours = outer
        has_left, *results = block.results
        self.bind(later, results[len(target.results) :])
        model = next(e for op in run for e in op.walk() if e.attributes.get("target") is target)
        with core.when(build, has_left):
            self.leave(model, results[: len(target.results)])

    def leave(self, op: Op, values: Sequence[Value]) -> None:
        if (block := self.detours.get(op.attributes["target"])) is None:
            self.emit_like(op, values, ())
            return
        unused = (Constant(value.type, 0) for value in block.results[1 + len(values) :])
        operands = [Constant(BOOL, True), *values, *unused]
        self.build.emit(core.LEAVE, operands).attributes = op.attributes | {"target": block}
