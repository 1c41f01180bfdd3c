"""Decides which tiles products read from shared memory, and how those lie there."""

from __future__ import annotations

import math
from collections.abc import Mapping

from lanewise.dialects import tile
from lanewise.frontend.values import Tile
from lanewise.ir import Op, Value
from lanewise.language.tiles.memory import window_of
from lanewise.tiling.layouts import dense_axis
from lanewise.tiling.panels import PanelShape, panel_shape
from lanewise.tiling.units import GROUP_ROWS, Product


def operand_buffers(products: Mapping[Op, Product]) -> dict[Value, PanelShape]:
    """The tiles that products read from shared memory. A warp reads all loaded ones from there."""
    covers: dict[Value, list[int]] = {}
    pieces: dict[Value, list[int]] = {}
    required: dict[Value, int] = {}
    for op, product in products.items():
        for side, (source, transposed, layout) in enumerate(product.operands):
            if layout is not None and source.op is not None and source.op.kind is tile.TRANSPOSE:
                source, transposed = source.op.operands[0], True
            if layout is not None and not (source.op and source.op.kind is tile.LOAD):
                continue
            shape, outer = Tile(source).shape, side ^ transposed
            cover = covers.setdefault(source, list(shape))
            cover[outer] = max(cover[outer], product.extent(side))
            if product.unit == "warpgroup":
                piece = pieces.setdefault(source, [0, 0])
                piece[outer] = math.gcd(piece[outer], product.chunk if side else GROUP_ROWS)
                piece[1 - outer] = math.gcd(piece[1 - outer], shape[1 - outer])
                if Tile(op.operands[0]).dtype.itemsize != 2:
                    required[source] = 1 - outer
    dense = {value: required.get(value, natural_axis(value)) for value in covers}
    return {
        value: panel_shape(Tile(value).dtype, axis, covers[value], pieces.get(value, [0, 0])[axis])
        for value, axis in dense.items()
    }


def natural_axis(value: Value) -> int:
    is_load = value.op is not None and value.op.kind is tile.LOAD
    return 0 if is_load and value.op and dense_axis(window_of(value.op).array) == 0 else 1
