"""Exponentials of float32 or float64 values, without branches.

Each splits x into n * log(2) + r, takes a polynomial in r and scales by 2**n. Arguments are clamped
to where that scaling overflows or underflows by itself, so no case is special.
"""

import numpy as np

from lanewise.language.math.coefficients import EXP, EXP2, EXP10, EXPM1, LN_2, LOG10_2
from lanewise.language.math.double_word import Pair
from lanewise.language.math.formats import FORMATS, clamp, nearest_integer, power_of_two, scale
from lanewise.language.primitives import Float, Integer, fma, polynomial, select


def reduce_by_octaves(x: Float, octave: Pair, reach: int) -> tuple[Float, Float, Integer]:
    """(high, low, n) with x = n * octave + high + low, after clamping x to ±reach octaves."""
    x = clamp(x, reach * octave[0])
    count, n = nearest_integer(x, 1 / octave[0])
    return fma(count, -octave[0], x), count * -octave[1], n


def _small_expm1(high: Float, low: Float) -> Float:
    """expm1(high + low) within half an octave of zero."""
    r = high + low
    return high + fma(r * r, polynomial(r, EXPM1[type(r)]), low)


def exp_parts(x: Float, x_low: Float, reach: int) -> tuple[Float, Integer]:
    """(e, n) with exp(x + x_low) = (1 + e) * 2**n and |n| <= reach."""
    high, low, n = reduce_by_octaves(x, LN_2[type(x)], reach)
    return _small_expm1(high, low + x_low), n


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
    high, low, n = reduce_by_octaves(max(x, -64.0), LN_2[type(x)], form.exponent_reach)
    # 2**n can overflow where the result does not. By then the 1 no longer counts.
    first = min(n, 64)
    power = power_of_two(first, form)
    result = fma(_small_expm1(high, low), power, power - 1) * power_of_two(n - first, form)
    return np.copysign(result, x)
