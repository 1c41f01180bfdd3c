"""Decides which tiles products read from shared memory, and how those lie there."""

from __future__ import annotations

import math
from collections.abc import Mapping

from lanewise.dialects import tile
from lanewise.frontend.values import Tile
from lanewise.ir import Op, Value
from lanewise.language.tiles.memory import window_of
from lanewise.layout import swizzles
from lanewise.layout.tiles import COPIES, Digit, TileLayout, coalesced, digits
from lanewise.tiling.flow import Flow
from lanewise.tiling.layouts import VECTOR_BYTES, dense_axis, longest_run
from lanewise.tiling.panels import PanelShape, panel_shape
from lanewise.tiling.units import GROUP_ROWS, Product

_LEAST_GRAIN, _HELD_BYTES = 8, 256


def _is_better_held(loaded: Value, layout: TileLayout, flow: Flow) -> bool:
    """Whether a loop would read the same few registers' worth again in every trip."""
    assert loaded.op is not None
    is_outside = len(flow.loops(loaded.op)) < max(map(len, map(flow.loops, flow.users[loaded])))
    return is_outside and layout.registers * Tile(loaded).dtype.itemsize <= _HELD_BYTES


def operand_buffers(products: Mapping[Op, Product], flow: Flow) -> dict[Value, PanelShape]:
    """The tiles that products read from shared memory. Warps read most loaded ones from there."""
    covers: dict[Value, list[int]] = {}
    pieces: dict[Value, list[int]] = {}
    required: dict[Value, int] = {}
    readers: dict[Value, TileLayout] = {}  # With K last.
    for op, product in products.items():
        for side, (source, transposed, layout) in enumerate(product.operands):
            if layout is not None and source.op is not None and source.op.kind is tile.TRANSPOSE:
                source, transposed = source.op.operands[0], True
            if layout is not None and not (source.op and source.op.kind is tile.LOAD):
                continue
            shape, outer = Tile(source).shape, side ^ transposed
            along_depth = product.instruction and natural_axis(source) != outer
            if along_depth and layout and _is_better_held(source, layout, flow):
                continue
            cover = covers.setdefault(source, list(shape))
            cover[outer] = max(cover[outer], product.extent(side))
            if product.instruction and layout:
                # Lanes take runs along K, and no instruction turns them as it reads.
                required[source], readers[source] = 1 - outer, layout.transposed((side, 1 - side))
            if product.unit == "warpgroup":
                piece = pieces.setdefault(source, [0, 0])
                piece[outer] = math.gcd(piece[outer], product.chunk if side else GROUP_ROWS)
                piece[1 - outer] = math.gcd(piece[1 - outer], shape[1 - outer])
                if Tile(op.operands[0]).dtype.itemsize != 2:
                    required[source] = 1 - outer
    dense = {value: required.get(value, natural_axis(value)) for value in covers}
    shapes = {
        value: panel_shape(Tile(value).dtype, axis, covers[value], pieces.get(value, [0, 0])[axis])
        for value, axis in dense.items()
    }
    return shapes | {value: _for_lanes(value, shapes[value], readers[value]) for value in readers}


def _for_lanes(value: Value, shape: PanelShape, reader: TileLayout) -> PanelShape:
    size, natural = shape.dtype.itemsize, natural_axis(value)
    grain = min(max(reader.run(1) * size, _LEAST_GRAIN), VECTOR_BYTES)
    run = VECTOR_BYTES if Tile(value).shape[natural] * size >= 4 * VECTOR_BYTES else _LEAST_GRAIN
    turned = run // size * (natural != shape.dense)
    rows = [digit.stride for digit in reader.along(0)]
    return shape._replace(swizzle=swizzles.for_lanes(shape.sizes[2] * size, grain, rows, turned))


def filling_layout(load: Op, shape: PanelShape, threads: int) -> TileLayout:
    """One in which a tile is read from its array, and written to its panels, in long runs."""
    sizes, size = Tile(load.result).shape, shape.dtype.itemsize
    axis, run = natural_axis(load.result), longest_run(window_of(load).array)
    if axis == shape.dense or not shape.swizzle or run == 1:
        return coalesced(sizes, threads, axis, run)
    # A thread has a patch, which it turns in its registers.
    run, share = math.gcd(run, sizes[axis], shape.swizzle.turned), math.prod(sizes) // threads
    depth = 1 << max(share // run, 4 // size, 1).bit_length() - 1
    depth = math.gcd(depth, shape.swizzle.grain // size, sizes[1 - axis])
    # Four lanes read 64 bytes. The next ones fill a quarter of the banks, and then a cache line.
    lanes = [axis] * 2 + [1 - axis] * ((32 // size // depth).bit_length() - 1) + [axis]
    spans, chosen = {axis: run, 1 - axis: depth}, list[Digit]()
    for number, (count, _, _) in enumerate(digits(threads)):
        order = (*lanes[number : number + 1], 1 - axis, axis)
        best = next((each for each in order if spans[each] < sizes[each]), COPIES)
        chosen.append(Digit(count, best, spans.get(best, 0)))
        spans[best] = spans.get(best, 0) * count
    return TileLayout(sizes, tuple(chosen))


def natural_axis(value: Value) -> int:
    is_load = value.op is not None and value.op.kind is tile.LOAD
    return 0 if is_load and value.op and dense_axis(window_of(value.op).array) == 0 else 1
