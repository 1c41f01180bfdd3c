"""Moving tiles between arrays and a block: by windows, and element by element."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.dialects import core
from lanewise.dialects import tile as ops
from lanewise.frontend import dtypes, shapes
from lanewise.frontend.context import current, macro
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.values import Array, Tile, describe, weak_int
from lanewise.ir import Constant, Op, Parameter, Value, types
from lanewise.language import atomics, indexing
from lanewise.language.arrays import transpose
from lanewise.language.conversions import convert
from lanewise.language.primitives import select
from lanewise.language.tiles.elementwise import (
    Shape,
    as_tile,
    call_on_elements,
    converted,
    emit,
    require_tile,
    reshaped,
    tile_shape,
)


class Window(NamedTuple):
    """Where a tile lies in an array of its own rank."""

    array: Array
    start: tuple[Any, ...]
    fill: Any
    # If `array` only fixes some axes of an argument: that argument with those axes first, and
    # the positions along them. A copy engine can address nothing else.
    whole: Array | None
    outer: tuple[Any, ...]


def window_of(op: Op, value: Callable[[Value], Value] = lambda same: same) -> Window:
    """That of a load or a store, with each operand replaced by its `value`."""
    window: Window = shapes.rebuild(op.attributes["window"].shape, map(value, ops.scalars_of(op)))
    return window


class _Form(NamedTuple):
    shape: Any

    def __repr__(self) -> str:
        return str(self.shape.items[0].storage.dtype)


def _same(first: Value, second: Value) -> bool:
    if isinstance(first, Constant) and isinstance(second, Constant):
        return bool(first.number == second.number)
    return first is second


def _coordinate(position: Value) -> Any:
    """An index that fails its check must lead a copy engine outside the array, and not to row 0."""
    if position.op is None or position.op.kind is not core.INDEX:
        return weak_int(position)
    index, size = map(weak_int, position.op.operands[:2])
    return select((index >= -size) & (index < size), weak_int(position), size)


def _argument_behind(view: Array) -> tuple[Array | None, tuple[Any, ...]]:
    """The `whole` and the `outer` of a window of `view`."""
    pointer, terms = view.pointer, list[tuple[Value, Value]]()
    while pointer.op is not None and pointer.op.kind is core.ELEMENT:
        terms += zip(pointer.op.operands[1::2], pointer.op.operands[2::2], strict=True)
        pointer = pointer.op.operands[0]
    whole = current().recorder.arrays.get(pointer.word) if isinstance(pointer, Parameter) else None
    if whole is None or whole.storage != view.storage:
        return None, ()
    sizes, strides = ([*map(indexing.index_value, each)] for each in (whole.shape, whole.strides))

    def axis_of(stride: Value) -> int:
        return next((axis for axis, own in enumerate(strides) if _same(own, stride)), -1)

    kept = [axis_of(indexing.index_value(stride)) for stride in view.strides]
    fixed = {axis_of(stride): _coordinate(position) for position, stride in terms}
    others = [axis for axis in range(len(sizes)) if axis not in kept]
    distinct = len({*kept, *fixed} - {-1}) == len(kept) + len(terms)
    lengths = zip(kept, map(indexing.index_value, view.shape), strict=True)
    if not distinct or any(sizes[axis] is not length for axis, length in lengths):
        return None, ()
    return transpose(whole, *others, *kept), tuple(fixed.get(axis, 0) for axis in others)


def _window(array: Any, start: Any, shape: Shape, fill: Any) -> tuple[Window, Shape]:
    """Also gives the tile's shape in it, which has lost sizes of 1 if it had over two axes."""
    if not isinstance(array, Array) or array.pointer.type is types.LOCAL:
        raise CompileError(
            f"Tiles move to and from global or shared arrays, not {describe(array)}."
        )
    places = [indexing.as_index(each, "The start of a tile") for each in _as_tuple(start)]
    if not len(array.shape) == len(places) == len(shape):
        raise CompileError(
            f"The array has {len(array.shape)} axes, the start has {len(places)}, and the tile "
            f"has the shape {shape}.",
            "They must agree. Index the array to fix its other axes, as in x[batch].",
        )
    dropped = [axis for axis, size in enumerate(shape) if size == 1][: max(len(shape) - 2, 0)]
    kept = [axis for axis in range(len(shape)) if axis not in dropped]
    whole, outer = _argument_behind(array)
    if whole is not None:
        order = [*range(len(outer)), *(len(outer) + axis for axis in dropped + kept)]
        whole, outer = transpose(whole, *order), (*outer, *(places[axis] for axis in dropped))
    for axis in reversed(dropped):
        inside = (places[axis] >= 0) & (places[axis] < array.shape[axis])
        key = (slice(None),) * axis + (select(inside, places[axis], 0),)
        array = indexing.subscript(array, key, trusted=True)
        array.shape = (select(inside, array.shape[0], 0), *array.shape[1:])
    start, fill = tuple(places[axis] for axis in kept), convert(fill, NumberType(array.dtype))
    return Window(array, start, fill, whole, outer), tuple(shape[axis] for axis in kept)


