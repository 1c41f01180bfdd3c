"""The matrix product of tiles."""

from __future__ import annotations

import operator
from typing import Any

from lanewise.diagnostics import CompileError
from lanewise.dialects import tile as ops
from lanewise.frontend import dtypes
from lanewise.frontend.context import current, macro
from lanewise.frontend.dtypes import DType, NumberType
from lanewise.frontend.values import Tile
from lanewise.language.nvidia import matrices
from lanewise.language.square_products import instruction_for
from lanewise.language.tiles.elementwise import (
    as_tile,
    converted,
    emit,
    require_tile,
)
from lanewise.language.tiles.shaping import concatenate
from lanewise.layout.fragments import granule
from lanewise.targets import Target

_PRECISIONS = (None, "tf32", "fast")


def multiplies(target: Target, left: DType, right: DType, rough: bool = False) -> bool:
    """Whether its matrix units take these types. Only with `rough` may they cut them short."""
    if instruction_for(target, left, right, granule("a", left.itemsize)[1], rough):
        return True
    native = all(matrices.multiplies(each, target) for each in (left, right))
    return native and (rough or left is not dtypes.FLOAT32)


def _operand_types(left: DType, right: DType) -> tuple[DType, DType]:
    """What the operands are multiplied as, which loses nothing."""
    if left.kind in "iu" and right.kind in "iu" and left.itemsize == right.itemsize == 1:
        return left, right
    if left in dtypes.FLOAT8 and right in dtypes.FLOAT8:
        return (left, right) if multiplies(current().target, left, right) else (dtypes.FLOAT16,) * 2
    common = dtypes.promote(NumberType(left), NumberType(right))
    current().warn_of_promotion((NumberType(left), NumberType(right)), common)
    if common.dtype.kind in "bc":
        raise CompileError(
            f"tile.dot does not take {common}.", "It takes integers and real floats."
        )
    return common.dtype, common.dtype


def _padded(tile: Tile, axis: int, size: int) -> Tile:
    shape = list(tile.shape)
    shape[axis] = size - shape[axis]
    return concatenate((tile, as_tile(0, tile.dtype, tuple(shape))), axis) if shape[axis] else tile


@macro
def dot(a: Any, b: Any, acc: Any = None, *, precision: str | None = None) -> Any:
    """a @ b + acc, summed in float32, int32 or float64.

    `precision="tf32"` lets float32 operands be cut to 10 bits of fraction. `"fast"` allows that
    too, and lets a sum of float8 products keep fewer bits than float32 has.
    """
    a, b = require_tile(a, "The left operand"), require_tile(b, "The right operand")
    if len(a.shape) != 2 or len(b.shape) != 2 or a.shape[1] != b.shape[0]:
        raise CompileError(
            f"Tiles of shapes {a.shape} and {b.shape} cannot be multiplied.",
            "Their shapes are (m, k) and (k, n). Use .T to transpose one.",
        )
    if not isinstance(precision, str | None) or precision not in _PRECISIONS:
        raise CompileError(f'precision= is None, "tf32" or "fast", not {precision!r}.')
    left, right = _operand_types(a.dtype, b.dtype)
    kind = dtypes.INT32 if left.kind != "f" and left.itemsize < 4 else dtypes.accumulator(left)
    shape, call = (a.shape[0], b.shape[1]), current().call
    if current().target.register_bytes:
        step = granule("a", left.itemsize)[1]
        depth = -(-a.shape[1] // step) * step
        a, b = _padded(converted(a, left), 1, depth), _padded(converted(b, right), 0, depth)
    else:
        a, b = converted(a, kind), converted(b, kind)
    wide = kind
    if isinstance(acc, Tile):
        wide = dtypes.promote(NumberType(acc.dtype), NumberType(kind)).dtype
        wide = dtypes.accumulator(acc.dtype) if acc.dtype.kind == "f" != kind.kind else wide
    addend = None if acc is None else as_tile(acc, wide, shape)
    operands = [a.value, b.value, *([addend.value] if addend and wide is kind else [])]
    rough = precision == "fast" or (precision == "tf32" and left is dtypes.FLOAT32)
    (product,) = emit(ops.DOT, operands, [(kind, shape)], rough=rough)
    return product if wide is kind else call(operator.add, addend, converted(product, wide))
