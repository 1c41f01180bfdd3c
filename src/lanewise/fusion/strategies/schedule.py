"""A schedule, and the arithmetic that all strategies choose one with."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace

from lanewise.fusion.planning.expressions import Access, Dispatch
from lanewise.fusion.planning.indices import Axis, Index, combined, live, size_of

# With no more elements, the time is that of one thread's work, so each thread should have little.
TINY_JOB = 1 << 13
SMALL_JOB = 1 << 17  # With no more, a second kernel costs more than idle processors.
MOST_WASTE = 1.2
SHORT = 16  # Of an axis that cannot fill a processor's vectors.


@dataclass(frozen=True)
class Schedule:
    """How a dispatch becomes a tile kernel. Blocks share out every axis that it does not name."""

    tile: tuple[int, ...]
    # For each axis of the tile, those of the dispatch that it runs through, by their numbers.
    axes: tuple[tuple[int, ...], ...]
    depth: int = 0  # How far one step goes along the axis that a product sums.
    resident: bool = False  # Whether whole rows stay on the chip, and so are read once.
    cluster: int = 1  # The blocks that hold one row between them.
    realigned: bool = False  # Whether a tile starts before its row, at a multiple of 16 bytes.
    parts: int = 1  # The blocks that share one sum or scan. Any number above 1 has the same code.
    repeats: int = 1  # The tiles that a block takes along the last axis that is not named.
    precision: str = "full"  # "split" is float32 as three products on tensor cores.
    warps: int | None = None  # These two are options of `tile.kernel`.
    occupancy: int | None = None

    def for_lanes(self, warp_size: int) -> Schedule:
        """Strategies count warps of 32 lanes. Wider ones are fewer."""
        return replace(self, warps=self.warps and -(-self.warps * 32 // warp_size))

    def __str__(self) -> str:
        shown = (each for each in fields(self) if getattr(self, each.name) != each.default)
        return ", ".join(f"{each.name}={getattr(self, each.name)}" for each in shown)


def numbered(dispatch: Dispatch) -> list[Axis]:
    """The results' axes, then those that are reduced."""
    return [*dispatch.axes, *(axis for axis in dispatch.columns if axis not in dispatch.axes)]


def numbers(dispatch: Dispatch, *groups: Sequence[Axis]) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(map(numbered(dispatch).index, group)) for group in groups)


def trimmed(plain: Schedule, dispatch: Dispatch) -> Schedule:
    """A processor reads a tile in place only if it lies inside its array, so short axes are exact.

    Each such size is another kernel, which a tiny job is not worth.
    """
    axes = numbered(dispatch)
    if size_of(axes) <= TINY_JOB:
        return plain
    sizes = (size_of(axes[k] for k in group) for group in plain.axes)
    pairs = zip(plain.tile, sizes, strict=True)
    return replace(plain, tile=tuple(min(t, size) if size < SHORT else t for t, size in pairs))


def covering(size: int, least: int = 1, most: int = 1 << 30) -> int:
    """The first power of two that covers `size`, within these bounds."""
    return min(max(1 << (size - 1).bit_length(), least), most)


def waste(size: int, width: int) -> float:
    """What tiles of this width cover, as a multiple of `size`."""
    return (size + -size % width) / size


def width_for(size: int, least: int = 1) -> int:
    """A power of two, or three quarters of one. So few widths serve all sizes."""
    power = covering(size, least)
    return power * 3 // 4 if power >= 128 and 4 * size <= 3 * power else power


def largest(accesses: Iterable[Access]) -> list[Access]:
    """The most bytes first."""
    return sorted(
        accesses, key=lambda each: -size_of(each.address.axes) * each.buffer.node.dtype.itemsize
    )


def alignment_of(access: Access) -> int:
    """What the address of each row is a multiple of."""
    size = access.buffer.node.dtype.itemsize
    steps = (step for step in access.address.terms.values() if step != size)
    return math.gcd(access.buffer.alignment, access.address.start, *steps)


def phase(access: Access, column: Axis, run: int) -> Index | None:
    """Where a dense row starts within a `run` of elements, give or take whole runs."""
    buffer, terms, size = access.buffer, access.address.terms, access.buffer.node.dtype.itemsize
    is_plain = not (access.guards or buffer.lowest) and all(isinstance(t, Axis) for t in terms)
    is_aligned = buffer.alignment == 16 and math.gcd(size, *buffer.strides) == size
    if not (is_plain and is_aligned and terms.get(column) == size and min(terms.values()) > 0):
        return None
    steps = ((term, step // size % run) for term, step in terms.items() if term is not column)
    return combined(steps, access.address.start // size % run)


def run_along(dispatch: Dispatch) -> tuple[Access, int]:
    """The largest access along the rows, and the elements in 16 bytes of the narrowest."""
    wide = [each for each in dispatch.accesses if each.address.axes & set(dispatch.columns)]
    wide = largest(wide or dispatch.accesses)
    return wide[0], max(16 // each.buffer.node.dtype.itemsize for each in wide)


def innermost(axes: Iterable[Axis], access: Access, least: int) -> list[Axis]:
    """The axes for one axis of a tile: the densest in `access`, and more if it is short."""
    order = sorted(live(axes), key=lambda axis: (not access.stride(axis), access.stride(axis)))
    count = next((k for k in range(1, len(order)) if size_of(order[:k]) >= least), len(order))
    return order[:count][::-1]
