"""numba's builtins, `math`, `cmath` and NumPy's functions of scalars."""

from __future__ import annotations

import cmath
import math
import operator
import sys
from typing import Any

import numpy as np

from lanewise.cuda.rules.operands import (
    Table,
    are_integers,
    as_inexact,
    as_type,
    dtype_of,
    inexact,
    kinds,
    unified,
    usual,
)
from lanewise.cuda.rules.operators import float_power
from lanewise.frontend import dtypes
from lanewise.frontend.context import current
from lanewise.frontend.values import Iteration, Number, number_type
from lanewise.language.arithmetic import is_python_number
from lanewise.language.primitives import Float, Integer, like

_EXACT_DIGITS = 22  # A float64 holds powers of ten up to this one.


def _keeping(kinds_: str) -> Any:
    """int() leaves any integer as it is, and float() any float."""
    return lambda function, item: item if dtype_of(item).kind in kinds_ else usual(function, item)


def _complex(function: Any, *items: Any) -> Any:
    if any(dtype_of(item) is not dtypes.FLOAT32 for item in items):
        items = tuple(as_type(inexact(item, least=dtypes.FLOAT64), item)[0] for item in items)
    return usual(function, *items)


def _extreme(function: Any, *items: Any) -> Any:
    """Of two floats, it ignores a NaN. In any other case the first stays unless it is beaten."""
    if len(items) == 1:
        if not isinstance(items[0], tuple) or len(items[0]) < 2:
            return usual(function, *items)
        items = items[0]
    elif len(items) == 2 and all(map(number_type, items)) and kinds(*items) == {"f"}:
        if not all(map(is_python_number, items)):
            function = np.fmin if function is min else np.fmax
    if all(map(number_type, items)):
        items = tuple(as_type(unified(*map(dtype_of, items)), *items))
    return current().call(function, *items)


def _round_to_digits(x: Float, digits: Integer) -> Float:
    wide = np.float64(x)
    if digits < 0:
        scale = float_power(10.0, -digits)
        scaled = wide / scale
        result = np.rint(scaled) * scale
    else:
        scale = float_power(10.0, min(digits, _EXACT_DIGITS))
        rest = float_power(10.0, max(digits - _EXACT_DIGITS, 0))
        scaled = wide * rest * scale
        result = np.rint(scaled) / scale / rest
    return like(x, result) if math.isfinite(scaled) else x


def _round(function: Any, item: Any, digits: Any) -> Any:
    if "c" in kinds(item, digits):
        return usual(function, item, digits)
    return current().call(_round_to_digits, *as_inexact(item), *as_type(dtypes.INT64, digits))


def _range(function: Any, *bounds: Any) -> Any:
    """It takes floats, as math.ceil() gives them. Its counter has the type of its bounds."""
    types = [each for each in map(dtype_of, bounds) if each.kind in "iu"]
    dtype = dtypes.INT32
    if {each.kind for each in types} == {"u"}:
        dtype = dtypes.UINT64
    elif any(unified(each, dtype) is not dtype for each in types):
        dtype = dtypes.INT64
    tracer = current()
    counted: Iteration = tracer.call(
        function, *(each if kinds(each) <= set("iu") else usual(int, each) for each in bounds)
    )
    if dtype is dtypes.INT64:
        return counted

    def typed(counter: Any) -> Any:
        (result,) = as_type(dtype, counter)
        if isinstance(counter, Number):  # It lies between its bounds, so the way back is known.
            tracer.recorder.forms[result.value, counter.value.type] = counter.value
        return result

    return Iteration(counted.start, counted.stop, counted.step, typed)


def _isinstance(function: Any, item: Any, classes: Any) -> Any:
    """There is no difference between an int and an int64, or a float and a float64."""
    if number_type(item) is None:
        return usual(function, item, classes)
    dtype = dtype_of(item)
    examples = [np.zeros((), dtype.scalar_type)[()]]
    examples += [python() for python, own in dtypes.OF_PYTHON.items() if own is dtype]
    return any(current().call(function, each, classes) for each in (item, *examples))


def _real(function: Any, *items: Any) -> Any:
    return usual(function, *as_inexact(*items))


def _real_or_double(function: Any, *items: Any) -> Any:
    """Integers alone give a float64."""
    return usual(function, *items) if are_integers(*items) else _real(function, *items)


def _rounding(function: Any, item: Any) -> Any:
    """The result is a float."""
    if are_integers(item) or is_python_number(item):
        (item,) = as_type(dtypes.FLOAT64, item)
        if is_python_number(item):
            return float(getattr(np, function.__name__)(item))
    return usual(getattr(np, function.__name__), item)


def _pow(function: Any, base: Any, exponent: Any) -> Any:
    if "c" not in kinds(base) and unified(dtype_of(exponent), dtypes.INT32) is dtypes.INT32:
        return current().call(float_power, *as_inexact(base), *as_type(dtypes.INT64, exponent))
    if "c" in kinds(base, exponent):
        return usual(function, base, exponent)
    # The operator multiplies out the smallest constant exponents.
    return current().call(operator.pow, *as_inexact(base, exponent))


def _frexp(function: Any, item: Any) -> Any:
    mantissa, exponent = _real(function, item)
    return mantissa, *as_type(dtypes.INT32, exponent)


def _ldexp(function: Any, item: Any, exponent: Any) -> Any:
    return current().call(function, *as_inexact(item), *as_type(dtypes.INT32, exponent))


def ufunc(function: np.ufunc, *items: Any) -> Any:
    """Beside a float, any integer takes that float's type. float16 is worked in float32."""
    floats = [item for item in items if not are_integers(item)]
    if function is np.ldexp:
        return _ldexp(function, *items)
    if floats:
        items = tuple(as_type(inexact(*floats), *items))
    elif not any(loop[0] in np.typecodes["AllInteger"] for loop in function.types):
        items = tuple(as_type(unified(dtypes.FLOAT32, *map(dtype_of, items)), *items))
    return usual(function, *items)


def _named(module: Any, names: str, counts: tuple[int, ...], rule: Any) -> Table:
    return {getattr(module, name): (counts, rule) for name in names.split()}


_WITHOUT_FLOAT16 = (
    "acos acosh asin asinh atan atanh cosh sinh tan degrees radians erf erfc expm1 log1p gamma "
    "lgamma modf"
)
_OF_COMPLEX = "acos acosh asin asinh atan atanh cos cosh sin sinh tan tanh exp sqrt log10"
OF_NUMBERS: Table = {
    int: ((1,), _keeping("iu")),
    float: ((1,), _keeping("f")),
    complex: ((1, 2), _complex),
    round: ((2,), _round),
    range: ((1, 2, 3), _range),
    math.pow: ((2,), _pow),
    math.frexp: ((1,), _frexp),
    math.ldexp: ((2,), _ldexp),
    cmath.log: ((1, 2), _real),
    **_named(math, "floor ceil trunc", (1,), _rounding),
    **_named(math, _WITHOUT_FLOAT16, (1,), _real_or_double),
    **_named(math, "atan2 hypot", (2,), _real_or_double),
    **_named(math, "copysign fmod nextafter remainder", (2,), _real),
    **_named(cmath, _OF_COMPLEX, (1,), _real),
}
OF_ANYTHING: Table = {
    min: (range(1, sys.maxsize), _extreme),
    max: (range(1, sys.maxsize), _extreme),
    isinstance: ((2,), _isinstance),
}
