"""A warp's matrix instructions: ldmatrix, stmatrix and mma.sync."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from lanewise.diagnostics import CompileError
from lanewise.dialects import nvgpu
from lanewise.frontend import dtypes
from lanewise.frontend.context import current, macro
from lanewise.frontend.dtypes import DType
from lanewise.frontend.values import Array, strong
from lanewise.ir import Value
from lanewise.ir.types import U32
from lanewise.language import alignment, indexing
from lanewise.language.conversions import view
from lanewise.language.fragments import (
    Fragment,
    checked_layout,
    product_operands,
    register_at,
    require_fragment,
)
from lanewise.language.nvidia import operands
from lanewise.language.primitives import select
from lanewise.language.threads import lane_id
from lanewise.layout.fragments import FragmentLayout, Position, granule, layout_of

# For each element type, the instructions from best to worst: the feature, and what the usual
# shape's rows and depth are divided by.
_INSTRUCTIONS = {
    "f16": [("mma_f16_m16n8k16", 1, 1), ("mma_f16_m16n8k8", 1, 2)],
    "bf16": [("mma_bf16", 1, 1)],
    "tf32": [("mma_tf32", 1, 1)],
    "f64": [("mma_f64_m16n8k8", 1, 1), ("mma_f64_m8n8k4", 2, 2)],
    **{name: [("mma_int8_m16n8k32", 1, 1), ("mma_int8_m8n8k16", 2, 2)] for name in ("s8", "u8")},
    **{name: [("mma_fp8", 1, 1)] for name in ("e4m3", "e5m2")},
}


def _word_at(fragment: Fragment, origin: Position) -> Value:
    register = register_at(fragment, origin)
    word: Value = (view(register, "u4") if register.dtype.itemsize == 4 else register).value
    return word


def _row_addresses(
    tile: Array, layout: FragmentLayout, what: str
) -> Iterator[tuple[Value, Sequence[Position], bool]]:
    """For each instruction: this lane's address, the runs that it moves, and if it transposes."""
    tile, _, strides = operands.static_layout(tile, what)
    size = tile.dtype.itemsize
    dense = next(
        (axis for axis in (layout.run_axis, 1 - layout.run_axis) if strides[axis] == size), None
    )
    transposes = dense != layout.run_axis
    if (
        dense is None
        or layout.run * size != 4
        or strides[1 - dense] % 16
        or (transposes and size != 2)
    ):
        raise CompileError(
            f'{what} does not suit a fragment "{layout.role}" of {tile.dtype}, with strides '
            f"of {tuple(strides)} bytes.",
            "Its rows must be dense and 16 bytes apart or a multiple of that. Unless its elements "
            "take 16 bits, they must run along K, and it cannot be a result. gpu.load_fragment "
            "takes any array.",
        )
    tile = alignment.realigned(tile, 16, "a tile")
    lane, pending = lane_id(), layout.by_instruction
    while pending:
        count = next(n for n in (4, 2, 1) if n <= len(pending))
        group, pending = pending[:count], pending[count:]
        relative = (0, 0)
        for number, origin in enumerate(group[1:], 1):
            moved = origin[0] - group[0][0], origin[1] - group[0][1]
            relative = select(lane // 8 % count >= number, moved, relative)
        place = [
            relative[axis] + (0 if axis == dense else lane % 8) + group[0][axis] for axis in (0, 1)
        ]
        yield (
            indexing.unswizzled(indexing.subscript(tile, tuple(place), trusted=True)).pointer,
            group,
            transposes,
        )


@macro
def ldmatrix(role: str, tile: Any) -> Fragment:
    """A whole shared tile as a fragment. For "b" it is K by N, so pass `.T` of an N by K tile."""
    tile, shape, _ = operands.static_layout(tile, "The tile of ldmatrix")
    layout, words = checked_layout(role, tuple(shape), tile.dtype), dict[Position, Value]()
    for address, group, transposes in _row_addresses(tile, layout, "The tile of ldmatrix"):
        op = operands.emit(
            nvgpu.LOAD_MATRICES, address, results=[U32] * len(group), transpose=transposes
        )
        words.update(zip(group, op.results, strict=True))
    kind = tile.dtype if layout.run == 1 else "u4"
    values = (view(strong(words[origin]), kind) for origin in layout.origins)
    return Fragment(layout, tile.dtype, tuple(values))


@macro
def stmatrix(tile: Any, fragment: Any) -> None:
    """Write a fragment to a shared tile of its shape, converting it to the tile's type."""
    tile, shape, _ = operands.static_layout(tile, "The tile of stmatrix")
    if (own := require_fragment(fragment, "", "What stmatrix stores").layout.shape) != tuple(shape):
        raise CompileError(
            f"A fragment of shape {own} cannot be stored to a tile of shape {tuple(shape)}."
        )
    converted = fragment
    if fragment.element is not tile.dtype:
        converted = current().call(Fragment.astype, fragment, tile.dtype)
    for address, group, transposes in _row_addresses(
        tile, converted.layout, "The tile of stmatrix"
    ):
        words = (_word_at(converted, origin) for origin in group)
        operands.emit(nvgpu.STORE_MATRICES, address, *words, transpose=transposes)


def _instruction_for(dtype: DType) -> tuple[str, int, int]:
    choices = _INSTRUCTIONS[operands.ptx_type(dtype)]
    return next((each for each in choices if current().target.has(each[0])), choices[-1])


@macro
def has_instruction(a: Fragment, b: Fragment, tf32: bool) -> bool:
    """Whether the target can multiply these in hardware, as accurately as was asked."""
    kinds = a.element, b.element
    if any(kind.name not in operands.PTX_TYPES for kind in kinds):
        return False
    return current().target.has(_instruction_for(kinds[0])[0]) and (
        tf32 or kinds[0] is not dtypes.FLOAT32
    )


def registers(fragment: Fragment, part: FragmentLayout, corner: Position) -> list[Value]:
    """The operand of one instruction: the part of `fragment` at `corner`."""
    origins = ((corner[0] + row, corner[1] + column) for row, column in part.origins)
    return [_word_at(fragment, origin) for origin in origins]


@macro
def mma(a: Any, b: Any, c: Any = None) -> Fragment:
    """a @ b + c on the tensor cores. float32 operands are cut to tf32."""
    a, b, c = product_operands(a, b, c)
    dtype, (rows, depth), columns = a.element, a.layout.shape, b.layout.shape[1]
    feature, fewer_rows, shallower = _instruction_for(dtype)
    m, n, k = 16 // fewer_rows, 8, granule("a", dtype.itemsize)[1] // shallower
    parts = [
        layout_of(role, shape, dtype.itemsize)
        for role, shape in zip("abc", ((m, k), (k, n), (m, n)), strict=True)
    ]
    names = (
        operands.ptx_type(dtype),
        operands.ptx_type(b.element),
        operands.PTX_SUM_TYPES[c.element.name],
    )
    sums = [value.value for value in c.registers]
    for start in range(0, depth, k):
        lefts = {row: registers(a, parts[0], (row, start)) for row in range(0, rows, m)}
        rights = {
            column: registers(b, parts[1], (start, column)) for column in range(0, columns, n)
        }
        for row, column in itertools.product(lefts, rights):
            places = [
                c.layout.index[row + down, column + right] for down, right in parts[2].positions
            ]
            groups = lefts[row], rights[column], [sums[place] for place in places]
            op = operands.emit(
                nvgpu.MMA,
                *itertools.chain(*groups),
                results=[sums[0].type] * len(places),
                shape=(m, n, k),
                types=names,
                counts=tuple(map(len, groups)),
                features=(feature,),
            )
            for place, result in zip(places, op.results, strict=True):
                sums[place] = result
    return Fragment(c.layout, c.element, tuple(map(strong, sums)))
