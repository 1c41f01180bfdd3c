"""What each integer may be, and so which checks, wraps and high halves are not needed.

This is the walk over a module. It does not change the IR: lowering acts on its notes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise.dialects import core, gpu
from lanewise.ir import Module, Op, Region, Value
from lanewise.ir.types import I64, Vector
from lanewise.passes.facts import Facts
from lanewise.passes.knowledge import Knowledge
from lanewise.passes.loop_ranges import Disproved, analyse_loop
from lanewise.passes.polynomials import Polynomial
from lanewise.passes.range_rules import RULES
from lanewise.targets import Target

_ALWAYS = (core.ELEMENT, core.FLOOR_DIVIDE, core.MODULO, *gpu.IDS)


class Edge(NamedTuple):
    """What reaches the results of a control op along one path, and what holds on it."""

    values: Sequence[Value]
    conditions: Sequence[Polynomial]


class Ranges(Knowledge):
    """After construction, `interval` and `notes` describe the module."""

    def __init__(self, module: Module, target: Target, facts: Facts, exact: bool) -> None:
        super().__init__(module, target, facts, exact)
        self._edges: dict[Op, dict[Op, Edge]] = {}
        self._depths: dict[Op, int] = {}
        self._disproved: Disproved = set()
        for function in module.functions:
            self.region(function.body, None)
            self.prover.forget(0)

    def region(self, region: Region, parent: Op | None) -> None:
        """What is learnt stays assumed. The caller forgets it."""
        outer, self.seen = self.seen, dict(self.seen)
        for op in region.ops:
            kind = op.kind
            if op.regions:
                self._control(op)
            elif kind is core.LEAVE or (
                kind is core.YIELD and parent and parent.kind not in core.LOOPS
            ):
                target: Any = op.attributes.get("target", parent)
                self._edges[target][op] = Edge(
                    op.operands, self.prover.path[self._depths[target] :]
                )
            elif kind in RULES:
                result = op.results[0]
                if result.type is I64 or result in self.steering or kind in _ALWAYS:
                    RULES[kind](self, op)
            if kind is core.COMPARE and op.operands[0].type is I64:
                self.of(op.operands[0]), self.of(op.operands[1])
        self.seen = outer

    def _control(self, op: Op) -> None:
        depth = self._depths[op] = len(self.prover.path)
        self._edges[op] = {}
        if op.kind in core.LOOPS:
            analyse_loop(self, op, self.region, self._disproved)
        for position, region in enumerate(op.regions if op.kind not in core.LOOPS else ()):
            if op.kind is core.IF:
                self.assume(op.operands[0], position == 0)
            self.region(region, op)
            self.prover.forget(depth)
        if op.kind is not core.FOR:
            self._land(op, list(self._edges[op].values()))

    def _land(self, op: Op, edges: list[Edge]) -> None:
        for constraint in edges[0].conditions if len(edges) == 1 else ():
            self.prover.assume(constraint)
        for position, result in enumerate(op.results if edges else ()):
            arrivals = [(edge.values[position], edge.conditions) for edge in edges]
            if result.type.kind == "b":
                self.choices[result] = arrivals
            elif result.type.integer and not isinstance(result.type, Vector):
                self.one_of(result, arrivals)
