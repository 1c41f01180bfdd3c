"""Remainders of float32 or float64 division. Every result is exact."""

import numpy as np

from lanewise.language.math.formats import FORMATS, bits_of, decompose, flip_sign, leading_power
from lanewise.language.primitives import Float, fma, select


def _modest_remainder(a: Float, b: Float) -> Float:
    """a mod b for a >= 0 and b > 0, where the quotient fits in the mantissa."""
    # Rounding can only make the quotient one too large, and the remainder is a float either way.
    rest = fma(-np.trunc(a / b), b, a)
    return select(rest < 0, rest + b, rest)


def fmod(x: Float, y: Float) -> Float:
    """x - trunc(x / y) * y, with the sign of x."""
    form = FORMATS[type(x)]
    rest, divisor = abs(x), abs(y)
    limit = divisor * form.all_integers
    if (rest > limit) & (rest < np.inf) & (divisor > 0):
        # Long division, by the divisor times a power of two, nearly a mantissa at a time.
        digits = decompose(divisor, 2.0 / form.all_integers)[0]
        while rest > limit:
            rest = _modest_remainder(rest, max(digits * leading_power(rest), divisor))
    return np.copysign(select(rest < divisor, rest, _modest_remainder(rest, divisor)), x)


def remainder(x: Float, y: Float) -> Float:
    """x - n * y, where n is the integer nearest x / y and ties go to even."""
    divisor = abs(y)
    # Taking out an even multiple leaves n at 0, 1 or 2.
    rest = fmod(abs(x), divisor + divisor)
    once = rest - divisor
    nearest = select(once + once >= divisor, once - divisor, once)
    return flip_sign(select(rest + rest > divisor, nearest, rest), bits_of(x))
