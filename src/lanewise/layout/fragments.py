"""How the lanes of a warp hold a matrix, as a chip's matrix instructions want it.

The usual layout is that of mma.sync. A matrix is cut into pieces of 8 rows by 4 runs, where a run
is the elements that share a register. Lane 4g + t holds run t of row g of every piece. The right
operand of a product is held as its transpose would be. See "Matrix Fragments for mma.m16n8k16" in
the PTX ISA.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any

from lanewise.layout.instructions import MatrixInstruction
from lanewise.layout.tiles import Digit, TileLayout, digits

Position = tuple[int, int]
ROLES = ("a", "b", "c")


def run_length(role: str, itemsize: int) -> int:
    return 2 if role == "c" else max(4 // itemsize, 1)


class FragmentLayout:
    """Lane 0 holds the elements at `positions`, in runs that start at `origins`."""

    def __init__(self, role: str, shape: Position, lanes: tuple[Digit, ...], run: int) -> None:
        self.role, self.shape, self.run = role, shape, run
        self.lanes, self.run_axis = TileLayout(shape, lanes), 0 if role == "b" else 1
        # For the shape of one instruction, this is the order of its registers.
        self.origins = [
            self._oriented(row, start)
            for start in self.lanes.steps(self.run_axis)[::run]
            for row in self.lanes.steps(1 - self.run_axis)
        ]
        self.positions = [each for origin in self.origins for each in self.run_at(origin)]
        self.index = {position: number for number, position in enumerate(self.positions)}

    @property
    def by_instruction(self) -> list[Position]:
        """The origins, with those of each instruction's operand next to each other."""
        rows, axis = 8 if self.role == "b" else 16, self.run_axis
        return sorted(
            self.origins, key=lambda at: (at[axis] // (8 * self.run), at[1 - axis] // rows)
        )

    def _oriented(self, across: Any, along: Any) -> tuple[Any, Any]:
        return (across, along) if self.run_axis else (along, across)

    def run_at(self, origin: Position) -> list[Position]:
        steps = (self._oriented(0, step) for step in range(self.run))
        return [(origin[0] + down, origin[1] + right) for down, right in steps]

    def lane_offset(self, lane: Any) -> tuple[Any, Any]:
        """What to add to lane 0's positions to get those of `lane`."""
        return self.lanes.offset(lane, 0), self.lanes.offset(lane, 1)

    def __repr__(self) -> str:
        return f"{self.role}{list(self.shape)}"


_layout = cache(FragmentLayout)


def usual_lanes(role: str, run: int) -> tuple[Digit, ...]:
    axis = 0 if role == "b" else 1
    return *digits(4, axis, run), *digits(8, 1 - axis, 1)


def layout_of(
    role: str, shape: Position, itemsize: int, instruction: MatrixInstruction | None = None
) -> FragmentLayout:
    """The usual one, or that for a chip whose matrix instructions are like `instruction`."""
    run = run_length(role, itemsize)
    if instruction is None:
        return _layout(role, shape, usual_lanes(role, run), run)
    depth = granule("a", itemsize)[1]
    lanes = instruction.turned_lanes(role, depth // instruction.groups, shape[1])
    own = math.gcd(TileLayout(shape, lanes).run(1), run) if role == "c" else run
    return _layout(role, shape, lanes, own)


def granule(role: str, itemsize: int) -> Position:
    """Every fragment is made of these, which is the shape of one operand of mma.sync."""
    depth = 8 * run_length("a", itemsize)
    return {"a": (16, depth), "b": (depth, 8), "c": (16, 8)}[role]
