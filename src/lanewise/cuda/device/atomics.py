"""`cuda.atomic`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.cuda.device.operands import cast, named
from lanewise.frontend.context import macro
from lanewise.frontend.values import number_type
from lanewise.language import atomics
from lanewise.language.arrays import require_array
from lanewise.language.primitives import Float, select


def _operands(array: Any, index: Any, *values: Any) -> tuple[Any, ...]:
    """numba converts the values to the array's type, and a lone index of any type to an integer."""
    require_array(array)
    if (type_ := number_type(index)) is not None and type_.dtype.kind in "bf":
        index = cast(index, np.int64)
    return array, index, *(cast(value, array.dtype) for value in values)


def _operation(name: str, summary: str, function: Callable[..., Any]) -> Any:
    return named(name, summary, lambda ary, idx, val: function(*_operands(ary, idx, val)))


def _subtract(array: Any, index: Any, value: Any) -> Any:
    return atomics.atomic_add(array, index, -value)


def _extreme(name: str, summary: str, of_integers: Any, of_floats: Any) -> Any:
    def function(array: Any, index: Any, value: Any) -> Any:
        if array.dtype.kind == "f":
            return atomics.atomic_update(array, index, value, of_floats)
        return of_integers(array, index, value)

    return _operation(name, summary, function)


def _larger(old: Float, value: Float) -> Float:
    return select(old < value, value, old)


def _smaller(old: Float, value: Float) -> Float:
    return select(old > value, value, old)


def _larger_number(old: Float, value: Float) -> Float:
    return select((old >= value) | np.isnan(value), old, value)


def _smaller_number(old: Float, value: Float) -> Float:
    return select((old <= value) | np.isnan(value), old, value)


class atomic:
    """Atomic operations on array elements. Each gives the value that the element had before."""

    add = _operation("add", "ary[idx] += val.", atomics.atomic_add)
    sub = _operation("sub", "ary[idx] -= val.", _subtract)
    and_ = _operation("and_", "ary[idx] &= val.", atomics.atomic_and)
    or_ = _operation("or_", "ary[idx] |= val.", atomics.atomic_or)
    xor = _operation("xor", "ary[idx] ^= val.", atomics.atomic_xor)
    exch = _operation("exch", "ary[idx] = val.", atomics.atomic_exchange)
    inc = _operation("inc", "Count up from 0 to val, and round again.", atomics.atomic_increment)
    dec = _operation("dec", "Count down from val to 0, and round again.", atomics.atomic_decrement)
    max = _extreme("max", "Store val if it is greater.", atomics.atomic_max, _larger)
    min = _extreme("min", "Store val if it is less.", atomics.atomic_min, _smaller)
    nanmax = _extreme("nanmax", "As max, but replace a NaN.", atomics.atomic_max, _larger_number)
    nanmin = _extreme("nanmin", "As min, but replace a NaN.", atomics.atomic_min, _smaller_number)

    @staticmethod
    @macro
    def cas(ary: Any, idx: Any, old: Any, val: Any) -> Any:
        """ary[idx] = val, if it is `old`."""
        return atomics.atomic_cas(*_operands(ary, idx, old, val))

    @staticmethod
    @macro
    def compare_and_swap(ary: Any, old: Any, val: Any) -> Any:
        """ary[0] = val, if it is `old`."""
        return atomic.cas(ary, 0, old, val)
