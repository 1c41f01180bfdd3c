"""Refuses tiles that a chip cannot hold, and says what would fit."""

from __future__ import annotations

import math
from collections.abc import Container, Mapping

from lanewise.diagnostics import CompileError
from lanewise.dialects import tile
from lanewise.frontend import limits
from lanewise.frontend.context import current
from lanewise.frontend.values import Tile
from lanewise.ir import Op, Value
from lanewise.layout.tiles import Shape, TileLayout
from lanewise.targets import Target
from lanewise.tiling.flow import Flow
from lanewise.tiling.formulas import steps_of
from lanewise.tiling.layouts import MOST_REGISTERS, Node, shape_of
from lanewise.tiling.panels import PanelShape

_LOOP, _MORE_WARPS = "Loop over such tiles.", "Loop over such tiles, or raise warps=."


def _shrunk(shape: Shape, share: float) -> Shape:
    sizes = list(shape)
    while math.prod(sizes) > max(math.prod(shape) * share, 1):
        longest = sizes.index(max(sizes))
        sizes[longest] = -(-sizes[longest] // 2)
    return tuple(sizes)


def _too_large(op: Op, shape: Shape, holder: str, most: int, remedy: str) -> CompileError:
    return CompileError(
        f"A tile of shape {shape} is too large. {holder} can hold {most:,} elements.",
        f"A shape of {_shrunk(shape, most / math.prod(shape))} would fit. {remedy}",
        op.location,
    )


def _nodes(op: Op) -> list[Node]:
    """What `op` makes, or else what it works on."""
    return [value for value in op.results if tile.is_tile(value)] or [op]


def require_room_in_block(
    flow: Flow, free: Container[Node], target: Target, warps: int | None
) -> None:
    """`warps` are those that the user asked for."""
    most, holder, remedy = target.register_bytes // 4, f"A block of {target}", _LOOP
    if warps and (threads := warps * target.warp_size) * MOST_REGISTERS < most:
        most, holder, remedy = threads * MOST_REGISTERS, f"Its {threads} threads", _MORE_WARPS
    for op in flow.tile_ops:
        nodes = [op] if op.kind is tile.REDUCE else _nodes(op)
        for shape in (shape_of(node) for node in nodes if node not in free):
            if math.prod(shape) > most:
                raise _too_large(op, shape, holder, most, remedy)


def require_room_in_threads(flow: Flow, layouts: Mapping[Node, TileLayout], threads: int) -> None:
    steps = 0
    for op in flow.tile_ops:
        for layout in filter(None, map(layouts.get, (op, *_nodes(op)))):
            if layout.registers > MOST_REGISTERS:
                most = math.prod(layout.shape) * MOST_REGISTERS // layout.registers
                raise _too_large(op, layout.shape, f"Its {threads} threads", most, _MORE_WARPS)
        # Emitting them would come to the same, after a second or two.
        if op.kind is tile.MAP and op.results and op.results[0] in layouts:
            if (steps := steps + layouts[op.results[0]].registers * steps_of(op)) > limits.STEPS:
                raise limits.too_large(op.location)


def require_room_to_exchange(shape: Shape, needed: int, target: Target) -> None:
    """Passing a tile of `shape` between threads takes `needed` bytes of shared memory."""
    if needed > target.shared_bytes:
        raise CompileError(
            f"A tile of shape {shape} is too large to pass between threads. That needs "
            f"{needed:,} bytes of shared memory, and {target} has {target.shared_bytes:,}.",
            f"A shape of {_shrunk(shape, target.shared_bytes / needed)} would fit. {_LOOP}",
            current().build.location,
        )


def too_much_shared(
    buffers: Mapping[Value, PanelShape], needed: int, stages: int, target: Target
) -> CompileError:
    shapes = list(dict.fromkeys(Tile(value).shape for value in buffers))
    fitting = [_shrunk(shape, target.shared_bytes / needed) for shape in shapes]
    maker = max(buffers, key=lambda value: buffers[value].bytes).op
    return CompileError(
        f"Tiles of shapes {' and '.join(map(str, shapes))} are too large. With {stages} "
        f"stage{'s' * (stages > 1)} they need {needed:,} bytes of shared memory, and {target} has "
        f"{target.shared_bytes:,}.",
        f"Tiles with as many elements as {' and '.join(map(str, fitting))} would fit"
        + (", and so might fewer stages." if stages > 1 else "."),
        maker.location if maker else None,
    )
