"""Writes loads and stores. An access is a window of an array wherever it can be."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from typing import NamedTuple

from lanewise.fusion.planning.expressions import Access, Guard, Store
from lanewise.fusion.planning.indices import Axis, Division, Index, Term
from lanewise.fusion.strategies.schedule import phase
from lanewise.fusion.writing.positions import Positions, Writer, broadcast
from lanewise.fusion.writing.source import Region, Source, Space, Value, spelt
from lanewise.language.scalars import cdiv


class _Window(NamedTuple):
    array: str
    start: list[str]
    shape: tuple[int, ...]
    mask: str = ""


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
        first, last = cdiv(ends[0], abs(factor)), ends[1] // abs(factor)
        boxes[axis] = range(max(old.start, first), min(old.stop, last + 1))
    return boxes if all(boxes.values()) else None


class Memory:
    """`value` writes an expression. With `vectors`, it pays to say what an array is aligned to."""

    def __init__(self, source: Source, positions: Positions, value: Writer, vectors: bool) -> None:
        self._source, self._positions, self._value = source, positions, value
        self._vectors = vectors

    def _array(self, region: Region) -> str:
        source, size = self._source, region.buffer.node.dtype.itemsize
        is_new, name = region not in source.arguments.values(), source.argument(region, region)
        outer = (stride for stride in region.strides if stride != size)
        alignment = math.gcd(region.buffer.alignment, region.offset, *outer)
        has_rows = region.strides.count(size) == 1 and 1 not in region.shape
        if is_new and self._vectors and size < alignment < 16 and has_rows:
            source.line(f"{name} = library.aligned({name}, {alignment})", first=True)
        return name

    def _realigned(self, access: Access, space: Space) -> _Window | None:
        """The row, from the multiple of 16 bytes before it."""
        source, side, buffer = self._source, space.sides[-1], access.buffer
        if not side.shift or phase(access, side.axes[0], side.shift.run) != side.shift.phase:
            return None
        size, run, terms = buffer.node.dtype.itemsize, side.shift.run, access.address.terms
        pairs = tuple(
            (term, step // size) for term, step in terms.items() if term is not side.axes[0]
        )
        row = self._positions.position(Index(pairs, access.address.start // size), space).text
        first = source.variable(f"max({row}, 0) // {run} * {run}")
        beyond = f"{first} + {side.shift.variable} + {source.size(side.axes)}"
        array = self._array(Region(buffer, 0, (buffer.highest // size + 1,), (size,)))
        mask = f"{self._positions.after_shift(space, 1)}.reshape({side.size})"
        return _Window(f"{array}[{first} : {beyond}]", [side.start], (side.size,), f", mask={mask}")

    def _window(self, access: Access, space: Space) -> _Window | None:
        if window := self._realigned(access, space):
            return window
        terms, boxes, source = dict(access.address.terms), _boxes(access.guards), self._source
        if boxes is None or any(isinstance(term, Division) for term in terms):
            return None
        terms |= {axis: 0 for axis in boxes if axis not in terms}
        fixed = [term for term in terms if not self._positions.shape([term], space)]
        indexed = [term for term in fixed if term not in boxes]
        # For each axis of the array: its terms, where the tile starts, and the tile's size.
        axes: list[tuple[list[Term], str, int]] = [
            ([term], self._positions.term(term, space), 1)
            for term in sorted(fixed, key=lambda t: t in boxes)
        ]
        for side in space.sides:
            if any(axis in terms for axis in side.axes):
                pairs = itertools.pairwise(side.axes)
                nested = all(terms.get(a, 0) == terms.get(b, 0) * b.size for a, b in pairs)
                if not nested or (len(side.axes) > 1 and boxes.keys() & set(side.axes)):
                    return None
                axes.append((list(side.axes), side.first, side.size))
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
        index = self._positions.position(
            Index(pairs, (address.start - buffer.lowest) // unit), space
        )
        array = self._array(Region(buffer, buffer.lowest, (count,), (unit,)))
        return array, index, self._positions.inside(address.axes, space, access.guards)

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
        start = ", ".join(window.start)
        text = f"tile.load({window.array}, ({start},), {window.shape}{otherwise}{window.mask})"
        return Value(
            source.variable(text + f".reshape{shape}" * (shape != window.shape)), shape, dtype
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
            source.line(
                f"tile.store({window.array}, ({', '.join(window.start)},), {text}{window.mask})"
            )
            return
        array, index, _ = self._flat(access, space)
        wanted = " & ".join([self._positions.inside(store.axes, space).text, *masks])
        function = "atomic_max" if store.keeps_largest else "scatter"
        source.line(f"tile.{function}({array}, {index.text}, {value.text}, mask={wanted})")


def _shape_of_window(access: Access, space: Space) -> tuple[int, ...]:
    indices = access.address, *(index for index, _ in access.guards)
    return space.shape_along({t for each in indices for t in each.terms if isinstance(t, Axis)})
