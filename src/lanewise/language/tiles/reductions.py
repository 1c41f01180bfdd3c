"""Reductions, scans and sorts along the axes of a tile, with NumPy's types and its view of NaN."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from lanewise.diagnostics import CompileError
from lanewise.dialects import tile as ops
from lanewise.dialects.bodies import Body
from lanewise.frontend import dtypes
from lanewise.frontend.context import current, macro
from lanewise.frontend.dtypes import DType
from lanewise.frontend.values import Tile, constant_int
from lanewise.language.arrays import axis_of
from lanewise.language.collectives import larger, smaller
from lanewise.language.primitives import select
from lanewise.language.tiles.elementwise import (
    arange,
    as_tile,
    converted,
    emit,
    require_tile,
    reshaped,
    scalar_body,
)
from lanewise.language.tiles.shaping import (
    constant_axes,
    subscript,
    swapaxes,
    with_shape,
)


def _combiner(function: Any, tiles: Sequence[Tile]) -> Body:
    kinds = [each.dtype for each in tiles]
    return scalar_body(lambda *numbers: current().call(function, *numbers), kinds * 2)[0]


def _reduce(tiles: Sequence[Tile], axes: tuple[int, ...], function: Any, *identity: Any) -> Tile:
    """The result for the last of `tiles`."""
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(tiles[0].shape))
    results = [(each.dtype, shape) for each in tiles]
    operands, body = [each.value for each in tiles], _combiner(function, tiles)
    return emit(ops.REDUCE, operands, results, body=body, axes=axes, identity=identity)[-1]


def _finish(tile: Tile, dtype: DType, axes: tuple[int, ...], keepdims: Any) -> Any:
    kept = constant_int(keepdims, "keepdims=")
    shape = tuple(size for axis, size in enumerate(tile.shape) if kept or axis not in axes)
    return with_shape(converted(tile, dtype), shape)


def _sum_type(tile: Tile, dtype: Any) -> DType:
    wide = {"b": dtypes.INT64, "i": dtypes.INT64, "u": dtypes.UINT64}
    return wide.get(tile.dtype.kind, tile.dtype) if dtype is None else dtypes.parse(dtype)


def _widened(tile: Tile) -> Tile:
    return converted(tile, dtypes.accumulator(tile.dtype))


def _total(function: Any, identity: int) -> Callable[..., Any]:
    def total(tile: Tile, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
        axes, kind = constant_axes(tile, axis), _sum_type(tile, dtype)
        terms = converted(tile, dtypes.accumulator(kind))
        return _finish(_reduce([terms], axes, function, identity), kind, axes, keepdims)

    return total


total, product = _total(operator.add, 0), _total(operator.mul, 1)


def mean(tile: Tile, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    axes = constant_axes(tile, axis)
    kind = dtypes.parse(dtype or (tile.dtype if tile.dtype.kind in "fc" else dtypes.FLOAT64))
    summed = total(tile, axes, dtypes.accumulator(kind), keepdims=True)
    count = math.prod(tile.shape[each] for each in axes)
    return _finish(current().call(operator.truediv, summed, count), kind, axes, keepdims)


def _ordered(tile: Tile) -> Tile:
    if tile.dtype.kind == "c":
        raise CompileError("Complex numbers have no order.", "Take abs(), or the real part.")
    return _widened(tile)


def _bound(dtype: DType, lowest: bool) -> Any:
    if dtype.kind == "f":
        return -math.inf if lowest else math.inf
    return dtype.part.lowest if lowest else dtype.part.highest


def _extreme(function: Any, largest: bool) -> Callable[..., Any]:
    def extreme(tile: Tile, axis: Any = None, *, keepdims: Any = False) -> Any:
        axes, wide = constant_axes(tile, axis), _ordered(tile)
        found = _reduce([wide], axes, function, _bound(wide.dtype, largest))
        return _finish(found, tile.dtype, axes, keepdims)

    return extreme


def _logical(function: Any, identity: bool) -> Callable[..., Any]:
    def logical(tile: Tile, axis: Any = None, *, keepdims: Any = False) -> Any:
        axes = constant_axes(tile, axis)
        found = _reduce([converted(tile, dtypes.BOOL)], axes, function, identity)
        return _finish(found, dtypes.BOOL, axes, keepdims)

    return logical


largest, smallest = _extreme(larger, True), _extreme(smaller, False)
any_true, all_true = _logical(operator.or_, False), _logical(operator.and_, True)


def _winner(beats: Any, a: Any, i: Any, b: Any, j: Any) -> Any:
    """NaN beats any number, and of equals the earlier wins."""
    tie = (a == b) | ((a != a) & (b != b))
    return select(select(tie, j < i, beats(b, a) | (b != b)), (b, j), (a, i))


def _positions(tile: Tile, axes: tuple[int, ...]) -> Tile:
    """Each element's position among those that differ from it only along `axes`."""
    sizes = tuple(size if axis in axes else 1 for axis, size in enumerate(tile.shape))
    positions = reshaped(arange(math.prod(sizes), dtypes.INT32), sizes)
    return as_tile(positions, dtypes.INT32, tile.shape)


