"""The one-line functions of float32 or float64 values: changes of angle unit, and the step."""

import numpy as np

from lanewise.language.primitives import Float, select


def degrees(x: Float) -> Float:
    """x radians in degrees."""
    return x * (180 / np.pi)


def radians(x: Float) -> Float:
    """x degrees in radians."""
    return x * (np.pi / 180)


def heaviside(x: Float, at_zero: Float) -> Float:
    """0 below zero, 1 above it, and NaN for NaN."""
    return select(x == 0, at_zero, select(x < 0, 0.0, select(x > 0, 1.0, x)))
