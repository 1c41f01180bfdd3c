"""Positions, as sums of multiples of a dispatch's axes.

A reshape divides positions. Where splitting an axis makes that exact, the axis is split. What is
left becomes a term of its own, which the kernel works out.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

_numbers = itertools.count()


class Term:
    """Something that takes the values from `lowest` to `highest`."""

    lowest, highest = 0, 0
    axes: frozenset[Axis]

    def __init__(self) -> None:
        self.number = next(_numbers)


class Axis(Term):
    """Once it has been merged into another, its size is 1."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size, self.axes = size, frozenset({self})
        self.parts: tuple[Axis, ...] = ()

    @property
    def highest(self) -> int:  # type: ignore[override]
        return self.size - 1

    def leaves(self) -> list[Axis]:
        """The most significant first."""
        parts = [leaf for part in self.parts for leaf in part.leaves()]
        return parts or [self] * (self.size > 1)

    def __repr__(self) -> str:
        return f"axis{self.number}<{self.size}>"


class Division(Term):
    """The quotient of a position, or its remainder. Its twin is the other."""

    twin: Division

    def __init__(self, index: Index, divisor: int, is_quotient: bool) -> None:
        super().__init__()
        self.index, self.divisor, self.is_quotient = index, divisor, is_quotient
        self.axes = index.axes
        self.lowest, self.highest = (
            (each // divisor for each in index.bounds()) if is_quotient else (0, divisor - 1)
        )


class Lookup(Term):
    """An index that comes from data, once it has been checked."""

    value: Any = None  # Its expression, once that is built.

    def __init__(self, size: int, axes: frozenset[Axis]) -> None:
        super().__init__()
        self.highest, self.axes = size - 1, axes


class Index(NamedTuple):
    pairs: tuple[tuple[Term, int], ...] = ()  # Each is a term and its factor.
    start: int = 0

    @property
    def terms(self) -> dict[Term, int]:
        return {t: factor for t, factor in self.pairs if not isinstance(t, Axis) or t.size > 1}

    @property
    def axes(self) -> frozenset[Axis]:
        return frozenset().union(*(term.axes for term, _ in self.pairs))

    def bounds(self) -> tuple[int, int]:
        ends = [sorted((term.lowest * n, term.highest * n)) for term, n in self.pairs]
        return self.start + sum(low for low, _ in ends), self.start + sum(high for _, high in ends)


def combined(parts: Iterable[tuple[Index | Term, int]], start: int = 0) -> Index:
    """A sum of multiples. A quotient and its remainder that make a whole become that again."""
    factors: dict[Term, int] = {}
    for part, multiple in parts:
        index = part if isinstance(part, Index) else Index(((part, 1),))
        start += index.start * multiple
        for term, factor in index.pairs:
            factors[term] = factors.get(term, 0) + factor * multiple
    for term, factor in factors.items():
        if isinstance(term, Division) and factor and not term.is_quotient:
            if factors.get(term.twin) == factor * term.divisor:
                others = [pair for pair in factors.items() if pair[0] not in (term, term.twin)]
                return combined([*others, (term.index, factor)], start)
    pairs = sorted((pair for pair in factors.items() if pair[1]), key=lambda pair: pair[0].number)
    return Index(tuple(pairs), start)


def flattened(parts: Sequence[Index | Term], sizes: Sequence[int]) -> Index:
    return combined((part, math.prod(sizes[k + 1 :])) for k, part in enumerate(parts))


def counted(axes: Sequence[Axis]) -> Index:
    """The number of each point of these axes."""
    leaves = [leaf for axis in axes for leaf in axis.leaves()]
    return flattened(leaves, [leaf.size for leaf in leaves])


def live(axes: Iterable[Axis]) -> list[Axis]:
    return sorted((axis for axis in axes if axis.size > 1), key=lambda axis: axis.number)


def size_of(axes: Iterable[Axis]) -> int:
    return math.prod(axis.size for axis in axes)


def is_one_to_one(indices: Sequence[Index]) -> bool:
    """Whether no two points of their axes have the same position."""
    terms = [term for index in indices for term in index.terms]
    if len(set(terms)) < len(terms) or not all(isinstance(term, Axis) for term in terms):
        return False
    steps = (sorted((abs(n), t.highest + 1) for t, n in each.terms.items()) for each in indices)
    return all(a * size <= b for own in steps for (a, size), (b, _) in itertools.pairwise(own))


class AxisWasSplit(Exception):
    """Positions that were made before it are out of date."""


class Divider:
    """Equal divisions give the same terms."""

    def __init__(self) -> None:
        self._known: dict[tuple[Index, int], Division] = {}

    def divide(self, index: Index, divisor: int) -> tuple[Index, Index]:
        whole, start = divmod(index.start, divisor)
        high = [(term, factor // divisor) for term, factor in index.pairs if not factor % divisor]
        low = Index(tuple(pair for pair in index.pairs if pair[1] % divisor), start)
        first, last = (each // divisor for each in low.bounds())
        if first == last:
            return combined(high, whole + first), low._replace(start=start - first * divisor)
        for term, factor in low.pairs:
            inner, rest = divmod(divisor, abs(factor))
            if isinstance(term, Axis) and not rest and term.size > inner and not term.size % inner:
                term.parts = Axis(term.size // inner), Axis(inner)
                raise AxisWasSplit
        if (low, divisor) not in self._known:
            quotient, remainder = Division(low, divisor, True), Division(low, divisor, False)
            quotient.twin, remainder.twin = remainder, quotient
            self._known[low, divisor] = quotient
        quotient = self._known[low, divisor]
        return combined([*high, (quotient, 1)], whole), combined([(quotient.twin, 1)])

    def unflattened(self, index: Index, sizes: Sequence[int]) -> list[Index]:
        parts = [Index()] * len(sizes)
        axes = [axis for axis, size in enumerate(sizes) if size > 1]
        for axis in reversed(axes):
            index, parts[axis] = (
                self.divide(index, sizes[axis]) if axis != axes[0] else (index, index)
            )
        return parts

    def reshaped(
        self, indices: Sequence[Index], old: Sequence[int], new: Sequence[int]
    ) -> list[Index]:
        """The same element in another shape. Only the axes that must be are flattened together."""
        result, first, last = list[Index](), 0, 0
        while len(result) < len(new):
            end = len(result) + 1
            while (have := math.prod(old[first:last])) != (
                need := math.prod(new[len(result) : end])
            ):
                last, end = (last + 1, end) if have < need else (last, end + 1)
            flat = flattened(indices[first:last], old[first:last])
            result += self.unflattened(flat, new[len(result) : end])
            first = last
        return result
