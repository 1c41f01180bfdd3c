"""Logarithms of sums of exponentials, for float32 or float64 values, without overflow.

The result is the larger argument plus a term between 0 and log(2). Where those two cancel, the
error is small next to that argument but not next to the result.
"""

import numpy as np

from lanewise.language.math.coefficients import LN_2, LOG2_E
from lanewise.language.math.double_word import exact_sum
from lanewise.language.math.exponential import exp, exp2
from lanewise.language.math.logarithm import SQRT_HALF, log1p_tail, rebased_log1p
from lanewise.language.primitives import Float, fma, select


def _larger_and_gap(x: Float, y: Float) -> tuple[Float, Float, Float]:
    """The larger argument, and the smaller minus the larger as a high and a low word."""
    larger = select(x > y, x, y)
    gap, low = exact_sum(select(x > y, y, x), -larger)
    # Equal infinities have no gap, and an infinite gap has no low word.
    return larger, select(x == y, 0.0, gap), select(np.isfinite(low), low, 0.0)


def _split_one_plus(high: Float, low: Float) -> tuple[Float, Float, Float]:
    """(f, n, c) with log(1 + high + low) = log1p(f) + n * log(2) + c, for high from 0 to 1."""
    halved = high > 2 * SQRT_HALF - 1
    f = select(halved, fma(high, 0.5, -0.5), high)
    lost = select(halved, high - fma(f, 2.0, 1.0), 0.0)
    # c is an ulp or so unless high is tiny, so a line is close enough to 1 / (1 + high).
    return f, type(high)(halved), (low + lost) * fma(high, -0.6, 1.0)


def logaddexp(x: Float, y: Float) -> Float:
    """log(e**x + e**y)."""
    larger, gap, low = _larger_and_gap(x, y)
    ratio = exp(gap)
    f, count, correction = _split_one_plus(ratio, ratio * low)
    octave, octave_low = LN_2[type(x)]
    return larger + fma(count, octave, f + (log1p_tail(f) + fma(count, octave_low, correction)))


def logaddexp2(x: Float, y: Float) -> Float:
    """log2(2**x + 2**y)."""
    larger, gap, low = _larger_and_gap(x, y)
    ratio = exp2(gap)
    f, count, correction = _split_one_plus(ratio, ratio * low * LN_2[type(x)][0])
    factor = LOG2_E[type(x)]
    return larger + (count + rebased_log1p(f, factor, correction * factor[0]))
