"""What it takes to know, in one trip of a loop, where the next trip will load from."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from lanewise.dialects import core
from lanewise.ir import Effect, Op, Value
from lanewise.tiling.flow import Flow


class Lookahead(NamedTuple):
    loop: Op
    steps: list[Op]  # From the loop's arguments to the operands of the loads.
    carried: list[Value]  # The arguments that those take, besides the counter.
    updates: list[Op]  # To the next trip's values of them.

    def positions(self) -> list[int]:
        """Where the `carried` are among all that the loop carries."""
        return list(map(core.carried(self.loop).index, self.carried))


def _makers(values: Iterable[Value], loop: Op, flow: Flow) -> list[Op]:
    """The ops of the loop's body that `values` come from, in order."""
    found: set[Op] = set()
    pending = [value.op for value in values]
    while pending:
        if (op := pending.pop()) is not None and op not in found and flow.parent.get(op) is loop:
            found.add(op)
            pending += (value.op for inner in op.walk() for value in inner.operands)
    return sorted(found, key=flow.order.__getitem__)


def _can_repeat(op: Op) -> bool:
    """Whether running it twice does no harm."""
    kinds = (each.kind for each in op.walk() if each.kind not in (core.IF, core.YIELD))
    return not any(kind.effects & Effect.OBSERVABLE for kind in kinds)


def look_ahead(loads: list[Op], flow: Flow) -> Lookahead | None:
    """None unless every trip of a counted loop makes the `loads`, which depend on no tile."""
    loop = flow.parent[loads[0]]
    if loop is None or loop.kind is not core.FOR or not flow.is_natural(loop.operands[2]):
        return None
    *body, end = loop.regions[0].ops
    if end.kind is not core.YIELD or any(flow.jumps_out(op) for op in body if op.regions):
        return None
    wanted = [value for op in loads for value in op.operands]
    steps = _makers(wanted, loop, flow)
    used = {*wanted, *(value for op in steps for inner in op.walk() for value in inner.operands)}
    nexts = dict(zip(core.carried(loop), end.operands, strict=True))
    carried = [value for value in nexts if value in used]
    updates = _makers(map(nexts.__getitem__, carried), loop, flow)
    fine = all(map(_can_repeat, (*steps, *updates)))
    return Lookahead(loop, steps, carried, updates) if fine else None
