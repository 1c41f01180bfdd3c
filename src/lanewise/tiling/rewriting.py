"""Copies a tile kernel's scalar code and control flow. Subclasses say what becomes of tiles."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.dialects import core, gpu
from lanewise.frontend import dtypes
from lanewise.frontend.context import current
from lanewise.frontend.values import strong
from lanewise.ir import Function, Module, Op, Region, Value
from lanewise.ir.types import Type
from lanewise.language import alignment, indexing
from lanewise.language.tiles.memory import Window, window_of
from lanewise.passes.rewriting import Rewriter
from lanewise.tiling.flow import ONCE, THREAD, Flow
from lanewise.tiling.hazards import Hazards
from lanewise.tiling.team import Team


class BlockRewriter(Rewriter):
    """It emits through the active tracer. A `return` goes to the end of the block's work."""

    def __init__(self, flow: Flow) -> None:
        super().__init__()
        self.build, self.flow = current().build, flow
        self.block_ids: Sequence[Value] = ()  # With none, they are the hardware's.
        self.handlers = {
            **dict.fromkeys((core.IF, core.BLOCK, *core.LOOPS), self.control),
            **dict.fromkeys((core.YIELD, core.LEAVE), self.jump),
            core.EXIT: self.exit,
            gpu.BLOCK_ID: self.block_id,
        }

    def run(self, module: Module) -> None:
        for helper in module.helpers:
            self.copies[helper] = Function(
                helper.name, Region(helper.body.arguments), helper.results
            )
        self._end = core.block(self.build)
        with self.build.inside(self._end.regions[0]):
            self.ops(module.kernel.body.ops)
        plain = Rewriter()
        plain.values, plain.copies = self.values, self.copies
        for helper in module.helpers:
            with plain.build.inside(self.copies[helper].body):
                plain.ops(helper.body.ops)

    def window(self, op: Op) -> Window:
        """Its start shows what it is known to be a multiple of."""
        window, start = window_of(op, self.get), []
        for traced, place in zip(window_of(op).start, window.start, strict=True):
            unit = self.flow.multiple_of(indexing.index_value(traced))
            shown = alignment.multiple_of(indexing.index_value(place))
            start.append(place & -unit if unit > shown else place)
        return window._replace(start=tuple(start))

    def block_id(self, op: Op) -> Sequence[Value] | Value | None:
        return self.block_ids[op.attributes["axis"]] if self.block_ids else self.copy(op)

    def quiet_index(self, op: Op) -> Value:
        """One whose failure is for other code to report."""
        copy = self.emit_like(op, self.operands(op), [op.result.type])
        copy.attributes = {**op.attributes, "quiet": True}
        return copy.result

    def exit(self, _: Op) -> None:
        core.leave(self.build, self._end)

    def slots(self, old: Value) -> Sequence[Type]:
        """The types of the values that carry `old` through a control op."""
        return [old.type]

    def outgoing(self, olds: Sequence[Value], receivers: Sequence[Value]) -> list[Value]:
        return list(map(self.get, olds))

    def incoming(self, old: Value, news: Sequence[Value]) -> None:
        (self.values[old],) = news

    def _receive(self, olds: Sequence[Value], news: Sequence[Value]) -> None:
        rest = iter(news)
        for old in olds:
            if own := [next(rest) for _ in self.slots(old)]:
                self.incoming(old, own)

    def _types(self, olds: Sequence[Value]) -> list[Type]:
        return [each for old in olds for each in self.slots(old)]

    def control(self, op: Op) -> None:
        operands = list(map(self.get, core.deciding(op)))
        if op.kind in core.LOOPS:
            operands += self.outgoing(op.operands[len(operands) :], core.carried(op))
        new = self.copies[op] = self.emit_like(op, operands, self._types(op.results))
        if op.kind is core.IF and not self.flow.depends(*op.operands) & THREAD:
            new.attributes = {"uniform": True}
        new.regions = [Region(list(map(Value, self._types(r.arguments)))) for r in op.regions]
        for old, region in zip(op.regions, new.regions, strict=True):
            self.inside(op, old, region)
        self.build.location = op.location
        self.resume(op, new.results)

    def inside(self, op: Op, old: Region, new: Region) -> None:
        with self.build.inside(new):
            self._receive(old.arguments, new.arguments)
        super().inside(op, old, new)

    def resume(self, op: Op, results: Sequence[Value]) -> None:
        """Go on after a control op."""
        self._receive(op.results, results)

    def jump(self, op: Op) -> None:
        receivers = core.destination(op, self.flow.parent[op])
        self.emit_like(op, self.outgoing(op.operands, receivers), ())


class TeamRewriter(BlockRewriter):
    """For the threads that run the kernel. What is not thread code takes effect once in a block."""

    def __init__(self, flow: Flow, hazards: Hazards, team: Team) -> None:
        super().__init__(flow)
        self.team = team
        self._before, self._after = hazards.barriers(flow) if team.size > 1 else (set(), set())
        self.handlers |= {**dict.fromkeys(ONCE, self.once), core.FENCE: self.fence}
        self.handlers[gpu.BARRIER] = lambda _: team.barrier()

    def ops(self, ops: Sequence[Op]) -> None:
        for op in ops:
            self.build.location = op.location
            self.prepare(op)
            super().ops([op])
            self.conclude(op)

    def prepare(self, op: Op) -> None:
        if op in self._before:
            self.team.barrier()

    def conclude(self, op: Op) -> None:
        if op in self._after:
            self.team.barrier()

    def inside(self, op: Op, old: Region, new: Region) -> None:
        outer = self.team.repeats
        self.team.repeats |= op.kind in core.LOOPS
        super().inside(op, old, new)
        self.team.repeats = outer

    def fence(self, op: Op) -> None:
        """One thread may act for all on either side, and only its own fence orders what it does."""
        together = not self.flow.control[op] & THREAD
        if together:
            self.team.barrier()
        self.copy(op)
        if together:
            self.team.barrier()

    def once(self, op: Op) -> Sequence[Value] | Value | None:
        if self.flow.varies(op) & THREAD or self.team.size == 1:
            return self.copy(op)
        if not op.results or op.result not in self.flow.users:
            self.team.once(lambda: self.copy(op))
            return None
        (array,) = self.team.scratch(((1,), dtypes.OF_PART[op.result.type]))
        cell = indexing.subscript(array, 0, trusted=True)

        def publish() -> None:
            copy = self.emit_like(op, self.operands(op), [op.result.type])
            indexing.store(cell, strong(copy.result))

        self.team.once(publish)
        self.team.barrier()
        published: Value = indexing.load(cell).value
        return published
