"""The math functions that a GPU's special function unit speeds up, given its instructions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.frontend.context import current, macro
from lanewise.frontend.overlays import Overlays
from lanewise.frontend.values import type_of
from lanewise.language import scalars
from lanewise.language.math import exponential, hyperbolic, logarithm, powers, trigonometric
from lanewise.language.math.coefficients import TANH
from lanewise.language.math.double_word import rough_reciprocal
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


def exp2(x: Float) -> Float:
    return _power_of_two(x) if type(x) is np.float32 else exponential.exp2(x)


def exp(x: Float) -> Float:
    if type(x) is not np.float32:
        return exponential.exp(x)
    power = rounded_product(x, _LOG2_E)
    result = _power_of_two(power)
    if fastmath():
        return result
    # What the product lost, put back to first order, unless the result is 0 or infinity.
    lost = fma(x, _LOG2_E_REST, fma(x, _LOG2_E, -power)) * math.log(2)
    return select(abs(power + 16) < 144, fma(result, lost, result), result)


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
    overlays: Overlays, exp2_instruction: Unary, log2_instruction: Unary, reciprocal: Unary
) -> None:
    """Each of the three is one instruction on a float32, and takes subnormals for zero."""

    @macro
    def in_one_instruction(x: Any) -> Any:
        return current().call(reciprocal if type_of(x) is np.float32 else rough_reciprocal, x)

    overlays.replace(rough_reciprocal)(in_one_instruction)
    with_fastmath(overlays, scalars.reciprocal, reciprocal)
    overlays.replace(flushing_exp2)(exp2_instruction)
    overlays.replace(flushing_log2)(log2_instruction)
    overlays.replace(exponential.exp2)(exp2)
    overlays.replace(exponential.exp)(exp)
    with_fastmath(overlays, logarithm.log, _rough_log)
    with_fastmath(overlays, logarithm.log2, flushing_log2)
    with_fastmath(overlays, logarithm.log10, _rough_log10)
    with_fastmath(overlays, powers.pow, _rough_pow)
    with_fastmath(overlays, trigonometric.tan, _rough_tan)
