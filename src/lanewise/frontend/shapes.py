"""The compile-time shape of a value, and how two shapes merge where control flow joins.

A value is its shape plus a flat list of IR values. `join` finds a shape that fits two values,
`flatten` converts a value to that shape's list, and `rebuild` makes a value from such a list.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.frontend import dtypes
from lanewise.frontend.context import current
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.inference import literal_type
from lanewise.frontend.optionals import Optional
from lanewise.frontend.reads import Step, same_value
from lanewise.frontend.values import (
    Array,
    Coded,
    Either,
    Iteration,
    Number,
    Scoped,
    Storage,
    Tile,
    Tracked,
    coded,
    describe,
    field_names,
    is_frozen,
    is_record,
    number,
    number_type,
    sort_of,
    type_of,
)
from lanewise.ir import Constant, Region, Value, types
from lanewise.ir.types import TileType, Type, tile_type


class Unbound:
    """The value of a variable that cannot be read, and why not."""

    def __init__(self, reason: str = "") -> None:
        self.reason = reason


UNASSIGNED = Unbound()
_NOT_CONTAINERS = frozenset({Number, Array, Tile, int, float})
_MEMORIES = types.GLOBAL, types.SHARED, types.LOCAL  # As the fields of `Either`.


class Maybe(NamedTuple):
    """A variable that some paths have assigned. `flag` says whether this thread's has."""

    item: Any
    flag: Value


class Fixed:
    """The shape of something that is wholly known at compile time."""

    __slots__ = ("item",)

    def __init__(self, item: Any) -> None:
        self.item = item

    def _identity(self) -> Any:
        return self.item.object if isinstance(self.item, Tracked) else self.item

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Fixed) and same_value(self._identity(), other._identity())

    def __hash__(self) -> int:
        item = self._identity()
        return hash(item if isinstance(item, int | str | Scoped) else type(item))


class Composite(NamedTuple):
    """The shape of a tuple, dataclass, slice, range or dict. `names` are the keys of its items."""

    cls: Any
    names: tuple[Any, ...]
    items: tuple[Any, ...]


class ArrayShape(NamedTuple):
    storage: Storage
    pointer: Type
    layout: Composite  # Of the sizes, followed by the strides.


class CodedShape(NamedTuple):
    sort: Any


class MaybeShape(NamedTuple):
    inner: Any


class Mismatch(Exception):
    """Two values have no shape in common."""


def _open(item: Any) -> tuple[tuple[Any, ...], Sequence[Any]] | None:
    if isinstance(item, tuple):
        return (), item
    if type(item) is dict:
        return tuple(item), list(item.values())
    if isinstance(item, Tracked) and is_frozen(item.object):
        fields = field_names(type(item.object))
        return fields, [current().recorder.read(item, Step.ATTRIBUTE, name) for name in fields]
    bounded = isinstance(item, slice) or (isinstance(item, Iteration) and item.item is None)
    if bounded or is_record(item):
        names = ("start", "stop", "step") if bounded else field_names(type(item))
        return names, [getattr(item, name) for name in names]
    return None


def fields(item: Any) -> Sequence[Any]:
    """The items of a tuple, dataclass, slice or dict."""
    return (_open(item) or ((), ()))[1]


