"""Inverse sine, cosine and tangent of float32 or float64 values, without branches.

Each result is some quarter turns plus or minus a short angle. Outside the domain it is NaN.
"""

import numpy as np

from lanewise.language.math.coefficients import ASIN, ATAN, HALF_PI
from lanewise.language.math.double_word import moderate_sqrt, rough_reciprocal
from lanewise.language.primitives import Bool, Float, fma, polynomial, select

# pi / 2 is split after 1.5, from which the angles that cancel most can be subtracted exactly.
HALF_PI_EXCESS = (HALF_PI[np.float64][0] - 1.5) + HALF_PI[np.float64][1]


def _angle(quarters: Float, v: Float, square: Float, series: tuple[float, ...]) -> Float:
    """quarters * pi / 2 + v + v * square * series(square)."""
    tail = fma(v * square, polynomial(square, series), quarters * HALF_PI_EXCESS)
    return fma(quarters, 1.5, v) + tail


def _fold(size: Float) -> tuple[Bool, Float, Float]:
    """Past 1/2, asin(x) = pi / 2 - 2 asin(s), s**2 = (1 - x) / 2. Gives 2 s or x, and s**2."""
    folded = size > 0.5
    square = select(folded, fma(size, -0.5, 0.5), size * size)
    return folded, select(folded, moderate_sqrt(fma(size, -2.0, 2.0)), size), square


def asin(x: Float) -> Float:
    """The inverse sine."""
    folded, v, square = _fold(abs(x))
    quarters = select(folded, 1.0, type(x)(0))
    return np.copysign(_angle(quarters, select(folded, -v, v), square, ASIN[type(x)]), x)


def acos(x: Float) -> Float:
    """The inverse cosine."""
    folded, v, square = _fold(abs(x))
    quarters = select(folded, select(x < 0, 2.0, type(x)(0)), 1.0)
    return _angle(quarters, select(folded, np.copysign(v, x), -x), square, ASIN[type(x)])


def atan(x: Float) -> Float:
    """The inverse tangent."""
    steep = abs(x) > 1
    size = abs(x) if type(x) is np.float32 else min(abs(x), 2.0**64)
    v = select(steep, -rough_reciprocal(size), size)
    return np.copysign(_angle(select(steep, 1.0, type(x)(0)), v, v * v, ATAN[type(x)]), x)


def atan2(y: Float, x: Float) -> Float:
    """The angle of the point (x, y), from -pi to pi."""
    rise, run = abs(y), abs(x)
    steep, leftward = rise > run, np.signbit(x)
    ratio = select(steep, run, rise) / select(steep, rise, run)
    # Two zeros lie on the axis and two infinities on the diagonal.
    ratio = select(rise == run, select(run == 0, run, 1.0), ratio)
    quarters = select(steep, 1.0, select(leftward, 2.0, type(x)(0)))
    v = select(steep != leftward, -ratio, ratio)
    return np.copysign(_angle(quarters, v, v * v, ATAN[type(x)]), y)
