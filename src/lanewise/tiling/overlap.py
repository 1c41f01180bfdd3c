"""Decides what may still be running when the code moves on: products, and a tile's store."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from lanewise.dialects import core, tile
from lanewise.ir import Op, Value
from lanewise.tiling.budget import STORE_BUFFERS
from lanewise.tiling.units import WARP

if TYPE_CHECKING:
    from lanewise.tiling.plan import Plan

_OTHER_REGISTERS = 36  # What a thread takes for addresses and counters.


def _accumulates_in_place(op: Op, loop: Op, plan: Plan) -> bool:
    """Whether `op` adds to a value of the loop that nothing else in the loop reads."""
    end, users = loop.regions[0].ops[-1], plan.flow.users
    if plan.flow.parent[op] is not loop or len(op.operands) < 3 or end.kind is not core.YIELD:
        return False
    addend = op.operands[2]
    carried = (addend, op.result) in zip(core.carried(loop), end.operands, strict=True)
    alone = users[addend] == [op] and users.get(op.result) == [end]
    return carried and alone and plan.layouts[addend] == plan.products[op].result


def _can_run_on(op: Op, plan: Plan, made: set[Value]) -> bool:
    """Whether the next trip, which makes `made` anew, leaves the operands of `op` alone."""
    product = plan.products[op]
    for source, _, layout in product.operands:
        while source in plan.in_shared and source.op and source.op.kind is tile.TRANSPOSE:
            source = source.op.operands[0]
        if layout is not None or (source in made and source not in plan.staged):
            return False
    return product.unit == "warpgroup" and not product.in_parts


def _overlaps(loop: Op, plan: Plan) -> bool:
    inner = list(loop.walk())
    made = {value for op in inner for value in op.results}
    made.update(value for op in inner for region in op.regions for value in region.arguments)
    if any(plan.flow.jumps_out(op) for op in loop.regions[0].ops if op.regions):
        return False
    return plan.buffers.keys().isdisjoint(loop.results) and all(
        _accumulates_in_place(op, loop, plan) and _can_run_on(op, plan, made)
        for op in inner
        if op.kind is tile.DOT
    )


def overlapped_loops(plan: Plan) -> set[Op]:
    """Those in which the products of one trip still run while the next trip starts its own."""
    around = {plan.flow.parent[op] for op in plan.products} if plan.schedule.stages != 1 else set()
    return {loop for loop in around if loop and loop.kind is core.FOR and _overlaps(loop, plan)}


def is_late(op: Op, plan: Plan) -> bool:
    """Whether the TMA store `op` is put off until the next tile's product."""
    schedule, layout, box = plan.schedule, plan.layouts[op], plan.stores[op]
    if not (schedule.persistent and plan.overlapped and len(plan.stores) == 1):
        return schedule.note("late_stores", False, "no later product could overlap it", op)
    sums = sum(product.result.registers for product in plan.products.values())
    needed = sums + layout.registers * box.dtype.itemsize // 4 + _OTHER_REGISTERS
    if box.dtype.itemsize >= 4 or not plan.registers or needed > plan.registers.consumer:
        return schedule.note("late_stores", False, "registers cannot keep the result", op)
    if layout.registers * WARP // math.prod(box.sizes) % STORE_BUFFERS:
        return schedule.note("late_stores", False, "a warp has an odd number of boxes", op)
    return schedule.choose("late_stores", True, "they overlap the next tile's product")
