"""Tuples, dicts and ranges: subscripts, lengths and iteration."""

from __future__ import annotations

import enum
import itertools
import operator
from functools import partial
from typing import Any

from lanewise.diagnostics import CompileError, NeedsConstant
from lanewise.frontend import either
from lanewise.frontend.calls import evaluate_now
from lanewise.frontend.context import current, macro
from lanewise.frontend.expressions import generated, unroll
from lanewise.frontend.frames import Stream
from lanewise.frontend.objects import entries, special_method
from lanewise.frontend.optionals import unwrapped
from lanewise.frontend.reads import Step
from lanewise.frontend.values import (
    FIXED_CONTAINERS,
    MAKE_CONSTANT,
    Array,
    Either,
    Iteration,
    Method,
    Number,
    Tracked,
    constant_int,
    describe,
    is_constant,
    is_record,
    is_reference,
    known,
    number_type,
    type_of,
)
from lanewise.language import assignment, indexing, records
from lanewise.language.conversions import truth
from lanewise.language.picking import pick
from lanewise.language.registry import DICT_ATTRIBUTES, code_for, macro_for

_LONGEST_UNROLLED_TABLE = 64


@macro_for(operator.getitem)
def get_item(owner: Any, key: Any, /) -> Any:
    if isinstance(owner, Array):
        view = records.selected(owner, key)
        return records.taken(view) if view else indexing.read(owner, key)
    key = known(key)
    if isinstance(owner, range | bytes) and isinstance(key, Number):
        owner = tuple(owner) if isinstance(owner, bytes) else iterate(owner)
    if isinstance(owner, Iteration):
        return _item_at(owner, indexing.checked(key, (length(owner),), 0))
    if isinstance(owner, tuple) and isinstance(key, Number):
        return pick(owner, indexing.checked(key, (len(owner),), 0, in_tuple=True))
    if isinstance(key, slice):
        bounds = (key.start, key.stop, key.step)
        key = slice(*(b if b is None else constant_int(b, "A slice of a tuple") for b in bounds))
    if isinstance(owner, Number) or number_type(owner):
        raise CompileError(
            f"{describe(owner)} cannot be indexed: it is a number.",
            "Drop the index, or pass an array.",
        )
    if not is_constant(key):
        raise NeedsConstant(
            f"The key of {describe(owner)} must be known at compile time.", MAKE_CONSTANT
        )
    if isinstance(owner, Tracked):
        evaluate_now(operator.getitem, owner.object, key)
        return current().recorder.read(owner, Step.ITEM, key)
    return evaluate_now(operator.getitem, owner, key)


@macro_for(operator.setitem)
def set_item(owner: Any, key: Any, item: Any, /) -> None:
    if not isinstance(owner, Array):
        raise CompileError(
            f"A kernel cannot change an item of {describe(owner)}.",
            FIXED_CONTAINERS,
        )
    assignment.write(owner, key, item)


@macro_for(setattr)
def set_attribute(owner: Any, name: Any, item: Any, /) -> None:
    if not records.fields_of(owner) or not isinstance(name, str):
        raise CompileError(
            "A kernel cannot assign to an attribute.",
            "Make a changed copy with _replace() or dataclasses.replace(), or write to an array.",
        )
    assignment.write(owner, name, item)


@macro_for(len)
def length(item: Any, /) -> Any:
    tracer = current()
    if isinstance(item, Array) and item.shape:
        return item.shape[0]
    if is_reference(item):
        return len(records.fields_of(item))
    if isinstance(item, Iteration):
        return tracer.call(indexing.range_length, item.start, item.stop, item.step)
    if method := special_method(tracer, item, "__len__"):
        return tracer.call(method)
    if not hasattr(item.object if isinstance(item, Tracked) else item, "__len__"):
        raise CompileError(
            f"len() does not take {describe(item)}.",
            "It takes an array with at least one axis, a tuple or a range.",
        )
    if isinstance(item, Tracked):
        return tracer.recorder.read(item, Step.APPLY, len)
    return evaluate_now(len, item)


def iterate(item: Any) -> tuple[Any, ...] | Iteration:
    """`item` as a tuple to unroll, or as something to loop over."""
    item = unwrapped(item)
    if isinstance(item, Iteration):
        return item
    if isinstance(item, Stream):
        return generated(item)
    if isinstance(item, range):
        return Iteration(item.start, item.stop, item.step)
    if isinstance(item, Array) and item.shape:
        return Iteration(0, item.shape[0], 1, lambda k: indexing.read(item, k, trusted=True))
    if isinstance(item, Either):
        row = partial(indexing.read, trusted=True)
        return Iteration(0, current().call(len, item), 1, lambda k: either.applied(row, [item, k]))
    if is_reference(item):
        return records.items_of(item)
    if is_record(item) and (method := special_method(current(), item, "__iter__")):
        return iterate(current().call(method))
    if isinstance(item, Tracked) and isinstance(item.object, dict | set):
        item = current().recorder.read(item, Step.APPLY, tuple)
    if not isinstance(item, tuple | str | bytes | dict | frozenset | enum.EnumType):
        raise CompileError(
            f"A kernel cannot loop over, or unpack, {describe(item)}.",
            "Use a range, a tuple, or an array with at least one axis.",
        )
    items: tuple[Any, ...] = tuple(item)
    if len(items) > _LONGEST_UNROLLED_TABLE and len(set(map(number_type, items)) - {None}) == 1:
        if all(map(number_type, items)):
            return Iteration(0, len(items), 1, lambda k: _item_at(items, k))
    return items