def weigh(item: Any) -> None:
    """Count the containers in `item` as steps. A name lets one hold another any number of times."""
    pending = [item]
    while pending:
        if isinstance(item := pending.pop(), tuple | dict | slice) or is_record(item):
            current().step(1 + len(inside := fields(item)) // 128)
            pending += () if _NOT_CONTAINERS.issuperset(map(type, inside)) else inside


def assemble(cls: Any, names: Sequence[Any], items: Sequence[Any]) -> Any:
    """A tuple, dataclass, slice or dict with these items. No code of the class runs."""
    if issubclass(cls, tuple):
        return tuple.__new__(cls, items)
    if cls in (slice, Iteration):
        return cls(*items)
    if cls is dict:
        return dict(zip(names, items, strict=True))
    record = object.__new__(cls)
    for name, item in zip(names, items, strict=True):
        object.__setattr__(record, name, item)
    return record


def shape_of(item: Any, *, loose: bool = False) -> Any:
    """With `loose`, numbers count as unknown even if they are constants."""
    if isinstance(item, Coded):
        return CodedShape(item.sort)
    if isinstance(item, Number):
        return item.type
    if isinstance(item, Array):
        layout = Composite(tuple, (), tuple(map(shape_of, item.shape + item.strides)))
        return ArrayShape(item.storage, item.pointer.type, layout)
    if isinstance(item, Tile):
        return item.value.type
    if isinstance(item, Maybe):
        return MaybeShape(shape_of(item.item, loose=loose))
    if (opened := _open(item)) is not None:
        current().step(1 + len(opened[1]) // 2)
        shapes = tuple(shape_of(each, loose=loose) for each in opened[1])
        return Composite(type_of(item), opened[0], shapes)
    if loose and isinstance(item, int | np.generic) and (sort := sort_of(item)) is not None:
        return CodedShape(sort)
    return (loose and _runtime_type(item)) or Fixed(item)


def _runtime_type(item: Any) -> NumberType | None:
    type_ = number_type(item)
    if type_ == dtypes.WEAK[int] and item > types.I64.highest:
        return NumberType(dtypes.UINT64)
    return type_


def escapes(shape: Any, serial: int) -> bool:
    """Whether `shape` has a part that cannot leave a region that began at `serial`."""
    if isinstance(shape, Fixed):
        return isinstance(shape.item, Scoped) and shape.item.serial > serial
    if isinstance(shape, MaybeShape):
        return escapes(shape.inner, serial)
    return isinstance(shape, Composite) and any(escapes(each, serial) for each in shape.items)


def join(first: Any, second: Any, *, accumulate: bool = False) -> Any:
    """A shape for both. With `accumulate`, a weak `first` does not take a type under 32 bits."""
    if type(first) is type(second) and first == second:
        return first
    unbound = [s.item for s in (first, second) if isinstance(s, Fixed) and type(s.item) is Unbound]
    if broken := [each for each in unbound if each.reason]:
        return Fixed(broken[0])
    if unbound or isinstance(first, MaybeShape) or isinstance(second, MaybeShape):
        bound = [getattr(s, "inner", s) for s in (first, second) if s != Fixed(UNASSIGNED)]
        return MaybeShape(join(bound[0], bound[-1], accumulate=accumulate))
    if current().options.optionals and (_may_be_none(first) or _may_be_none(second)):
        inner = [s.items[0] if _is_optional(s) else s for s in (first, second) if s != Fixed(None)]
        # Without this limit, a type could nest once more in each trip of a loop.
        if not any(map(_holds_none, inner)):
            shape = join(inner[0], inner[-1], accumulate=accumulate)
            return Composite(Optional, field_names(Optional), (shape, dtypes.WEAK[bool]))
    elif spread := _across_memories(first, second):
        return join(*spread)
    elif isinstance(first, Composite) and isinstance(second, Composite):
        if first[:2] == second[:2] and len(first.items) == len(second.items):
            pairs = zip(first.items, second.items, strict=True)
            return first._replace(items=tuple(join(a, b, accumulate=accumulate) for a, b in pairs))
    elif isinstance(first, ArrayShape) and isinstance(second, ArrayShape):
        return _join_arrays(first, second)
    elif isinstance(first, TileType) or isinstance(second, TileType):
        # A number stands for a tile that is full of it.
        sizes = {each.shape for each in (first, second) if isinstance(each, TileType)}
        left, right = (
            NumberType(each.dtype) if isinstance(each, TileType) else each
            for each in (first, second)
        )
        if len(sizes) == 1 and (element := _join_numbers(left, right, accumulate)) is not None:
            return tile_type(element.dtype, sizes.pop())
    elif merged := _join_codes(first, second) or _join_numbers(first, second, accumulate):
        return merged
    raise Mismatch(f"{_describe(first)} on one path and {_describe(second)} on another")


def _is_either(shape: Any) -> bool:
    return isinstance(shape, Composite) and shape.cls is Either


def _across_memories(first: Any, second: Any) -> list[Composite] | None:
    """Both as shapes of an `Either`, if they are arrays that differ in their memories."""
    if _is_either(first) and _is_either(second):
        return None
    arrays = [each for each in (first, second) if not _is_either(each)]
    if not all(isinstance(each, ArrayShape) and each.pointer in _MEMORIES for each in arrays):
        return None
    if len(arrays) == 2 and first.pointer is second.pointer:
        return None
    held = [s.inner for each in (first, second) if _is_either(each) for s in _set_in(each)]
    if len({(each.storage.dtype, len(each.layout.items)) for each in (*arrays, *held)}) > 1:
        return None

    def spread(array: ArrayShape) -> Composite:
        items = _in_its_memory(MaybeShape(array), array.pointer, Fixed(UNASSIGNED))
        return Composite(Either, field_names(Either), items)

    return [each if _is_either(each) else spread(each) for each in (first, second)]


def _set_in(either: Composite) -> list[MaybeShape]:
    return [each for each in either.items if isinstance(each, MaybeShape)]


def _in_its_memory(array: Any, pointer: Type, absent: Any) -> tuple[Any, ...]:
    return tuple(array if each is pointer else absent for each in _MEMORIES)


def _is_optional(shape: Any) -> bool:
    return isinstance(shape, Composite) and shape.cls is Optional


def _may_be_none(shape: Any) -> bool:
    return _is_optional(shape) or (isinstance(shape, Fixed) and shape.item is None)


def _holds_none(shape: Any) -> bool:
    inside = shape.items if isinstance(shape, Composite) else ()
    return _may_be_none(shape) or any(map(_holds_none, inside))


def _join_codes(first: Any, second: Any) -> CodedShape | None:
    left, right = (
        sort_of(each.item) if isinstance(each, Fixed) else getattr(each, "sort", None)
        for each in (first, second)
    )
    if isinstance(left, np.dtype) and isinstance(right, np.dtype) and left.kind == right.kind:
        try:
            return CodedShape(np.promote_types(left, right))
        except (TypeError, OverflowError):
            return None
    for sort, other in ((left, second), (right, first)):
        # A sum of durations may start from 0.
        if (
            isinstance(sort, np.dtype)
            and sort.kind == "m"
            and _as_number(other) == dtypes.WEAK[int]
        ):
            return CodedShape(sort)
    return CodedShape(left) if left is right and left is not None else None


def _as_number(shape: Any) -> Any:
    if isinstance(shape, CodedShape) and isinstance(shape.sort, type):
        return dtypes.WEAK[int] if issubclass(shape.sort, int) else shape
    return _runtime_type(shape.item) if isinstance(shape, Fixed) else shape


def _join_numbers(first: Any, second: Any, accumulate: bool) -> NumberType | None:
    left, right = _as_number(first), _as_number(second)
    if not isinstance(left, NumberType) or not isinstance(right, NumberType):
        return None
    if (tracer := current()).intervenes and (
        left.weak != right.weak or "f" in (left.dtype.kind, right.dtype.kind)
    ):
        left, right = literal_type(tracer, left), literal_type(tracer, right)
    merged = dtypes.promote(left, right)
    tracer.warn_of_promotion((left, right), merged)
    if accumulate and left.weak and not merged.weak:
        merged = NumberType(dtypes.accumulator(merged.dtype))
    part = merged.dtype.part
    for shape in (first, second):
        if isinstance(shape, Fixed) and type(shape.item) is int and merged.dtype.kind in "iu":
            if not part.lowest <= shape.item <= part.highest:
                return NumberType(dtypes.INT64)  # A marker such as -1 must survive.
    return merged


def _join_arrays(first: ArrayShape, second: ArrayShape) -> ArrayShape:
    ours, theirs = first.storage, second.storage
    count = len(first.layout.items)
    if (ours.dtype, ours.swizzle, first.pointer, count) != (
        theirs.dtype,
        theirs.swizzle,
        second.pointer,
        len(second.layout.items),
    ):
        raise Mismatch(f"{_describe(first)} on one path and {_describe(second)} on another")
    layout = join(first.layout, second.layout)
    if ours.unit != theirs.unit:
        layout = layout._replace(items=(dtypes.WEAK[int],) * count)
    unit, readonly = min(ours.unit, theirs.unit), ours.readonly or theirs.readonly
    storage = Storage(ours.dtype, unit, ours.roots | theirs.roots, readonly, ours.swizzle)
    return ArrayShape(storage, first.pointer, layout)


def _describe(shape: Any) -> str:
    return describe(region_for(shape)[1])


def ir_types(shape: Any) -> list[Type]:
    if isinstance(shape, NumberType):
        return [shape.dtype.part] * (2 if shape.dtype.kind == "c" else 1)
    if isinstance(shape, TileType):
        return [shape]
    if isinstance(shape, CodedShape):
        return [types.I64]
    if isinstance(shape, Composite):
        return [type_ for each in shape.items for type_ in ir_types(each)]
    if isinstance(shape, ArrayShape):
        return [shape.pointer, *ir_types(shape.layout)]
    return [*ir_types(shape.inner), types.BOOL] if isinstance(shape, MaybeShape) else []


def region_for(shape: Any) -> tuple[Region, Any]:
    """A new region that takes a value of `shape`, and that value."""
    region = Region(list(map(Value, ir_types(shape))))
    return region, rebuild(shape, iter(region.arguments))


def flatten(item: Any, shape: Any) -> Sequence[Value]:
    """The IR values of `item` in `shape`. Conversions are emitted at the insertion point."""
    if isinstance(shape, NumberType):
        return current().language.convert(item, shape).parts
    if isinstance(shape, TileType):
        return [current().language.as_tile(item, shape).value]
    if isinstance(shape, CodedShape):
        return [current().language.encode(item, shape.sort)]
    if _is_optional(shape) and type(item) is not Optional:
        return flatten(UNASSIGNED if item is None else item, MaybeShape(shape.items[0]))
    if _is_either(shape) and type(item) is Array:
        item = _in_its_memory(item, item.pointer.type, UNASSIGNED)
    if isinstance(shape, Composite):
        pairs = zip(fields(item), shape.items, strict=True)
        return [value for each, inner in pairs for value in flatten(each, inner)]
    if isinstance(shape, ArrayShape):
        scale = item.storage.unit // shape.storage.unit
        strides = tuple(stride * scale for stride in item.strides)
        return [item.pointer, *flatten(item.shape + strides, shape.layout)]
    if not isinstance(shape, MaybeShape):
        return ()
    if item is UNASSIGNED:
        return list(map(_zero, ir_types(shape)))
    item, flag = item if isinstance(item, Maybe) else (item, Constant(types.BOOL, True))
    return [*flatten(item, shape.inner), flag]


def _zero(type_: Type) -> Value:
    return flatten(0, type_)[0] if isinstance(type_, TileType) else Constant(type_, 0)


def rebuild(shape: Any, values: Iterator[Value]) -> Any:
    if isinstance(shape, NumberType):
        return number(shape, *[next(values) for _ in ir_types(shape)])
    if isinstance(shape, TileType):
        return Tile(next(values))
    if isinstance(shape, CodedShape):
        return coded(shape.sort, next(values))
    if isinstance(shape, Composite):
        return assemble(shape.cls, shape.names, [rebuild(each, values) for each in shape.items])
    if isinstance(shape, ArrayShape):
        pointer, layout = next(values), rebuild(shape.layout, values)
        return Array(shape.storage, pointer, layout[: len(layout) // 2], layout[len(layout) // 2 :])
    if isinstance(shape, MaybeShape):
        return Maybe(rebuild(shape.inner, values), next(values))
    return shape.item
