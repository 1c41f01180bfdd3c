"""Functions that take a float32 or float64 apart, or step through the floats. All are exact."""

import numpy as np

from lanewise.language.math.formats import (
    FORMATS,
    bits_of,
    clamp,
    decompose,
    leading_power,
    scale,
)
from lanewise.language.primitives import Float, Integer, select


def frexp(x: Float) -> tuple[Float, Integer]:
    """(m, n) with x = m * 2**n and 0.5 <= |m| < 1; (x, 0) for zero, infinity and NaN."""
    mantissa, exponent = decompose(abs(x), 0.5)
    ordinary = np.isfinite(x) & (x != 0)
    return select(ordinary, np.copysign(mantissa, x), x), select(ordinary, np.int32(exponent), 0)


def ldexp(x: Float, n: Integer) -> Float:
    """x * 2**n, rounded once, for any int64 n."""
    form = FORMATS[type(x)]
    mantissa, exponent = frexp(x)
    total = exponent + np.int32(clamp(np.int64(n), 2 * form.exponent_reach))
    return scale(mantissa, form.signed(clamp(total, form.exponent_reach)))


def modf(x: Float) -> tuple[Float, Float]:
    """The fractional and the integral part, both with the sign of x."""
    whole = np.trunc(x)
    # Taking sizes keeps a product in x from fusing into the subtraction.
    return np.copysign(select(np.isinf(x), 0.0, abs(x) - abs(whole)), x), whole


def nextafter(x: Float, y: Float) -> Float:
    """The float next to x in the direction of y."""
    stepped = select((x < y) == (x > 0), bits_of(x) + 1, bits_of(x) - 1).view(type(x))
    stepped = select(x == 0, np.copysign(ulp(type(x)(0)), y), stepped)
    return select(np.isnan(x) | np.isnan(y), np.nan, select(x == y, y, stepped))


def spacing(x: Float) -> Float:
    """The step from x to the next float away from zero, as `np.spacing` gives it."""
    start = select(x == 0, 0.0, x)
    return select(np.isfinite(x), (bits_of(start) + 1).view(type(x)) - start, np.nan)


def ulp(x: Float) -> Float:
    """The value of the last bit of x, as `math.ulp` gives it."""
    form = FORMATS[type(x)]
    unit = max(leading_power(x), form.smallest_normal) * (1 / form.all_integers)
    return select(np.isnan(x), x, unit)
