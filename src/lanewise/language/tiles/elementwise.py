"""Making tiles, and applying scalar code to each of their elements."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.dialects import core
from lanewise.dialects import tile as ops
from lanewise.dialects.bodies import Body
from lanewise.frontend import dtypes, shapes
from lanewise.frontend.context import DeadEnd, current, macro
from lanewise.frontend.dtypes import DType, NumberType
from lanewise.frontend.values import Number, Tile, constant_int, describe
from lanewise.ir import Constant, Effect, OpKind, Region, Value
from lanewise.ir.types import tile_type
from lanewise.language.conversions import as_number, convert

Shape = tuple[int, ...]
MOST_ELEMENTS, _MOST_AXES = 1 << 22, 8


def emit(
    kind: OpKind,
    operands: Sequence[Value],
    results: Sequence[tuple[DType, Shape]],
    **attributes: Any,
) -> list[Tile]:
    tracer = current()
    if tracer.options.tiles is None:
        raise CompileError("Only a tile kernel can have tiles.", "Decorate it with @tile.kernel.")
    for _, shape in results:
        if math.prod(shape) > MOST_ELEMENTS or len(shape) > _MOST_AXES or 0 in shape:
            raise CompileError(
                f"A tile of shape {shape} is {'empty' if 0 in shape else 'too large'}.",
                f"A tile has 1 to {MOST_ELEMENTS:,} elements and up to {_MOST_AXES} axes, and a "
                "GPU holds about 65,536. Loop over smaller tiles.",
            )
    if "body" in attributes:
        operands = [*operands, *attributes["body"].captured]
    types = [tile_type(*each) for each in results]
    return list(map(Tile, tracer.build.emit(kind, operands, types, **attributes).results))


def require_tile(item: Any, what: str) -> Tile:
    if not isinstance(item, Tile):
        raise CompileError(f"{what} must be a tile, and is {describe(item)}.", "Use tile.load.")
    return item


def tile_shape(given: Any) -> Shape:
    sizes = given if isinstance(given, tuple) else (given,)
    shape = tuple(constant_int(size, "The shape of a tile") for size in sizes)
    if not shape:
        raise CompileError("A tile has at least one axis.", "Use a number.")
    if min(shape) < 1:
        raise CompileError(f"The sizes of a tile must be at least 1, and these are {shape}.")
    return shape


def reshaped(tile: Tile, shape: Shape) -> Tile:
    if (maker := tile.value.op) is not None and maker.kind is ops.RESHAPE:
        tile = Tile(maker.operands[0])
    if tile.shape == shape:
        return tile
    return emit(ops.RESHAPE, [tile.value], [(tile.dtype, shape)])[0]


def _going_on_after_faults(region: Region, results: Sequence[Value]) -> Sequence[Value]:
    """An element that fails is reported and gives zeros, since others will wait for its thread."""
    inner = (each for op in region.walk() for each in op.regions)
    if not (failing := [each for each in inner if each.ops[-1].kind is core.FAULT]):
        return results
    build, traced, region.ops = current().build, region.ops, []
    block = core.block(build, [value.type for value in results])
    block.regions[0].ops = traced
    with build.inside(block.regions[0]):
        build.emit(core.YIELD, results)
    for each in failing:
        each.ops[-1].kind = core.REPORT
        with build.inside(each):
            core.leave(build, block, [Constant(value.type, 0) for value in results])
    return block.results


def scalar_body(
    function: Callable[..., Any], kinds: Sequence[DType]
) -> tuple[Body, list[DType], bool]:
    """`function` of one number of each kind, its results' types, and if they are a tuple."""
    region, numbers = shapes.region_for(shapes.Composite(tuple, (), tuple(map(NumberType, kinds))))
    with current().build.inside(region):
        try:
            given = function(*numbers)
        except DeadEnd:
            raise CompileError("This fails for every element of the tile.") from None
        items = given if isinstance(given, tuple) else () if given is None else (given,)
        results = [convert(item, NumberType(as_number(item)[1].dtype)) for item in items]
        parts = _going_on_after_faults(region, [part for each in results for part in each.parts])
    body = Body(region, parts)
    if any(op.kind in ops.ALL or op.kind.effects & Effect.CONVERGENT for op in body.ops):
        raise CompileError("Code for one element cannot use tiles, or wait for other threads.")
    return body, [result.dtype for result in results], isinstance(given, tuple)


