"""Pipelining for chips with no asynchronous copies, where the same warps work both ends of a ring.

A trip moves its tiles from registers into the ring's slot, and asks for those of the next trip.
They arrive while it multiplies.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from lanewise.dialects import core
from lanewise.frontend.context import current
from lanewise.frontend.values import Tile
from lanewise.ir import Op, Value
from lanewise.language import indexing
from lanewise.language.rings import Ring
from lanewise.tiling.consumers import ConsumerRewriter
from lanewise.tiling.lookahead import Lookahead
from lanewise.tiling.panels import Panels
from lanewise.tiling.plan import Plan
from lanewise.tiling.producers import Cursor
from lanewise.tiling.rewriting import BlockRewriter
from lanewise.tiling.team import Team, Variables, either, repeat
from lanewise.tiling.transfers import Held, of_panels


class PrefetchingRewriter(ConsumerRewriter):
    def __init__(self, plan: Plan, team: Team, cursors: Sequence[Cursor]) -> None:
        super().__init__(plan, team, cursors)
        self._arrived: dict[Op, Held] = {}
        ahead = (op for each in cursors if each.plan.lookahead for op in each.plan.loads)
        self._fetched = {
            op: Variables(self.mover.words.types(Tile(op.result).dtype, plan.filling(op).registers))
            for op in ahead
        }

    @contextmanager
    def _assuming(self, values: Mapping[Value, Value], steps: Sequence[Op]) -> Iterator[None]:
        """Inside, the results of `steps` are those for these `values`."""
        known, location, scalars = self.values, self.build.location, BlockRewriter(self.flow)
        scalars.values = self.values = {**known, **values}
        scalars.block_ids = self.block_ids
        scalars.handlers[core.INDEX] = scalars.quiet_index  # Its own trip will report it.
        scalars.ops(steps)
        yield
        self.values, self.build.location = known, location

    def _fetch(
        self, cursor: Cursor, ahead: Lookahead, counter: Value, carried: list[Value]
    ) -> None:
        """Start the loads of the trip with these arguments, if there is one."""
        arguments = ahead.loop.regions[0].arguments[0], *ahead.carried

        def fetch() -> None:
            with self._assuming(
                dict(zip(arguments, (counter, *carried), strict=True)), ahead.steps
            ):
                for op in cursor.plan.loads:
                    self.build.location = op.location
                    self._fetched[op].set(self.flattened(self.read(op, self.plan.filling(op))))

        stop = self.get(ahead.loop.operands[1])
        either(core.compare(self.build, counter, "<", stop), fetch, uniform=True)

    def prepare(self, op: Op) -> None:
        super().prepare(op)
        for cursor in self.cursors:
            if (ahead := cursor.plan.lookahead) and ahead.loop is op:
                firsts = [self.get(op.operands[3 + k]) for k in ahead.positions()]
                self._fetch(cursor, ahead, self.get(op.operands[0]), firsts)

    def load(self, op: Op) -> list[Held]:
        if held := super().load(op):
            return held
        cursor, layout = self.cursor_of(op), self.plan.filling(op)
        if op in self._fetched:
            self._arrived[op] = self.rebuilt(layout, Tile(op.result).dtype, self._fetched[op].get())
        else:
            self._arrived[op] = self.read(op, layout)
        if op is cursor.plan.loads[-1]:
            self._fill(cursor)
        return []

    def _fill(self, cursor: Cursor) -> None:
        current().call(Ring.acquire, cursor.ring, cursor.step)
        for op in cursor.plan.loads:
            self.build.location = op.location
            self.mover.write(of_panels(self.panels[op.result]), self._arrived[op])
            self._clear_padding(self.panels[op.result], Tile(op.result).shape)
        current().call(Ring.commit, cursor.ring, cursor.step)
        if cursor.plan.lookahead:
            self._fetch_next(cursor, cursor.plan.lookahead)

    def _clear_padding(self, panels: Panels, shape: Sequence[int]) -> None:
        """Products read it too, and another ring may have had the slot since the last trip."""
        count, rows, width = panels.array.shape
        height, length = (rows, count * width) if panels.dense else (count * width, rows)

        def clear(top: int, left: int, across: int, k: Any) -> None:
            indexing.store(panels.cell((top + k // across, left + k % across)), 0)

        below, beside = (shape[0], 0, height, length), (0, shape[1], shape[0], length)
        for top, left, bottom, right in (below, beside):
            if cells := (bottom - top) * (right - left):
                repeat(
                    self.team.rank, cells, self.team.size, partial(clear, top, left, right - left)
                )

    def _fetch_next(self, cursor: Cursor, ahead: Lookahead) -> None:
        body, step = ahead.loop.regions[0], self.get(ahead.loop.operands[2])
        with self._assuming({}, ahead.updates):
            carried = [self.get(body.ops[-1].operands[k]) for k in ahead.positions()]
        self._fetch(cursor, ahead, self.build(core.ADD, self.get(body.arguments[0]), step), carried)
