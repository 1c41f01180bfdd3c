"""The warps that load ahead. They run what is left of the kernel once all its work is taken out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.dialects import core, simd, tile
from lanewise.frontend.context import current
from lanewise.frontend.values import Array, strong
from lanewise.ir import Constant, Effect, Op, Value, types
from lanewise.ir.types import Type
from lanewise.language import indexing, rings
from lanewise.tiling import buffers
from lanewise.tiling.arrangements import part_of
from lanewise.tiling.flow import LATE, THREAD
from lanewise.tiling.plan import Plan
from lanewise.tiling.rewriting import BlockRewriter
from lanewise.tiling.team import Team, either

_UNKNOWN = LATE | THREAD


class Cursor:
    """A ring, and how many of its steps this thread has begun."""

    def __init__(self, plan: Plan, number: int) -> None:
        self.plan, schedule, stages = plan.rings[number], plan.schedule, plan.stages[number]
        self._slots = {op: plan.buffers[op.result].allocate(stages) for op in self.plan.loads}
        self.ring = current().call(
            rings.ring,
            *self._slots.values(),
            producers=1 if self.plan.by_tma else schedule.producers,
            consumers=schedule.threads,
            multicast=not plan.order.multicast.isdisjoint(self.plan.loads),
        )
        self._count = current().build(simd.VARIABLE, to=types.LOCAL, holds=types.U32)
        self._set(Constant(types.U32, 0))

    def _set(self, count: Value) -> None:
        current().build.emit(simd.SET, [self._count, count])

    def upcoming(self) -> Any:
        return strong(current().build(simd.GET, self._count, to=types.U32))

    def advance(self) -> None:
        self.step = self.upcoming()
        self._set((self.step + 1).value)

    def slot(self, load: Op) -> Array:
        array = self._slots[load]
        return indexing.subscript(
            array, indexing.as_index(self.step % array.shape[0]), trusted=True
        )

    def release(self, step: Any = None) -> None:
        current().call(rings.Ring.release, self.ring, self.step if step is None else step)


class ProducerRewriter(BlockRewriter):
    def __init__(self, plan: Plan, team: Team, cursors: Sequence[Cursor]) -> None:
        super().__init__(plan.flow)
        self.plan, self._leader = plan, team.rank < team.size + 1
        self._several = not all(ring.by_tma for ring in plan.rings)
        self._cursors = {cursor.plan.loads[-1]: cursor for cursor in cursors}
        self.handlers |= {tile.LOAD: self.load, core.FAULT: self.fault}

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

    def fault(self, op: Op) -> None:
        """What it cannot work out for the message, it gives as 0."""
        unknown = [
            self.flow.depends(v) & _UNKNOWN or self.flow.control[op] & _UNKNOWN for v in op.operands
        ]
        pairs = zip(op.operands, unknown, strict=True)
        self.emit_like(op, [Constant(v.type, 0) if lost else self.get(v) for v, lost in pairs], ())

    def load(self, last: Op) -> None:
        cursor = self._cursors[last]
        either(
            self._leader if self._several and cursor.plan.by_tma else True,
            lambda: self._fill(cursor),
        )

    def _fill(self, cursor: Cursor) -> None:
        call = current().call
        cursor.advance()
        call(rings.Ring.acquire, cursor.ring, cursor.step)
        for op in cursor.plan.loads:
            self.build.location = op.location
            window = buffers.oriented(self.window(op), self.plan.buffers[op.result].dense)
            slot, (top, left) = cursor.slot(op), window.start
            count, rows, width = slot.shape
            height = buffers.box_rows(rows)
            for number, first in ((n, row) for n in range(count) for row in range(0, rows, height)):
                box = part_of(
                    indexing.subscript(slot, number, True),
                    (range(first, first + height), range(width)),
                )
                start = top + first, left + number * width
                if cursor.plan.by_tma:
                    given = window.whole, (*window.outer, *start), op in self.plan.order.multicast
                    call(rings.Ring.load_by_tma, cursor.ring, cursor.step, box, *given)
                else:
                    call(rings.Ring.load, cursor.ring, cursor.step, box, window.array, start)
        call(rings.Ring.commit, cursor.ring, cursor.step)
