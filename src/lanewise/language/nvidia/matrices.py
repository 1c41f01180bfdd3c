"""A warp's matrix instructions: ldmatrix, stmatrix and mma.sync."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from lanewise.diagnostics import CompileError
from lanewise.dialects import nvgpu
from lanewise.frontend import dtypes
from lanewise.frontend.context import current, macro
from lanewise.frontend.dtypes import DType
from lanewise.frontend.values import Array, strong
from lanewise.ir import OpKind, Value
from lanewise.ir.types import U32
from lanewise.language import alignment, indexing, operands
from lanewise.language.conversions import view
from lanewise.language.fragments import (
    Fragment,
    checked_layout,
    product_operands,
    register_at,
    require_fragment,
)
from lanewise.language.primitives import select
from lanewise.language.threads import lane_id
from lanewise.layout.fragments import FragmentLayout, Position, granule, layout_of
from lanewise.passes.legality import check_features
from lanewise.targets import Target

PTX_TYPES = {
    **{"float16": "f16", "bfloat16": "bf16", "float32": "tf32", "float64": "f64"},
    **{"int8": "s8", "uint8": "u8", "float8_e4m3fn": "e4m3", "float8_e5m2": "e5m2"},
}
PTX_SUM_TYPES = {"float32": "f32", "float64": "f64", "int32": "s32"}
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


def require_usual_lanes(kind: OpKind) -> None:
    """On a chip whose fragments lie otherwise, the op cannot even be written down."""
    tracer = current()
    if tracer.target.matrix_instructions:
        check_features({kind.feature: (kind.name, tracer.build.location)}, tracer.target)


def ptx_type(dtype: DType) -> str:
    if dtype.name not in PTX_TYPES:
        raise CompileError(
            f"No matrix instruction takes {dtype}.", f"They take {', '.join(PTX_TYPES)}."
        )
    return PTX_TYPES[dtype.name]


def _word_at(fragment: Fragment, origin: Position) -> Value:
    register = register_at(fragment, origin)
    word: Value = (view(register, "u4") if register.dtype.itemsize == 4 else register).value
    return word


class Rows(NamedTuple):
    """A matrix in shared memory whose rows are aligned to 16 bytes along the axis `dense`."""

    cell: Callable[[tuple[Any, ...]], Array]  # The element at a row and a column.
    dense: int


def suits(layout: FragmentLayout, size: int, dense: int) -> bool:
    """Whether ldmatrix and stmatrix can move elements of `size` bytes between the two."""
    return layout.run * size == 4 and (dense == layout.run_axis or size == 2)


def _rows_of(tile: Array, layout: FragmentLayout, what: str) -> Rows:
    tile, _, strides = operands.static_layout(tile, what)
    size, axes = tile.dtype.itemsize, (layout.run_axis, 1 - layout.run_axis)
    dense = next((axis for axis in axes if strides[axis] == size), None)
    if dense is None or not suits(layout, size, dense) or strides[1 - dense] % 16:
        raise CompileError(
            f'{what} does not suit a fragment "{layout.role}" of {tile.dtype}, with strides '
            f"of {tuple(strides)} bytes.",
            "Its rows must be dense and 16 bytes apart or a multiple of that. Unless its elements "
            "take 16 bits, they must run along K, and it cannot be a result. gpu.load_fragment "
            "takes any array.",
        )
    aligned = alignment.realigned(tile, 16, "a tile")
    return Rows(lambda place: indexing.subscript(aligned, place, trusted=True), dense)


def _row_addresses(rows: Rows, layout: FragmentLayout) -> Iterator[tuple[Value, list[Position]]]:
    """For each instruction: this lane's address, and the runs that it moves."""
    lane, pending = lane_id(), layout.by_instruction
    offsets: dict[tuple[Position, ...], list[Any]] = {}
    while pending:
        count = next(n for n in (4, 2, 1) if n <= len(pending))
        group, pending = pending[:count], pending[count:]
        moves = tuple((row - group[0][0], column - group[0][1]) for row, column in group)
        if moves not in offsets:
            own = moves[0]
            for number, move in enumerate(moves[1:], 1):
                own = select(lane // 8 % count >= number, move, own)
            offsets[moves] = [own[k] + (0 if k == rows.dense else lane % 8) for k in (0, 1)]
        place = tuple(offsets[moves][axis] + group[0][axis] for axis in (0, 1))
        yield indexing.unswizzled(rows.cell(place)).pointer, group


def load_matrices(rows: Rows, layout: FragmentLayout, dtype: DType) -> Fragment:
    words, transposes = dict[Position, Value](), rows.dense != layout.run_axis
    for address, group in _row_addresses(rows, layout):
        op = operands.emit(
            nvgpu.LOAD_MATRICES, address, results=[U32] * len(group), transpose=transposes
        )
        words.update(zip(group, op.results, strict=True))
    values = (view(strong(words[at]), dtype if layout.run == 1 else "u4") for at in layout.origins)
    return Fragment(layout, dtype, tuple(values))


def store_matrices(rows: Rows, fragment: Fragment) -> None:
    transposes = rows.dense != fragment.layout.run_axis
    for address, group in _row_addresses(rows, fragment.layout):
        words = (_word_at(fragment, origin) for origin in group)
        operands.emit(nvgpu.STORE_MATRICES, address, *words, transpose=transposes)


@macro
def ldmatrix(role: str, tile: Any) -> Fragment:
    """A whole shared tile as a fragment. For "b" it is K by N, so pass `.T` of an N by K tile."""
    require_usual_lanes(nvgpu.LOAD_MATRICES)
    tile, shape, _ = operands.static_layout(tile, "The tile of ldmatrix")
    layout = checked_layout(role, tuple(shape), tile.dtype)
    return load_matrices(_rows_of(tile, layout, "The tile of ldmatrix"), layout, tile.dtype)


@macro
def stmatrix(tile: Any, fragment: Any) -> None:
    """Write a fragment to a shared tile of its shape, converting it to the tile's type."""
    require_usual_lanes(nvgpu.STORE_MATRICES)
    tile, shape, _ = operands.static_layout(tile, "The tile of stmatrix")
    if (own := require_fragment(fragment, "", "What stmatrix stores").layout.shape) != tuple(shape):
        raise CompileError(
            f"A fragment of shape {own} cannot be stored to a tile of shape {tuple(shape)}."
        )
    if fragment.element is not tile.dtype:
        fragment = current().call(Fragment.astype, fragment, tile.dtype)
    store_matrices(_rows_of(tile, fragment.layout, "The tile of stmatrix"), fragment)


def _instruction_for(dtype: DType) -> tuple[str, int, int]:
    choices = _INSTRUCTIONS[ptx_type(dtype)]
    return next((each for each in choices if current().target.has(each[0])), choices[-1])


def multiplies(dtype: DType, target: Target) -> bool:
    """Whether the tensor cores of `target` take `dtype`."""
    choices = _INSTRUCTIONS.get(PTX_TYPES.get(dtype.name, ""), ())
    return any(target.has(feature) for feature, _, _ in choices)


@macro
def has_instruction(a: Fragment, b: Fragment, tf32: bool) -> bool:
    """Whether the target can multiply these in hardware, as accurately as was asked."""
    native = all(multiplies(each.element, current().target) for each in (a, b))
    return native and (tf32 or a.element is not dtypes.FLOAT32)


def registers(fragment: Fragment, part: FragmentLayout, corner: Position) -> list[Value]:
    """The operand of one instruction: the part of `fragment` at `corner`."""
    origins = ((corner[0] + row, corner[1] + column) for row, column in part.origins)
    return [_word_at(fragment, origin) for origin in origins]


@macro
def mma(a: Any, b: Any, c: Any = None) -> Fragment:
    """a @ b + c on the tensor cores. float32 operands are cut to tf32."""
    require_usual_lanes(nvgpu.MMA)
    a, b, c = product_operands(a, b, c)
    dtype, (rows, depth), columns = a.element, a.layout.shape, b.layout.shape[1]
    feature, fewer_rows, shallower = _instruction_for(dtype)
    m, n, k = 16 // fewer_rows, 8, granule("a", dtype.itemsize)[1] // shallower
    parts = [
        layout_of(role, shape, dtype.itemsize)
        for role, shape in zip("abc", ((m, k), (k, n), (m, n)), strict=True)
    ]
    names = (
        ptx_type(dtype),
        ptx_type(b.element),
        PTX_SUM_TYPES[c.element.name],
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
