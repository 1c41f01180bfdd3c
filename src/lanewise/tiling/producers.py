"""The warps that load ahead. They run what is left of the kernel once all its work is taken out."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from lanewise.dialects import core, gpu, tile
from lanewise.frontend.context import current
from lanewise.frontend.values import Array, strong
from lanewise.ir import Constant, Effect, Op, Value, types
from lanewise.ir.types import Type
from lanewise.language import indexing, rings
from lanewise.tiling import filling, staging, tma, turns
from lanewise.tiling.flow import LATE, THREAD
from lanewise.tiling.plan import Plan
from lanewise.tiling.rewriting import BlockRewriter
from lanewise.tiling.team import Team, Variables, array_at, either
from lanewise.tiling.transfers import Mover
from lanewise.tiling.units import source_of

_UNKNOWN = LATE | THREAD


class Cursor:
    """A group of loads, its ring, and how many of the ring's steps this thread has begun."""

    def __init__(
        self, plan: staging.Group, ring: rings.Ring, count: Variables, only_wgmma: bool
    ) -> None:
        self.plan, self.ring, self._count, self._only_wgmma = plan, ring, count, only_wgmma

    def upcoming(self) -> Any:
        return strong(*self._count.get())

    def advance(self) -> None:
        self.step = self.upcoming()
        self._count.set([(self.step + 1).value])

    def slot(self, load: Op) -> Array:
        array = self.ring.tiles[self.plan.loads.index(load)]
        number = indexing.as_index(self.step % array.shape[0])
        return indexing.subscript(array, number, trusted=True)

    def release(self, step: Any = None) -> None:
        step = self.step if step is None else step
        current().call(rings.Ring.release, self.ring, step, self._only_wgmma)


def _slots(plan: Plan) -> Iterator[list[Array]]:
    """The arrays of each ring."""
    if not plan.in_turns:
        for ring, stages in zip(plan.rings, plan.stages, strict=True):
            yield [shape.allocate(stages) for shape in ring.shapes]
    elif plan.rings:
        size, build = turns.bytes_of(plan.rings), current().build
        memory = build(gpu.SHARED, to=types.SHARED, bytes=size, label="operands")
        for ring in plan.rings:
            starts = itertools.accumulate((each.bytes for each in ring.shapes), initial=ring.offset)
            pairs = zip(ring.shapes, starts, strict=False)
            yield [array_at(memory, start, (1, *each.sizes), each.dtype) for each, start in pairs]


def _only_wgmma_reads(group: staging.Group, plan: Plan) -> bool:
    return all(
        use in plan.products
        and plan.products[use].unit == "warpgroup"
        and all(source_of(addend)[0] is not load.result for addend in use.operands[2:])
        and any(o.source is load.result and not o.layout for o in plan.products[use].operands)
        for load in group.loads
        for use in staging.uses_of(load.result, plan.flow)
    )


def make_rings(plan: Plan) -> list[Cursor]:
    tracer, schedule, cursors = current(), plan.schedule, []
    for each, arrays in zip(plan.rings, _slots(plan), strict=True):
        ring = tracer.call(
            rings.ring,
            *arrays,
            producers=1 if each.by_tma else schedule.producers or None,
            consumers=schedule.threads if schedule.producers else None,
            multicast=not plan.order.multicast.isdisjoint(each.loads),
        )
        count = Variables([types.U32])
        cursors += [Cursor(own, ring, count, _only_wgmma_reads(own, plan)) for own in each.groups]
    return cursors


class ProducerRewriter(BlockRewriter):
    def __init__(self, plan: Plan, team: Team, cursors: Sequence[Cursor]) -> None:
        super().__init__(plan.flow)
        self.plan, self._leader = plan, team.rank < team.size + 1
        self._mover = Mover(team.producers())
        self._cursors = {cursor.plan.loads[-1]: cursor for cursor in cursors}
        self.handlers |= {tile.LOAD: self.load, core.INDEX: self.quiet_index}
        self.handlers |= dict.fromkeys((core.FAULT, core.UNREACHABLE), self.dead_end)

    def ops(self, ops: Sequence[Op]) -> None:
        super().ops([op for op in ops if op is ops[-1] or self._is_needed(op)])

    def _is_needed(self, op: Op) -> bool:
        if op.kind in tile.ALL:
            return op in self._cursors
        if op.regions:
            return not self.flow.control[op.regions[0].ops[0]] & _UNKNOWN
        unknown = (self.flow.varies(op) | self.flow.depends(*op.results)) & _UNKNOWN
        return not unknown and not op.kind.effects & Effect.OBSERVABLE

    def slots(self, old: Value) -> Sequence[Type]:
        return [] if self.flow.depends(old) & _UNKNOWN else [old.type]

    def outgoing(self, olds: Sequence[Value], receivers: Sequence[Value]) -> list[Value]:
        pairs = zip(olds, receivers, strict=True)
        return [self.get(old) for old, receiver in pairs if self.slots(receiver)]

    def dead_end(self, op: Op) -> None:
        """Consumers may have jumped past it, or failed before it. So only they report failures."""
        parent = self.flow.parent[op]
        final = op.kind is core.UNREACHABLE or self.flow.ends_thread(op)
        if final and not self.flow.control[op] & _UNKNOWN:
            self.build.emit(core.EXIT)
        elif parent is None:
            self.exit(op)
        else:
            kinds = self._types(parent.results)
            self.build.emit(core.YIELD, [Constant(kind, 0) for kind in kinds])

    def load(self, last: Op) -> None:
        cursor = self._cursors[last]
        either(
            self._leader if cursor.plan.by_tma and not self.plan.only_tma else True,
            lambda: self._fill(cursor),
        )

    def _fill(self, cursor: Cursor) -> None:
        call = current().call
        cursor.advance()
        call(rings.Ring.acquire, cursor.ring, cursor.step)
        for op in cursor.plan.loads:
            self.build.location = op.location
            window = tma.oriented(self.window(op), self.plan.buffers[op.result].dense)
            given = cursor.ring, cursor.step, cursor.slot(op), window
            if cursor.plan.by_tma:
                filling.by_tma(*given, multicast=op in self.plan.order.multicast)
            else:
                filling.by_threads(*given, self._mover)
        call(rings.Ring.commit, cursor.ring, cursor.step)