def _as_tuple(item: Any) -> tuple[Any, ...]:
    return item if isinstance(item, tuple) else (item,)


def _operands(window: Window) -> tuple[Sequence[Value], dict[str, Any]]:
    shape = shapes.shape_of(window)
    return shapes.flatten(window, shape), {
        "window": _Form(shape),
        "roots": window.array.storage.roots,
    }


def load_window(window: Window, shape: Shape) -> Tile:
    operands, attributes = _operands(window)
    return emit(ops.LOAD, operands, [(window.array.dtype, shape)], **attributes)[0]


@macro
def load(array: Any, start: Any, shape: Any, fill: Any = 0, *, mask: Any = None) -> Any:
    """The part of `array` at `start`. What lies outside it, or is masked off, reads as `fill`."""
    sizes = tile_shape(shape)
    window, own = _window(array, start, sizes, fill)
    loaded = reshaped(load_window(window, own), sizes)
    if mask is None:
        return loaded
    return call_on_elements(np.where, as_tile(mask, dtypes.BOOL, sizes), loaded, window.fill)


@macro
def store(array: Any, start: Any, t: Any, *, mask: Any = None) -> None:
    """Convert `t` and write it at `start`. What lies outside `array`, or is masked off, is not."""
    own = require_tile(t, "What is stored").shape
    sizes = (1,) * (len(getattr(array, "shape", ())) - len(own)) + own
    window, shape = _window(array, start, sizes, 0)
    indexing.require_writable(array)
    tiles = [as_tile(reshaped(t, shape), array.dtype, shape)]
    tiles += [] if mask is None else [reshaped(as_tile(mask, dtypes.BOOL, sizes), shape)]
    operands, attributes = _operands(window)
    emit(ops.STORE, [*(each.value for each in tiles), *operands], [], **attributes)


def _if_wanted(mask: Any, otherwise: Any, access: Any, *indices: Any) -> Any:
    return access(indices) if mask else otherwise


def _at_indices(
    array: Any, indices: Any, mask: Any, otherwise: Any, access: Callable[..., Any], *values: Any
) -> Any:
    """`access(index, *values)` for each element. An index means what it does in a subscript."""
    places, location = _as_tuple(indices), current().build.location
    remedy = "Give a tuple with a tile or a number for each axis of an array."
    if not isinstance(array, Array) or len(places) != len(array.shape):
        raise CompileError(f"There are {len(places)} indices for {describe(array)}.", remedy)
    if any(isinstance(each, slice | NoneType | EllipsisType) for each in places):
        raise CompileError("A slice cannot stand beside a tile in a subscript.", remedy)

    @macro
    def for_the_user(items: tuple[Any, ...]) -> Any:
        current().build.location = location  # Only the user's own indices are checked.
        return access(items[: len(places)], *items[len(places) :])

    if isinstance(otherwise, Tile):
        otherwise = converted(otherwise, array.dtype)
    elif otherwise is not None:
        otherwise = convert(otherwise, NumberType(array.dtype))
    wanted = True if mask is None else mask
    return call_on_elements(_if_wanted, wanted, otherwise, for_the_user, *places, *values)


@macro
def gather(array: Any, indices: Any, fill: Any = 0, *, mask: Any = None) -> Any:
    """array[indices], for a tuple of tiles that broadcast. What is masked off reads as `fill`."""
    return _at_indices(array, indices, mask, fill, lambda index: indexing.read(array, index))


@macro
def scatter(array: Any, indices: Any, t: Any, *, mask: Any = None) -> None:
    """array[indices] = t. Two elements must not go to one place."""

    def write(index: Any, value: Any) -> None:
        current().call(operator.setitem, array, index, value)

    _at_indices(array, indices, mask, None, write, t)


def _update(function: Any, array: Any, indices: Any, t: Any, mask: Any) -> Any:
    return _at_indices(array, indices, mask, 0, lambda at, x: function(array, at, x), t)


@macro
def atomic_add(array: Any, indices: Any, t: Any, *, mask: Any = None) -> Any:
    """gpu.atomic_add for each element of `t`. It gives the old values."""
    return _update(atomics.atomic_add, array, indices, t, mask)


@macro
def atomic_min(array: Any, indices: Any, t: Any, *, mask: Any = None) -> Any:
    """gpu.atomic_min for each element of `t`. It gives the old values."""
    return _update(atomics.atomic_min, array, indices, t, mask)


@macro
def atomic_max(array: Any, indices: Any, t: Any, *, mask: Any = None) -> Any:
    """gpu.atomic_max for each element of `t`. It gives the old values."""
    return _update(atomics.atomic_max, array, indices, t, mask)
