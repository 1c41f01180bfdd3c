"""Writes where each element of a tile is, and whether it is there at all."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from lanewise.frontend import dtypes
from lanewise.fusion.planning.expressions import Expression, Guard
from lanewise.fusion.planning.indices import Axis, Division, Index, Lookup, Term
from lanewise.fusion.writing.source import Source, Space, Value

Writer = Callable[[Expression, Space], Value]


def broadcast(shapes: Iterable[tuple[int, ...]]) -> tuple[int, ...]:
    """Tiles of one space all have its rank."""
    return tuple(map(max, zip(*filter(None, shapes), strict=True)))


class Positions:
    """`value` writes the expression of an index that comes from data."""

    def __init__(self, source: Source, value: Writer) -> None:
        self._source, self._value = source, value

    def steps(self, space: Space, position: int) -> str:
        side = space.sides[position]
        shape = tuple(side.size if k == position else 1 for k in range(len(space.sides)))
        return self._source.variable(f"tile.arange({side.size}).reshape{shape}")

    def term(self, term: Term, space: Space) -> str:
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
        along = source.variable(f"{self.steps(space, position)} + {space.sides[position].first}")
        digits = source.digits(along, [source.size([each]) for each in axes])
        return digits[axes.index(term)]

    def shape(self, terms: Iterable[Term], space: Space) -> tuple[int, ...]:
        shapes = []
        for term in terms:
            if isinstance(term, Lookup):
                shapes.append(self._value(term.value, space).shape)
            elif isinstance(term, Division):
                shapes.append(self.shape(term.index.terms, space))
            elif any(space.side_of(axis) is not None for axis in term.axes):
                shapes.append(space.shape_along(term.axes))
        return broadcast(shapes)

    def position(self, index: Index, space: Space) -> Value:
        source, parts = self._source, []
        # What is the same in the whole tile is added up first.
        for term, factor in sorted(index.terms.items(), key=lambda p: self.shape(p[:1], space)):
            text = self.term(term, space)
            parts.append(
                text if factor == 1 else f"{text} * {source.integer((index, term), factor)}"
            )
        start = [source.integer(index, index.start)] if index.start else []
        text = source.variable(" + ".join([*start, *parts]) or "0")
        shape = self.shape(index.terms, space)
        return Value(text, shape, dtypes.INT64 if shape else None)

    def after_shift(self, space: Space, position: int) -> str:
        """Whether each element has reached its row. The compiler sees that nearly all have."""
        side = space.sides[position]
        assert side.shift is not None
        lead = self._source.variable(f"max(-{side.first}, 0) % {side.shift.run}")
        return self._source.variable(f"{self.steps(space, position)} >= {lead}")

    def inside(self, axes: frozenset[Axis], space: Space, guards: Iterable[Guard] = ()) -> Value:
        """Whether each element is within the sizes of `axes`, and passes the guards."""
        source, tests, shapes = self._source, [], []
        for position, side in enumerate(space.sides):
            if not axes.isdisjoint(side.axes):
                room = source.variable(f"{source.size(side.axes)} - {side.first}")
                tests.append(f"({self.steps(space, position)} < {room})")
                tests += [self.after_shift(space, position)] if side.shift else []
                shapes.append(space.shape_along(set(side.axes)))
        for index, size in guards:
            at = self.position(index, space)
            tests.append(f"({at.text} >= 0) & ({at.text} < {source.integer((index, size), size)})")
            shapes.append(at.shape)
        return Value(source.variable(" & ".join(tests) or "True"), broadcast(shapes), dtypes.BOOL)
