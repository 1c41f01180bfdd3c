"""The outline of a tile kernel on a GPU: its warps' roles, and each block's share of the grid."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lanewise.dialects import gpu
from lanewise.frontend.context import current
from lanewise.frontend.values import weak_int
from lanewise.ir import Module, Value, types
from lanewise.language import indexing, threads
from lanewise.language.nvidia import copies, synchronisation, warpgroups
from lanewise.targets import launch_record
from lanewise.tiling.consumers import ConsumerRewriter
from lanewise.tiling.plan import Plan
from lanewise.tiling.prefetching import PrefetchingRewriter
from lanewise.tiling.producers import ProducerRewriter, make_rings
from lanewise.tiling.rewriting import BlockRewriter
from lanewise.tiling.team import Team, either, repeat
from lanewise.tiling.units import WARP


def _position(number: Any, sizes: Any, band: int) -> tuple[Any, ...]:
    """Work goes down a band of rows before it moves to the next column."""
    rows: Any = np.uint32(sizes[0])
    columns: Any = np.uint32(sizes[1])
    layer, rest = divmod(np.uint32(number), rows * columns)
    if band:
        height = min(rows, band)
        which, rest = divmod(rest, height * columns)
        column, row = divmod(rest, max(min(rows - which * height, height), 1))
        row += which * height
    else:
        column, row = divmod(rest, rows)
    return int(row), int(column), int(layer)


def _sizes(first_word: int, name: str) -> list[Value]:
    parameter = partial(current().recorder.parameter, type_=types.I64, natural=True)
    return [parameter(first_word + k, name=f"{name}.{axis}") for k, axis in enumerate("xyz")]


def _for_each_block(plan: Plan, out: BlockRewriter, module: Module) -> None:
    tracer, schedule, order = current(), plan.schedule, plan.order
    if not schedule.persistent:
        out.run(module)
        return
    work = _sizes(launch_record.WORK, "work")
    out.values.update(zip(_sizes(launch_record.GRID, "grid"), work, strict=True))
    sizes, pair = list(map(weak_int, work)), schedule.cluster
    sizes[order.pair_axis] //= pair

    def trip(number: Any) -> None:
        band = order.band and max(order.band // (pair if order.pair_axis == 0 else 1), 1)
        place = list(tracer.call(_position, number, tuple(sizes), band))
        if pair > 1:
            place[order.pair_axis] = pair * place[order.pair_axis] + synchronisation.cluster_rank()
        # The bound changes nothing, but is what indices are proved by.
        out.block_ids = [
            indexing.index_value(tracer.call(min, p, tracer.call(max, weak_int(n) - 1, 0)))
            for p, n in zip(place, work, strict=True)
        ]
        out.run(module)

    step = tracer.call(max, threads.grid_dim(0) // pair, 1)
    repeat(threads.block_id(0) // pair, sizes[0] * sizes[1] * sizes[2], step, trip)


def emit(plan: Plan, module: Module, prepare: Callable[[BlockRewriter], None]) -> None:
    tracer, schedule = current(), plan.schedule
    team = Team(schedule)
    cursors = make_rings(plan)
    if tracer.options.dependent:
        synchronisation.launch_dependents()
        synchronisation.wait_for_previous()

    def consume() -> None:
        if plan.registers:
            warpgroups.setmaxnreg(plan.registers.consumer)
        rewriter = PrefetchingRewriter if plan.in_turns else ConsumerRewriter
        prepare(out := rewriter(plan, team, cursors))
        _for_each_block(plan, out, module)
        for store in out.stores.values():
            store.finish()

    def produce() -> None:
        if plan.registers:
            warpgroups.setmaxnreg(plan.registers.producer)
        prepare(out := ProducerRewriter(plan, team, cursors))
        either(
            team.rank < team.size + 1 if plan.only_tma else True,
            lambda: _for_each_block(plan, out, module._replace(helpers=())),
        )
        if not plan.only_tma:
            copies.cp_async_commit()
            copies.cp_async_wait()

    if schedule.producers:
        warp = weak_int(tracer.everywhere(gpu.WARP_ID, types.I64, uniform=True))
        either(warp < team.size // WARP, consume, produce, uniform=True)
    else:
        consume()
    if schedule.cluster > 1:
        tracer.call(synchronisation.cluster_barrier)  # The other block may still signal this one.
