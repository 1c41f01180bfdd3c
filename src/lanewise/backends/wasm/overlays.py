"""The math library's fast paths, for a processor with no fused multiply-add.

The library is written with `fma`, which here takes some twenty instructions for float32 and a call
for float64. Many of its functions keep their bounds with less, and are compiled with less.
"""

from __future__ import annotations

import math
from contextvars import ContextVar
from enum import Enum
from functools import reduce
from typing import Any

import numpy as np

from lanewise.extend import (
    Overlays,
    coefficients,
    current,
    double_word,
    error_function,
    exponential,
    formats,
    hyperbolic,
    inverse_trigonometric,
    logarithm,
    macro,
    powers,
    primitives,
    trigonometric,
)

OVERLAYS = Overlays()


class Fusing(Enum):
    """How much of an `fma` a function needs."""

    EXACT = "one rounding"
    PRODUCT = "an exact product, but none in its polynomials"
    NONE = "nothing"


_NEEDED = ContextVar("fusing", default=Fusing.EXACT)
_COUNT_BITS = {np.float32: 8, np.float64: 11}  # Those of any number of octaves.


def _unfused(a: Any, b: Any, c: Any) -> Any:
    return primitives.rounded_product(a, b) + c


def _with_exact_product(a: Any, b: Any, c: Any) -> Any:
    """The sum may be rounded twice. Near overflow, a float64 product is rounded too."""
    real = type(a * b + c)
    a, b, c = [np.float64(real(each)) for each in (a, b, c)]
    if real is np.float32:
        return np.float32(a * b + c)
    head, tail, lost = double_word.three_terms(a, b, c)
    total = head + (tail + lost)
    return primitives.select(math.isfinite(total), total, a * b + c)


@OVERLAYS.replace(primitives.fma)
@macro
def fma(*items: Any) -> Any:
    bodies = {Fusing.PRODUCT: _with_exact_product, Fusing.NONE: _unfused}
    return current().call(bodies.get(_NEEDED.get(), primitives.fma), *items)


@OVERLAYS.replace(primitives.polynomial)
@macro
def polynomial(x: Any, terms: Any) -> Any:
    call = current().call
    if _NEEDED.get() is Fusing.EXACT:
        return call(primitives.polynomial, x, terms)
    return reduce(lambda total, term: call(_unfused, total, x, term), reversed(terms))


def _needs(fusing: Fusing, function: Any, body: Any = None) -> None:
    @macro
    def replacement(*arguments: Any) -> Any:
        token = _NEEDED.set(fusing)
        try:
            return current().call(body or function, *arguments)
        finally:
            _NEEDED.reset(token)

    OVERLAYS.replace(function)(replacement)


@macro
def _shortened(octave: tuple[float, float], real: Any) -> tuple[float, float]:
    """The same sum, with so few bits in its first word that its multiples are exact."""
    high, low = octave
    high = float(real(high))
    bits = formats.FORMATS[real].fraction_bits + 1 - _COUNT_BITS[real] - math.frexp(high)[1]
    short = math.ldexp(round(math.ldexp(high, bits)), -bits)
    return short, (high - short) + low


def _split_octaves(x: Any, octave: tuple[float, float]) -> Any:
    return exponential.split_octaves(x, _shortened(octave, type(x)))


def _exp(x: Any) -> Any:
    """The library's own sum takes too many roundings here, but that of `expm1` does not."""
    excess, n = exponential.exp_parts(x, -0.0, formats.FORMATS[type(x)].exponent_reach)
    return formats.scale(1 + excess, n)


def _natural_log_of_parts(f: Any, count: Any) -> Any:
    high, low = _shortened(coefficients.LN_2[type(f)], type(f))
    return count * high + (f + (count * low + logarithm.log1p_tail(f)))


_needs(Fusing.NONE, exponential.split_octaves, _split_octaves)
_needs(Fusing.NONE, exponential.exp, _exp)
_needs(Fusing.NONE, logarithm.natural_log_of_parts, _natural_log_of_parts)
for _fusing, _module, _names in (
    (Fusing.NONE, error_function, "erf"),
    (Fusing.NONE, exponential, "exp10 expm1"),
    (Fusing.NONE, hyperbolic, "sinh cosh tanh asinh acosh atanh"),
    (Fusing.NONE, inverse_trigonometric, "asin acos atan atan2"),
    (Fusing.NONE, logarithm, "log1p"),
    (Fusing.NONE, powers, "hypot"),
    (Fusing.NONE, trigonometric, "sincos_of_reduced"),
    (Fusing.PRODUCT, error_function, "erfc"),
    (Fusing.PRODUCT, exponential, "exp2"),
    (Fusing.PRODUCT, logarithm, "log2 log10"),
    (Fusing.PRODUCT, powers, "pow"),
    (Fusing.PRODUCT, trigonometric, "sincos tan"),
):
    for _name in _names.split():
        _needs(_fusing, getattr(_module, _name))
