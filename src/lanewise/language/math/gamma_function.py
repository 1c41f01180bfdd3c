"""The gamma function of float32 or float64 values, and the logarithm of its magnitude.

Both come from that logarithm in two words, so neither needs a wider type. At the poles lgamma is
infinite; gamma is infinite at zero and NaN at the others.
"""

import numpy as np

from lanewise.language.math.coefficients import (
    LOG_GAMMA,
    ONE_MINUS_EULER,
    RECIPROCAL_GAMMA,
    SINC_PI,
    STIRLING,
    STIRLING_OFFSET,
)
from lanewise.language.math.double_word import (
    Pair,
    exact_product,
    ordered_sum,
    pair_product,
    pair_sum,
    rough_reciprocal,
)
from lanewise.language.math.exponential import exp_of_pair
from lanewise.language.math.formats import bits_of, flip_sign, normalized
from lanewise.language.math.logarithm import log1p, log_as_pair, rough_log_as_pair
from lanewise.language.math.powers import is_odd
from lanewise.language.primitives import Float, fma, polynomial, rounded_product, select


def _log_of_pair(high: Float, low: Float, precise: bool) -> Pair:
    """log|high + low|, or NaN for zero. Only an exponential of it needs it precise."""
    result, result_low = (log_as_pair if precise else rough_log_as_pair)(abs(high))[:2]
    # Beside a subnormal the low word is zero, so any finite inverse will do.
    inverse = rough_reciprocal(normalized(abs(high)))
    return result, fma(flip_sign(low, bits_of(high)), inverse, result_low)


def _direct(x: Float, precise: bool) -> Pair:
    """log|gamma(x)| for x >= -1/2, as weight * (log(argument) - drop) + rest."""
    one = type(x)(1)
    argument, argument_low = x, type(x)(0)
    if x < 8:
        # The recurrence leads to gamma(2 + t). Every factor on the way is exact, except 1 + t.
        nearest = np.rint(x)
        t = x - nearest
        rest, rest_low = pair_product(ONE_MINUS_EULER[type(x)][0], ONE_MINUS_EULER[type(x)][1], t)
        rest, error = ordered_sum(rest, rounded_product(t * t, polynomial(t, LOG_GAMMA[type(x)])))
        rest_low += error
        weight, drop = select(nearest < 2, -one, one), type(x)(0)
        if nearest == 0:
            argument = fma(x, x, x)
            argument_low = fma(x, x, x - argument)
        elif nearest >= 2:
            argument, factor = one, t + 2
            while factor < x:
                argument, argument_low = pair_product(argument, argument_low, factor)
                factor += 1
    else:
        weight, drop = x - 0.5, one
        inverse = rough_reciprocal(x)
        series = rounded_product(inverse, polynomial(inverse * inverse, STIRLING[type(x)]))
        rest, rest_low = ordered_sum(STIRLING_OFFSET[type(x)][0], series)
        rest_low += STIRLING_OFFSET[type(x)][1]
    high, low = _log_of_pair(argument, argument_low, precise)
    high, low = pair_product(high - drop, low, weight)
    return pair_sum(high, low, rest, rest_low)


def _from_pole(x: Float) -> Float:
    """A negative x minus the nearest integer. With `abs`, a product in x cannot fuse into it."""
    return np.rint(abs(x)) - abs(x)


def _log_gamma(x: Float, precise: bool) -> Pair:
    """log|gamma(x)|; NaN at the poles and where it overflows."""
    reflected = x < -0.5
    high, low = _direct(select(reflected, -x, x), precise)
    if reflected:
        # |gamma(x) gamma(-x)| = 1 / |x t sinc(t)|, where t is the distance to the nearest pole.
        t = _from_pole(x)
        square = t * t
        droop = rounded_product(square, polynomial(square, SINC_PI[type(x)]))
        sinc, sinc_low = ordered_sum(1.0, droop)
        product, product_low = exact_product(x, t)
        product_low = fma(product, sinc_low, product_low * sinc)
        product, error = exact_product(product, sinc)
        other, other_low = _log_of_pair(product, product_low + error, precise)
        high, low = pair_sum(-high, -low, -other, -other_low)
    return high, low


def _near_negative_zero(x: Float) -> Float:
    """lgamma where |gamma(x)| is near 1 and x < -2: the reflection formula cancels there."""
    table = RECIPROCAL_GAMMA[type(x)]
    t = _from_pole(x)
    high, low = type(x)(0), type(x)(0)
    for index in range(len(table) - 2, -1, -2):
        high, low = pair_sum(high, low, table[index], table[index + 1])
        high, low = pair_product(high, low, t)
    high, low = pair_sum(high, low, 1.0, 0.0)
    factor = t
    while factor >= x:
        high, low = pair_product(high, low, abs(factor))
        factor -= 1
    return -log1p((high - 1) + low)


def lgamma(x: Float) -> Float:
    """log|gamma(x)|."""
    result = _log_gamma(x, False)[0]
    if (x < -2) & (abs(result) < 0.5):
        result = _near_negative_zero(x)
    return select(np.isnan(result) & ~np.isnan(x), np.inf, result)


def gamma(x: Float) -> Float:
    """The gamma function."""
    # Both types have overflowed by 200, and the logarithm of that is still finite.
    high, low = _log_gamma(min(x, 200.0), True)
    size = exp_of_pair(high, low)
    result = select((x < 0) & is_odd(np.floor(x)), -size, size)
    return select(x == 0, np.copysign(np.inf, x), result)
