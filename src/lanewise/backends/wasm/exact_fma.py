"""a * b + c for float64, rounded once, on a processor that has no such instruction.

This is kernel code. It follows Boldo and Melquiond: the product is split exactly, and
the small parts are added with rounding to odd.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.extend import double_word

_LARGE, _SMALL = 2.0**990, 2.0**-900  # Between these, no step overflows or loses bits.
_NEGLIGIBLE = 120  # So many octaves below the other term, only a term's sign matters.
exact_sum = double_word.exact_sum


def _two_terms(a: Any, b: Any, c: Any) -> Any:
    """Two numbers whose sum rounds as a * b + c does."""
    head, tail, lost = double_word.three_terms(a, b, c)
    rest, error = exact_sum(tail, lost)
    bits = rest.view(np.int64)
    odd = (bits + ((bits ^ error.view(np.int64)) >> 63)) | 1
    return head, (odd if error != 0 else bits).view(np.float64)


def _at_extremes(a: Any, b: Any, c: Any) -> Any:
    if a == 0 or b == 0 or not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if c == 0 or not math.isfinite(c):
        return a * b if c == 0 else c
    (a, a_octaves), (b, b_octaves), (addend, c_octaves) = np.frexp(a), np.frexp(b), np.frexp(c)
    octaves = a_octaves + b_octaves
    if c_octaves - octaves > _NEGLIGIBLE:
        return c
    addend = np.ldexp(addend, max(c_octaves - octaves, -_NEGLIGIBLE))
    total, error = exact_sum(*_two_terms(a, b, addend))
    result = np.ldexp(total, octaves)
    # A subnormal result was rounded twice, which is wrong only if the first rounding made a tie.
    dropped = np.ldexp(total - np.ldexp(result, -octaves), octaves + 1075)
    if abs(dropped) == 1 and dropped * error > 0:
        return result + dropped * 2.0**-1074
    return result


def fma_of_bits(first: Any, second: Any, third: Any) -> Any:
    a, b, c = [np.int64(bits).view(np.float64) for bits in (first, second, third)]
    size = abs(a * b)
    if (size > _SMALL) & (size + abs(a) + abs(b) + abs(c) < _LARGE):
        head, rest = _two_terms(a, b, c)
        return (head + rest).view(np.int64)
    return _at_extremes(a, b, c).view(np.int64)
