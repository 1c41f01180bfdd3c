"""a * b + c with one rounding, for arrays of float32 or of float64.

Both widths round an exact sum to odd before the last rounding, which makes rounding twice harmless.
"""

from __future__ import annotations

import math
from fractions import Fraction

import numpy as np

from lanewise.backends.sim.lanes import Data
from lanewise.language.math.double_word import exact_sum, three_terms

_SAFE = 2.0**400  # Between this and its inverse, no part of a product overflows or underflows.


def _sum_to_odd(a: Data, b: Data) -> Data:
    total, lost = exact_sum(a, b)
    inexact = abs(lost) > 0  # Not for NaN, which is what an infinite total leaves.
    bits = total.view(np.int64)
    rounded_away = inexact & ((bits ^ lost.view(np.int64)) < 0)
    return ((bits - rounded_away) | inexact).view(np.float64)


def _by_fractions(a: float, b: float, c: float) -> float:
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _double(a: Data, b: Data, c: Data) -> Data:
    high, low, rest = three_terms(a, b, c)
    result = high + _sum_to_odd(low, rest)
    usual = (abs(c) < _SAFE**2) & (np.minimum(abs(a), abs(b)) > 1 / _SAFE)
    usual &= np.maximum(abs(a), abs(b)) < _SAFE
    if usual.all():
        return result
    exact_product = (a == 0) | (b == 0) | ~np.isfinite(a) | ~np.isfinite(b)
    result = np.where(exact_product, a * b + c, result)
    if (extreme := np.flatnonzero(~usual & ~exact_product)).size:
        columns = (each.ravel()[extreme].tolist() for each in np.broadcast_arrays(a, b, c))
        result.flat[extreme] = list(map(_by_fractions, *columns))
    return result[()]


def fma(a: Data, b: Data, c: Data) -> Data:
    if a.dtype == np.float64:
        return _double(a, b, c)
    return _sum_to_odd(a.astype(np.float64) * b, c.astype(np.float64)).astype(np.float32)
