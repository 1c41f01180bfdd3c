"""Writes the loop that goes through some axes, a tile at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from lanewise.fusion.planning.indices import Axis, size_of
from lanewise.fusion.writing.source import Shift, Side, Source, Space
from lanewise.language.scalars import cdiv


class Share(NamedTuple):
    """A block's place among those that share one sum. Each of the first three is a variable."""

    group: str  # The number of that sum.
    part: str
    parts: str
    groups: int
    part_count: int


class Sweep(NamedTuple):
    """The tile takes `size` points of the `tiled` axes at once. The rest go one by one."""

    axes: Sequence[Axis]
    tiled: tuple[Axis, ...] = ()
    size: int = 1
    shift: Shift | None = None

    @property
    def trips(self) -> int:
        length = size_of(self.tiled) + (self.shift.run - 1 if self.shift else 0)
        return size_of(self.axes) // size_of(self.tiled) * int(cdiv(length, self.size))

    @contextmanager
    def loop(
        self, source: Source, share: Share | None = None
    ) -> Iterator[tuple[Side, dict[Axis, str]]]:
        """Gives the tile's side, and the positions along the other axes."""
        key, trip = (*self.axes, self.size), source.name("k")
        bounds = trips = source.count(("trips", key), self.trips)
        if share is not None:
            each = source.count(("share", key), cdiv(self.trips, share.part_count))
            bounds = f"{share.part} * {each}, min({share.part} * {each} + {each}, {trips})"
        outer = [axis for axis in self.axes if axis not in self.tiled]
        counts = [source.size([axis]) for axis in outer]
        if self.tiled:
            counts.append(
                source.count(("steps", key), cdiv(size_of(self.tiled), self.size))
                if outer
                else trips
            )
        with source.block(f"for {trip} in range({bounds})"):
            digits = source.digits(trip, counts)
            start = source.variable(f"{digits[-1]} * {self.size}") if self.tiled else "0"
            yield (
                Side(self.tiled, start, self.size, self.shift),
                dict(zip(outer, digits, strict=False)),
            )

    @contextmanager
    def within(
        self, source: Source, space: Space, position: int | None, share: Share | None = None
    ) -> Iterator[Space]:
        """The loop, with the tile's side at `position` in `space`."""
        with self.loop(source, share) as (side, fixed):
            inner = space.with_fixed(fixed)
            yield inner if position is None else inner.with_side(position, side)
