"""Reductions that one thread makes over a whole array, a tuple or an iterator."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.dialects import core
from lanewise.frontend import dtypes, shapes
from lanewise.frontend.context import current, macro
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.values import Iteration, number_type
from lanewise.language import containers
from lanewise.language.arithmetic import is_python_number
from lanewise.language.arrays import add_methods, require_array
from lanewise.language.conversions import convert
from lanewise.language.primitives import apply, select
from lanewise.language.registry import code_for, macro_for

_ABSENT = object()


@code_for(sum)
def python_sum(items: Any, start: Any = 0) -> Any:
    for item in items:
        start = start + item
    return start


@code_for(math.prod)
def python_product(items: Any, *, start: Any = 1) -> Any:
    for item in items:
        start = start * item
    return start


@code_for(any)
def python_any(items: Any) -> Any:
    found = False
    for item in items:
        if item:
            found = True
            break
    return found


@code_for(all)
def python_all(items: Any) -> Any:
    return not any(not item for item in items)


_counted = macro(containers.iterate)


@macro
def _rest(items: Any) -> Any:
    if isinstance(items, tuple):
        return items[1:]
    return Iteration(items.start + items.step, items.stop, items.step, items.item)


@code_for(functools.reduce)
def python_reduce(function: Callable[[Any, Any], Any], items: Any, result: Any = _ABSENT) -> Any:
    if result is _ABSENT:
        items = _counted(items)
        if len(items) == 0:
            raise ValueError("there are no items to reduce")
        result, items = items[0], _rest(items)
    for item in items:
        result = function(result, item)
    return result


@macro
def _better(best: Any, item: Any, beats: Any, key: Any) -> Any:
    """As in Python, the earlier one stays unless the later one beats it."""
    call = current().call
    if key is not None:
        return _either(call(beats, call(key, item), call(key, best)), item, best)
    if is_python_number(best) and is_python_number(item):
        return item if call(beats, item, best) else best
    types = {number_type(each) for each in (best, item) if not is_python_number(each)}
    if len(types) == 1 and None not in types and number_type(best) and number_type(item):
        type_ = shapes.join(shapes.shape_of(best, loose=True), shapes.shape_of(item))
        if type_ in types and type_ == shapes.join(shapes.shape_of(best), type_):
            if type_.dtype.kind in "iu":
                return apply(
                    core.MINIMUM if beats is operator.lt else core.MAXIMUM, type_, best, item
                )
    return _either(call(beats, item, best), item, best)


def _either(test: Any, first: Any, second: Any) -> Any:
    """`select`, except that a test that Python has settled needs no common type."""
    return (first if test else second) if isinstance(test, bool) else select(test, first, second)


def _extreme(items: Any, beats: Any, key: Any, default: Any) -> Any:
    if default is not _ABSENT and len(items) == 0:
        return default
    return functools.reduce(lambda best, item: _better(best, item, beats, key), items)


def _define_extreme(function: Any, beats: Any) -> None:
    def body(first: Any, /, *rest: Any, key: Any = None, default: Any = _ABSENT) -> Any:
        if not rest:
            return current().call(_extreme, containers.iterate(first), beats, key, default)
        return functools.reduce(lambda best, item: _better(best, item, beats, key), rest, first)

    macro_for(function)(body)


_define_extreme(min, operator.lt)
_define_extreme(max, operator.gt)


def fold(array: Any, step: Callable[[Any, Any], Any], state: Any) -> Any:
    if array.ndim == 0:
        return step(state, array[()])
    for position in range(len(array)):
        state = fold(array[position, ...], step, state)
    return state


@macro
def neutral(array: Any, value: int) -> Any:
    """`value` in the type that sums and products of `array` are kept in."""
    require_array(array)
    if array.dtype.kind in "Mm":
        return np.int64(value).view(array.dtype.scalar_type)
    wide = {"b": dtypes.INT64, "i": dtypes.INT64, "u": dtypes.UINT64}.get(array.dtype.kind)
    return convert(value, NumberType(wide or dtypes.accumulator(array.dtype)))


@code_for(np.sum)
def array_sum(array: Any) -> Any:
    zero = neutral(array, 0)
    return fold(array, operator.add, zero)


@code_for(np.prod)
def array_product(array: Any) -> Any:
    one = neutral(array, 1)
    return fold(array, operator.mul, one)


@code_for(np.mean)
def array_mean(array: Any) -> Any:
    return array_sum(array) / array.size


@code_for(np.dot)
def array_dot(left: Any, right: Any) -> Any:
    return sum(a * b for a, b in zip(left, right, strict=True))


def _search(array: Any, beats: Any) -> Any:
    """The flat position and the value of the extreme element. The first NaN beats everything."""
    neutral(array, 0)
    if array.size == 0:
        raise ValueError("an empty array has no extreme element")

    def step(state: Any, item: Any) -> Any:
        position, found, best = state
        wins = beats(item, best) | ((item != item) & (best == best))
        return position + 1, select(wins, position, found), select(wins, item, best)

    _, found, best = fold(array, step, (0, 0, array[(0,) * array.ndim]))
    return np.int64(found), best


@code_for(np.argmin)
def array_argmin(array: Any) -> Any:
    return _search(array, operator.lt)[0]


@code_for(np.argmax)
def array_argmax(array: Any) -> Any:
    return _search(array, operator.gt)[0]


@code_for(np.min, np.amin)
def array_min(array: Any) -> Any:
    return _search(array, operator.lt)[1]


@code_for(np.max, np.amax)
def array_max(array: Any) -> Any:
    return _search(array, operator.gt)[1]


@code_for(np.any)
def array_any(array: Any) -> Any:
    return fold(array, np.logical_or, np.False_)


@code_for(np.all)
def array_all(array: Any) -> Any:
    return fold(array, np.logical_and, np.True_)


add_methods(sum=np.sum, prod=np.prod, mean=np.mean, dot=np.dot, min=np.min)
add_methods(max=np.max, argmin=np.argmin, argmax=np.argmax, any=np.any, all=np.all)
