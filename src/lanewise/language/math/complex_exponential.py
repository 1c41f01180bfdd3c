"""Exponential, hyperbolic and trigonometric functions of complex64 or complex128 values.

Errors are small next to the result's modulus. A part overflows only if its true value does, and
infinities, NaN and signed zeros follow Annex G of C99.
"""

import numpy as np

from lanewise.language.math import exponential
from lanewise.language.math.coefficients import LN_2, TURNS_PER_OCTAVE
from lanewise.language.math.double_word import exact_product, ordered_sum, pair_quotient, pair_sum
from lanewise.language.math.formats import FORMATS, power_of_two, scale
from lanewise.language.math.hyperbolic import sinh_cosh_parts
from lanewise.language.math.trigonometric import reduce_exactly, sincos, sincos_of_reduced
from lanewise.language.primitives import Complex, Float, Integer, fma, make_complex, select


def _reach(like: Float) -> int:
    """The octaves that take the smallest subnormal to infinity."""
    return 2 * FORMATS[type(like)].exponent_reach


def _scaled_product(a: Float, b: Float, n: Integer) -> Float:
    """a * b * 2**n for |n| up to `_reach`. The product is lifted clear of the subnormals first."""
    half, lift = n >> 1, FORMATS[type(a)].width
    return scale(scale((a * 2.0**lift) * b, half), n - half - lift)


def _with_special_values(z: Complex, real: Float, imaginary: Float) -> Complex:
    """An exponential of z, given the parts that its modulus and direction multiply out to."""
    x, y = z.real, z.imag
    if np.isinf(x) & ~np.isfinite(y):
        real, imaginary = max(x, 0.0), select(x < 0, np.copysign(0.0, y), np.nan)
    return make_complex(real, select(y == 0, y, imaginary))


def _exp(z: Complex, sine: Float, cosine: Float) -> Complex:
    excess, n = exponential.exp_parts(z.real, -0.0, _reach(z.real))
    size = 1 + excess
    return _with_special_values(z, _scaled_product(size, cosine, n), _scaled_product(size, sine, n))


def exp(z: Complex) -> Complex:
    """e**z."""
    sine, cosine = sincos(z.imag)
    return _exp(z, sine, cosine)


def exp2(z: Complex) -> Complex:
    """2**z."""
    x, y = z.real, z.imag
    rest, quarters = abs(y) * LN_2[type(y)][0], FORMATS[type(y)].signed(0)
    if abs(y) > 1:
        # Rounding y * log(2) would cost as many bits as y has before the point.
        rest, quarters = reduce_exactly(abs(y), TURNS_PER_OCTAVE[type(y)])
    sine, cosine = sincos_of_reduced(rest, quarters, y)
    size, n = exponential.exp2_parts(x, _reach(x))
    # A tiny y is its own sine, and would lose bits if it were multiplied by log(2) first.
    tiny = abs(y) < 2.0**-64
    imaginary = _scaled_product(
        select(tiny, size * LN_2[type(y)][0], size), select(tiny, y, sine), n
    )
    return _with_special_values(z, _scaled_product(size, cosine, n), imaginary)


def expm1(z: Complex) -> Complex:
    """e**z - 1, accurate near zero."""
    sine, cosine = sincos(z.imag)
    whole = _exp(z, sine, cosine)
    real = whole.real - 1
    if (abs(z.real) < 1) & (cosine > 0):
        growth = np.copysign(exponential.moderate_expm1(z.real), z.real)
        real = fma(growth, cosine, -sine * sine / (1 + cosine))
    return make_complex(real, whole.imag)


def sinh(z: Complex) -> Complex:
    """The hyperbolic sine."""
    x, y = z.real, z.imag
    odd, even, n = sinh_cosh_parts(x, _reach(x))
    sine, cosine = sincos(y)
    real, imaginary = _scaled_product(odd, cosine, n), _scaled_product(even, sine, n)
    real = select(~np.isfinite(y) & ((x == 0) | np.isinf(x)), x, real)
    return make_complex(real, select(y == 0, y, imaginary))


def cosh(z: Complex) -> Complex:
    """The hyperbolic cosine."""
    x, y = z.real, z.imag
    odd, even, n = sinh_cosh_parts(x, _reach(x))
    sine, cosine = sincos(y)
    real = select(np.isinf(x) & ~np.isfinite(y), np.inf, _scaled_product(even, cosine, n))
    imaginary = _scaled_product(odd, sine, n)
    return make_complex(real, select(np.isnan(imaginary) & ((x == 0) | (y == 0)), 0.0, imaginary))


def tanh(z: Complex) -> Complex:
    """The hyperbolic tangent."""
    x, y = z.real, z.imag
    form = FORMATS[type(x)]
    excess, n = exponential.exp_parts(-2 * abs(x), -0.0, form.exponent_reach)
    power = power_of_two(max(n, -64), form)
    sine, cosine = sincos(y)
    # With q = exp(-2 |x|), tanh(z) = (1 - q**2 + 4 i q sin cos) / ((1 - q)**2 + 4 q cos**2).
    # That sum of squares cannot cancel near the poles, as cosh(2 x) + cos(2 y) would.
    drop, weight = fma(excess, power, power - 1), 4 * fma(excess, cosine, cosine)
    square, square_low = exact_product(drop, drop)
    divisor, divisor_low = exact_product(weight * power, cosine)
    divisor, divisor_low = pair_sum(divisor, divisor_low, square, square_low)
    rise, rise_low = ordered_sum(-2 * drop, -square)
    real = np.copysign(pair_quotient(rise, rise_low - square_low, divisor, divisor_low), x)
    turn, turn_low = exact_product(weight, sine)
    imaginary = scale(pair_quotient(turn, turn_low, divisor, divisor_low), n)
    if not np.isfinite(y):
        real = select(np.isinf(x), np.copysign(1.0, x), select(x == 0, x, real))
        imaginary = select(np.isinf(x), np.copysign(0.0, y), imaginary)
    return make_complex(real, select(y == 0, y, imaginary))


def swap_parts(z: Complex) -> Complex:
    """i * conj(z). It turns each odd hyperbolic function into its circular twin, and back."""
    return make_complex(z.imag, z.real)


def sin(z: Complex) -> Complex:
    """The sine."""
    return swap_parts(sinh(swap_parts(z)))


def cos(z: Complex) -> Complex:
    """The cosine."""
    return cosh(make_complex(-z.imag, z.real))


def tan(z: Complex) -> Complex:
    """The tangent."""
    return swap_parts(tanh(swap_parts(z)))
