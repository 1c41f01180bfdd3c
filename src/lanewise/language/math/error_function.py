"""The error function of float32 or float64 values, and its complement down to the subnormals."""

import numpy as np

from lanewise.language.math.coefficients import ERF_MINUS_IDENTITY, LOG2_ERFC, SCALED_ERFC
from lanewise.language.math.double_word import exact_product, rough_reciprocal
from lanewise.language.math.exponential import exp2, moderate_exp2, moderate_exp_parts
from lanewise.language.math.formats import FORMATS, power_of_two
from lanewise.language.primitives import Float, fma, polynomial, select

# Beyond these, erf rounds to 1 and erfc to 0.
ERF_SATURATION = {np.float32: 4.0, np.float64: 6.0}
ERFC_UNDERFLOW = {np.float32: 10.25, np.float64: 27.3}


def _inner_erf(x: Float) -> Float:
    return fma(x, polynomial(x * x, ERF_MINUS_IDENTITY[type(x)]), x)


def _outer_erf(x: Float) -> Float:
    beyond = min(abs(x), ERF_SATURATION[type(x)]) - 1
    power = polynomial(beyond, LOG2_ERFC[type(x)])
    return np.copysign(1 - (exp2(power) if type(x) is np.float32 else moderate_exp2(power)), x)


def erf(x: Float) -> Float:
    """The error function."""
    if type(x) is np.float32:
        return select(abs(x) < 1, _inner_erf(x), _outer_erf(x))
    # These polynomials are long enough to be worth a branch.
    return _inner_erf(x) if abs(x) < 1 else _outer_erf(x)


def erfc(x: Float) -> Float:
    """1 - erf(x)."""
    size = min(abs(x), ERFC_UNDERFLOW[type(x)])
    # erfc = exp(-x**2) (1 + P(v)) / (1 + 2 x). P varies so little that v may be rough, so one
    # reciprocal serves both quotients.
    shifted, divisor = size + 3, fma(size, 2.0, 1.0)
    shared = rough_reciprocal(shifted * divisor)
    inverse = shared * shifted
    v = fma(2 * size, shared * divisor, -1.0)
    shape = polynomial(v, SCALED_ERFC[type(x)])
    square, square_low = exact_product(size, size)
    growth, n = moderate_exp_parts(-square, -square_low)
    excess = fma(shape, growth, shape) + growth
    quotient = fma(excess, inverse, inverse)
    residual = (fma(quotient, -2 * size, 1.0) - quotient) + excess
    # 2**n itself may be below the normal range.
    result = fma(residual, inverse, quotient) * power_of_two(n + 64, FORMATS[type(x)]) * 2.0**-64
    return select(x < 0, 2 - result, result)
