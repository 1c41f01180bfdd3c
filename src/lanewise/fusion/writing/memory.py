"""Writes positions, loads and stores. An access is a window of an array wherever it can be."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

from lanewise.frontend import dtypes
from lanewise.fusion.planning.expressions import Access, Expression, Guard, Store
from lanewise.fusion.planning.indices import Axis, Division, Index, Lookup, Term
from lanewise.fusion.writing.source import Region, Source, Space, Value, spelt


class _Window(NamedTuple):
    array: str
    start: list[str]
    shape: tuple[int, ...]


def _boxes(guards: Iterable[Guard]) -> dict[Axis, range] | None:
    """The positions that the guards allow along each axis. None unless each is about one axis."""
    boxes: dict[Axis, range] = {}
    for index, size in guards:
        (axis, factor), *others = index.terms.items() or [(None, 0)]
        if others or not isinstance(axis, Axis):
            return None
        # The ends of 0 <= start + factor * position < size.
        ends = (
            (-index.start, size - 1 - index.start)
            if factor > 0
            else (index.start - size + 1, index.start)
        )
        old = boxes.get(axis, range(axis.size))
        first, last = -(-ends[0] // abs(factor)), ends[1] // abs(factor)
        boxes[axis] = range(max(old.start, first), min(old.stop, last + 1))
    return boxes if all(boxes.values()) else None


class Memory:
    """`value` writes an expression. With `vectors`, it pays to say what an array is aligned to."""

    def __init__(
        self, source: Source, value: Callable[[Expression, Space], Value], vectors: bool
    ) -> None:
        self._source, self._value, self._vectors = source, value, vectors

    def _steps(self, space: Space, position: int) -> str:
        side = space.sides[position]
        shape = tuple(side.size if k == position else 1 for k in range(len(space.sides)))
        return self._source.variable(f"tile.arange({side.size}).reshape{shape}")

    def _term(self, term: Term, space: Space) -> str:
        source = self._source
        if isinstance(term, Lookup):
            return self._value(term.value, space).text
        if isinstance(term, Division):
            whole = self.position(term.index, space).text
            divisor = source.count(frozenset({term, term.twin}), term.divisor)
            return source.variable(f"{whole} {'//' if term.is_quotient else '%'} {divisor}")
        assert isinstance(term, Axis)
        if (position := space.side_of(term)) is None:
            return dict(space.fixed)[term]
        axes = space.sides[position].axes
        along = source.variable(f"{self._steps(space, position)} + {space.sides[position].start}")
        digits = source.digits(along, [source.size([each]) for each in axes])
        return digits[axes.index(term)]

    def _shape(self, terms: Iterable[Term], space: Space) -> tuple[int, ...]:
        shapes = []
        for term in terms:
            if isinstance(term, Lookup):
                shapes.append(self._value(term.value, space).shape)
            elif isinstance(term, Division):
                shapes.append(self._shape(term.index.terms, space))
            elif any(space.side_of(axis) is not None for axis in term.axes):
                shapes.append(space.shape_along(term.axes))
        return broadcast(shapes)

    def position(self, index: Index, space: Space) -> Value:
        source, parts = self._source, []
        # What is the same in the whole tile is added up first.
        for term, factor in sorted(index.terms.items(), key=lambda p: self._shape(p[:1], space)):
            text = self._term(term, space)
            parts.append(
                text if factor == 1 else f"{text} * {source.integer((index, term), factor)}"
            )
        start = [source.integer(index, index.start)] if index.start else []
        text = source.variable(" + ".join([*start, *parts]) or "0")
        shape = self._shape(index.terms, space)
        return Value(text, shape, dtypes.INT64 if shape else None)

    def inside(self, axes: frozenset[Axis], space: Space, guards: Iterable[Guard] = ()) -> Value:
        """Whether each element is within the sizes of `axes`, and passes the guards."""
        source, tests, shapes = self._source, [], []
        for position, side in enumerate(space.sides):
            if not axes.isdisjoint(side.axes):
                room = source.variable(f"{source.size(side.axes)} - {side.start}")
                tests.append(f"({self._steps(space, position)} < {room})")
                shapes.append(space.shape_along(set(side.axes)))
        for index, size in guards:
            at = self.position(index, space)
            tests.append(f"({at.text} >= 0) & ({at.text} < {source.integer((index, size), size)})")
            shapes.append(at.shape)
        return Value(source.variable(" & ".join(tests) or "True"), broadcast(shapes), dtypes.BOOL)

    def _array(self, region: Region) -> str:
        source, size = self._source, region.buffer.node.dtype.itemsize
        is_new, name = region not in source.arguments.values(), source.argument(region, region)
        outer = (stride for stride in region.strides if stride != size)
        alignment = math.gcd(region.buffer.alignment, region.offset, *outer)
        has_rows = region.strides.count(size) == 1 and 1 not in region.shape
        if is_new and self._vectors and size < alignment < 16 and has_rows:
            source.line(f"{name} = library.aligned({name}, {alignment})", first=True)
        return name

    def _window(self, access: Access, space: Space) -> _Window | None:
        terms, boxes, source = dict(access.address.terms), _boxes(access.guards), self._source
        if boxes is None or any(isinstance(term, Division) for term in terms):
            return None
        terms |= {axis: 0 for axis in boxes if axis not in terms}
        fixed = [term for term in terms if not self._shape([term], space)]
        indexed = [term for term in fixed if term not in boxes]
        # For each axis of the array: its terms, where the tile starts, and the tile's size.
        axes: list[tuple[list[Term], str, int]] = [
            ([term], self._term(term, space), 1) for term in sorted(fixed, key=lambda t: t in boxes)
        ]
        for side in space.sides:
            if any(axis in terms for axis in side.axes):
                pairs = itertools.pairwise(side.axes)
                nested = all(terms.get(a, 0) == terms.get(b, 0) * b.size for a, b in pairs)
                if not nested or (len(side.axes) > 1 and boxes.keys() & set(side.axes)):
                    return None
                axes.append((list(side.axes), side.start, side.size))
        if sum(len(own) for own, _, _ in axes) != len(terms):
            return None
        offset, shape, starts = access.address.start, [], []
        for own, start, _ in axes:
            box = boxes.get(own[0]) if isinstance(own[0], Axis) else None
            shape.append(len(box) if box else math.prod(term.highest + 1 for term in own))
            if box and box.start:
                offset += box.start * terms[own[0]]
                start = f"{start} - {source.integer((access, own[0]), box.start)}"
            starts.append(start)
        strides = tuple(terms[own[-1]] for own, _, _ in axes)
        array, count = (
            self._array(Region(access.buffer, offset, tuple(shape), strides)),
            len(indexed),
        )
        array += f"[{', '.join(starts[:count]) or '()'}]" if count or not axes else ""
        return _Window(array, starts[count:], tuple(size for _, _, size in axes[count:]))

    def _flat(self, access: Access, space: Space) -> tuple[str, Value, Value]:
        """The whole buffer as one axis, the index of each element in it, and which are wanted."""
        buffer, address = access.buffer, access.address
        unit = math.gcd(buffer.node.dtype.itemsize, *buffer.strides)
        count = (buffer.highest - buffer.lowest) // unit + 1
        pairs = tuple((term, factor // unit) for term, factor in address.pairs)
        index = self.position(Index(pairs, (address.start - buffer.lowest) // unit), space)
        array = self._array(Region(buffer, buffer.lowest, (count,), (unit,)))
        return array, index, self.inside(address.axes, space, access.guards)

    def load(self, access: Access, space: Space, fill: float) -> Value:
        otherwise = f", {spelt(fill)}" * bool(fill)
        source, dtype = self._source, access.buffer.node.dtype
        if (window := self._window(access, space)) is None:
            array, index, wanted = self._flat(access, space)
            text = source.variable(
                f"tile.gather({array}, {index.text}{otherwise}, mask={wanted.text})"
            )
            return Value(text, broadcast([index.shape, wanted.shape]), dtype)
        if not window.shape:
            return Value(source.variable(window.array), (), dtype)
        shape = _shape_of_window(access, space)
        text = f"tile.load({window.array}, ({', '.join(window.start)},), {window.shape}{otherwise})"
        return Value(
            source.variable(text + f".reshape{shape}" * (shape != window.shape)), shape, dtype
        )

    def prefetch(self, access: Access, space: Space) -> None:
        is_dense = any(
            step == access.buffer.node.dtype.itemsize for step in access.address.terms.values()
        )
        window = self._window(access, space) if is_dense and not access.guards else None
        if window and len(window.shape) == 1 and access.dense_axis() in space.sides[-1].axes:
            self._source.line(
                f"library.prefetch({window.array}, {window.start[0]}, {window.shape[0]})"
            )

    def store(self, store: Store, space: Space) -> None:
        source, access = self._source, store.access
        value = source.converted(self._value(store.value, space), access.buffer.node.dtype)
        masks = [self._value(store.mask, space).text] if store.mask else []
        window = self._window(access, space)
        if window and not (masks or store.keeps_largest):
            if not window.shape:
                source.line(f"{window.array} = library.number({value.text})")
                return
            shape = _shape_of_window(access, space)
            text = source.spread(value, shape).text + f".reshape{window.shape}" * (
                shape != window.shape
            )
            source.line(f"tile.store({window.array}, ({', '.join(window.start)},), {text})")
            return
        array, index, _ = self._flat(access, space)
        wanted = " & ".join([self.inside(store.axes, space).text, *masks])
        function = "atomic_max" if store.keeps_largest else "scatter"
        source.line(f"tile.{function}({array}, {index.text}, {value.text}, mask={wanted})")


def _shape_of_window(access: Access, space: Space) -> tuple[int, ...]:
    indices = access.address, *(index for index, _ in access.guards)
    return space.shape_along({t for each in indices for t in each.terms if isinstance(t, Axis)})


def broadcast(shapes: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    """Tiles of one space all have its rank."""
    return tuple(map(max, zip(*filter(None, shapes), strict=True)))
