"""The functions of C's and CUDA's libraries that Python lacks, for float32 or float64 values."""

import math

import numpy as np

from lanewise.language.math.double_word import Pair, exact_product
from lanewise.language.math.error_function import erf, erfc
from lanewise.language.math.exponential import exp, exp_of_pair
from lanewise.language.math.logarithm import log
from lanewise.language.math.powers import cbrt
from lanewise.language.math.remainders import fmod, remainder
from lanewise.language.math.representation import frexp, modf
from lanewise.language.math.trigonometric import sincos
from lanewise.language.primitives import Float, Integer, fma, polynomial, select

_ROOT_PI = math.sqrt(math.pi)
# sqrt(1/2) as a high and a low part.
_ROOT_HALF = math.sqrt(0.5)
_ROOT_HALF_LOW = (math.isqrt(1 << 239) - int(_ROOT_HALF * 2**120)) / 2**120
_ROOT_HALF_PAIR = {
    np.float64: (_ROOT_HALF, _ROOT_HALF_LOW),
    np.float32: (float(np.float32(_ROOT_HALF)), _ROOT_HALF - float(np.float32(_ROOT_HALF))),
}
# The asymptotic series of x sqrt(pi) erfcx(x) in 1 / (2 x**2), and from where it is good enough.
_ERFCX_SERIES = tuple((-1.0) ** k * math.prod(range(1, 2 * k, 2)) for k in range(8))
_ERFCX_SERIES_START = {np.float32: 8.0, np.float64: 25.0}
_NEWTON_STEPS = {np.float32: 2, np.float64: 4}


def round_away(x: Float) -> Float:
    """The nearest integer. Ties go away from zero."""
    fraction, whole = modf(x)
    return whole + np.trunc(fraction + fraction)


def fdim(x: Float, y: Float) -> Float:
    return select(x <= y, 0.0, x - y)


def saturate(x: Float) -> Float:
    """x limited to [0, 1]. NaN gives 0."""
    return select(x > 0, min(x, 1.0), 0.0)


def logb(x: Float) -> Float:
    """floor(log2(|x|))."""
    return select(x == 0, -np.inf, select(np.isfinite(x), type(x)(frexp(x)[1] - 1), abs(x)))


def ilogb(x: Float) -> Integer:
    """`logb` as an int32. Zero and NaN give the least, and infinity the greatest."""
    return np.int32(select(np.isnan(x), -np.inf, logb(x)))


def remquo(x: Float, y: Float) -> tuple[Float, Integer]:
    """The remainder, and the low three bits of the quotient with its sign."""
    size = abs(y)
    rest = fmod(abs(x), 8 * size)
    count = np.int32(np.rint(rest / size - remainder(rest, size) / size)) & 7
    return remainder(x, y), select(np.signbit(x) != np.signbit(y), -count, count)


def rcbrt(x: Float) -> Float:
    return 1 / cbrt(x)


def sincospi(x: Float) -> Pair:
    """sin(pi x) and cos(pi x). Multiples of one half give exact results."""
    fraction, whole = modf(abs(x))
    halves = np.rint(fraction + fraction)
    sine, cosine = sincos((fraction - 0.5 * halves) * math.pi)
    quarters = np.int32(halves) + 2 * np.int32(whole != 2 * np.floor(0.5 * whole))
    sine, cosine = select(quarters & 1, (cosine, -sine), (sine, cosine))
    sine, cosine = select(quarters & 2, (-sine, -cosine), (sine, cosine))
    sine, cosine = select(sine == 0, 0.0, sine), select(cosine == 0, 0.0, cosine)
    sine = select(np.signbit(x), -sine, sine)
    return select(np.isinf(x), np.nan, sine), select(np.isinf(x), np.nan, cosine)


def sinpi(x: Float) -> Float:
    return sincospi(x)[0]


def cospi(x: Float) -> Float:
    return sincospi(x)[1]


def erfcx(x: Float) -> Float:
    """exp(x**2) erfc(x)."""
    if x > _ERFCX_SERIES_START[type(x)]:
        return polynomial(0.5 / x / x, _ERFCX_SERIES) * (1 / _ROOT_PI) / x
    return exp_of_pair(*exact_product(x, x)) * erfc(x)


def normcdf(x: Float) -> Float:
    """The distribution function of the standard normal."""
    factor, factor_low = _ROOT_HALF_PAIR[type(x)]
    high, low = exact_product(-x, type(x)(factor))
    result = 0.5 * erfc(high)
    # In the tail, the rounding of erfc's argument would be magnified by twice its square.
    lost = -2 * high * fma(-x, factor_low, low)
    return select((high > 1) & (result > 0), fma(result, lost, result), result)


def _central_erfinv(x: Float) -> Float:
    """For |x| <= 1/2: two terms of the series, and Newton's method."""
    w = x * (_ROOT_PI / 2) * fma(x * x, math.pi / 12, 1.0)
    for _ in range(_NEWTON_STEPS[type(x)]):
        w -= (erf(w) - x) * (_ROOT_PI / 2) * exp(w * w)
    return np.copysign(w, x)


def _tail_erfcinv(y: Float) -> Float:
    """For y <= 1/2: Winitzki's estimate, and Newton's method on log(erfc(w))."""
    shape, log_y = 0.147, log(y)
    level = log_y + log(2 - y)
    middle = 2 / (math.pi * shape) + 0.5 * level
    w = np.sqrt(np.sqrt(middle * middle - level / shape) - middle)
    for _ in range(_NEWTON_STEPS[type(y)]):
        scaled = erfcx(w)
        w += (log(scaled) - fma(w, w, log_y)) * scaled * (_ROOT_PI / 2)
    return select(y == 0, np.inf, w)


def _inverse(x: Float, from_end: Float) -> Float:
    """erfinv(x), given 1 - |x| too. The one of them that is below one half is exact."""
    return _central_erfinv(x) if abs(x) <= 0.5 else np.copysign(_tail_erfcinv(from_end), x)


def erfinv(x: Float) -> Float:
    return _inverse(x, 1 - abs(x))


def erfcinv(y: Float) -> Float:
    return _inverse(1 - y, min(y, 2 - y))


def normcdfinv(p: Float) -> Float:
    """The quantile function of the standard normal."""
    return 0 - math.sqrt(2) * erfcinv(p + p)
