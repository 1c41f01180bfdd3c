"""Inverse trigonometric and hyperbolic functions of complex64 or complex128 values.

On a branch cut the sign of a zero part picks the side. Errors are small next to the result's
modulus, and special values follow Annex G of C99.
"""

import numpy as np

from lanewise.language.math import hyperbolic
from lanewise.language.math.coefficients import LN_2
from lanewise.language.math.complex_exponential import swap_parts
from lanewise.language.math.complex_logarithm import sqrt
from lanewise.language.math.double_word import Pair
from lanewise.language.math.formats import FORMATS
from lanewise.language.math.inverse_trigonometric import atan2
from lanewise.language.math.logarithm import log, log1p
from lanewise.language.math.powers import hypot
from lanewise.language.primitives import Bool, Complex, Float, fma, make_complex, select


def _is_moderate(x: Float, y: Float) -> Bool:
    """Whether both parts are finite and small enough for 1 to count beside them."""
    limit = FORMATS[type(x)].all_integers
    return (x < limit) & (y < limit)


def _arcsine_parts(z: Complex) -> Pair:
    """The real part of sqrt(1 - z**2), and the size of the imaginary part of asin(z)."""
    x, y = abs(z.real), abs(z.imag)
    if _is_moderate(x, y):
        # Kahan's factors: in the first quadrant, none of these sums cancels.
        left, right = sqrt(make_complex(1 - x, y)), sqrt(make_complex(1 + x, y))
        adjacent = fma(left.real, right.real, left.imag * right.imag)
        stretch, offset = fma(left.real, right.imag, left.imag * right.real), type(x)(0)
    else:
        # The modulus is halved so that it cannot overflow. A zero x keeps its angle beside NaN.
        adjacent = select(x == 0, 1.0, y)
        stretch, offset = hypot(0.5 * x, 0.5 * y), type(x)(LN_2[type(x)][0])
    return adjacent, hyperbolic.asinh(stretch) + offset


def asin(z: Complex) -> Complex:
    """The inverse sine."""
    adjacent, height = _arcsine_parts(z)
    return make_complex(atan2(z.real, adjacent), np.copysign(height, z.imag))


def acos(z: Complex) -> Complex:
    """The inverse cosine."""
    adjacent, height = _arcsine_parts(z)
    return make_complex(atan2(adjacent, z.real), np.copysign(height, -z.imag))


def asinh(z: Complex) -> Complex:
    """The inverse hyperbolic sine."""
    return swap_parts(asin(swap_parts(z)))


def acosh(z: Complex) -> Complex:
    """The inverse hyperbolic cosine."""
    turned = acos(z)
    return make_complex(abs(turned.imag), np.copysign(turned.real, z.imag))


def atanh(z: Complex) -> Complex:
    """The inverse hyperbolic tangent."""
    x, y = abs(z.real), abs(z.imag)
    gap = 1 - x
    real = 0.25 * log1p(4 * x / fma(gap, gap, y * y))
    imaginary = 0.5 * atan2(y + y, fma(gap, 1 + x, -y * y))
    if not _is_moderate(x, y):
        # Far out, atanh(z) = 1 / z + i pi / 2.
        half = hypot(0.5 * x, 0.5 * y)
        real = select(np.isinf(half) | (x == 0), 0.0, 0.25 * x / half / half)
        imaginary = select(np.isnan(half) | np.isnan(y), np.nan, type(x)(np.pi / 2))
    elif (gap == 0) & (y * FORMATS[type(x)].all_integers < 1):
        # Beside the pole, y**2 may underflow.
        real = 0.5 * (LN_2[type(x)][0] - log(y))
        imaginary = select(y == 0, y, np.pi / 4)
    return make_complex(np.copysign(real, z.real), np.copysign(imaginary, z.imag))


def atan(z: Complex) -> Complex:
    """The inverse tangent."""
    return swap_parts(atanh(swap_parts(z)))
