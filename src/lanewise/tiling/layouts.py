"""Gives each tile that is held in registers its layout.

Products fix some, and after them the largest accesses to memory. Those spread along the ops that
keep elements in their threads. Where two meet, the emitter converts through shared memory.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Container, Iterable, Mapping
from functools import partial

from lanewise.dialects import core, tile
from lanewise.frontend.values import Array, Tile
from lanewise.ir import Op, Value
from lanewise.language.alignment import rows_are_aligned
from lanewise.layout.tiles import Shape, TileLayout, coalesced, with_entry
from lanewise.tiling.flow import Flow

Node = Value | Op  # An op stands for the layout that it works in.
Rule = Callable[[TileLayout], TileLayout | None]
VECTOR_BYTES, SECTOR_BYTES = 16, 32
MOST_REGISTERS = 256


def dense_axis(array: Array) -> int | None:
    unit = array.dtype.itemsize // array.storage.unit
    axes = [axis for axis, step in enumerate(array.strides) if type(step) is int and step == unit]
    return axes[-1] if axes else None


def longest_run(array: Array) -> int:
    """How many elements along the dense axis can move at once, from a multiple of that many."""
    size = array.dtype.itemsize
    if dense_axis(array) is None or array.dtype.kind == "b":
        return 1
    runs = (run for run in (16, 8, 4, 2) if run * size <= VECTOR_BYTES)
    return next((run for run in runs if rows_are_aligned(array, run * size, dense_axis(array))), 1)


def is_access(node: Node) -> bool:
    return isinstance(node, Op) and node.kind in (tile.LOAD, tile.STORE)


def shape_of(node: Node) -> Shape:
    if isinstance(node, Value):
        return Tile(node).shape
    return node.attributes.get("shape") or Tile((tile.tiles_of(node) or node.results)[0]).shape


def _resized(layout: TileLayout, shape: Shape, starts: Iterable[int]) -> TileLayout | None:
    """For a tile that contains this one at `starts`, or is contained in it."""
    aligned = all(start % layout.period(axis) == 0 for axis, start in enumerate(starts))
    return layout._replace(shape=shape) if aligned else None


def through_view(op: Op, layout: TileLayout, forward: bool) -> TileLayout | None:
    """The layout on the other side of a view, if all its elements can stay in their threads."""
    shape = shape_of(op.result if forward else op.operands[0])
    if op.kind is tile.RESHAPE:
        return layout.reshaped(shape)
    if op.kind is tile.TRANSPOSE:
        order = op.attributes["order"]
        return layout.transposed(order if forward else [order.index(k) for k in range(len(order))])
    ranges = op.attributes["ranges"]
    if any(span.step != 1 and layout.along(axis) for axis, span in enumerate(ranges)):
        return None
    return _resized(layout, shape, (span.start for span in ranges))


def of_parts(op: Op, layout: TileLayout) -> list[TileLayout] | None:
    """The layouts of what is concatenated, if all their elements can stay in their threads."""
    shapes, axis = [shape_of(each) for each in op.operands], op.attributes["axis"]
    if any(shape[axis] % layout.period(axis) for shape in shapes[:-1]):
        return None
    return [layout._replace(shape=shape) for shape in shapes]


def _of_part(op: Op, number: int, layout: TileLayout) -> TileLayout | None:
    return parts[number] if (parts := of_parts(op, layout)) else None


def _of_whole(op: Op, layout: TileLayout) -> TileLayout | None:
    return layout._replace(shape=shape_of(op.result)) if of_parts(op, layout) else None


def _same(layout: TileLayout) -> TileLayout:
    return layout


class _Graph:
    def __init__(self, flow: Flow, unheld: Container[Value]) -> None:
        self.unheld = unheld
        self.edges: dict[Node, list[tuple[Node, Rule]]] = {}
        self.layouts: dict[Node, TileLayout] = {}
        for receiver, sources in flow.sources.items():
            for source in sources if tile.is_tile(receiver) else ():
                self.tie(source, receiver)
        for op in flow.tile_ops:
            if not op.results or op.results[0] not in unheld:
                self._add(op)

    def link(self, source: Node, follower: Node, rule: Rule = _same) -> None:
        held = [node for node in (source, follower) if node not in self.unheld]
        for node in held:
            self.edges.setdefault(node, [])
        if len(held) == 2:
            self.edges[source].append((follower, rule))

    def tie(self, first: Node, second: Node) -> None:
        self.link(first, second)
        self.link(second, first)

    def _add(self, op: Op) -> None:
        operands, shape = tile.tiles_of(op), shape_of(op)
        results = [value for value in op.results if tile.is_tile(value)]
        for value in results:
            self.edges.setdefault(value, [])
        if op.kind in tile.VIEWS:
            self.link(operands[0], op.result, partial(through_view, op, forward=True))
            if op.kind is not tile.SLICE:
                self.link(op.result, operands[0], partial(through_view, op, forward=False))
        elif op.kind is tile.CONCATENATE:
            for number, part in enumerate(operands):
                self.link(op.result, part, partial(_of_part, op, number))
                self.link(part, op.result, partial(_of_whole, op))
        elif op.kind is tile.DOT:
            for addend in operands[2:]:
                self.link(op.result, addend)
        elif op.kind not in (tile.SORT, tile.ITEM):
            self.edges.setdefault(op, [])
            for value in (*operands, *results):
                if shape_of(value) == shape:
                    self.tie(op, value)
                else:
                    self.link(op, value, partial(TileLayout.projected, shape=shape_of(value)))

    def spread(self, seeds: Iterable[tuple[Node, TileLayout]]) -> None:
        pending = deque(seeds)
        while pending:
            node, layout = pending.popleft()
            if node in self.edges and node not in self.layouts:
                self.layouts[node] = layout
                for follower, rule in self.edges[node]:
                    if follower not in self.layouts and (found := rule(layout)):
                        pending += [(follower, found)] * (found.registers <= MOST_REGISTERS)


def for_panels(shape: Shape, itemsize: int, dense: int, threads: int) -> TileLayout:
    """Each thread has runs along `dense`, and lanes lie across it.

    In swizzled memory that has no bank conflicts, whichever of its two axes is the dense one.
    """
    run = math.gcd(shape[dense], VECTOR_BYTES // itemsize)
    coarse = coalesced(with_entry(shape, dense, shape[dense] // run), threads, 1 - dense)
    digits = (d._replace(stride=d.stride * run) if d.axis == dense else d for d in coarse.threads)
    return TileLayout(shape, tuple(digits))


def assign(
    flow: Flow,
    fixed: Iterable[Mapping[Value, TileLayout]],
    preferred: Mapping[Node, TileLayout],
    unheld: Container[Value],
    unbound: Callable[[Node], TileLayout],
    priority: Callable[[Node], int],
) -> dict[Node, TileLayout]:
    """Each set of `fixed` layouts spreads as far as it can before the next.

    A `preferred` one holds unless an access to memory of its size has decided otherwise. What
    none of them reaches starts from its `unbound` one, the largest first and then by `priority`.
    """
    graph = _Graph(flow, unheld)
    for seeds in fixed:
        graph.spread(seeds.items())

    def rank(node: Node) -> tuple[int, int, bool]:
        return -math.prod(shape_of(node)), priority(node), node not in preferred

    for node in sorted(graph.edges, key=rank):
        if node not in graph.layouts:
            graph.spread([(node, preferred.get(node) or unbound(node))])
    # What a `for` gives are the very registers that it carries.
    for loop in (op for op in flow.ops if op.kind is core.FOR):
        for carried, result in zip(core.carried(loop), loop.results, strict=True):
            if carried in graph.layouts:
                graph.layouts[result] = graph.layouts[carried]
    return graph.layouts
