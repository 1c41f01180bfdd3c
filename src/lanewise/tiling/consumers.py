"""The asynchronous side of the warps that compute: slots of rings, and wgmma in flight.

A wait comes as late as it can, at the first use of what it waits for, and a slot is released as
soon as its last reader has finished.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from lanewise.dialects import core, tile
from lanewise.frontend.context import current
from lanewise.ir import Op, Region, Value
from lanewise.language.nvidia.synchronisation import proxy_fence
from lanewise.language.rings import Ring
from lanewise.layout.tiles import TileLayout
from lanewise.tiling.plan import Plan
from lanewise.tiling.producers import Cursor
from lanewise.tiling.products import Multiplication, wait_for
from lanewise.tiling.registers import RegisterRewriter
from lanewise.tiling.stores import BulkStore, LateStore
from lanewise.tiling.team import Team, either
from lanewise.tiling.transfers import Held

_MOST_PENDING = 7


class _Flight(NamedTuple):
    op: Op
    groups: int
    releases: list[Cursor]  # Of the slots that it is the last to read.


class ConsumerRewriter(RegisterRewriter):
    def __init__(self, plan: Plan, team: Team, cursors: Sequence[Cursor]) -> None:
        super().__init__(plan, team)
        self.cursors = cursors
        self._flights: list[_Flight] = []
        self._overlapping = False  # Whether the last wait left a product running.
        self._entries: dict[Op, dict[Cursor, Any]] = {}  # Each ring's step at the start of a loop.
        self.handlers[tile.DOT] = self.dot
        self.stores = {
            op: (LateStore if op in plan.late else BulkStore)(op, plan, self.mover)
            for op in plan.stores
        }

    def cursor_of(self, load: Op) -> Cursor:
        return next(each for each in self.cursors if load in each.plan.loads)

    def load(self, op: Op) -> list[Held]:
        if op.result not in self.plan.staged:
            return super().load(op)
        cursor = self.cursor_of(op)
        if op is cursor.plan.loads[0]:
            cursor.advance()
        self.panels[op.result] = self.plan.buffers[op.result].over(cursor.slot(op))
        return []

    def store(self, op: Op) -> None:
        if op in self.plan.stores:
            held = self.registers(op.operands[0], self.plan.layouts[op])
            self.stores[op].write(self.window(op), held)
        else:
            super().store(op)

    def dot(self, op: Op) -> None:
        multiplication = Multiplication(self, op)
        if multiplication.plan.in_parts:
            self._land(len(self._flights))
        self.held[op.result] = multiplication.emit()
        if multiplication.groups:
            self._flights.append(_Flight(op, multiplication.groups, []))
        self.share(op.result)

    def registers(self, value: Value, layout: TileLayout) -> Held:
        self._land_all_of([value])
        return super().registers(value, layout)

    def _land_all_of(self, values: Sequence[Value]) -> None:
        wanted = (k + 1 for k, flight in enumerate(self._flights) if flight.op.result in values)
        self._land(max(wanted, default=0))

    def _land(self, count: int) -> None:
        """Wait for the oldest `count` products in flight."""
        landed, self._flights = self._flights[:count], self._flights[count:]
        if not landed:
            return
        pending = sum(each.groups for each in self._flights)
        if self._overlapping and (cursor := next(iter(landed[-1].releases), None)):
            # ptxas would lift the wait to the top of its basic block, above the work that was to
            # overlap the product. Waiting again for a slot that is full starts a new one.
            current().call(Ring.wait, cursor.ring, cursor.step)
        self._overlapping = pending > 0
        self._wait([each.op.result for each in landed], pending)
        for cursor in (cursor for each in landed for cursor in each.releases):
            cursor.release()

    def _wait(self, values: Sequence[Value], pending: int) -> None:
        ready = wait_for([self.held[value] for value in values], min(pending, _MOST_PENDING))
        self.held.update(zip(values, ready, strict=True))

    def prepare(self, op: Op) -> None:
        if op.regions:
            inner = list(op.walk())
            if self.flow.jumps_out(op) or any(each.kind is tile.DOT for each in inner):
                self._land(len(self._flights))
            self._land_all_of([value for each in inner for value in each.operands])
        elif op.kind in (core.YIELD, core.LEAVE, core.EXIT, core.FAULT):
            self._end_region(self.flow.parent[op])
        for cursor in self.cursors:
            if op is cursor.plan.first_use:
                current().call(Ring.wait, cursor.ring, cursor.step)
                if self._for_warpgroups and not cursor.plan.by_tma:
                    proxy_fence()
        if op in self.plan.overlapped:
            self._entries[op] = {
                c: c.upcoming() for c in self.cursors if self.flow.parent[c.plan.last_use] is op
            }
        super().prepare(op)

    def conclude(self, op: Op) -> None:
        super().conclude(op)
        for cursor in (each for each in self.cursors if op is each.plan.last_use):
            if op.kind in (core.YIELD, core.LEAVE):
                continue
            if self._flights:
                self._flights[-1].releases.append(cursor)
            else:
                cursor.release()

    def jump(self, op: Op) -> None:
        """A slot whose tile leaves the region is read here, and so is released here."""
        values = self.outgoing(op.operands, core.destination(op, self.flow.parent[op]))
        for cursor in (each for each in self.cursors if op is each.plan.last_use):
            cursor.release()
        self.emit_like(op, values, ())

    def _end_region(self, parent: Op | None) -> None:
        if parent not in self.plan.overlapped or parent is None:
            self._land(len(self._flights))
            return
        flights, self._flights, entries = self._flights, [], self._entries[parent]
        for store in self.stores.values():
            store.go_on()
        self._wait([], sum(each.groups for each in flights))
        self._entries[parent] = {c: entries[c] for each in flights for c in each.releases}
        self._release_previous(parent, lambda cursor: cursor.step)

    def _release_previous(self, loop: Op, step_of: Callable[[Cursor], Any]) -> None:
        for cursor, entry in self._entries[loop].items():
            step = step_of(cursor)
            began = current().call(operator.ne, step, entry)
            either(began, partial(cursor.release, step - 1), uniform=True)

    def inside(self, op: Op, old: Region, new: Region) -> None:
        outer, self._flights = self._flights, []
        super().inside(op, old, new)
        self._flights = outer

    def resume(self, op: Op, results: Sequence[Value]) -> None:
        super().resume(op, results)
        if op in self.plan.overlapped:
            ends = dict(zip(op.regions[0].ops[-1].operands, op.results, strict=True))
            sums = [ends[dot.result] for dot in op.regions[0].ops if dot.kind is tile.DOT]
            self._wait(sums, 0)
            self._release_previous(op, Cursor.upcoming)
