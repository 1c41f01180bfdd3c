"""The same elements in another arrangement: subscripts, transposes, reshapes and joins."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.dialects import tile as ops
from lanewise.frontend import dtypes, shapes
from lanewise.frontend.calls import evaluate_now
from lanewise.frontend.context import current
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.values import Number, Tile, constant_int, describe
from lanewise.language import indexing
from lanewise.language.arrays import axis_of, one_tuple, permutation, swapped_axes
from lanewise.language.tiles.elementwise import (
    Shape,
    as_tile,
    converted,
    emit,
    require_tile,
    reshaped,
    tile_shape,
)


def constant_axes(tile: Tile, axis: Any) -> tuple[int, ...]:
    """In order, those that `axis` names: one, a tuple of them, or with None all."""
    ndim = len(tile.shape)
    given = range(ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    axes = sorted(axis_of(tile, each) for each in given)
    if len(set(axes)) < len(axes):
        raise CompileError(f"The axes {axis} name one twice.")
    return tuple(axes)


def item(tile: Tile) -> Number:
    if math.prod(tile.shape) != 1:
        raise CompileError(f"item() takes a tile of one element, not {describe(tile)}.")
    type_ = NumberType(tile.dtype)
    return Number(
        type_, *current().build.emit(ops.ITEM, [tile.value], shapes.ir_types(type_)).results
    )


def with_shape(tile: Tile, shape: Shape) -> Any:
    """With no axes, it is a number."""
    return reshaped(tile, shape) if shape else item(tile)


def reshape(tile: Tile, *sizes: Any) -> Any:
    wanted = [constant_int(size, "The shape of a tile") for size in one_tuple(sizes)]
    return with_shape(tile, evaluate_now(np.broadcast_to(0, tile.shape).reshape, wanted).shape)


def transpose(tile: Tile, *axes: Any) -> Tile:
    order = permutation(tile, axes)
    if (maker := tile.value.op) is not None and maker.kind is ops.TRANSPOSE:
        tile, order = Tile(maker.operands[0]), [maker.attributes["order"][axis] for axis in order]
    if order == sorted(order):
        return tile
    shape = tuple(tile.shape[axis] for axis in order)
    return emit(ops.TRANSPOSE, [tile.value], [(tile.dtype, shape)], order=tuple(order))[0]


def swapaxes(tile: Tile, axis1: Any, axis2: Any) -> Tile:
    return transpose(tile, *swapped_axes(tile, axis1, axis2))


def moveaxis(tile: Tile, source: Any, destination: Any) -> Tile:
    order = list(range(len(tile.shape)))
    old, new = (axis_of(tile, axis) for axis in (source, destination))
    order.insert(new, order.pop(old))
    return transpose(tile, *order)


def flip(tile: Tile, axis: Any = None) -> Any:
    axes = constant_axes(tile, axis)
    steps = (-1 if each in axes else 1 for each in range(len(tile.shape)))
    return subscript(tile, tuple(slice(None, None, step) for step in steps))


def subscript(tile: Tile, key: Any) -> Any:
    ranges: list[range] = []
    shape: list[int] = []
    for entry in indexing.expand(tile, key):
        if entry is None:
            shape.append(1)
            continue
        whole, what = range(tile.shape[len(ranges)]), "An index into a tile"
        if isinstance(entry, slice):
            bounds = (entry.start, entry.stop, entry.step)
            chosen = slice(*(b if b is None else constant_int(b, what) for b in bounds))
            ranges.append(evaluate_now(whole.__getitem__, chosen))
            shape.append(len(ranges[-1]))
        elif -len(whole) <= (position := constant_int(entry, what)) < len(whole):
            ranges.append(range(whole[position], whole[position] + 1))
        else:
            raise CompileError(f"Index {position} is out of bounds for {describe(tile)}.")
    if ranges != list(map(range, tile.shape)):
        sizes = tuple(map(len, ranges))
        (tile,) = emit(ops.SLICE, [tile.value], [(tile.dtype, sizes)], ranges=tuple(ranges))
    return with_shape(tile, tuple(shape))


def expand_dims(tile: Tile, axis: Any) -> Tile:
    place = axis_of(tile, axis, added=1)
    return reshaped(tile, (*tile.shape[:place], 1, *tile.shape[place:]))


def squeeze(tile: Tile, axis: Any = None) -> Any:
    axis = axis if axis is None else axis_of(tile, axis)
    return with_shape(tile, evaluate_now(np.broadcast_to(0, tile.shape).squeeze, axis).shape)


def broadcast_to(tile: Tile, shape: Any) -> Tile:
    return as_tile(tile, tile.dtype, tile_shape(shape))


def _tiles(items: Any) -> Sequence[Tile]:
    if not isinstance(items, tuple) or not items:
        raise CompileError(f"A list of tiles is needed here, and this is {describe(items)}.")
    return [require_tile(each, "What is joined") for each in items]


def concatenate(items: Any, axis: Any = 0) -> Tile:
    tiles = _tiles(items)
    along = axis_of(tiles[0], axis)
    if len({(len(t.shape), t.shape[:along], t.shape[along + 1 :]) for t in tiles}) > 1:
        listed = " and ".join(str(each.shape) for each in tiles)
        raise CompileError(f"Tiles of shapes {listed} cannot be joined along axis {along}.")
    dtype = functools.reduce(dtypes.promote, (NumberType(each.dtype) for each in tiles)).dtype
    shape = list(tiles[0].shape)
    shape[along] = sum(each.shape[along] for each in tiles)
    parts = [converted(each, dtype).value for each in tiles]
    return emit(ops.CONCATENATE, parts, [(dtype, tuple(shape))], axis=along)[0]


def stack(items: Any, axis: Any = 0) -> Tile:
    return concatenate(tuple(expand_dims(each, axis) for each in _tiles(items)), axis)
