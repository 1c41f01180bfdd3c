"""Finds the maps that a processor runs in the loops of a later op, so that they need no memory."""

from __future__ import annotations

from collections.abc import Container

from lanewise.dialects import core, tile
from lanewise.ir import Op, Value
from lanewise.tiling.flow import Flow
from lanewise.tiling.formulas import is_pure_map
from lanewise.tiling.layouts import shape_of

READ_EACH_ONCE = (tile.MAP, tile.VISIT, tile.STORE, tile.SCAN, tile.REDUCE)


def fused_maps(flow: Flow) -> set[Value]:
    """Those whose uses all lie in one nest of loops, which reads each element once."""
    nests: dict[Op, Op] = {}  # For each of them, the op whose loops those are.

    def reads_once(use: Op, op: Op) -> bool:
        if flow.region[use] is not flow.region[op]:
            return False
        if use.kind is core.YIELD:
            return (parent := flow.parent[use]) is not None and parent.kind is core.FOR
        return use.kind in READ_EACH_ONCE and shape_of(use) == shape_of(op)

    for op in reversed(flow.tile_ops):
        if is_pure_map(op) and len(op.results) == 1:
            uses = flow.users[op.result]
            (nest, *others) = {nests.get(use, use) for use in uses}
            if not others and all(reads_once(use, op) for use in uses):
                nests[op] = nest
    return {op.result for op in nests}


def held_sources(value: Value, unheld: Container[Value]) -> list[Value]:
    """The tiles in memory that `value` is worked out from, or else itself."""
    pending, seen, found = [value], {value}, []
    while pending:
        if (last := pending.pop()) not in unheld or last.op is None:
            found.append(last)
            continue
        pending += (each for each in tile.tiles_of(last.op) if each not in seen)
        seen.update(tile.tiles_of(last.op))
    return found
