"""Writes a whole kernel: where each block stands, then its sums, and then its stores."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from lanewise.fusion.graph import Number
from lanewise.fusion.planning.expressions import Dispatch, Op
from lanewise.fusion.planning.indices import size_of
from lanewise.fusion.strategies.schedule import Schedule, numbered, phase, run_along
from lanewise.fusion.writing import attention
from lanewise.fusion.writing.elements import Elements
from lanewise.fusion.writing.products import Products
from lanewise.fusion.writing.rows import Rows
from lanewise.fusion.writing.source import Region, Shift, Side, Source, Space, Workspace
from lanewise.fusion.writing.sweeps import Share
from lanewise.language.scalars import cdiv
from lanewise.targets import Target

_HELD_DEPTH = 64  # The step of the scores' own product, where it takes more than one.


class Written(NamedTuple):
    text: str
    objects: dict[str, Any]
    options: dict[str, Any]
    arguments: list[Region | Workspace | Number]
    grid: tuple[int, ...]


def _place_block(
    source: Source, dispatch: Dispatch, schedule: Schedule, target: Target
) -> tuple[list[Space], Share | None, tuple[int, ...]]:
    """Where the block's tiles stand, its share of a sum if others have one too, and the grid."""
    order, stored = numbered(dispatch), dispatch.stores[0].access
    sides = [
        Side(tuple(order[k] for k in own), "0", n)
        for own, n in zip(schedule.axes, schedule.tile, strict=True)
    ]
    sides = [
        s._replace(axes=()) if s.size == 1 and set(s.axes) <= set(dispatch.rows) else s
        for s in sides
    ]
    spread = [side for side in sides if side.axes and side.axes[0] in dispatch.rows]
    others = [axis for axis in dispatch.rows if all(axis not in side.axes for side in sides)]
    others = sorted(others, key=stored.stride)[::-1]
    # What the grid counts, the slowest first.
    counts: dict[Any, int] = {axis: axis.size for axis in others}
    counts |= {axis: cdiv(axis.size, schedule.repeats) for axis in others[-1:]}
    counts |= {
        side: cdiv(size_of(side.axes), side.size) for side in spread[:: -1 if schedule.depth else 1]
    }
    groups, parts = math.prod(counts.values()), schedule.parts * schedule.cluster
    if parts > 1:
        counts = {"part": parts, **counts} if schedule.depth else {**counts, "part": parts}
    # The tile compiler shares operands between neighbours along the first two axes of a grid.
    keys, own = list(counts), len(spread) * bool(schedule.depth)
    grid = [*([key] for key in keys[::-1][:own]), keys[: len(keys) - own]]
    sizes = [math.prod(counts[key] for key in each) for each in grid]
    if any(size > limit for size, limit in zip(sizes, target.grid_limits, strict=False)):
        grid, sizes = [keys], [math.prod(sizes)]
    names = {key: source.count(("blocks", key), count) for key, count in counts.items()}
    places: dict[Any, str] = {}
    for axis, each in enumerate(grid):
        digits = source.digits(source.variable(f"gpu.block_id({axis})"), [names[k] for k in each])
        places |= zip(each, digits, strict=True)
    for position, side in enumerate(sides):
        if side in places:
            # The last queries see the most keys, so they go first.
            last_first = position == 0 and dispatch.of(Op.ATTEND)
            place = f"max({names[side]} - 1 - {places[side]}, 0)" if last_first else places[side]
            sides[position] = side._replace(start=source.variable(f"{place} * {side.size}"))
        elif parts > 1 and (schedule.resident or dispatch.of(Op.SCAN)) and side.axes:
            sides[position] = side._replace(
                start=source.variable(f"{places['part']} * {side.size}")
            )
    share = None
    if schedule.parts > 1:
        group = "0"
        for key in (key for key in counts if key != "part"):
            group = source.variable(f"{group} * {names[key]} + {places[key]}")
        share = Share(group, places["part"], names["part"], groups, parts)
    spaces = [Space(tuple(sides), tuple((axis, places[axis]) for axis in others))]
    if schedule.repeats > 1:
        # Past the end, the last tile is worked out again, and stores the same.
        first, size = f"{places[others[-1]]} * {schedule.repeats}", source.size(others[-1:])
        starts = (f"min({first} + {k}, {size} - 1)" for k in range(schedule.repeats))
        spaces = [spaces[0].with_fixed({others[-1]: source.variable(each)}) for each in starts]
    return spaces, share, tuple(sizes)


def _write_body(
    source: Source, dispatch: Dispatch, schedule: Schedule, target: Target
) -> tuple[int, ...]:
    """This gives the grid."""
    (space, *repeats), share, grid = _place_block(source, dispatch, schedule, target)
    elements, attends = Elements(source, bool(target.register_bytes)), dispatch.of(Op.ATTEND)
    if schedule.realigned:
        access, run = run_along(dispatch)
        own = phase(access, dispatch.columns[0], run)
        assert own is not None
        shift = source.variable(f"{elements.positions.position(own, space).text} % {run}")
        space = space.with_side(1, space.sides[1]._replace(shift=Shift(shift, own, run)))
    depth = min(schedule.depth, _HELD_DEPTH) if attends else schedule.depth
    products = Products(elements, dispatch.of(Op.DOT), depth, schedule.precision == "split")

    if attends:
        with source.at(attends[0].node.location):
            value = attention.write(elements, products, attends[0], space, schedule.depth, share)
        elements.remember(attends[0], space, value)
    if attends or not dispatch.columns:
        products.share = share
        elements.store(dispatch.stores, space, *repeats)
    else:
        along = next(filter(lambda k: k is not None, map(space.side_of, dispatch.columns)), None)
        if schedule.depth and not schedule.resident:
            products.hold_rows(space)
        Rows(elements, dispatch, schedule, space, along, share).write()
    return grid


def write(
    dispatch: Dispatch, schedule: Schedule, target: Target, given: Mapping[str, Any]
) -> Written:
    """`given` are the user's options for the kernel."""
    source = Source(given.get("lineinfo", False))
    with source.at(dispatch.stores[0].value.node.location):
        grid = _write_body(source, dispatch, schedule, target)
    options = {name: getattr(schedule, name) for name in ("warps", "occupancy", "cluster")}
    options |= given
    return Written(source.text(), source.objects, options, list(source.arguments.values()), grid)
