"""What the four warps of a warpgroup do together: wgmma, and trading registers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from lanewise.diagnostics import CompileError
from lanewise.dialects import core, gpu, nvgpu
from lanewise.frontend.context import current, macro
from lanewise.frontend.values import describe, strong, weak_int
from lanewise.ir import Constant, Value, types
from lanewise.ir.types import U32, U64
from lanewise.language import alignment, operands
from lanewise.language.conversions import truth
from lanewise.language.fragments import (
    Fragment,
    accumulator_for,
    require_fragment,
    zero_fragment,
)
from lanewise.language.nvidia import matrices
from lanewise.language.nvidia.matrices import registers
from lanewise.layout import swizzles
from lanewise.layout.fragments import layout_of

_ROWS = 64
_DEPTH_BYTES = 32  # Of one instruction.
_REGISTER_FILE = 65536


@dataclass(frozen=True)
class InFlight:
    """A warpgroup's sum, which the tensor cores may still be writing. `wgmma_wait` opens it."""

    _sum: Fragment


@macro
def warpgroup_id() -> Any:
    """This warpgroup's position in its block, in a form that ptxas knows to be uniform."""
    return weak_int(current().everywhere(gpu.WARP_ID, types.I64, uniform=True)) // 4


@macro
def setmaxnreg(count: int) -> None:
    """Shrink or grow this warpgroup's registers a thread. Growing waits for others to shrink."""
    wanted, block = (
        operands.bounded(count, "A number of registers", range(24, 257, 8)),
        current().options.block,
    )
    if block is None or math.prod(block) % 128:
        raise CompileError(
            "setmaxnreg needs to know how many registers a thread starts with.",
            "Give the kernel a block of whole warpgroups, as in @lw.kernel(block=384).",
        )
    initial = min(_REGISTER_FILE // math.prod(block), 255) // 8 * 8
    operands.emit(nvgpu.SET_REGISTERS, count=wanted, increases=wanted > initial)


@macro
def accumulator(columns: int, dtype: Any = "float32") -> InFlight:
    """Zeros, 64 rows by `columns`, for `wgmma` to add to."""
    matrices.require_usual_lanes(nvgpu.WGMMA)
    return InFlight(zero_fragment((_ROWS // 4, columns), dtype))


class _Tile:
    """A shared operand. Its last two axes are the matrix, and a first one has panels that continue
    whichever of those is dense."""

    def __init__(self, item: Any, depth_axis: int, what: str) -> None:
        tile, shape, strides = operands.static_layout(item, what)
        self.dtype, self.width, size = tile.dtype, tile.storage.swizzle, tile.dtype.itemsize
        if len(shape) not in (2, 3) or not self.width or sorted(strides[-2:]) != [size, self.width]:
            raise CompileError(
                f"{what} must be whole rows of a swizzled array, or their transpose, and is "
                f"{describe(tile)}.",
                "Make it with gpu.shared(shape, dtype, swizzle=True).",
            )
        panels, self.panel_bytes = (shape[0], strides[0]) if len(shape) == 3 else (1, 0)
        dense, shape = strides[-2:].index(size), shape[-2:]
        self.transposed = dense != depth_axis
        if panels > 1 and shape[dense] * size != self.width:
            raise CompileError(f"{what} has several panels, so each must have whole rows.")
        if self.transposed and size != 2:
            raise CompileError(
                f"{what} must be dense along K, since its elements do not take 16 bits."
            )
        shape[dense] *= panels
        self.depth, self.count = shape[depth_axis], shape[1 - depth_axis]
        build, pointer = current().build, alignment.aligned(tile.pointer, 16, "a tile")
        address = build(core.CAST, build(core.BITCAST, pointer, to=U64), to=U32)
        # In a cluster, the upper bits of an address say whose it is.
        self._start = build(
            core.RAW_SHIFT_RIGHT, build(core.AND, address, Constant(U32, 0x3FFFF)), Constant(U32, 4)
        )

    def descriptor(self, depth: int) -> Value:
        build, along = current().build, depth * self.dtype.itemsize
        offset = (
            depth * self.width
            if self.transposed
            else along // self.width * self.panel_bytes + along % self.width
        )
        fields = swizzles.descriptor_fields(self.width, self.panel_bytes * self.transposed)
        start = build(core.ADD, self._start, Constant(U32, (offset >> 4) + (fields & U32.highest)))
        return build(core.OR, build(core.CAST, start, to=U64), Constant(U64, fields >> 32 << 32))


def _sum_of(item: Any) -> Fragment:
    return item._sum if isinstance(item, InFlight) else require_fragment(item, "c", "The sum")


@macro
def wgmma(a: Any, b: Any, total: Any = None, *, accumulate: Any = True) -> InFlight:
    """Start total + a @ b, or without `accumulate` just a @ b, as one group for `wgmma_wait`.

    `a` is a swizzled tile of 64 by K, or each warp's 16 rows of it as a fragment. `b` is a swizzled
    tile of K by N. Both must stay as they are until a wait covers this product.
    """
    matrices.require_usual_lanes(nvgpu.WGMMA)
    right = _Tile(b, 0, "The right operand of wgmma")
    if isinstance(a, Fragment):
        left, dtype = None, require_fragment(a, "a", "The left operand of wgmma").element
        rows, depth = 4 * a.layout.shape[0], a.layout.shape[1]
    else:
        left = _Tile(a, 1, "The left operand of wgmma")
        dtype, rows, depth = left.dtype, left.count, left.depth
    wanted, step, columns = (
        accumulator_for(dtype, right.dtype),
        _DEPTH_BYTES // dtype.itemsize,
        right.count,
    )
    granule = 16 if dtype.kind != "f" and columns > 24 else 8
    if (
        rows != _ROWS
        or depth != right.depth
        or not depth
        or depth % step
        or columns not in range(granule, 257, granule)
        or dtype.itemsize > 4
    ):
        raise CompileError(
            f"wgmma cannot multiply {(rows, depth)} by {(right.depth, columns)} of {dtype}.",
            f"It takes (64, K) and (K, N), with K a multiple of {step} and N a multiple of "
            f"{granule} up to 256. It does not take float64.",
        )
    sums = zero_fragment((_ROWS // 4, columns), wanted) if total is None else _sum_of(total)
    if sums.layout.shape != (_ROWS // 4, columns) or sums.element is not wanted:
        raise CompileError(f"This product is added to nvgpu.accumulator({columns}, {wanted}).")
    part = layout_of("a", (_ROWS // 4, step), dtype.itemsize)
    starts = range(0, depth, step)
    lefts = [
        [left.descriptor(start)] if left else registers(a, part, (0, start)) for start in starts
    ]
    values, adds = [value.value for value in sums.registers], truth(accumulate)
    operands.emit(nvgpu.WGMMA_FENCE)
    for start, inputs in zip(starts, lefts, strict=True):
        values = operands.emit(
            nvgpu.WGMMA,
            *(adds, right.descriptor(start), *inputs, *values),
            results=[wanted.part] * len(values),
            n=columns,
            continues=start != starts[-1],
            types=(
                matrices.ptx_type(dtype),
                matrices.ptx_type(right.dtype),
                matrices.PTX_SUM_TYPES[wanted.name],
            ),
            transposed=(bool(left and left.transposed), right.transposed),
            features=("wgmma_fp8",) * (dtype.kind == "f" and dtype.itemsize == 1),
        ).results
        adds = Constant(types.BOOL, True)
    operands.emit(nvgpu.WGMMA_COMMIT)
    return InFlight(Fragment(sums.layout, wanted, tuple(map(strong, values))))


@macro
def wgmma_wait(*totals: Any, pending: int = 0) -> Any:
    """Wait for all but the last `pending` products.

    With none pending, it gives each of `totals` as a fragment: this warp's 16 of the 64 rows.
    """
    count = operands.bounded(pending, "The number of pending products", range(8))
    if count and totals:
        raise CompileError("A sum can be opened only when no product is pending.")
    sums = list(map(_sum_of, totals))
    values = [value.value for each in sums for value in each.registers]
    ready = iter(
        operands.emit(
            nvgpu.WGMMA_WAIT, *values, results=[v.type for v in values], pending=count
        ).results
    )
    opened = tuple(
        Fragment(each.layout, each.element, tuple(strong(next(ready)) for _ in each.registers))
        for each in sums
    )
    return opened if len(opened) > 1 else next(iter(opened), None)
