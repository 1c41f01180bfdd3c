"""Writes where each element of a tile is, and whether it is there at all."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable

from lanewise.frontend import dtypes
from lanewise.fusion.planning.expressions import Expression, Guard
from lanewise.fusion.planning.indices import Axis, Division, Index, Lookup, Term, size_of
from lanewise.fusion.writing.source import Source, Space, Value

Writer = Callable[[Expression, Space], Value]
_MODEST = 1 << 30  # Positions below it fit in 32 bits, even where a tile passes their end.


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
            whole, key = self.position(term.index, space), frozenset({term, term.twin})
            return self._divided(whole, term.index.bounds(), key, term.divisor)[
                not term.is_quotient
            ]
        assert isinstance(term, Axis)
        if (position := space.side_of(term)) is None:
            return dict(space.fixed)[term]
        axes = space.sides[position].axes
        along = source.variable(f"{self.steps(space, position)} + {space.sides[position].first}")
        for inner in reversed(axes[max(axes.index(term), 1) :]):
            whole = Value(along, space.shape, None)
            along, digit = self._divided(whole, (0, size_of(axes)), ("size", inner), inner.size)
        return along if term is axes[0] else digit

    def _divided(
        self, whole: Value, bounds: tuple[int, int], key: Hashable, divisor: int
    ) -> tuple[str, str]:
        """The quotient and the remainder. For a tile, it pays to multiply by the inverse."""
        source = self._source
        count = source.count(key, divisor)
        if not (whole.shape and 0 <= bounds[0] and 1 < divisor and max(divisor, *bounds) < _MODEST):
            quotient, remainder = source.digits(whole.text, ["", count])
            return quotient, remainder
        shift = (divisor - 1).bit_length() - 1
        factor = source.integer((key, "inverse"), -(-(1 << 32 + shift) // divisor))
        given = whole.text, count, factor, source.integer((key, "shift"), shift)
        both = source.variable(f"library.divided({', '.join(given)})")
        return f"{both}[0]", f"{both}[1]"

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
        source, parts, shape = self._source, [], self.shape(index.terms, space)
        kind = dtypes.INT32 if max(map(abs, index.bounds())) < _MODEST else dtypes.INT64

        def typed(text: str) -> str:
            return f"cast({text}, '{kind}')" if shape else text

        # What is the same in the whole tile is added up first.
        for term, factor in sorted(index.terms.items(), key=lambda p: self.shape(p[:1], space)):
            times = f" * {typed(source.integer((index, term), factor))}" if factor != 1 else ""
            parts.append(typed(self.term(term, space)) + times)
        start = [typed(source.integer(index, index.start))] if index.start else []
        text = source.variable(" + ".join([*start, *parts]) or "0")
        return Value(text, shape, kind if shape else None)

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
            at, end = self.position(index, space), source.integer((index, size), size)
            # A negative position then counts as a large one.
            kind = "uint32" if at.dtype is dtypes.INT32 and size < _MODEST else "uint64"
            tests.append(f"(cast({at.text}, '{kind}') < cast({end}, '{kind}'))")
            shapes.append(at.shape)
        return Value(source.variable(" & ".join(tests) or "True"), broadcast(shapes), dtypes.BOOL)
