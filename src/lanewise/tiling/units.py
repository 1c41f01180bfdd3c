"""Chooses the hardware for each product, the number of warps, and how they share a product."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container
from typing import NamedTuple

from lanewise.dialects import tile
from lanewise.frontend import dtypes
from lanewise.frontend.dtypes import DType
from lanewise.frontend.values import Tile
from lanewise.ir import Op, Value
from lanewise.language import square_products
from lanewise.language.tiles.products import multiplies
from lanewise.layout import tiles
from lanewise.layout.fragments import run_length, usual_lanes
from lanewise.layout.instructions import MatrixInstruction
from lanewise.layout.tiles import Shape, TileLayout
from lanewise.targets import Target
from lanewise.tiling.flow import Flow
from lanewise.tiling.schedule import Schedule

WARP, WARPGROUP = 32, 128
GROUP_ROWS, _GROUP_COLUMNS = 64, 256  # Of one warpgroup instruction.
_PARTIAL_COLUMNS = 128
_SUMS_IN_A_WARP, _ELEMENTS_IN_A_WARP = 4096, 1024
_SUMS_IN_A_GROUP = 64 * 400
_HELD_IN_A_LANE = 180  # The sums, and the tiles that are loaded ahead.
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
    across: int = 1
    columns: int = 0  # Those of each warp.
    chunk: int = 0  # Those of one warpgroup instruction.
    in_parts: bool = False  # Whether the hardware's sums are too short to carry the whole.
    instruction: MatrixInstruction | None = None  # If it is one of the square ones.

    def extent(self, axis: int) -> int:
        """How many rows or columns it works out, phantoms included."""
        if self.unit == "scalar":
            return self.result.cover(axis)
        step = self.across * self.columns if axis else 16 * self.down
        return self.result.shape[axis] + -self.result.shape[axis] % step


def has_producers(target: Target) -> bool:
    """Without asynchronous copies, warps of their own would only take registers."""
    return target.has("cp_async")


def source_of(value: Value) -> tuple[Value, bool]:
    """The tile that holds `value`, and whether that is its transpose."""
    if value.op is not None and value.op.kind is tile.TRANSPOSE:
        return value.op.operands[0], True
    return value, False


def _is_loaded(value: Value) -> bool:
    maker = source_of(value)[0].op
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


def _types(op: Op) -> tuple[DType, DType]:
    return Tile(op.operands[0]).dtype, Tile(op.operands[1]).dtype


def _instruction(op: Op, target: Target) -> MatrixInstruction | None:
    depth, rough = Tile(op.operands[0]).shape[1], op.attributes["rough"]
    return square_products.instruction_for(target, *_types(op), depth, rough)


def best_unit(op: Op, target: Target, allowed: str | None) -> tuple[str, str]:
    (left, right), rows = _types(op), Tile(op.result).shape[0]
    if allowed == "scalar":
        return "scalar", "it was asked for"
    if not multiplies(target, left, right, rough=True):
        return "scalar", f"the tensor cores of {target} do not take {left}"
    if not multiplies(target, left, right, op.attributes["rough"]):
        return "scalar", 'tensor cores would cut float32 short, which precision="tf32" allows'
    if allowed == "warp":
        return "warp", "it was asked for"
    if square := _instruction(op, target):
        return "warp", f"{square.name} of {square.shape} is the best that {target} has for {left}"
    if not target.has("wgmma_f16") or left.itemsize > 4:
        return "warp", f"mma.sync is the best that {target} has for {left}"
    if rows <= GROUP_ROWS - 16:
        return "warp", f"{rows} rows would leave much of a wgmma idle"
    return "warpgroup", "wgmma is the fastest"


def _words(value: Value) -> int:
    return math.prod(Tile(value).shape) * max(Tile(value).dtype.itemsize // 4, 1)


def _power_of_two(least: float, lowest: int, highest: int) -> int:
    return min(max(1 << (math.ceil(least) - 1).bit_length(), lowest), highest)


def _best_warps(
    flow: Flow, units: dict[Op, str], free: Container[Value], target: Target
) -> tuple[int, str]:
    in_loop: Counter[Op | None] = Counter()  # The sums that are held at once.
    for op in units:
        in_loop[next(iter(flow.loops(op)), op)] += _words(op.result)
    sums = max(in_loop.values(), default=0)
    if by_groups := [op.result for op, unit in units.items() if unit == "warpgroup"]:
        slabs = max(-(-Tile(value).shape[0] // GROUP_ROWS) for value in by_groups)
        groups = slabs if slabs <= 3 else 2
        if sums > groups * _SUMS_IN_A_GROUP:
            groups = min(2 * groups, 4) if groups != 3 else 3
        return 4 * groups, "each warpgroup takes slabs of 64 rows"
    if units:
        few = "scalar" in units.values() and sums <= 4 * _SUMS_IN_A_WARP  # More warps hide latency.
        # Such operands take twice the registers. But a chain of products wants its rows whole.
        bulky = len(units) == 1 and any(each.groups == 1 for each in target.matrix_instructions)
        each = _SUMS_IN_A_WARP // (2 if few or bulky else 1)
        loaded = {v for op in units for v in op.operands[:2] if _is_loaded(v) and flow.loops(op)}
        ahead = sum(math.prod(t.shape) * t.dtype.itemsize // 4 for t in map(Tile, loaded))
        needed = 0 if has_producers(target) else (sums + ahead) / target.warp_size / _HELD_IN_A_LANE
        warps = _power_of_two(max(sums / each, needed, 1), 4, 16)
        return warps, f"each has at most {each:,} sums, if it can"
    busy = (op for op in flow.tile_ops if not op.results or op.result not in free)
    held = (value for op in busy for value in (*op.results, *op.operands) if tile.is_tile(value))
    largest = max(map(_words, held), default=1)
    least = 4 if flow.has_thread_code else _power_of_two(largest / 256, 1, 4)
    share = largest / _ELEMENTS_IN_A_WARP  # Beyond four warps, reductions wait for more of them.
    threads = WARP * _power_of_two(max(min(share, 4), share / 2), least, 32)
    return -(-threads // target.warp_size), f"the largest tile has {largest:,} words"


def _split(shape: Shape, parts: int, piece: Shape, by_rows: bool) -> tuple[int, int]:
    """How many of `parts` lie along the rows, and the columns of each. They take whole pieces."""
    (rows, columns), (height, width) = shape, piece

    def share(down: int) -> tuple[int, int]:
        return -(-rows // (height * down)) * height, -(
            -columns // (width * (parts // down))
        ) * width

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
    groups, columns = _split(shape, warps // 4, (GROUP_ROWS, 8), by_rows=True)
    columns += -columns % 16  # A row of a swizzled array takes at least 32 bytes.
    in_parts = element in dtypes.FLOAT8 and not op.attributes["rough"]
    chunk = _chunk(columns, _PARTIAL_COLUMNS if in_parts else _GROUP_COLUMNS, 16)
    spread = 4 * groups, warps // (4 * groups), columns
    in_registers = tiles.matrix(
        "a", Tile(a).shape, usual_lanes("a", run_length("a", element.itemsize)), *spread
    )
    left = Operand(*source_of(a), None) if _is_loaded(a) else Operand(a, False, in_registers)
    result = tiles.matrix("c", shape, usual_lanes("c", 2), *spread)
    operands = left, Operand(*source_of(b), None)
    return Product("warpgroup", result, operands, *spread, chunk, in_parts)


def _follows_product(value: Value, flow: Flow) -> bool:
    """Whether it is worked out, element by element, from the result of a product."""
    pending, seen = [value], {value}
    while pending:
        if (op := (last := pending.pop()).op) is not None and op.kind is tile.DOT:
            return True
        for each in tile.tiles_of(op) if op and op.kind is tile.MAP else flow.sources.get(last, ()):
            if each not in seen and Tile(each).shape == Tile(value).shape:
                pending.append(each)
                seen.add(each)
    return False


def _run_along_depth(op: Op, square: MatrixInstruction | None, flow: Flow) -> int:
    """The sum takes K in any order, so the runs that lanes hold are ours to choose."""
    depth, size = Tile(op.operands[0]).shape[1], Tile(op.operands[0]).dtype.itemsize
    if square and square.sum_run > 1 and _follows_product(op.operands[0], flow):
        return square.sum_run  # It then stays in its registers.
    if square:
        return math.gcd(depth // square.groups, _LONGEST_RUN // size)
    run = run_length("a", size)
    if any(map(_is_unpacked, op.operands[:2])):
        return max(run, math.gcd(depth // 4, _LONGEST_RUN))
    return run


def _for_warps(op: Op, warps: int, by_rows: bool, target: Target, flow: Flow) -> Product:
    square = _instruction(op, target)
    shape, run = Tile(op.result).shape, _run_along_depth(op, square, flow)
    down, columns = _split(shape, warps, (16, square.size if square else 8), by_rows)
    spread = down, warps // down, columns

    def layout(role: str, value: Value, run: int) -> TileLayout:
        lanes = square.turned_lanes(role, run, columns) if square else usual_lanes(role, run)
        return tiles.matrix(role, Tile(value).shape, lanes, *spread)

    left, right = (
        Operand(value, False, layout(role, value, run))
        for role, value in zip("ab", op.operands, strict=False)
    )
    return Product("warp", layout("c", op.result, 2), (left, right), *spread, instruction=square)


def _for_threads(op: Op, threads: int) -> Product:
    """Each thread has a patch that is nearly square, so that it reads as little as it can."""
    shape = Tile(op.result).shape
    run = math.gcd(shape[1], 4)
    spans, chosen = [1, run], []
    for size, _, _ in tiles.digits(threads):
        if roomy := [axis for axis in (1, 0) if spans[axis] < shape[axis]]:
            axis = max(roomy, key=lambda k: shape[k] / spans[k] * (run if k else 1))
            chosen.append(tiles.Digit(size, axis, spans[axis]))
            spans[axis] *= size
        else:
            chosen.append(tiles.Digit(size))
    left, right = (Operand(*source_of(value), None) for value in op.operands[:2])
    return Product("scalar", TileLayout(shape, tuple(chosen)), (left, right))


def plan_products(
    flow: Flow, target: Target, schedule: Schedule, free: Container[Value]
) -> dict[Op, Product]:
    dots = [op for op in flow.tile_ops if op.kind is tile.DOT]
    best = {op: best_unit(op, target, schedule.overrides.matrix) for op in dots}
    wish = _best_warps(flow, {op: unit for op, (unit, _) in best.items()}, free, target)
    warps, most = schedule.choose("warps", *wish), target.block_threads // target.warp_size
    if warps > most:
        warps = schedule.note("warps", most, f"a block of {target} can have no more")
    schedule.threads = target.warp_size * warps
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
            product = _for_threads(op, schedule.threads)
        products[op] = product or _for_warps(op, warps, by_rows, target, flow)
        schedule.note("matrix", products[op].unit, reason, op)
    return products
