"""A square matrix instruction as data: what it multiplies, and which lane holds which element.

The first `size` lanes of a warp each hold part of one row of A, one column of B and one column of
the sum. The next `size` lanes hold the next run of the same rows and columns, and so on.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from lanewise.layout.tiles import COPIES, Digit, TileLayout, digits


class MatrixInstruction(NamedTuple):
    """It adds the product of `size` x `depth` and `depth` x `size` elements to a sum."""

    name: str
    feature: str
    size: int
    depth: int
    inputs: tuple[str, ...]  # Each operand may have any of these types.
    sum: str
    lanes: int
    operand_run: int  # Neighbours along K in one lane. With all of K, other lanes hold copies.
    sum_run: int  # Neighbours in a column of the sum that are in one lane.
    rough: bool = False  # Whether it cuts its operands short.

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.size, self.size, self.depth

    @property
    def groups(self) -> int:
        """How many lanes share out a row of A."""
        return 1 if self.operand_run == self.depth else self.lanes // self.size

    def _along_depth(self, axis: int, run: int) -> list[Digit]:
        return digits(self.lanes // self.size, axis if self.groups > 1 else COPIES, run)

    def layout(self, role: str) -> TileLayout:
        """That of "a", "b" or "c". Its positions are in the order of the registers."""
        across = digits(self.size, int(role != "a"), 1)
        if role == "c":
            along = digits(self.lanes // self.size, 0, self.sum_run)
        else:
            along = self._along_depth(int(role == "a"), self.operand_run)
        rows, columns = (self.depth if role == each else self.size for each in "ba")
        return TileLayout((rows, columns), (*across, *along))

    def turned_lanes(self, role: str, run: int, columns: int) -> tuple[Digit, ...]:
        """The lanes of a product that is made as its transpose, with the operands swapped.

        A lane then holds runs of a row of the sum, which can be stored or multiplied again as they
        are. A sum takes K in any order, so the `run` of both operands is free. Where the `columns`
        do not fill an instruction, they are repeated.
        """
        others, across = self.lanes // self.size, digits(self.size, int(role == "b"), 1)
        sum_run = self.sum_run
        if self.groups == 1:  # Lanes would have every other column of the sum, so B's are dealt.
            sum_run = self.size // others
            across = (
                [*digits(others, 1, sum_run), *digits(sum_run, 1, 1)] if role == "b" else across
            )
        along = (
            digits(others, 1, sum_run) if role == "c" else self._along_depth(int(role == "a"), run)
        )
        width = math.gcd(columns, self.size)
        return tuple(
            Digit(d.size) if role != "a" and d.axis == 1 and d.stride >= width else d
            for d in (*across, *along)
        )

    @property
    def turned_columns(self) -> tuple[int, ...]:
        """The column of each of lane 0's sums, in such a product."""
        return TileLayout(self.shape[:2], self.turned_lanes("c", 1, self.size)).steps(1)
