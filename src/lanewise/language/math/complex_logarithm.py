"""Modulus, angle, logarithms, roots and powers of complex64 or complex128 values.

The branch cut is the negative real axis, where the sign of the zero imaginary part picks the side.
Errors are small next to the result's modulus, and special values follow Annex G of C99.
"""

import numpy as np

from lanewise.language.math import logarithm
from lanewise.language.math.coefficients import LN_2, LOG2_E, LOG10_E
from lanewise.language.math.complex_exponential import exp
from lanewise.language.math.double_word import exact_product, exact_sum, pair_sum
from lanewise.language.math.inverse_trigonometric import atan2
from lanewise.language.math.powers import hypot, rescaling_octaves, square_is_safe
from lanewise.language.primitives import Complex, Float, fma, make_complex, select

# NumPy multiplies out integer powers below this, so that small ones come out exact.
MULTIPLIED_POWERS = 100


def absolute(z: Complex) -> Float:
    """The modulus."""
    return hypot(z.real, z.imag)


def angle(z: Complex) -> Float:
    """The argument, from -pi to pi."""
    return atan2(z.imag, z.real)


def _by_size(x: Float, y: Float, tiny: float, ordinary: float, huge: float) -> Float:
    """One of three constants, by whether x**2 + y**2 underflows, is in range or overflows."""
    square = fma(x, x, y * y)
    return select(square_is_safe(2 * square), ordinary, select(square < 1, type(x)(tiny), huge))


def _log_modulus(x: Float, x_low: Float, y: Float) -> Float:
    """log|x + x_low + i y|. The squares are summed in two words, for moduli near 1."""
    octaves = rescaling_octaves(x)
    factor = _by_size(x, y, 2.0**octaves, 1.0, 2.0**-octaves)
    shift = _by_size(x, y, -octaves, 0.0, octaves)
    x, y = x * factor, y * factor
    first, first_low = exact_product(x, x)
    second, second_low = exact_product(y, y)
    square, low = pair_sum(first, fma(2 * x, x_low * factor, first_low), second, second_low)
    twice = logarithm.log(square) + select(square == 0, 0.0, low / square)
    return select(np.isinf(x) | np.isinf(y), np.inf, fma(shift, LN_2[type(x)][0], 0.5 * twice))


def log(z: Complex) -> Complex:
    """The natural logarithm."""
    return make_complex(_log_modulus(z.real, 0.0, z.imag), angle(z))


def _rebased_log(z: Complex, factor: float) -> Complex:
    natural = log(z)
    return make_complex(natural.real * factor, natural.imag * factor)


def log2(z: Complex) -> Complex:
    """The logarithm to base 2."""
    return _rebased_log(z, LOG2_E[type(z.real)][0])


def log10(z: Complex) -> Complex:
    """The logarithm to base 10."""
    return _rebased_log(z, LOG10_E[type(z.real)][0])


def log1p(z: Complex) -> Complex:
    """log(1 + z), accurate near zero."""
    x, x_low = exact_sum(z.real, 1.0)
    return make_complex(_log_modulus(x, x_low, z.imag), atan2(z.imag, x))


def sqrt(z: Complex) -> Complex:
    """The square root with a real part that is not negative."""
    x, y = z.real, z.imag
    octaves = rescaling_octaves(x)
    factor = _by_size(x, y, 2.0**octaves, 1.0, 2.0**-octaves)
    restore = _by_size(x, y, 2.0 ** (-octaves // 2), 1.0, 2.0 ** (octaves // 2))
    run, rise = abs(x) * factor, y * factor
    larger = np.sqrt(0.5 * (run + np.sqrt(fma(run, run, rise * rise)))) * restore
    larger = select(np.isinf(x) | np.isinf(y), np.inf, larger)
    smaller = select(np.isinf(y) | (larger == 0), abs(y), abs(y) / (larger + larger))
    imaginary = np.copysign(select(x < 0, larger, smaller), y)
    return make_complex(select(x < 0, smaller, larger), imaginary)


def _integer_power(z: Complex, n: Float) -> Complex:
    """z**n by squaring, for n other than 0. Starting from 1 would turn infinities into NaN."""
    remaining = np.int32(abs(n))
    while remaining & 1 == 0:
        z, remaining = z * z, remaining >> 1
    result = z
    while remaining > 1:
        z, remaining = z * z, remaining >> 1
        if remaining & 1 != 0:
            result = result * z
    if n < 0:
        result = 1 / result
    return result


def pow(z: Complex, w: Complex) -> Complex:
    """z**w, with NumPy's rules for a zero base and for small integer exponents."""
    zero = type(z.real)(0)
    if (w.real == 0) & (w.imag == 0):
        return make_complex(zero + 1, zero)
    if (z.real == 0) & (z.imag == 0):
        part = select(w.real > 0, zero, np.nan)
        return make_complex(part, part)
    if (w.imag == 0) & (w.real == np.trunc(w.real)) & (abs(w.real) < MULTIPLIED_POWERS):
        return _integer_power(z, w.real)
    return exp(w * log(z))
