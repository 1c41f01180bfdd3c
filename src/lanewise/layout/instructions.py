"""A square matrix instruction as data: what it multiplies, and which lane holds which element.

The first `size` lanes of a warp each hold part of one row of A, one column of B and one column of
the sum. The next `size` lanes hold the next run of the same rows and columns, and so on.
"""

from __future__ import annotations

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

    def along_depth(self, axis: int, run: int) -> list[Digit]:
        """The high digits of a lane's number, if it holds runs of this length along K."""
        has_all = self.operand_run == self.depth
        return digits(self.lanes // self.size, COPIES if has_all else axis, run)

    def layout(self, role: str) -> TileLayout:
        """That of "a", "b" or "c". Its positions are in the order of the registers."""
        across = digits(self.size, int(role != "a"), 1)
        if role == "c":
            along = digits(self.lanes // self.size, 0, self.sum_run)
        else:
            along = self.along_depth(int(role == "a"), self.operand_run)
        rows, columns = (self.depth if role == each else self.size for each in "ba")
        return TileLayout((rows, columns), (*across, *along))
