"""Shares out a block's shared memory among the stages of rings and the buffers of stores."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from lanewise.dialects import tile
from lanewise.ir import Op
from lanewise.language import indexing
from lanewise.language.tiles.memory import window_of
from lanewise.tiling import limits, tma, turns
from lanewise.tiling.panels import PanelShape, panel_shape
from lanewise.tiling.units import WARP

if TYPE_CHECKING:
    from lanewise.tiling.plan import Plan

BARRIER_BYTES = 256  # What a ring's barriers and their alignment take at most.
_SYSTEM_BYTES = 1024  # What the chip keeps for each block.
_MOST_STAGES, _STAGES_WITH_NEIGHBOURS = 8, 4
STORE_BUFFERS, STORE_ROWS = 2, 16  # Those of each warp.


class Budget(NamedTuple):
    stages: list[int]  # Of each ring.
    stores: dict[Op, PanelShape]  # The buffer of each store that TMA makes.


def _store_bytes(shape: PanelShape, plan: Plan) -> int:
    return shape.bytes * STORE_BUFFERS * plan.schedule.threads // WARP


def _store_buffer(op: Op, plan: Plan, spare: int) -> PanelShape | str:
    """The buffer that TMA would store from, or why it will not."""
    layout, window = plan.layouts[op], window_of(op)
    product = next((p for p in plan.products.values() if p.result == layout and p.columns), None)
    if plan.schedule.overrides.store == "plain":
        return "it was asked for"
    if product is None or len(tile.tiles_of(op)) > 1 or window.array.dtype.kind in "bc":
        return "TMA stores only the real results of tensor cores, with no mask"
    shape = panel_shape(window.array.dtype, 1, (STORE_ROWS, product.columns))
    shape = shape._replace(sizes=(1, *shape.sizes[1:]))
    rows, columns = layout.shape
    if (
        layout.cover(1) != columns
        or rows % (STORE_ROWS * product.down)
        or columns % product.columns
    ):
        return "the warps hold parts of the tile that are not whole"
    if product.columns % shape.sizes[2]:
        return "a warp's part of a row is not a multiple of 32 bytes"
    if not all(plan.flow.is_natural(indexing.index_value(v)) for v in window.start + window.outer):
        return "TMA cannot store at a start that may be negative"
    if obstacle := tma.obstacle(op, shape, plan.flow, plan.target, plan.facts):
        return obstacle
    if not plan.hazards.is_alone(op, plan.flow):
        return "other accesses may meet it, and TMA would not keep their order"
    return shape if _store_bytes(shape, plan) <= spare else "no shared memory is left for TMA"


def _choose_stages(plan: Plan, stage: int, left: int) -> int:
    # Such a block needs no neighbour to keep its multiprocessor busy, and is better without one.
    if plan.registers or any(each.unit == "warpgroup" for each in plan.products.values()):
        return plan.schedule.choose("stages", min(left // stage, _MOST_STAGES), "as many as fit")
    modest = (left - plan.target.shared_bytes // 2 - _SYSTEM_BYTES) // stage
    stages = min(max(modest, min(left // stage, 3)), _STAGES_WITH_NEIGHBOURS)
    return plan.schedule.choose("stages", stages, "more would leave no room for a second block")


def share_out(plan: Plan, reserved: int) -> Budget:
    """`reserved` bytes are needed for other things."""
    schedule, sizes = plan.schedule, [ring.bytes for ring in plan.rings]
    asked = None if plan.in_turns else schedule.overrides.stages
    stage = sum(size for size, ring in zip(sizes, plan.rings, strict=True) if ring.in_loop)
    room = (
        plan.target.shared_bytes
        - reserved
        - BARRIER_BYTES * len(plan.rings) * bool(schedule.producers)
    )
    own = (shape.bytes for value, shape in plan.buffers.items() if value not in plan.staged)
    left = room - sum(own) - (turns.bytes_of(plan.rings) if plan.in_turns else sum(sizes)) + stage
    if plan.buffers and (lack := stage * (asked or 1) - left) > 0:
        needed = plan.target.shared_bytes + lack
        raise limits.too_much_shared(plan.buffers, needed, asked or 1, plan.target)
    stores, kept = {}, stage * (asked or min(left // max(stage, 1), 2))
    for op in (op for op in plan.flow.tile_ops if op.kind is tile.STORE):
        if isinstance(found := _store_buffer(op, plan, left - kept), str):
            schedule.note("store", "plain", found, op)
        else:
            schedule.note("store", "tma", "it writes while the warps go on", op)
            stores[op], left = found, left - _store_bytes(found, plan)
    if stage:
        schedule.stages = _choose_stages(plan, stage, left)
        left -= stage * schedule.stages
    if any(group.lookahead for ring in plan.rings for group in ring.groups):
        schedule.note("stages", 2, "one is in shared memory, and one in registers")
    stages = []
    for size, ring in zip(sizes, plan.rings, strict=True):
        # With a second slot, the next tile's load need not wait for the end of this tile.
        second = bool(schedule.persistent and plan.registers and not ring.in_loop and size <= left)
        left -= size * second
        stages.append(schedule.stages if ring.in_loop else 1 + second)
    schedule.planned_bytes = room - left
    return Budget(stages, stores)