def _item_at(items: tuple[Any, ...] | Iteration, position: Any) -> Any:
    if isinstance(items, Iteration):
        return items.at(items.start + position * items.step)
    return pick(items, position) if isinstance(position, Number) else items[position]


@macro_for(range)
def make_range(first: Any, second: Any = None, step: Any = 1, /) -> Iteration:
    bounds = (0, first, step) if second is None else (first, second, step)
    start, stop, step = (indexing.as_index(each, "range()") for each in bounds)
    if not isinstance(step, Number) and step == 0:
        raise CompileError(
            "The step of a range cannot be zero.", "Use `while` to loop without end."
        )
    current().fail_unless(truth(step), "ValueError", lambda: ["the step of a range is zero"])
    return Iteration(start, stop, step)


@macro_for(zip)
def make_zip(*iterables: Any, strict: Any = False) -> Any:
    tracer = current()
    sources = list(map(iterate, iterables))
    sizes = list(map(length, sources))
    for size in sizes[1:] if tracer.call(bool, strict) else ():
        same = truth(tracer.call(operator.eq, size, sizes[0]))
        tracer.fail_unless(same, "ValueError", lambda: ["zip() got lengths ", tuple(sizes)])
    count = tracer.call(min, tuple(sizes), default=0)
    zipped = Iteration(0, count, 1, lambda k: tuple(_item_at(each, k) for each in sources))
    has_tuple = any(isinstance(each, tuple) for each in sources)
    return unroll(tracer, zipped) if has_tuple and not isinstance(count, Number) else zipped


@macro_for(enumerate)
def make_enumerate(iterable: Any, start: Any = 0) -> Any:
    items, start = iterate(iterable), indexing.as_index(start, "enumerate()")
    counted = Iteration(0, length(items), 1, lambda k: (start + k, _item_at(items, k)))
    return unroll(current(), counted) if isinstance(items, tuple) else counted


@macro_for(reversed)
def make_reversed(iterable: Any, /) -> Any:
    items = iterate(iterable)
    if isinstance(items, tuple):
        return items[::-1]
    unit_step = not isinstance(items.step, Number) and items.step == 1
    last = items.stop - 1 if unit_step else items.start + (length(items) - 1) * items.step
    return Iteration(last, items.start - items.step, -items.step, items.item)


@macro_for(map)
def make_map(function: Any, /, *iterables: Any) -> Any:
    call = current().call
    if len(iterables) == 1 and isinstance(items := iterate(iterables[0]), Iteration):
        return Iteration(items.start, items.stop, items.step, lambda k: call(function, items.at(k)))
    rows = make_zip(*iterables)
    if isinstance(rows, tuple):
        return tuple(call(function, *row) for row in rows)
    return Iteration(rows.start, rows.stop, 1, lambda k: call(function, *rows.at(k)))


@code_for(filter)
def make_filter(function: Any, items: Any, /) -> Any:
    return (item for item in items if (item if function is None else function(item)))


@code_for(itertools.product)
def make_product(*iterables: Any, repeat: int = 1) -> Any:
    iterables *= repeat
    if not iterables:
        return ((),)
    return ((*front, last) for front in make_product(*iterables[:-1]) for last in iterables[-1])


@macro_for(tuple, list)
def make_tuple(iterable: Any = (), /) -> tuple[Any, ...]:
    return tuple(iterable) if isinstance(iterable, tuple) else unroll(current(), iterable)


@macro_for(slice)
def make_slice(*bounds: Any) -> Any:
    return evaluate_now(slice, *bounds)


@macro_for(dict)
def make_dict(source: Any = (), /, **more: Any) -> dict[Any, Any]:
    tracer = current()
    if issubclass(type_of(source), dict):
        return entries(tracer, source) | more
    pairs = unroll(tracer, source)
    result: dict[Any, Any] = evaluate_now(dict, [unroll(tracer, pair) for pair in pairs])
    if not is_constant(tuple(result)):
        raise NeedsConstant("The keys of a dict must be known at compile time.", MAKE_CONSTANT)
    return result | more


def _get(owner: Any, key: Any, default: Any = None) -> Any:
    return owner[key] if key in owner else default


def _dict_view(name: str) -> Any:
    listed = macro(lambda owner: tuple(getattr(entries(current(), owner), name)()))
    return lambda owner: Method(listed, owner)


DICT_ATTRIBUTES.update({name: _dict_view(name) for name in ("items", "keys", "values")})
DICT_ATTRIBUTES["get"] = lambda owner: Method(_get, owner)
