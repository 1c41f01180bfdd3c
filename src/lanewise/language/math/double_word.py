"""Arithmetic on numbers held as the unevaluated sum of a high and a low float.

Results are exact, or good to twice the precision, unless something overflows or underflows. An
argument that is itself a product must come from `rounded_product`, or it may fuse into these sums.
"""

import numpy as np

from lanewise.language.primitives import Float, fma, rounded_product

Pair = tuple[Float, Float]


def ordered_sum(large: Float, small: Float) -> Pair:
    """The rounded sum and its error, given that |large| >= |small| or that large is zero."""
    total = large + small
    return total, (large - total) + small


def exact_sum(a: Float, b: Float) -> Pair:
    """The rounded sum and its error."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


def exact_product(a: Float, b: Float) -> Pair:
    """The rounded product and its error."""
    product = rounded_product(a, b)
    return product, fma(a, b, -product)


def _halves(x: Float) -> Pair:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def three_terms(a: Float, b: Float, c: Float) -> tuple[Float, Float, Float]:
    """float64s whose sum is a * b + c, the largest first. It needs no fma, and none may be made."""
    product, (a_high, a_low), (b_high, b_low) = a * b, _halves(a), _halves(b)
    lost = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    return *exact_sum(c, product), lost


def pair_product(high: Float, low: Float, factor: Float) -> Pair:
    """(high + low) * factor."""
    product, error = exact_product(high, factor)
    return product, fma(low, factor, error)


def pair_sum(high: Float, low: Float, other_high: Float, other_low: Float) -> Pair:
    """The sum of two pairs, with its low word below half an ulp of its high word."""
    total, error = exact_sum(high, other_high)
    return ordered_sum(total, error + (low + other_low))


def rough_reciprocal(x: Float) -> Float:
    """1 / x within 1 ulp, where both are normal numbers.

    Of zero it is not finite. Of a finite x that is too large, or a float32 infinity, it may be 0.
    """
    return 1 / x


def moderate_quotient(a: Float, b: Float) -> Float:
    """a / b within a hair of half an ulp, for finite a and a b that suits `rough_reciprocal`."""
    return a / b


def moderate_sqrt(x: Float) -> Float:
    """sqrt(x) within a hair of half an ulp, unless x is infinite or between 0 and 2**-64."""
    return np.sqrt(x)


def pair_quotient(high: Float, low: Float, divisor: Float, divisor_low: Float) -> Float:
    """(high + low) / (divisor + divisor_low), as one float."""
    inverse = 1 / divisor
    quotient = high * inverse
    residual = fma(-quotient, divisor_low, fma(-quotient, divisor, high) + low)
    return fma(residual, inverse, quotient)
