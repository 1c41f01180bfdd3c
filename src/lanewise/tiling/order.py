"""Decides whether a few resident blocks take the grid in turn, in what order, and in what pairs."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from lanewise.dialects import core, gpu
from lanewise.ir import Op
from lanewise.passes.survey import is_open_ended
from lanewise.targets import launch_record
from lanewise.tiling.flow import POSITION

if TYPE_CHECKING:
    from lanewise.tiling.plan import Plan

_BAND = 16


class Order(NamedTuple):
    band: int = 0  # How far work goes along axis 0 before it moves along axis 1. 0 is all the way.
    pair_axis: int = 0  # The two blocks of a cluster are neighbours along it.
    multicast: frozenset[Op] = frozenset()  # The loads that they share.


def _is_persistent(plan: Plan) -> bool:
    flow, schedule = plan.flow, plan.schedule
    if flow.has_thread_code or plan.hazards.uses_shared or schedule.own_cluster:
        return schedule.note("persistent", False, "the kernel has thread code or shared arrays")
    if any(op.kind in (core.FENCE, core.ATOMIC_LOAD) for op in flow.ops):
        return schedule.note("persistent", False, "its blocks may wait for each other")
    if schedule.overrides.blocks is not None:
        return schedule.choose("persistent", True, "blocks= was given")
    if not any(ring.in_loop and ring.by_tma for ring in plan.rings):
        return schedule.choose("persistent", False, "there is no loop of TMA loads to keep going")
    if any(flow.control[op] & POSITION for op in flow.tile_ops):
        return schedule.choose("persistent", False, "blocks may differ in how long they take")
    return schedule.choose("persistent", True, "loads for the next tile overlap the end of this")


def _pairs(plan: Plan, common: list[list[Op]]) -> Order:
    """`common` has, for each axis, the TMA loads that are the same in neighbours along it."""
    flow, schedule = plan.flow, plan.schedule
    if not any(common):
        schedule.note("multicast", False, "neighbouring blocks have no TMA load in common")
        return Order()
    if any(flow.ends_thread(op) or is_open_ended(op) for op in flow.ops):
        schedule.note("multicast", False, "a block may fail and end while its pair writes to it")
        return Order()
    fast = any(product.unit == "warpgroup" for product in plan.products.values())
    if not (fast if schedule.overrides.multicast is None else schedule.overrides.multicast):
        schedule.choose("multicast", False, "only wgmma is fast enough to gain from it")
        return Order()
    sizes = [sum(plan.buffers[op.result].bytes for op in ops) for ops in common]
    for axis in sorted((0, 1), key=lambda axis: -sizes[axis]):
        alike = not any(flow.control[op] & 1 << axis for ring in plan.rings for op in ring.loads)
        if common[axis] and alike and plan.facts.assume_multiple(launch_record.WORK + axis, 2):
            schedule.cluster = 2
            schedule.note("multicast", True, f"pairs of blocks along axis {axis} share loads")
            return Order(pair_axis=axis, multicast=frozenset(common[axis]))
    schedule.note("multicast", False, "the grid is odd, or its blocks differ in what they load")
    return Order()


def choose_order(plan: Plan) -> Order:
    flow, schedule = plan.flow, plan.schedule
    schedule.persistent = _is_persistent(plan)
    if not schedule.persistent:
        return Order()
    used = {op.attributes["axis"] for op in flow.ops if op.kind is gpu.BLOCK_ID}
    repeated = {op: ring for ring in plan.rings for op in ring.loads if flow.loops(op)}
    common = [
        [op for op in repeated if axis in used and not flow.varies(op) & 1 << axis]
        for axis in (0, 1)
    ]
    if all(common):
        band = schedule.choose("band", _BAND, "a band of such rows keeps both operands in L2")
    else:
        band = schedule.choose("band", 0, "blocks that share data are neighbours already")
    order = _pairs(plan, [[op for op in ops if repeated[op].by_tma] for ops in common])
    if (most := schedule.overrides.blocks) is not None:
        most = max(most - most % schedule.cluster, schedule.cluster)
        schedule.most_blocks = schedule.note("blocks", most, "it was asked for")
    return order._replace(band=band)
