"""Dates and durations: NumPy's datetime64 and timedelta64, as counts of ticks.

NumPy itself says which operands a function takes, and in which units. The routines that work on the
ticks are in the kernel language.
"""

from __future__ import annotations

import operator
from fractions import Fraction
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.frontend import dtypes
from lanewise.frontend.calls import evaluate_now
from lanewise.frontend.context import current, macro
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.values import (
    Coded,
    Method,
    Number,
    coded,
    describe,
    is_constant,
    is_time,
    known,
    sort_of,
    strong,
)
from lanewise.ir import Constant, types
from lanewise.language import conversions
from lanewise.language.primitives import Bool, Float, Integer, select

_NOT_A_TIME = np.int64(types.I64.lowest)
_TICKS = NumberType(dtypes.INT64)
_DAY = 86_400
# For a duration, a year and a month have their average lengths.
_SECONDS: dict[str, Any] = {
    **{"Y": Fraction(146_097 * _DAY, 400), "M": Fraction(146_097 * _DAY, 4800), "W": 7 * _DAY},
    **{"D": _DAY, "h": 3600, "m": 60, "s": 1},
    **{f"{prefix}s": Fraction(1, 1000**power) for power, prefix in enumerate("munpfa", 1)},
}
_DAYS, _MONTHS = np.dtype("M8[D]"), np.dtype("M8[M]")
# The calendar repeats every 400 years. Years are counted from March, so that leap days come last.
_DAYS_IN_ERA, _DAYS_TO_EPOCH, _MONTHS_TO_EPOCH = 146_097, 719_468, 1970 * 12 - 2


def _first_day(months: Integer) -> Integer:
    year, month = divmod(months + _MONTHS_TO_EPOCH, 12)
    leap_days = year // 4 - year // 100 + year // 400
    return 365 * year + leap_days + (153 * month + 2) // 5 - _DAYS_TO_EPOCH


