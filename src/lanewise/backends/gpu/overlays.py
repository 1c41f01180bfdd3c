"""The math functions that are quicker on a GPU, by its special function unit or by a branch."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.frontend.context import current, macro
from lanewise.frontend.overlays import Overlays
from lanewise.frontend.values import type_of
from lanewise.language import scalars
from lanewise.language.math import (
    exponential,
    hyperbolic,
    logarithm,
    powers,
    remainders,
    trigonometric,
)
from lanewise.language.math.coefficients import EXP, LN_2, TANH
from lanewise.language.math.double_word import Pair, moderate_quotient, rough_reciprocal
from lanewise.language.math.formats import (
    FORMATS,
    nearest_integer,
    normalized,
    power_of_two,
    scale_normal,
)
from lanewise.language.primitives import Float, fastmath, fma, polynomial, rounded_product, select

_LOG2_E = math.log2(math.e)
_LOG2_E_REST = _LOG2_E - float(np.float32(_LOG2_E))
_TANH_REACH = 0.7  # That of its polynomial.
Unary = Callable[[Float], Float]


def with_fastmath(overlays: Overlays, function: Any, rough: Any) -> None:
    """Have `rough` stand in for `function` on float32, in kernels that ask for it."""

    @macro
    def replacement(*arguments: Any) -> Any:
        chosen = rough if fastmath() and type_of(arguments[0]) is np.float32 else function
        return current().call(chosen, *arguments)

    overlays.replace(function)(replacement)


def by_type(overlays: Overlays, function: Any, single: Any, double: Any = None) -> None:
    """Give `function` a body for float32, and perhaps one for float64."""

    @macro
    def replacement(*arguments: Any) -> Any:
        chosen = single if type_of(arguments[0]) is np.float32 else double
        return current().call(chosen or function, *arguments)

    overlays.replace(function)(replacement)


def flushing_exp2(x: Float) -> Float:
    """Of a float32. A back end replaces these two by instructions that take subnormals for zero."""
    return exponential.exp2(x)


def flushing_log2(x: Float) -> Float:
    return logarithm.log2(x)


def _power_of_two(x: Float) -> Float:
    if fastmath():
        return flushing_exp2(x)
    # Reaching subnormals by squaring would spoil exact powers.
    tiny = x < -126
    result = flushing_exp2(select(tiny, x + 64, x))
    return select(tiny, result * 2.0**-64, result)


def _single_exp(x: Float) -> Float:
    if fastmath():
        return flushing_exp2(rounded_product(x, _LOG2_E))
    # Past the normal exponents, the instruction's own result takes the product out of range.
    count, n = nearest_integer(np.fmin(np.fmax(x, -87.0), 88.0), _LOG2_E)
    rest = fma(x, _LOG2_E_REST, fma(x, _LOG2_E, -count))
    return rounded_product(flushing_exp2(rest), power_of_two(n, FORMATS[np.float32]))


def _double_exp(x: Float) -> Float:
    """A branch costs a GPU less than clamping a float64 and scaling it in two steps."""
    high, low, n = exponential.split_octaves(x, LN_2[np.float64])
    rest = high + low
    mantissa = fma(rest, polynomial(rest, EXP[np.float64]), 1.0)
    if exponential.has_normal_exp(x):
        return scale_normal(mantissa, n)
    return exponential.extreme_exp(x, mantissa, n)


def _split_logarithm(x: Float) -> Pair:
    """The rough logarithm is close enough to choose the exponent."""
    form, normal = FORMATS[np.float32], normalized(x)
    count, n = nearest_integer(flushing_log2(normal), 1.0)
    count = select(x < form.smallest_normal, count - form.fraction_bits, count)
    return scale_normal(normal, -n) - 1, count


def _within_domain(x: Float, result: Float) -> Float:
    rough = flushing_log2(x)
    return select(abs(rough) < np.inf, result, rough)


def corrected_quotient(a: Float, b: Float, inverse: Float) -> Float:
    """a / b, with twice as many correct bits as `inverse` has of 1 / b."""
    quotient = rounded_product(a, inverse)
    return fma(fma(-quotient, b, a), inverse, quotient)


def _single_quotient(a: Float, b: Float) -> Float:
    return corrected_quotient(a, b, rough_reciprocal(b))


def _fmod(x: Float, y: Float) -> Float:
    """A rough quotient will do: a rest that lands between zero and the divisor is exact."""
    size, divisor = abs(x), abs(y)
    count = nearest_integer(size, rough_reciprocal(divisor))[0]
    rest = fma(-count, divisor, size)
    rest = select(rest < 0, fma(1 - count, divisor, size), rest)
    if (rest >= 0) & (rest < divisor):
        return np.copysign(rest, x)
    return remainders.fmod(x, y)


def tanh(x: Float) -> Float:
    if type(x) is not np.float32:
        return hyperbolic.tanh(x)
    square = x * x
    near = fma(x * square, polynomial(square, TANH[np.float32]), x)
    # From here on the fraction is under 0.4, and so passes on only part of its error.
    far = fma(rough_reciprocal(flushing_exp2(abs(x) * (2 * _LOG2_E)) + 1), -2.0, 1.0)
    return np.copysign(select(abs(x) < _TANH_REACH, near, far), x)


def _rough_tan(x: Float) -> Float:
    sine, cosine = trigonometric.sincos(x)
    return sine * rough_reciprocal(cosine)


def _rough_log10(x: Float) -> Float:
    return flushing_log2(x) * math.log10(2)


def _rough_log(x: Float) -> Float:
    return flushing_log2(x) * math.log(2)


def _rough_pow(x: Float, y: Float) -> Float:
    return flushing_exp2(y * flushing_log2(x)) if x > 0 else powers.pow(x, y)


def add_powers(
    overlays: Overlays,
    exp2_instruction: Unary,
    log2_instruction: Unary,
    reciprocal: Unary,
    double_reciprocal: Unary | None = None,
    double_quotient: Callable[[Float, Float], Float] | None = None,
) -> None:
    """Each of the first three is one instruction on a float32, and takes subnormals for zero."""
    by_type(overlays, rough_reciprocal, reciprocal, double_reciprocal)
    by_type(overlays, moderate_quotient, _single_quotient, double_quotient)
    with_fastmath(overlays, scalars.reciprocal, reciprocal)
    overlays.replace(flushing_exp2)(exp2_instruction)
    overlays.replace(flushing_log2)(log2_instruction)
    by_type(overlays, exponential.exp2, _power_of_two)
    by_type(overlays, exponential.exp, _single_exp, _double_exp)
    by_type(overlays, logarithm.split, _split_logarithm)
    by_type(overlays, logarithm.within_domain, _within_domain)
    overlays.replace(remainders.fmod)(_fmod)
    with_fastmath(overlays, logarithm.log, _rough_log)
    with_fastmath(overlays, logarithm.log2, flushing_log2)
    with_fastmath(overlays, logarithm.log10, _rough_log10)
    with_fastmath(overlays, powers.pow, _rough_pow)
    with_fastmath(overlays, trigonometric.tan, _rough_tan)
