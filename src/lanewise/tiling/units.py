"""Chooses the hardware for each product, the number of warps, and how they share a product."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container
from typing import NamedTuple

from lanewise.dialects import tile
from lanewise.frontend import dtypes
from lanewise.frontend.values import Tile
from lanewise.ir import Op, Value
from lanewise.language.nvidia import matrices
from lanewise.layout import tiles
from lanewise.layout.fragments import run_length
from lanewise.layout.tiles import TileLayout
from lanewise.targets import Target
from lanewise.tiling.flow import Flow
from lanewise.tiling.schedule import Schedule

WARP, WARPGROUP = 32, 128
GROUP_ROWS, _GROUP_COLUMNS = 64, 256  # Of one warpgroup instruction.
_PARTIAL_COLUMNS = 128
_SUMS_IN_A_WARP, _ELEMENTS_IN_A_WARP = 4096, 1024
_SUMS_IN_A_GROUP = 64 * 400
_LONGEST_RUN = 16


class Operand(NamedTuple):
    source: Value  # The tile that holds it, which is it or its transpose.
    transposed: bool
    layout: TileLayout | None  # With none, the product reads it from shared memory.


class Product(NamedTuple):
    unit: str  # A value of the option `matrix`.
    result: TileLayout
    operands: tuple[Operand, Operand]
    down: int = 1  # The warps along the rows.
    columns: int = 0  # Those of each warp.
    chunk: int = 0  # Those of one warpgroup instruction.
    in_parts: bool = False  # Whether the hardware's sums are too short to carry the whole.

    def extent(self, axis: int) -> int:
        """How many rows or columns it works out, phantoms included."""
        if self.unit == "scalar":
            return self.result.cover(axis)
        warps = math.prod(digit.size for digit in self.result.threads) // WARP
        step = warps // self.down * self.columns if axis else 16 * self.down
        return self.result.shape[axis] + -self.result.shape[axis] % step


def _source(value: Value) -> tuple[Value, bool]:
    if value.op is not None and value.op.kind is tile.TRANSPOSE:
        return value.op.operands[0], True
    return value, False


def _is_loaded(value: Value) -> bool:
    maker = _source(value)[0].op
    return maker is not None and maker.kind is tile.LOAD


def _is_unpacked(value: Value, depth: int = 8) -> bool:
    """Whether it is worked out from narrower elements, which want to be read in long runs."""
    if (op := value.op) is None or depth == 0 or op.kind not in (tile.MAP, *tile.VIEWS):
        return False
    sizes = [math.prod(Tile(each).shape) for each in tile.tiles_of(op)]
    spreads = op.kind is tile.MAP and 1 < math.prod(Tile(value).shape) / max(sizes, default=1) <= 32
    if spreads and Tile(op.operands[0]).dtype.kind in "iu":
        return True
    return any(_is_unpacked(each, depth - 1) for each in tile.tiles_of(op))


def best_unit(op: Op, target: Target, allowed: str | None) -> tuple[str, str]:
    left, rows = Tile(op.operands[0]).dtype, Tile(op.result).shape[0]
    if allowed == "scalar":
        return "scalar", "it was asked for"
    if left is dtypes.FLOAT32 and not op.attributes["rough"]:
        return "scalar", 'tensor cores would cut float32 short, which precision="tf32" allows'
    if not matrices.multiplies(left, target):
        return "scalar", f"the tensor cores of {target} do not take {left}"
    if allowed == "warp":
        return "warp", "it was asked for"
    if not target.has("wgmma_f16") or left.itemsize > 4:
        return "warp", f"mma.sync is the best that {target} has for {left}"
    if rows <= GROUP_ROWS - 16:
        return "warp", f"{rows} rows would leave much of a wgmma idle"
    return "warpgroup", "wgmma is the fastest"


def _words(value: Value) -> int:
    return math.prod(Tile(value).shape) * max(Tile(value).dtype.itemsize // 4, 1)


def _power_of_two(least: float, lowest: int, highest: int) -> int:
    return min(max(1 << (math.ceil(least) - 1).bit_length(), lowest), highest)


def choose_warps(
    flow: Flow, units: dict[Op, str], free: Container[Value], schedule: Schedule
) -> int:
    in_loop: Counter[Op | None] = Counter()  # The sums that are held at once.
    for op in units:
        in_loop[next(iter(flow.loops(op)), op)] += _words(op.result)
    sums = max(in_loop.values(), default=0)
    if by_groups := [op.result for op, unit in units.items() if unit == "warpgroup"]:
        slabs = max(-(-Tile(value).shape[0] // GROUP_ROWS) for value in by_groups)
        groups = slabs if slabs <= 3 else 2
        if sums > groups * _SUMS_IN_A_GROUP:
            groups = min(2 * groups, 4) if groups != 3 else 3
        return schedule.choose("warps", 4 * groups, "each warpgroup takes slabs of 64 rows")
    if units:
        few = "scalar" in units.values() and sums <= 4 * _SUMS_IN_A_WARP  # More warps hide latency.
        each = _SUMS_IN_A_WARP // (2 if few else 1)
        warps = _power_of_two(max(sums / each, 1), 4, 16)
        return schedule.choose("warps", warps, f"each has at most {each:,} sums, if it can")
    busy = (op for op in flow.tile_ops if not op.results or op.result not in free)
    held = (value for op in busy for value in (*op.results, *op.operands) if tile.is_tile(value))
    largest = max(map(_words, held), default=1)
    least = 4 if flow.has_thread_code else _power_of_two(largest / 256, 1, 4)
    share = largest / _ELEMENTS_IN_A_WARP  # Beyond four warps, reductions wait for more of them.
    warps = _power_of_two(max(min(share, 4), share / 2), least, 32)
    return schedule.choose("warps", warps, f"the largest tile has {largest:,} words")


def _split(rows: int, columns: int, parts: int, height: int, by_rows: bool) -> tuple[int, int]:
    """How many of `parts` lie along the rows, and the columns of each."""

    def share(down: int) -> tuple[int, int]:
        return -(-rows // (height * down)) * height, -(-columns // (8 * (parts // down))) * 8

    def cost(down: int) -> tuple[int, int]:
        return math.prod(share(down)), -down if by_rows else sum(share(down))

    best = min((down for down in range(parts, 0, -1) if parts % down == 0), key=cost)
    return best, share(best)[1]


def _chunk(columns: int, most: int, step: int) -> int:
    return max((n for n in range(step, most + 1, step) if columns % n == 0), default=0)


def _for_warpgroups(op: Op, warps: int) -> Product | None:
    if warps % 4:
        return None
    (a, b), shape = op.operands[:2], Tile(op.result).shape
    element = Tile(a).dtype
    groups, columns = _split(shape[0], shape[1], warps // 4, GROUP_ROWS, by_rows=True)
    columns += -columns % 16  # A row of a swizzled array takes at least 32 bytes.
    in_parts = element in dtypes.FLOAT8 and not op.attributes["rough"]
    chunk = _chunk(columns, _PARTIAL_COLUMNS if in_parts else _GROUP_COLUMNS, 16)
    spread = 4 * groups, warps // (4 * groups), columns
    in_registers = tiles.matrix("a", Tile(a).shape, run_length("a", element.itemsize), *spread)
    left = Operand(*_source(a), None) if _is_loaded(a) else Operand(a, False, in_registers)
    result = tiles.matrix("c", shape, 2, *spread)
    operands = left, Operand(*_source(b), None)
    return Product("warpgroup", result, operands, spread[0], columns, chunk, in_parts)


def _for_warps(op: Op, warps: int, by_rows: bool) -> Product:
    shape, (_, depth) = Tile(op.result).shape, Tile(op.operands[0]).shape
    down, columns = _split(shape[0], shape[1], warps, 16, by_rows)
    spread = down, warps // down, columns
    run = run_length("a", Tile(op.operands[0]).dtype.itemsize)
    if any(map(_is_unpacked, op.operands[:2])):
        run = max(run, math.gcd(depth // 4, _LONGEST_RUN))  # The sum takes K in any order.
    left, right = (
        Operand(value, False, tiles.matrix(role, Tile(value).shape, run, *spread))
        for role, value in zip("ab", op.operands, strict=False)
    )
    return Product("warp", tiles.matrix("c", shape, 2, *spread), (left, right), down, columns)


def _for_threads(op: Op, warps: int) -> Product:
    """Each thread has a patch that is nearly square, so that it reads as little as it can."""
    shape = Tile(op.result).shape
    run = math.gcd(shape[1], 4)
    spans, chosen = [1, run], []
    for size, _, _ in tiles.digits(warps * WARP):
        if roomy := [axis for axis in (1, 0) if spans[axis] < shape[axis]]:
            axis = max(roomy, key=lambda k: shape[k] / spans[k] * (run if k else 1))
            chosen.append(tiles.Digit(size, axis, spans[axis]))
            spans[axis] *= size
        else:
            chosen.append(tiles.Digit(size))
    left, right = (Operand(*_source(value), None) for value in op.operands[:2])
    return Product("scalar", TileLayout(shape, tuple(chosen)), (left, right))


def plan_products(
    flow: Flow, target: Target, schedule: Schedule, free: Container[Value]
) -> dict[Op, Product]:
    dots = [op for op in flow.tile_ops if op.kind is tile.DOT]
    best = {op: best_unit(op, target, schedule.overrides.matrix) for op in dots}
    warps = choose_warps(flow, {op: unit for op, (unit, _) in best.items()}, free, schedule)
    schedule.threads = WARP * warps
    # Whole rows in one warp need no exchange, either to be reduced or to be multiplied again.
    by_rows = len(dots) > 1 or any(op.kind is tile.REDUCE for op in flow.tile_ops)
    products, depth_axes = {}, dict[Value, int]()
    for op, (unit, reason) in best.items():
        product = _for_warpgroups(op, warps) if unit == "warpgroup" else None
        if product and Tile(op.operands[0]).dtype.itemsize != 2:
            for side, each in enumerate(product.operands):
                axis = (1 - side) ^ each.transposed
                if each.layout is None and depth_axes.setdefault(each.source, axis) != axis:
                    product, reason = None, "wgmma would need one tile in two orders"
        elif unit == "warpgroup" and not product:
            reason = "wgmma needs whole warpgroups of 4 warps"
        if unit == "scalar":
            product = _for_threads(op, warps)
        products[op] = product or _for_warps(op, warps, by_rows)
        schedule.note("matrix", products[op].unit, reason, op)
    return products
