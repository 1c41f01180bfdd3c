"""Keeps a failing thread running where its ending would not release those that wait for it.

That is so at the AWAITED ops, such as mbarriers and matrix instructions. A bad index is reported,
its load gives 0 and its store is dropped, and a failed assert or raise is reported and passed over.
A `while` loop may then never end, so it looks for faults now and then, and ends its thread. So does
a failure that cannot be passed over. Where either can happen, waits at mbarriers watch for faults.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from lanewise.dialects import core, nvgpu
from lanewise.ir import Constant, Effect, Module, Op, OpKind, Value
from lanewise.ir.types import BOOL, I64
from lanewise.passes.ranges import Ranges
from lanewise.passes.rewriting import Rewriter
from lanewise.passes.survey import is_open_ended

# A wait gives up only after far longer than a copy takes. If one warp left while its data was on
# the way, another could get the data, and then wait for the first for ever at a named barrier.
_TRIES = 1 << 15


def persevere(module: Module, analyse: Callable[[Module], Ranges]) -> tuple[Module, Ranges]:
    """The module, with its ranges. Each check that goes may have been what proved another."""
    checks: set[Op] = set()
    accesses = {op.kind for op in module.walk() if op.kind.effects & Effect.ACCESS}
    while True:
        module = _Perseverance(checks, accesses).module(module)
        ranges = analyse(module)
        checks = {
            op for op in module.walk() if op.kind is core.INDEX and ranges.notes[op].may_be_outside
        }
        if not checks:
            _mark_runaway_loops(module)
            return module, ranges


def _mark_runaway_loops(module: Module) -> None:
    loops = list(filter(is_open_ended, module.walk()))
    if loops and any(op.kind is core.REPORT for op in module.walk()):
        for loop in loops:
            loop.attributes = {**loop.attributes, "may_run_away": True}


def watch_for_faults(module: Module) -> Module:
    """On lowered IR, where the faults that are left are known."""
    ops = list(module.walk())
    may_end = any(op.kind is core.FAULT or "may_run_away" in op.attributes for op in ops)
    waits = any(op.kind is nvgpu.MBARRIER_WAIT for op in ops)
    return _Watching().module(module) if may_end and waits else module


def can_pass_over(fault: Op, parent: Op | None) -> bool:
    """Whether a thread goes on after `fault`, which is directly in `parent`."""
    site = fault.attributes["site"]
    stated = site.exception == "AssertionError" or isinstance(site.location.span, ast.Raise)
    if not stated or site.location.source.internal or parent is None or parent.kind is not core.IF:
        return False
    has_way_on = any(region.ops[-1].kind is core.YIELD for region in parent.regions)
    return has_way_on and not any(value.type.kind == "p" for value in parent.results)


class _Perseverance(Rewriter):
    def __init__(self, checks: set[Op], accesses: Iterable[OpKind]) -> None:
        super().__init__()
        self.checks = checks
        self.valid: dict[Value, Value] = {}  # For an index or an address: whether it may be used.
        self.handlers = {
            **dict.fromkeys(accesses, self.access),
            **dict.fromkeys(
                (core.ELEMENT, core.DISPLACE, core.OFFSET, nvgpu.MAP_SHARED), self.address
            ),
            core.FAULT: self.fault,
            core.INDEX: self.index,
        }

    def index(self, op: Op) -> Any:
        if op not in self.checks:
            return self.address(op)
        build, (index, size, *shape) = self.build, self.operands(op)
        above = core.compare(build, index, ">=", build(core.NEGATE, size))
        inside = self.valid[op.result] = build(
            core.AND, above, core.compare(build, index, "<", size)
        )
        if "quiet" not in op.attributes:
            with core.when(build, core.invert(build, inside)):
                build.emit(core.REPORT, [index, *shape], site=op.attributes["site"])
        return build(
            core.INDEX, build(core.SELECT, inside, index, Constant(I64, 0)), size, to=I64, site=None
        )

    def validity(self, op: Op) -> Value | None:
        result = None
        for condition in (self.valid[value] for value in op.operands if value in self.valid):
            result = condition if result is None else self.build(core.AND, result, condition)
        return result

    def address(self, op: Op) -> Any:
        if (valid := self.validity(op)) is not None:
            self.valid[op.result] = valid
        return self.copy(op)

    def access(self, op: Op) -> Any:
        if (valid := self.validity(op)) is None:
            return self.copy(op)
        branch = core.branch(self.build, valid, [result.type for result in op.results])
        with self.build.inside(branch.regions[0]):
            self.build.emit(
                core.YIELD,
                self.emit_like(op, self.operands(op), [v.type for v in op.results]).results,
            )
        with self.build.inside(branch.regions[1]):
            self.build.emit(core.YIELD, _zeros(op.results))
        return branch.results

    def fault(self, op: Op) -> Any:
        site, parent = op.attributes["site"], self.parents[-1] if self.parents else None
        if parent is None or not can_pass_over(op, parent):
            return self.copy(op)
        self.build.emit(core.REPORT, self.operands(op), site=site)
        self.build.emit(core.YIELD, _zeros(parent.results))
        return None


def _zeros(values: Sequence[Value]) -> list[Value]:
    return [Constant(value.type, 0) for value in values]


class _Watching(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.handlers = {nvgpu.MBARRIER_WAIT: self.wait}

    def wait(self, op: Op) -> None:
        build, loop = self.build, core.loop(self.build)
        loop.attributes["waits"] = True
        with core.filling(build, loop.regions[0]):
            over = build(nvgpu.MBARRIER_TEST, *self.operands(op), to=BOOL, tries=_TRIES)
            with core.when(build, over):
                core.leave(build, loop)
