"""Hyperbolic functions of float32 or float64 values and their inverses, without branches.

Results are accurate near zero and finite up to the true threshold of overflow.
"""

import numpy as np

from lanewise.language.math.coefficients import COSH, LN_2, SINH
from lanewise.language.math.double_word import moderate_quotient, moderate_sqrt
from lanewise.language.math.exponential import moderate_expm1, reduce_by_octaves
from lanewise.language.math.formats import FORMATS, power_of_two
from lanewise.language.math.logarithm import log1p, log1p_plus_octaves
from lanewise.language.primitives import Float, Integer, fma, polynomial, select

# This many octaves past the largest exponent, sinh and cosh have overflowed.
OVERFLOW_MARGIN = 3


def sinh_cosh_parts(x: Float, reach: int) -> tuple[Float, Float, Integer]:
    """(s, c, n) with sinh(x) = s * 2**n and cosh(x) = c * 2**n, for x clamped to ±reach octaves.

    s and c are below 2**33. The addition formulas give them from whole octaves and a short rest.
    """
    form = FORMATS[type(x)]
    high, low, n = reduce_by_octaves(abs(x), LN_2[type(x)], reach)
    r = high + low
    square = r * r
    odd = fma(r * square, polynomial(square, SINH[type(x)]), low)
    even = square * polynomial(square, COSH[type(x)])
    first = min(n, 32)
    rising, falling = power_of_two(first - 1, form), power_of_two(-1 - first, form)
    whole_sinh, whole_cosh = rising - falling, rising + falling
    sine = fma(whole_cosh, high, whole_sinh) + fma(whole_cosh, odd, whole_sinh * even)
    cosine = rising + fma(whole_sinh, high, fma(whole_sinh, odd, fma(whole_cosh, even, falling)))
    return np.copysign(sine, x), cosine, n - first


def sinh(x: Float) -> Float:
    """The hyperbolic sine."""
    form = FORMATS[type(x)]
    sine, _, n = sinh_cosh_parts(x, form.bias + OVERFLOW_MARGIN)
    return sine * power_of_two(n, form)


def cosh(x: Float) -> Float:
    """The hyperbolic cosine."""
    form = FORMATS[type(x)]
    _, cosine, n = sinh_cosh_parts(x, form.bias + OVERFLOW_MARGIN)
    return cosine * power_of_two(n, form)


def tanh(x: Float) -> Float:
    """The hyperbolic tangent."""
    growth = moderate_expm1(2 * abs(x))
    return np.copysign(moderate_quotient(growth, growth + 2), x)


def _log1p_or_doubled(size: Float, argument: Float) -> Float:
    """log1p(argument), or log(2 * size) where that is the same and the argument may overflow."""
    huge = size > FORMATS[type(size)].all_integers
    octaves = FORMATS[type(size)].signed(huge)
    return log1p_plus_octaves(select(huge, size, argument), octaves)


def asinh(x: Float) -> Float:
    """The inverse hyperbolic sine."""
    size = abs(x)
    argument = fma(size, moderate_quotient(size, 1 + moderate_sqrt(fma(size, size, 1.0))), size)
    return np.copysign(_log1p_or_doubled(size, argument), x)


def acosh(x: Float) -> Float:
    """The inverse hyperbolic cosine."""
    excess = select(x < 1, np.nan, x) - 1
    return _log1p_or_doubled(x, excess + moderate_sqrt(fma(excess, excess, excess + excess)))


def atanh(x: Float) -> Float:
    """The inverse hyperbolic tangent."""
    size = abs(x)
    twice = size + size
    # Near zero the leading term stays out of the division, and so out of its rounding.
    small = size < 0.5
    quotient = select(small, twice * size, twice) / (1 - size)
    return np.copysign(0.5 * log1p(select(small, twice + quotient, quotient)), x)
