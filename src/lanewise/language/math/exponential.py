"""Exponentials of float32 or float64 values, without branches.

Each splits x into n * log(2) + r, takes a polynomial in r and scales by 2**n. Arguments are clamped
to where that scaling overflows or underflows by itself, so no case is special.
"""

import numpy as np

from lanewise.language.math.coefficients import EXP, EXP2, EXP10, EXPM1, LN_2, LOG10_2
from lanewise.language.math.double_word import Pair
from lanewise.language.math.formats import FORMATS, clamp, nearest_integer, power_of_two, scale
from lanewise.language.primitives import Bool, Float, Integer, fma, polynomial, select


def split_octaves(x: Float, octave: Pair) -> tuple[Float, Float, Integer]:
    """(high, low, n) with x = n * octave + high + low, for x within the exponents' reach."""
    count, n = nearest_integer(x, 1 / octave[0])
    return fma(count, -octave[0], x), count * -octave[1], n


def reduce_by_octaves(x: Float, octave: Pair, reach: int) -> tuple[Float, Float, Integer]:
    """As `split_octaves`, after clamping x to ±reach octaves."""
    return split_octaves(clamp(x, reach * octave[0]), octave)


def _small_expm1(high: Float, low: Float) -> Float:
    """expm1(high + low) within half an octave of zero."""
    r = high + low
    return high + fma(r * r, polynomial(r, EXPM1[type(r)]), low)


def moderate_exp_parts(x: Float, x_low: Float) -> tuple[Float, Integer]:
    """(e, n) with exp(x + x_low) = (1 + e) * 2**n, for x within the exponents' reach."""
    high, low, n = split_octaves(x, LN_2[type(x)])
    return _small_expm1(high, low + x_low), n


def exp_parts(x: Float, x_low: Float, reach: int) -> tuple[Float, Integer]:
    """As `moderate_exp_parts`, after clamping x so that |n| <= reach."""
    return moderate_exp_parts(clamp(x, reach * LN_2[type(x)][0]), x_low)


def has_normal_exp(x: Float) -> Bool:
    """Whether exp(x) is well inside the normal range."""
    return abs(x) < int((FORMATS[type(x)].bias - 1) * LN_2[type(x)][0])


def extreme_exp(x: Float, mantissa: Float, n: Integer) -> Float:
    """exp(x) from parts that were found with no clamp, and so mean nothing beyond the reach."""
    reach = FORMATS[type(x)].exponent_reach * LN_2[type(x)][0]
    return select(abs(x) < reach, scale(mantissa, n), select(x < 0, 0.0, x + np.inf))


def exp_of_pair(high: Float, low: Float) -> Float:
    """exp(high + low), exact wherever that is a float. If high is out of range, low may be NaN."""
    reach = FORMATS[type(high)].exponent_reach
    excess, n = exp_parts(high, select(abs(high) < reach, low, 0.0), reach)
    return scale(1 + excess, n)


def _exponential(x: Float, octave: Pair, coefficients: tuple[float, ...]) -> Float:
    high, low, n = reduce_by_octaves(x, octave, FORMATS[type(x)].exponent_reach)
    r = high + low
    return scale(fma(r, polynomial(r, coefficients), 1.0), n)


def exp(x: Float) -> Float:
    """e**x."""
    return _exponential(x, LN_2[type(x)], EXP[type(x)])


def exp10(x: Float) -> Float:
    """10**x."""
    return _exponential(x, LOG10_2[type(x)], EXP10[type(x)])


def exp2_parts(x: Float, reach: int) -> tuple[Float, Integer]:
    """(m, n) with 2**x = m * 2**n, m near 1 and |n| <= reach."""
    return _exp2_parts(clamp(x, reach))


def _exp2_parts(x: Float) -> tuple[Float, Integer]:
    count, n = nearest_integer(x, 1.0)
    r = x - count
    return fma(r, polynomial(r, EXP2[type(x)]), 1.0), n


def exp2(x: Float) -> Float:
    """2**x, exact for integers."""
    mantissa, n = exp2_parts(x, FORMATS[type(x)].exponent_reach)
    return scale(mantissa, n)


def moderate_exp2(x: Float) -> Float:
    """2**x, where that is a normal number or NaN."""
    mantissa, n = _exp2_parts(x)
    return mantissa * power_of_two(n, FORMATS[type(x)])


def moderate_expm1(x: Float) -> Float:
    """expm1 of x clamped to ±64 octaves, which spares the care for overflow."""
    high, low, n = reduce_by_octaves(x, LN_2[type(x)], 64)
    power = power_of_two(n, FORMATS[type(x)])
    return fma(_small_expm1(high, low), power, power - 1)


def expm1(x: Float) -> Float:
    """e**x - 1, accurate near zero."""
    form = FORMATS[type(x)]
    octave = LN_2[type(x)]
    high, low, n = split_octaves(min(max(x, -64.0), form.exponent_reach * octave[0]), octave)
    # 2**n can overflow where the result does not. By then the 1 no longer counts.
    first = min(n, 64)
    power = power_of_two(first, form)
    result = fma(_small_expm1(high, low), power, power - 1) * power_of_two(n - first, form)
    return np.copysign(result, x)
