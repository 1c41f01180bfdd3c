"""TileAndFuse takes products of matrices, with what makes their operands and uses their result.

Tiles are chosen by a model of the time: how many waves of blocks there are, and how well a tile
of that shape keeps the matrix units busy.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from lanewise.frontend import dtypes
from lanewise.frontend.dtypes import DType
from lanewise.fusion.planning.expressions import Dispatch, Expression, Op, in_order, weight
from lanewise.fusion.planning.indices import Axis, live, size_of
from lanewise.fusion.strategies.schedule import (
    Schedule,
    covering,
    innermost,
    largest,
    numbers,
    width_for,
)
from lanewise.language.scalars import cdiv
from lanewise.language.tiles.products import multiplies
from lanewise.targets import Target

# Each shape of tile, and the share of the matrix units' speed that it reaches.
_FOR_WARPGROUPS = {
    (128, 256): 1.0,
    (128, 192): 0.96,
    (192, 192): 0.92,
    (128, 128): 0.88,
    (128, 64): 0.6,
    (64, 64): 0.4,
    (32, 32): 0.15,
}
_FOR_WARPS = {(128, 128): 1.0, (128, 64): 0.85, (64, 64): 0.7}
_FOR_THREADS = {(64, 64): 1.0, (32, 32): 0.5}
_FOR_A_CPU = {(384, 256): 1.0, (192, 256): 0.9, (96, 128): 0.7, (48, 64): 0.5}
_SKINNY, _WIDEST_ROW, _SHALLOW, _MANY_ROWS = 32, 256, 256, 4096
_LONGEST_EPILOGUE, _LEAST_SPLIT_DEPTH = 64, 96
_LEAST_STEPS, _MOST_PARTS = 4, 64
_SUMS_OF_A_WARP = 256  # The least that keep its lanes busy.
# The costs in the model of time, as measured for 16-bit operands on an H100.
_STEPS_TO_STORE, _STEPS_TO_JOIN, _WAIT_TO_JOIN, _PRODUCTS_FOR_A_BYTE = 2, 5, 200_000, 300


def operand_type(product: Expression) -> DType:
    return (
        product.operands[1].node.dtype
        if product.op is Op.ATTEND
        else product.node.operands[0].dtype
    )


def precision_for(products: Sequence[Expression], target: Target) -> str:
    """Short sums are left alone, since plain arithmetic is then the more accurate."""
    fits = (
        operand_type(each) is dtypes.FLOAT32 and size_of(each.detail.axes) >= _LEAST_SPLIT_DEPTH
        for each in products
    )
    exact, rough = (multiplies(target, dtypes.FLOAT32, dtypes.FLOAT32, r) for r in (False, True))
    return "split" if all(fits) and rough and not exact else "full"


def _sides(products: Sequence[Expression]) -> list[set[Axis]]:
    """The axes that only the left operands have, and those that only the right ones have."""
    sides: list[set[Axis]] = []
    for each in products:
        left, right = (operand.axes for operand in each.operands)
        own = [set(live(each.detail.kept - other)) for other in (right, left)]
        # An operand that is constant or broadcast lacks an axis, and takes those that both lack.
        spare = own[0] & own[1]
        own[0 if own[1] == spare else 1] -= spare
        orders = ([a & b for a, b in zip(sides or own, o, strict=True)] for o in (own, own[::-1]))
        sides = max(orders, key=lambda order: size_of(order[0] | order[1]))
    return sides


def _is_made(operand: Expression) -> bool:
    return operand.op is not Op.LOAD


def _to_turn(product: Expression, sides: list[set[Axis]]) -> set[Axis] | None:
    """A processor needs dense columns. If the larger side lacks them, the smaller had better."""
    small, large = sorted(sides, key=size_of)
    loads = (e for e in in_order(product.operands) if e.op is Op.LOAD and e.axes & large)
    is_turned = any(each.detail.dense_axis() in product.detail.axes for each in loads)
    return small if is_turned and 4 * size_of(small) <= size_of(large) else None


def schedule(dispatch: Dispatch, target: Target) -> Schedule | str:
    products = dispatch.of(Op.DOT)
    if dispatch.of(Op.ATTEND):
        return "a softmax stands between its products"
    if not products:
        return "there is no product of matrices"
    if dispatch.of(Op.SCAN):
        return "a scan follows the product"
    after = in_order((e for each in dispatch.stores for e in each.needs), lambda e: e in products)
    work = sum(weight(each.detail.body) for each in after if each.op is Op.MAP)
    if target.register_bytes and work > _LONGEST_EPILOGUE and dispatch.inner:
        return "the work after the product would keep the matrix units waiting"
    sides, stored = _sides(products), largest(each.access for each in dispatch.stores)[0]
    if not all(sides):
        return "its products have no rows, or no columns, in common"
    if dispatch.columns:
        return _with_reduction(dispatch, target, sides)
    if any(live(each.detail.kept) != dispatch.axes for each in products):
        return "each element of the product would be worked out more than once"
    made = [each for each in products[0].operands if _is_made(each)]
    # What is made goes on the left, in registers. Otherwise the result's dense axis goes last.
    # With a short sum, though, storing the result takes most of the time.
    is_long = size_of(products[0].detail.axes) > _SHALLOW // 2
    is_wide = size_of(min(sides, key=size_of)) > _SKINNY
    if len(made) == 1 and target.register_bytes and is_wide and is_long:
        sides = sides[:: -1 if made[0].axes & sides[1] else 1]
    elif not target.register_bytes and is_long and (turned := _to_turn(products[0], sides)):
        sides = sides[:: -1 if turned is sides[0] else 1]
    elif stored.dense_axis() in sides[0]:
        sides.reverse()
    rows, columns = (innermost(side, stored, 96) for side in sides)
    return _tiled(dispatch, target, rows, columns)


def _with_reduction(dispatch: Dispatch, target: Target, sides: list[set[Axis]]) -> Schedule | str:
    columns, products = dispatch.columns, dispatch.of(Op.DOT)
    sides = sides[:: -1 if set(columns) <= sides[0] else 1]
    everything = {*dispatch.axes, *columns}
    if set(columns) - sides[1] or any(set(live(p.detail.kept)) != everything for p in products):
        return "what is reduced is not a row of the product"
    rows, count = innermost(sides[0], dispatch.stores[0].access, 96), size_of(dispatch.rows)
    is_chain = dispatch.is_chain
    dtype, precision = operand_type(products[0]), precision_for(products, target)
    on_warpgroups = dtype.itemsize == 2 and target.has("wgmma_f16") and len(products) == 1
    height = min(128 if on_warpgroups or precision == "split" else 64, covering(size_of(rows), 16))
    depth, axes = _depth(products, target), numbers(dispatch, rows, columns)
    if size_of(columns) <= _WIDEST_ROW // len(products) // max(dtype.itemsize // 4, 1):
        width = width_for(size_of(columns), 16)
        height = height if on_warpgroups or width <= 64 else min(height, 64)
        return Schedule(
            (height, width),
            axes,
            min(depth, 32 if dtype.itemsize > 2 else 64),
            True,
            precision=precision,
        )
    if is_chain and (count < _MANY_ROWS or size_of(products[0].detail.axes) > _SHALLOW):
        return "its rows are too long to hold, and would have to be multiplied again"
    width = 128 if (height == 128 and len(products) == 1) or not target.register_bytes else 64
    wanted = cdiv(target.processors, cdiv(count, height))
    parts = 1 if is_chain else max(min(wanted, cdiv(size_of(columns), width) // 2), 1)
    return Schedule((height, width), axes, depth, parts=parts, precision=precision)


def _depth(products: Sequence[Expression], target: Target) -> int:
    if not target.register_bytes:
        return covering(max(size_of(each.detail.axes) for each in products), 16, 256)
    size = max(operand_type(each).itemsize for each in products)
    is_deep = target.has("wgmma_f16") or target.matrix_instructions
    return max((128 if is_deep else 64) // size, 32 if target.has("wgmma_f16") else 16)


def _shapes(products: Sequence[Expression], target: Target) -> dict[tuple[int, int], float]:
    kinds = [operand_type(each) for each in products]
    if not target.register_bytes:
        return _FOR_A_CPU
    is_split = precision_for(products, target) == "split"
    if not is_split and any(
        each.itemsize > 4 or not multiplies(target, each, each) for each in kinds
    ):
        return _FOR_THREADS
    shapes = _FOR_WARPGROUPS if target.has("wgmma_f16") else _FOR_WARPS
    # Those that are summed in parts need a second set of registers.
    sets = len(products) + (is_split or any(each in dtypes.FLOAT8 for each in kinds))
    most = max(rows * columns for rows, columns in shapes) // sets
    return {
        shape: speed for shape, speed in shapes.items() if shape[0] * shape[1] <= max(most, 4096)
    }


def _tiled(dispatch: Dispatch, target: Target, rows: list[Axis], columns: list[Axis]) -> Schedule:
    products, sizes = dispatch.of(Op.DOT), (size_of(rows), size_of(columns))
    depth, length = _depth(products, target), size_of(products[0].detail.axes)
    batch, shapes = size_of(dispatch.axes) // math.prod(sizes), _shapes(products, target)
    precision, slots = precision_for(products, target), target.processors
    if target.register_bytes and min(sizes) <= _SKINNY:  # Memory limits it, so all must be loading.
        shapes, slots = {(64, 64): shapes[64, 64]}, 2 * slots
        depth *= 2 if target.has("wgmma_f16") and length > depth else 1
    if operand_type(products[0]).itemsize > 1:  # An instruction for bytes is deeper anyway.
        depth = min(depth, covering(max(size_of(each.detail.axes) for each in products), 16))
    steps = cdiv(length, depth)
    most_parts = steps // _LEAST_STEPS if len({each.detail.order for each in products}) == 1 else 1
    # Times count the elements of a tile that take one step at full speed.
    slowness = operand_type(products[0]).itemsize / 2 * (3 if precision == "split" else 1)
    streaming = dispatch.bytes() * _PRODUCTS_FOR_A_BYTE / (slots * depth * slowness)

    def plans(shape: tuple[int, int]) -> Iterator[tuple[float, int, tuple[int, ...]]]:
        tile = tuple(min(step, covering(size, 16)) for step, size in zip(shape, sizes, strict=True))
        count, area = batch * math.prod(map(cdiv, sizes, tile)), math.prod(shape)
        for parts in range(1, max(min(slots // count, most_parts, _MOST_PARTS), 1) + 1):
            waves = cdiv(count * parts, slots)
            busy = waves * (cdiv(steps, parts) / shapes[shape] + _STEPS_TO_STORE / slowness) * area
            joining = (parts * _STEPS_TO_JOIN * area + _WAIT_TO_JOIN) / slowness * (parts > 1)
            yield math.hypot(busy, streaming) + joining, parts, tile

    _, parts, tile = min(plan for shape in shapes for plan in plans(shape))
    if (
        precision == "split"
        and tile == (128, 128)
        and len(products) == 1
        and target.has("wgmma_f16")
    ):
        depth *= 2  # Each step has barriers.
    axes, warps = numbers(dispatch, rows, columns), None
    if target.register_bytes and math.prod(tile) < 4 * _SUMS_OF_A_WARP and batch >= 8 * slots:
        warps = (
            math.prod(tile) // _SUMS_OF_A_WARP
        )  # Other blocks hide the waiting, so they are small.
    return Schedule(tile, axes, depth, parts=parts, precision=precision, warps=warps)
