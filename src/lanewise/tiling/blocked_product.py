"""The product of tiles in a processor's memory, a block of vector registers at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from lanewise.dialects import core, simd
from lanewise.frontend.context import current
from lanewise.frontend.values import Array
from lanewise.ir import Constant, Value
from lanewise.ir.types import Vector
from lanewise.language import indexing
from lanewise.tiling.team import repeat

_MOST_ROWS = 6


class Vectors(NamedTuple):
    """A processor's vector registers."""

    number: int
    bytes: int


def _blocks(size: int, step: int) -> Iterator[tuple[int, int, int]]:
    """As ranges: the whole blocks, and then a smaller one for what is left."""
    whole = size - size % step
    yield from ((0, whole, step),) * (whole > 0)
    yield from ((whole, size, size - whole),) * (whole < size)


def multiply(a: Array, b: Array, addend: Array | None, result: Array, vectors: Vectors) -> None:
    """result = a @ b + addend. All have one type, and all but `a` have dense rows."""
    build, dtype = current().build, result.dtype
    lanes = max(vectors.bytes // dtype.itemsize, 1)
    # Beside its sums, a block holds one row of `b`, one element of `a` and a product. It is at
    # least two registers wide if it can be, so that an element of `a` is used more than once.
    rows = max(min((vectors.number - 4) // 2, _MOST_ROWS), 1)
    registers = max((vectors.number - 2) // (rows + 1), 1)

    def address(array: Array, row: Any, column: Any) -> Value:
        return indexing.subscript(array, (row, column), trusted=True).pointer

    def load(array: Array, row: Any, column: Any, kind: Any) -> Value:
        return build(core.LOAD, address(array, row, column), to=kind, alignment=dtype.itemsize)

    def block(top: Any, height: int, left: Any, width: int) -> None:
        columns = [
            (left + k, Vector(dtype.part, min(lanes, width - k))) for k in range(0, width, lanes)
        ]
        cells = [(top + row, column, kind) for row in range(height) for column, kind in columns]

        def trip(depth: Any, *sums: Value) -> Sequence[Value]:
            rights = [load(b, depth, column, kind) for column, kind in columns]
            lefts = [load(a, top + row, depth, dtype.part) for row in range(height)]
            pairs = ((build(simd.SPLAT, x, to=y.type), y) for x in lefts for y in rights)
            return [
                build(core.ADD, old, build(core.MULTIPLY, *pair))
                for old, pair in zip(sums, pairs, strict=True)
            ]

        first = [load(addend, *cell) if addend else Constant(cell[2], 0) for cell in cells]
        for (row, column, _), total in zip(
            cells, repeat(0, a.shape[1], 1, trip, first), strict=True
        ):
            build.emit(core.STORE, [address(result, row, column), total], alignment=dtype.itemsize)

    def columns(left: Any, width: int) -> None:
        for first, last, height in _blocks(result.shape[0], rows):
            repeat(first, last, height, partial(block, height=height, left=left, width=width))

    for start, stop, width in _blocks(result.shape[1], registers * lanes):
        repeat(start, stop, width, partial(columns, width=width))