def common_shape(given: Sequence[Shape]) -> Shape:
    try:
        return np.broadcast_shapes(*given)
    except ValueError:
        listed = " and ".join(map(str, dict.fromkeys(given)))
        raise CompileError(
            f"Tiles of shapes {listed} do not broadcast together.",
            "Add an axis with t[:, None] or t[None, :].",
        ) from None


def _tiles_in(item: Any) -> list[Tile]:
    if type(item) is tuple:
        return [tile for each in item for tile in _tiles_in(each)]
    return [item] if isinstance(item, Tile) else []


def _substituted(item: Any, elements: Mapping[Value, Number]) -> Any:
    if type(item) is tuple:
        return tuple(_substituted(each, elements) for each in item)
    return elements[item.value] if isinstance(item, Tile) else item


def apply(function: Callable[..., Any], items: tuple[Any, ...], shape: Shape = ()) -> Any:
    """`function(*items)` for each element of the tiles among `items`, broadcast to `shape`."""
    tiles = {item.value: item for item in _tiles_in(items)}
    shape = common_shape([shape, *(each.shape for each in tiles.values())])

    def on_elements(*numbers: Number) -> Any:
        return function(*_substituted(items, dict(zip(tiles, numbers, strict=True))))

    body, kinds, several = scalar_body(on_elements, [each.dtype for each in tiles.values()])
    operands = [reshaped(t, (1,) * (len(shape) - len(t.shape)) + t.shape) for t in tiles.values()]
    writes = [op for op in body.ops if op.kind.effects & Effect.WRITES]
    roots = frozenset().union(*(op.attributes.get("roots", ()) for op in writes))
    results = emit(
        ops.VISIT if writes else ops.MAP,
        [each.value for each in operands],
        [(kind, shape) for kind in kinds],
        body=body,
        shape=shape,
        roots=roots,
        site=next(filter(None, (op.attributes.get("site") for op in body.ops)), None),
    )
    return tuple(results) if several else next(iter(results), None)


def call_on_elements(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Call a scalar function for each element of the tiles among its arguments, which broadcast."""
    count = len(arguments)

    def call(*items: Any) -> Any:
        named = dict(zip(keywords, items[count:], strict=True))
        return current().call(function, *items[:count], **named)

    items = (*arguments, *keywords.values())
    return apply(call, items) if _tiles_in(items) else call(*items)


def as_tile(item: Any, dtype: DType, shape: Shape) -> Tile:
    """A tile or a number, converted and broadcast."""
    if isinstance(item, Tile):
        if (item.dtype, item.shape) == (dtype, shape):
            return item
        if common_shape([item.shape, shape]) != shape:
            raise CompileError(f"A tile of shape {item.shape} does not broadcast to {shape}.")
    result: Tile = apply(lambda element: convert(element, NumberType(dtype)), (item,), shape)
    return result


def converted(tile: Tile, dtype: Any) -> Tile:
    return as_tile(tile, dtypes.parse(dtype), tile.shape)


@macro
def full(shape: Any, value: Any, dtype: Any = None) -> Any:
    """A tile of `value`. Without a dtype it has that of `value`, a Python float giving float32."""
    if dtype is None:
        type_ = NumberType(value.dtype) if isinstance(value, Tile) else as_number(value)[1]
        dtype = dtypes.FLOAT32 if type_ == dtypes.WEAK[float] else type_.dtype
    return as_tile(value, dtypes.parse(dtype), tile_shape(shape))


@macro
def zeros(shape: Any, dtype: Any = "float32") -> Any:
    """A tile of zeros."""
    return full(shape, 0, dtype)


@macro
def arange(n: Any, dtype: Any = "int64") -> Any:
    """The tile 0, 1, ..., n - 1."""
    shape = tile_shape(constant_int(n, "The length of tile.arange"))
    return converted(emit(ops.INDICES, [], [(dtypes.INT64, shape)])[0], dtype)