def _month_of(days: Integer) -> Integer:
    era, day = divmod(days + _DAYS_TO_EPOCH, _DAYS_IN_ERA)
    year = (day - day // 1460 + day // 36_524 - day // 146_096) // 365
    day -= 365 * year + year // 4 - year // 100
    return (400 * era + year) * 12 + (5 * day + 2) // 153 - _MONTHS_TO_EPOCH


def _in_unit(ticks: Any, source: Any, wanted: Any) -> Any:
    """Rounded down, and meaningless for NaT."""
    (old, old_count), (new, new_count) = map(np.datetime_data, (source, wanted))
    if source.kind == wanted.kind == "M" and (old in "YM") != (new in "YM"):
        step, given, made = (
            (_first_day, _MONTHS, _DAYS) if old in "YM" else (_month_of, _DAYS, _MONTHS)
        )
        return _in_unit(current().call(step, _in_unit(ticks, source, given)), made, wanted)
    ratio = Fraction(_SECONDS[old] * old_count) / (_SECONDS[new] * new_count)
    if max(ratio.numerator, ratio.denominator) > types.I64.highest:
        raise CompileError(f"The units of {source} and {wanted} are too far apart to convert.")
    return ticks * ratio.numerator // ratio.denominator


def ticks_of(item: Any, wanted: Any) -> Any:
    """As an int64, once `item` has the dtype `wanted`. An integer is a count of ticks already."""
    if is_constant(item := known(item)):
        item = evaluate_now(lambda: np.array(item).astype(wanted).view(np.int64)[()])
    if not is_time(item):
        if conversions.as_number(item)[1].dtype.kind not in "biu":
            raise CompileError(f"{describe(item)} cannot become {wanted}.", "Use int().")
        return conversions.convert(item, _TICKS)
    ticks, source = strong(item.code), item.sort
    if source == wanted or "generic" in (np.datetime_data(each)[0] for each in (source, wanted)):
        return ticks
    return current().call(_unless_missing, _in_unit(ticks, source, wanted), ticks, ticks)


def _missing(x: Integer, y: Integer = 0) -> Bool:
    return (x == _NOT_A_TIME) | (y == _NOT_A_TIME)


def _unless_missing(result: Integer, x: Any, y: Any) -> Integer:
    return select(_missing(x, y), _NOT_A_TIME, result)


def _truncated(product: Float, x: Integer) -> Integer:
    return select(_missing(x) | ~(abs(product) < 2.0**63), _NOT_A_TIME, np.int64(product))


def _multiply(x: Integer, factor: Any) -> Integer:
    if isinstance(factor, np.floating):
        return _truncated(np.float64(x) * factor, x)
    return _unless_missing(x * factor, x, x)


def _divide(x: Integer, divisor: Any) -> Integer:
    """Towards zero, even for `//`."""
    if isinstance(divisor, np.floating):
        return _truncated(np.float64(x) / divisor, x)
    quotient = (x - np.fmod(x, divisor)) // divisor
    return select(_missing(x) | (divisor == 0), _NOT_A_TIME, quotient)


def _ratio(x: Integer, y: Integer) -> Float:
    return select(_missing(x, y), np.nan, x / y)


def _quotient(x: Integer, y: Integer) -> Integer:
    return select(_missing(x, y), 0, x // y)


def _remainder(x: Integer, y: Integer) -> Integer:
    return select(_missing(x, y) | (y == 0), _NOT_A_TIME, x % y)


def _both(x: Integer, y: Integer) -> tuple[Integer, Integer]:
    return _quotient(x, y), _remainder(x, y)


def _propagating(function: Any, x: Integer, y: Integer) -> Integer:
    return _unless_missing(function(x, y), x, y)


def _skipping(function: Any, x: Integer, y: Integer) -> Integer:
    return select(_missing(x), y, select(_missing(y), x, function(x, y)))


def _compare(function: Any, x: Integer, y: Integer) -> Bool:
    return select(_missing(x, y), np.bool_(function is np.not_equal), function(x, y))


def _is_present(x: Integer) -> Bool:
    return ~_missing(x)


_COMPARISONS = {
    **{operator.lt: np.less, operator.le: np.less_equal, operator.gt: np.greater},
    **{operator.ge: np.greater_equal, operator.eq: np.equal, operator.ne: np.not_equal},
}
_UFUNCS: dict[Any, Any] = {
    **{operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply},
    **{operator.truediv: np.divide, operator.floordiv: np.floor_divide, operator.mod: np.remainder},
    **{operator.neg: np.negative, operator.pos: np.positive, abs: np.absolute},
    **_COMPARISONS,
}
# What to call, with its first arguments. Negating NaT wraps to NaT, so that needs no routine.
_ROUTINES: dict[Any, tuple[Any, ...]] = {
    **{each: (_propagating, each) for each in (np.add, np.subtract, np.minimum, np.maximum)},
    **{each: (_skipping, each) for each in (np.fmin, np.fmax)},
    **{each: (_compare, each) for each in _COMPARISONS.values()},
    **{each: (each,) for each in (np.negative, np.positive, np.absolute, np.sign, np.isinf)},
    **{np.divide: (_ratio,), np.floor_divide: (_quotient,), np.remainder: (_remainder,)},
    **{np.divmod: (_both,), np.isnat: (_missing,), np.isnan: (_missing,)},
    np.isfinite: (_is_present,),
}


def _dtype_of(item: Any) -> Any:
    return sort_of(item) if is_time(item) else np.dtype(conversions.as_number(item)[1].dtype.name)


def _operand(item: Any, dtype: Any) -> Any:
    return ticks_of(item, dtype) if dtype.kind in "Mm" else conversions.cast(dtype, item)


def operate(function: Any, *items: Any) -> Any:
    """An operator or a ufunc with a date or a duration among its operands."""
    call, ufunc = current().call, _UFUNCS.get(function, function)
    if function is bool:
        return call(bool, strong(items[0].code))
    try:
        resolved = ufunc.resolve_dtypes((*map(_dtype_of, items), *[None] * ufunc.nout))
        routine = _ROUTINES[ufunc] if ufunc is not np.multiply else ()
    except (TypeError, KeyError, AttributeError, OverflowError):
        raise CompileError(
            f"{ufunc.__name__}() does not take {' and '.join(map(describe, items))}.",
            "To work on its ticks, use .astype(np.int64).",
        ) from None
    operands = list(map(_operand, items, resolved))
    if any(dtype.kind not in "Mm" for dtype in resolved[: len(items)]):
        routine = (_multiply if ufunc is np.multiply else _divide,)
        operands = operands if resolved[0].kind == "m" else operands[::-1]
    result = call(*routine, *operands)
    pairs = zip(result if ufunc.nout > 1 else (result,), resolved[len(items) :], strict=True)
    results = tuple(_from_ticks(x, dtype) if dtype.kind in "Mm" else x for x, dtype in pairs)
    return results if ufunc.nout > 1 else results[0]


def _from_ticks(ticks: Any, dtype: Any) -> Any:
    return coded(dtype, conversions.convert(ticks, _TICKS).value)


def _own_ticks(item: Any) -> Number:
    return strong(
        item.code if isinstance(item, Coded) else Constant(types.I64, int(item.view("i8")))
    )


def cast(dtype: Any, item: Any) -> Any:
    """A conversion to a date or a duration, or from one. Without a unit, it keeps its own."""
    if dtype.kind not in "Mm":
        return conversions.cast(dtype, _own_ticks(item))
    if np.datetime_data(dtype)[0] == "generic" and is_time(item):
        dtype = np.dtype(dtype.kind + sort_of(item).str[2:])
    return _from_ticks(ticks_of(item, dtype), dtype)


@macro
def _view(item: Any, dtype: Any) -> Any:
    return conversions.view(_own_ticks(item), dtype)


def attribute(item: Any, name: str) -> Any:
    """None if there is none."""
    methods = {"astype": Method(conversions.astype, item), "view": Method(_view, item)}
    return {"dtype": sort_of(item), "itemsize": 8, **methods}.get(name)
