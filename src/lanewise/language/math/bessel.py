"""Bessel functions of integer order, of float64 values.

Large arguments take Hankel's expansion. The others take Miller's downward recurrence, whose terms
also give Neumann's series for the second kind. Near a zero, the error is small only absolutely.
"""

import math
from typing import NamedTuple

import numpy as np

from lanewise.language.math.double_word import Pair
from lanewise.language.math.logarithm import log
from lanewise.language.math.trigonometric import sincos
from lanewise.language.primitives import Float, Integer, polynomial, select

_LARGE, _TINY, _RESCALING = 25.0, 1e-9, 2.0**500
_HANKEL_TERMS = 22


def _hankel_series(order: int) -> tuple[tuple[float, ...], ...]:
    """The coefficients of P, and of x Q, in 1 / x**2."""
    terms = [1.0]
    for k in range(1, _HANKEL_TERMS):
        terms.append(terms[-1] * (4 * order**2 - (2 * k - 1) ** 2) / (8 * k) * (k % 2 or -1))
    return tuple(terms[0::2]), tuple(terms[1::2])


_HANKEL = _hankel_series(0), _hankel_series(1)


def _hankel(order: int, x: Float) -> Pair:
    """J and Y of order 0 or 1."""
    inverse = 1 / x
    p, q = (polynomial(inverse * inverse, series) for series in _HANKEL[order])
    sine, cosine = sincos(x)
    # These are sqrt(2) times the cosine and the sine of x - (2 order + 1) pi / 4.
    c, s = (sine - cosine, -sine - cosine) if order else (sine + cosine, sine - cosine)
    size = np.sqrt(inverse) * (1 / math.sqrt(math.pi))
    first, second = size * (p * c - q * inverse * s), size * (p * s + q * inverse * c)
    return select(np.isinf(x), 0.0, first), select(np.isinf(x), 0.0, second)


class _Terms(NamedTuple):
    """What the downward recurrence carries. At its end, `here` is J0 and `above` is J1."""

    here: Float
    above: Float
    wanted: Float
    total: Float  # J0 + 2 J2 + 2 J4 + ..., which is 1.
    even_series: Float
    odd_series: Float


def _miller(order: Integer, x: Float) -> _Terms:
    zero = np.float64(0)
    if not x >= _TINY:
        leading = zero + 1
        for k in range(1, min(order, 50) + 1):  # By then it has underflowed.
            leading *= 0.5 * x / k
        return _Terms(1 + 0 * x, 0.5 * x, leading, zero + 1, zero, zero)
    reach = max(np.float64(order), x)
    terms = _Terms(zero + 1, zero, zero, zero, zero, zero)
    for k in range(int(0.5 * (reach + np.sqrt(40 * reach))) + 10, 0, -1):
        even, above, wanted, total, even_series, odd_series = terms
        odd = 4 * k / x * even - above
        below = (4 * k - 2) / x * odd - even
        weight = select(k & 1, -1.0, 1.0) / k
        wanted = select(order == 2 * k - 1, odd, select(order == 2 * k - 2, below, wanted))
        sums = total + 2 * even, even_series + weight * even, odd_series + weight * (odd - above)
        factor = select(abs(below) > _RESCALING, 1 / _RESCALING, 1.0)
        terms = _Terms(*[each * factor for each in (below, odd, wanted, *sums)])
    return _Terms(*[each / (terms.total + terms.here) for each in terms])


def _upward(order: Integer, x: Float, first: Float, second: Float) -> Float:
    for k in range(1, order + 1):
        if np.isinf(second):
            return second
        first, second = second, 2 * k / x * second - first
    return first


def jn(order: Integer, x: Float) -> Float:
    """The first kind. A negative order gives NaN."""
    size = abs(x)
    if size >= _LARGE and size > order:
        result = _upward(order, size, _hankel(0, size)[0], _hankel(1, size)[0])
    else:
        result = _miller(order, size).wanted
    result = select(np.signbit(x) & (order & 1 == 1), -result, result)
    return select((order < 0) | np.isnan(x), np.nan, result)


def yn(order: Integer, x: Float) -> Float:
    """The second kind. A negative order or argument gives NaN."""
    if x >= _LARGE:
        first, second = _hankel(0, x)[1], _hankel(1, x)[1]
    else:
        terms, level = _miller(0, x), log(x) + (np.euler_gamma - math.log(2))
        first = (2 / math.pi) * (level * terms.here - 2 * terms.even_series)
        second = (2 / math.pi) * (level * terms.above - terms.here / x + terms.odd_series)
    result = first if order == 0 else _upward(order, x, first, second)
    return select((order < 0) | (x < 0), np.nan, select(x == 0, -np.inf, result))
