"""Tiles that are never held: an element is worked out from its position, wherever it is wanted."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any

from lanewise.dialects import tile
from lanewise.frontend import dtypes, shapes
from lanewise.frontend.context import current
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.values import Number, Tile
from lanewise.ir import Constant, Op, Value
from lanewise.language.conversions import convert
from lanewise.layout.tiles import moved_position
from lanewise.tiling.flow import Flow

_COPIES_IN_A_STEP = 8
Place = tuple[Any, ...]  # Each is an int or a weak number.
Item = tuple[Number, ...]  # An element of each of the tiles that are reduced together.
Combine = Callable[[Item, Item], Item]


def is_pure_map(op: Op) -> bool:
    return op.kind is tile.MAP and op.attributes["body"].harmless


def free_tiles(flow: Flow) -> set[Value]:
    """Those that come from positions and numbers alone."""
    free: set[Value] = set()
    for op in flow.tile_ops:
        if op.kind is tile.INDICES or (
            (is_pure_map(op) or op.kind in tile.VIEWS) and free.issuperset(tile.tiles_of(op))
        ):
            free.update(op.results)
    return free


def steps_of(op: Op) -> int:
    """What one copy of its body counts for, towards the limit on a kernel's size."""
    return 1 + len(op.attributes["body"].ops) // _COPIES_IN_A_STEP


def run_body(op: Op, scalar: Callable[[Value], Value], elements: Sequence[Number]) -> list[Number]:
    """Emit the body of `op` for these elements. `scalar` gives what stands for a captured value."""
    captured = list(map(scalar, tile.scalars_of(op)))
    given = [part for element in elements for part in element.parts]
    current().step(steps_of(op))
    parts = iter(op.attributes["body"].copy(current().build, captured, given))
    return [shapes.rebuild(NumberType(Tile(result).dtype), parts) for result in op.results]


def combiner(op: Op, scalar: Callable[[Value], Value]) -> Combine:
    """The body of a reduction or a scan."""
    return lambda first, second: tuple(run_body(op, scalar, [*first, *second]))


def in_a_tree(items: Sequence[Item], combine: Combine) -> Item:
    if not (half := len(items) // 2):
        return items[0]
    return combine(in_a_tree(items[:half], combine), in_a_tree(items[half:], combine))


def broadcast(place: Place, shape: Sequence[int]) -> Place:
    """Where an element is in an operand of this shape."""
    return tuple(each if size > 1 else 0 for each, size in zip(place, shape, strict=True))


def source_place(op: Op, place: Place) -> Place:
    """Where an element of a view is in the tile that it is a view of."""
    if op.kind is tile.RESHAPE:
        return moved_position(place, Tile(op.result).shape, Tile(op.operands[0]).shape)
    if op.kind is tile.TRANSPOSE:
        return tuple(place[op.attributes["order"].index(axis)] for axis in range(len(place)))
    pairs = zip(place, op.attributes["ranges"], strict=True)
    return tuple(each * span.step + span.start for each, span in pairs)


def _identity(value: Value) -> object:
    """Equal constants are one. Their text tells the two zeros apart, as == does not."""
    return repr(value.number) if isinstance(value, Constant) else value


class Formulas:
    """It remembers what it has emitted, so one must serve only one stretch of code.

    `held` gives an element of a tile that is not among `unheld`.
    """

    def __init__(
        self,
        unheld: Container[Value],
        scalar: Callable[[Value], Value],
        held: Callable[[Value, Place], Number] | None = None,
    ) -> None:
        self._unheld, self._scalar, self._held = unheld, scalar, held
        self._known: dict[object, list[Number]] = {}

    def element(self, value: Value, place: Place) -> Number:
        if value not in self._unheld or value.op is None:
            assert self._held is not None
            return self._held(value, place)
        return self.results(value.op, place)[value.op.results.index(value)]

    def results(self, op: Op, place: Place) -> list[Number]:
        """A chain of tiles may be long, and may use each many times, so this does not recurse."""
        found: dict[object, list[Number]] = {}
        pending = [(op, place, self._sources(op, place), list[Number]())]
        while pending:
            op, place, sources, elements = pending[-1]
            if len(elements) == len(sources):
                results = found[_key(op, place)] = self._worked_out(op, place, elements)
                pending.pop()
                continue
            value, own = sources[len(elements)]
            if value not in self._unheld or value.op is None:
                elements.append(self.element(value, own))
            elif earlier := found.get(_key(value.op, own)):
                elements.append(earlier[value.op.results.index(value)])
            else:
                pending.append((value.op, own, self._sources(value.op, own), []))
        return results

    def _sources(self, op: Op, place: Place) -> list[tuple[Value, Place]]:
        if op.kind in tile.VIEWS:
            return [(op.operands[0], source_place(op, place))]
        return [(value, broadcast(place, Tile(value).shape)) for value in tile.tiles_of(op)]

    def _worked_out(self, op: Op, place: Place, elements: list[Number]) -> list[Number]:
        if op.kind in tile.VIEWS:
            return elements
        if op.kind is tile.INDICES:
            return [convert(place[0], NumberType(dtypes.INT64))]
        key = op, *(_identity(part) for each in elements for part in each.parts)
        if key not in self._known:
            self._known[key] = run_body(op, self._scalar, elements)
        return self._known[key]


def _key(op: Op, place: Place) -> object:
    return op, *(each.value if isinstance(each, Number) else each for each in place)
