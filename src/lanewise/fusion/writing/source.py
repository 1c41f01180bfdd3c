"""The text of a kernel, and the arguments that it takes.

Every size, stride and offset is an argument, and so is every number that is not special. Two
dispatches that differ only in those have the same text, and share a kernel.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from lanewise.diagnostics import Location
from lanewise.frontend.dtypes import FLOAT32, DType
from lanewise.fusion.graph import Number
from lanewise.fusion.planning.expressions import Buffer
from lanewise.fusion.planning.indices import Axis, Index, size_of


class Region(NamedTuple):
    """An array argument: part of a buffer. The offset and the strides are in bytes."""

    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class Workspace(NamedTuple):
    """An array argument that is the kernel's own."""

    shape: tuple[int, ...]
    dtype: DType
    zeroed: bool = False


class Value(NamedTuple):
    """A variable or a constant. With no shape it is a number, and with no dtype a Python one."""

    text: str
    shape: tuple[int, ...]
    dtype: DType | None


class Shift(NamedTuple):
    """How far before its row a realigned tile starts. The accesses of that `phase` gain by it."""

    variable: str
    phase: Index
    run: int


class Side(NamedTuple):
    """One axis of a tile. It runs through these axes of the dispatch, the last one fastest."""

    axes: tuple[Axis, ...]
    start: str
    size: int
    shift: Shift | None = None  # It has not been taken from `start`.

    @property
    def first(self) -> str:
        return f"({self.start} - {self.shift.variable})" if self.shift else self.start


class Space(NamedTuple):
    """Where the code stands: the axes that its tile runs along, and the positions on the others."""

    sides: tuple[Side, ...]
    fixed: tuple[tuple[Axis, str], ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(side.size for side in self.sides)

    def side_of(self, axis: Axis) -> int | None:
        return next((k for k, side in enumerate(self.sides) if axis in side.axes), None)

    def shape_along(self, axes: frozenset[Axis] | set[Axis]) -> tuple[int, ...]:
        return tuple(1 if axes.isdisjoint(side.axes) else side.size for side in self.sides)

    def with_side(self, position: int, side: Side) -> Space:
        return self._replace(sides=(*self.sides[:position], side, *self.sides[position + 1 :]))

    def with_fixed(self, positions: dict[Axis, str]) -> Space:
        return self._replace(fixed=tuple((dict(self.fixed) | positions).items()))

    def seen_by(self, axes: frozenset[Axis]) -> Hashable:
        """All of it that matters to what depends only on `axes`."""
        sides = tuple(None if axes.isdisjoint(side.axes) else side for side in self.sides)
        return sides, tuple(pair for pair in self.fixed if pair[0] in axes)


def working(dtype: DType) -> DType:
    """The type in which values of this type are worked out."""
    return FLOAT32 if dtype.narrow_float else dtype


def spelt(value: Any) -> str:
    return repr(value) if math.isfinite(abs(value)) else f"{'-' * (value < 0)}np.inf"


class Source:
    """With `lineinfo`, the text says which line of the user's each of its own comes from."""

    def __init__(self, lineinfo: bool = False) -> None:
        self.arguments: dict[str, Region | Workspace | Number] = {}
        self.objects: dict[str, Any] = {}  # Its globals: the user's functions and lines.
        self.known: ChainMap[Hashable, Any] = ChainMap()  # What has been written, and is in scope.
        self._names: dict[Hashable, str] = {}
        self._lines: list[str] = []
        self._depth, self._count = 1, 0
        self._lineinfo = lineinfo
        self._origin: Location | None = None

    def text(self) -> str:
        return "\n".join([f"def fused({', '.join(self.arguments)}):", *self._lines, ""])

    def line(self, text: str, first: bool = False) -> None:
        position, indent = (0, 1) if first else (len(self._lines), self._depth)
        mark = [f"library.at({self.object(self._origin)})"] if self._origin else []
        self._lines[position:position] = ["    " * indent + each for each in (*mark, text)]

    @contextmanager
    def at(self, location: Location | None) -> Iterator[None]:
        """What is written meanwhile comes from `location`, if that is known."""
        outer, self._origin = self._origin, (location or self._origin) if self._lineinfo else None
        yield
        self._origin = outer

    def name(self, prefix: str = "t") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def variable(self, expression: str) -> str:
        """One that is never assigned again. Equal expressions share it."""
        if expression not in self.known:
            self.known[expression] = name = self.name()
            self.line(f"{name} = {expression}")
        return str(self.known[expression])

    def changing(self, expression: str) -> str:
        self.line(f"{(name := self.name('c'))} = {expression}")
        return name

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self.line(f"{header}:")
        self._depth, self.known = self._depth + 1, self.known.new_child()
        yield
        self._depth, self.known = self._depth - 1, self.known.parents

    def argument(self, key: Hashable, item: Region | Workspace | Number) -> str:
        if key not in self._names:
            prefix = "n" if isinstance(item, Number) else "a"
            self._names[key] = f"{prefix}{len(self.arguments)}"
            self.arguments[self._names[key]] = item
        return self._names[key]

    def integer(self, key: Hashable, value: int) -> str:
        return self.argument(key, Number(value))

    def count(self, key: Hashable, value: int) -> str:
        """An integer from 1 up. Saying so lets the compiler drop signs and use 32 bits."""
        is_new, name = key not in self._names, self.integer(key, value)
        if is_new:
            bound = f"min({name}, 2**31 - 1)" if value < 2**31 else name
            self.line(f"{name} = max({bound}, 1)", first=True)
        return name

    def size(self, axes: Sequence[Axis]) -> str:
        return self.count(("size", *axes), size_of(axes)) if axes else "1"

    def object(self, item: Any) -> str:
        name = next((name for name, each in self.objects.items() if each is item), None)
        self.objects[name := name or f"g{len(self.objects)}"] = item
        return name

    def converted(self, value: Value, dtype: DType) -> Value:
        if value.dtype is dtype:
            return value
        return Value(self.variable(f"cast({value.text}, '{dtype}')"), value.shape, dtype)

    def spread(self, value: Value, shape: tuple[int, ...]) -> Value:
        """As a tile of this shape."""
        if value.shape == shape:
            return value
        return Value(
            self.variable(f"tile.full({shape}, {value.text}, '{value.dtype}')"), shape, value.dtype
        )

    def digits(self, number: str, counts: Sequence[str]) -> list[str]:
        """Those of `number`, the most significant first."""
        found = []
        for count in reversed(counts[1:]):
            found.append(self.variable(f"{number} % {count}"))
            number = self.variable(f"{number} // {count}")
        return [number, *reversed(found)][: len(counts)]
