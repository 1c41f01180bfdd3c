"""Powers and roots of float32 or float64 values, with the special cases of C99.

Nothing overflows or underflows on the way to a result that does not.
"""

import numpy as np

from lanewise.language.math.double_word import pair_product
from lanewise.language.math.exponential import extreme_exp, has_normal_exp, moderate_exp_parts
from lanewise.language.math.formats import FORMATS, is_positive_normal, scale_normal
from lanewise.language.math.logarithm import log_as_pair, rough_log_as_pair
from lanewise.language.primitives import Bool, Float, fma, multiply_high, polynomial, select


def is_odd(x: Float) -> Bool:
    """Whether x is an odd integer."""
    half = 0.5 * x
    return abs(half - np.trunc(half)) == 0.5


def pow(x: Float, y: Float) -> Float:
    """x**y."""
    size = abs(x)
    high, low, inexact = rough_log_as_pair(size)
    # Only an exponent beyond 16 can magnify the error of the rough logarithm this much.
    if abs(inexact * y) > 1 / 16:
        high, low = log_as_pair(size)
    high, low = pair_product(high, low, y)
    excess, n = moderate_exp_parts(high, low)
    result = scale_normal(1 + excess, n)
    if not (is_positive_normal(x) & has_normal_exp(high)):
        result = extreme_exp(high, 1 + excess, n)
        extreme = (size == 0) | (size == np.inf)
        result = select(extreme, select((size > 1) == (y > 0), np.inf, type(x)(0)), result)
        result = select(is_odd(y), np.copysign(result, x), result)
        undefined = np.isnan(x) | np.isnan(y) | ((x < 0) & ~extreme & (y != np.trunc(y)))
        one = (y == 0) | (x == 1) | ((x == -1) & np.isinf(y))
        result = select(one, 1.0, select(undefined, np.nan, result))
    return result


def _refine_inverse_cbrt(guess: Float, x: Float) -> Float:
    """Four times as many correct bits, from the series of (1 - miss)**(-1/3)."""
    miss = fma(-x * guess, guess * guess, 1.0)
    return fma(guess * miss, polynomial(miss, (1 / 3, 2 / 9, 14 / 81)), guess)


def cbrt(x: Float) -> Float:
    """The real cube root."""
    form = FORMATS[type(x)]
    # Small values are scaled up so that neither they nor the last residual are subnormal.
    small = abs(x) < 1
    size = select(small, abs(x) * 2.0**120, abs(x))
    # The bits of a float are nearly its logarithm, so a third of them gives a root within 4%.
    below = form.width - 32
    third = multiply_high(np.uint32(size.view(form.unsigned) >> below), np.uint32(2**32 // 3))
    offset = np.uint32(int((4 * form.bias / 3 - 0.066) * 2 ** (form.fraction_bits - below)))
    inverse = _refine_inverse_cbrt((form.unsigned(offset - third) << below).view(form.real), size)
    if type(x) is np.float64:
        inverse = _refine_inverse_cbrt(inverse, size)
    slope = inverse * inverse
    root = size * slope
    root = fma(fma(-root * root, root, size), slope * (1 / 3), root)
    root = np.copysign(select(small, root * 2.0**-40, root), x)
    return select(np.isfinite(x) & (x != 0), root, x)


def rescaling_octaves(like: Float) -> int:
    """An even shift that brings any float whose square is out of range well into it."""
    return FORMATS[type(like)].bias // 8 * 6 + 4


def square_is_safe(square: Float) -> Bool:
    """Whether a sum of squares is finite and has lost nothing to underflow."""
    form = FORMATS[type(square)]
    return (square >= form.smallest_normal * form.all_integers) & (square < np.inf)


def hypot(x: Float, y: Float) -> Float:
    """sqrt(x**2 + y**2). It is infinite if either argument is, even if the other is NaN."""
    square = fma(x, x, y * y)
    restore = type(x)(1)
    if not square_is_safe(square):
        up = type(x)(2.0 ** rescaling_octaves(x))
        factor = select(square < 1, up, 1 / up)
        restore = select(square < 1, 1 / up, up)
        x, y = x * factor, y * factor
        square = select(np.isinf(x) | np.isinf(y), np.inf, fma(x, x, y * y))
    return np.sqrt(square) * restore
