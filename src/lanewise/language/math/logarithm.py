"""Logarithms of float32 or float64 values.

Each splits x into (1 + f) * 2**n with 1 + f between sqrt(1/2) and sqrt(2). Exact powers of the base
give exact results. Zero gives -inf and negative numbers give NaN.
"""

import numpy as np

from lanewise.language.math.coefficients import (
    LN_2,
    LOG1P,
    LOG2_E,
    LOG10_2,
    LOG10_E,
    TWELFTH,
    TWICE_ATANH_OF_HALF,
    TWICE_ATANH_OF_HALF_TAIL,
)
from lanewise.language.math.double_word import (
    Pair,
    exact_product,
    moderate_quotient,
    ordered_sum,
    pair_product,
    rough_reciprocal,
)
from lanewise.language.math.formats import (
    FORMATS,
    decompose,
    decompose_normal,
    is_positive_normal,
    normalized,
    power_of_two,
)
from lanewise.language.primitives import Float, Integer, fma, polynomial, rounded_product, select

SQRT_HALF = 0.5**0.5


def _as_float(exponent: Integer, like: Float) -> Float:
    # Most SIMD units cannot convert 64-bit integers.
    return type(like)(np.int32(exponent))


def split(x: Float) -> Pair:
    """(f, n) with x = (1 + f) * 2**n, both as floats."""
    mantissa, exponent = decompose(x, SQRT_HALF)
    return mantissa - 1, _as_float(exponent, x)


def log1p_tail(f: Float) -> Float:
    """log1p(f) - f."""
    if type(f) is np.float32:
        return f * f * polynomial(f, LOG1P[np.float32])
    # log1p(f) = 2 atanh(u / 2) and u - f = -u f / 2. The division saves 14 terms.
    u = moderate_quotient(f, fma(f, 0.5, 1.0))
    square = u * u
    return u * fma(square, polynomial(square, TWICE_ATANH_OF_HALF[np.float64]), -0.5 * f)


def natural_log_of_parts(f: Float, count: Float) -> Float:
    """log((1 + f) * 2**count)."""
    high, low = LN_2[type(f)]
    return fma(count, high, f + fma(count, low, log1p_tail(f)))


def rebased_log1p(f: Float, factor: Pair, addend: Float) -> Float:
    """log1p(f) * factor + addend."""
    return fma(f, factor[0], fma(log1p_tail(f), factor[0], fma(f, factor[1], addend)))


def within_domain(x: Float, result: Float) -> Float:
    """The result for positive finite x, else what every logarithm of x is. x is not subnormal."""
    special = select(x == 0, -np.inf, select(x > 0, np.inf, type(x)(np.nan)))
    return select(is_positive_normal(x), result, special)


def log(x: Float) -> Float:
    """The natural logarithm."""
    f, count = split(x)
    return within_domain(normalized(x), natural_log_of_parts(f, count))


def log2(x: Float) -> Float:
    """The logarithm to base 2."""
    f, count = split(x)
    return within_domain(normalized(x), count + rebased_log1p(f, LOG2_E[type(x)], -0.0))


def log10(x: Float) -> Float:
    """The logarithm to base 10."""
    f, count = split(x)
    high, low = LOG10_2[type(x)]
    result = fma(count, high, rebased_log1p(f, LOG10_E[type(x)], count * low))
    return within_domain(normalized(x), result)


def log1p_plus_octaves(x: Float, octaves: Integer) -> Float:
    """log1p(x) + octaves * log(2), with no rounding between the two."""
    # The `max` keeps a product in x from fusing into this sum: n has to suit the rounded x.
    whole = 1 + max(x, -2.0)
    exponent = decompose_normal(whole, SQRT_HALF)[1]
    # f comes from x, because 1 + x has lost bits. 2**-n itself may be subnormal.
    shrink = 0.25 * power_of_two(2 - exponent, FORMATS[type(x)])
    f = fma(x, shrink, shrink - 1)
    return within_domain(whole, natural_log_of_parts(f, _as_float(exponent + octaves, x)))


def log1p(x: Float) -> Float:
    """log(1 + x), accurate near zero."""
    return np.copysign(log1p_plus_octaves(x, 0), x)


def _atanh_argument(f: Float) -> Pair:
    """u = f / (1 + f / 2), with which log1p(f) = u + u**3 / 12 + u**5 P(u**2)."""
    inverse = rough_reciprocal(fma(f, 0.5, 1.0))
    u = rounded_product(f, inverse)
    return u, inverse * fma(-0.5 * f, u, f - u)


def _plus_octaves(head: Float, count: Float) -> Pair:
    octave, octave_low = LN_2[type(head)]
    high = fma(count, octave, head)
    return high, fma(count, octave_low, fma(count, octave, -high) + head)


def rough_log_as_pair(x: Float) -> tuple[Float, Float, Float]:
    """log(x) for positive finite x, and a term of it whose last two bits are the pair's error."""
    f, count = split(x)
    u, u_low = _atanh_argument(f)
    square = u * u
    series = polynomial(square, TWICE_ATANH_OF_HALF_TAIL[type(x)])
    slope = fma(u, fma(square, series, 1 / 12), 0.25 * u_low)
    tail = fma(square, slope, u_low)
    high, low = _plus_octaves(u, count)
    high, low = ordered_sum(high, low + tail)
    return high, low, tail


def log_as_pair(x: Float) -> Pair:
    """log(x) with about 11 extra bits, for positive finite x."""
    f, count = split(x)
    u, u_low = _atanh_argument(f)
    square, square_low = exact_product(u, u)
    cube, cube_low = pair_product(square, square_low, u)
    twelfth, twelfth_low = TWELFTH[type(x)]
    cubic, low = pair_product(cube, cube_low, twelfth)
    # u_low counts by the derivative, 1 / (1 - u**2 / 4).
    low = fma(u_low, polynomial(square, (1.0, 0.25, 0.0625)), low)
    tail = fma(square, polynomial(square, TWICE_ATANH_OF_HALF_TAIL[type(x)]), twelfth_low)
    head, error = ordered_sum(u, cubic)
    high, rest = _plus_octaves(head, count)
    return ordered_sum(high, fma(cube, tail, low + (error + rest)))