def _search(beats: Any) -> Callable[..., Any]:
    combine = macro(lambda *numbers: current().call(_winner, beats, *numbers))

    def search(tile: Tile, axis: Any = None, *, keepdims: Any = False) -> Any:
        axes, wide = constant_axes(tile, axis), _ordered(tile)
        identity = _bound(wide.dtype, beats is operator.gt), dtypes.INT32.part.highest
        found = _reduce([wide, _positions(tile, axes)], axes, combine, *identity)
        return _finish(found, dtypes.INT64, axes, keepdims)

    return search


argmax, argmin = _search(operator.gt), _search(operator.lt)


def _one_axis(tile: Tile, axis: Any) -> tuple[Tile, int]:
    """With no axis, NumPy flattens."""
    if axis is None:
        return reshaped(tile, (math.prod(tile.shape),)), 0
    return tile, axis_of(tile, axis)


def _running(function: Any) -> Callable[..., Tile]:
    def running(tile: Tile, axis: Any = None, dtype: Any = None) -> Tile:
        kind = _sum_type(tile, dtype)
        terms, along = _one_axis(converted(tile, dtypes.accumulator(kind)), axis)
        results, body = [(terms.dtype, terms.shape)], _combiner(function, [terms])
        return converted(emit(ops.SCAN, [terms.value], results, body=body, axis=along)[0], kind)

    return running


cumsum, cumprod = _running(operator.add), _running(operator.mul)


def _sorted(tile: Tile, axis: Any, descending: bool, with_positions: bool) -> list[Tile]:
    keys, along = _one_axis(_ordered(tile), axis)
    tiles = [swapaxes(keys, along, -1)]
    tiles += [_positions(tiles[0], (len(keys.shape) - 1,))] if with_positions else []
    results = [(each.dtype, each.shape) for each in tiles]
    done = emit(ops.SORT, [each.value for each in tiles], results, descending=descending)
    kinds = tile.dtype, dtypes.INT64
    return [converted(swapaxes(t, along, -1), kind) for t, kind in zip(done, kinds, strict=False)]


def sort(tile: Tile, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tile:
    return _sorted(tile, axis, descending=False, with_positions=False)[0]


def argsort(tile: Tile, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tile:
    return _sorted(tile, axis, descending=False, with_positions=True)[1]


@macro
def topk(tile: Any, k: int, axis: int = -1) -> Any:
    """The `k` largest along `axis`, in order, and their positions. Ties keep their order."""
    along = axis_of(require_tile(tile, "What topk searches"), axis)
    count = constant_int(k, "The k of topk")
    if not 1 <= count <= tile.shape[along]:
        raise CompileError(f"topk cannot take {count} of {tile.shape[along]} elements.")
    first = (slice(None),) * along + (slice(count),)
    both = _sorted(tile, along, descending=True, with_positions=True)
    return tuple(subscript(each, first) for each in both)
