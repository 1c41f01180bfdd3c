"""Arithmetic and conversions that round in a chosen direction. Every result is exact.

Each takes the nearest result, finds the sign of its error, and steps to a neighbour if it must. A
`mode` is "rn" (nearest), "rz" (toward zero), "ru" (up), "rd" (down), or "odd", after which a
rounding to a narrower type gives what a single rounding would. Call them through `reproducibly`.
"""

from typing import Any

import numpy as np

from lanewise.language.math.double_word import exact_product, exact_sum, ordered_sum
from lanewise.language.math.formats import FORMATS, clamp
from lanewise.language.math.representation import frexp, ldexp
from lanewise.language.primitives import Bool, Float, Integer, fma, reproducibly, select

MODES = ("rn", "rz", "ru", "rd")
_TO_INTEGRAL = {"rn": np.rint, "rz": np.trunc, "ru": np.ceil, "rd": np.floor}


def _stepped(nearest: Float, too_low: Bool, too_high: Bool, mode: str) -> Float:
    bits = nearest.view(f"u{nearest.itemsize}")
    negative, one = np.signbit(nearest), type(bits)(1)
    too_small, too_large = select(negative, (too_high, too_low), (too_low, too_high))
    if mode == "ru" or mode == "rd":
        wrong = too_low if mode == "ru" else too_high
        bits = select(wrong, select(too_small, bits + one, bits - one), bits)
    elif mode != "rn":
        bits = select(too_large, bits - one, bits)
        bits = select((too_low | too_high) & (mode == "odd"), bits | one, bits)
    return bits.view(type(nearest))


def _corrected(nearest: Float, error: Float, mode: str) -> Float:
    """`error` has the sign of the true result minus `nearest`. NaN counts as zero."""
    return _stepped(nearest, error > 0, error < 0, mode)


def add(x: Float, y: Float, mode: str) -> Float:
    if mode == "rd":  # Only this way round does a sum that cancels give -0.
        return -add(-x, -y, "ru")
    larger, smaller = select(abs(x) < abs(y), (y, x), (x, y))
    return _corrected(*ordered_sum(larger, smaller), mode)


def subtract(x: Float, y: Float, mode: str) -> Float:
    return add(x, -y, mode)


# These work out the error among mantissas, where it cannot underflow.


def multiply(x: Float, y: Float, mode: str) -> Float:
    (a, m), (b, n), nearest = frexp(x), frexp(y), x * y
    return _corrected(nearest, fma(a, b, -ldexp(nearest, -m - n)), mode)


def divide(x: Float, y: Float, mode: str) -> Float:
    (a, m), (b, n), nearest = frexp(x), frexp(y), x / y
    return _corrected(nearest, fma(-ldexp(nearest, n - m), b, a) * b, mode)


def reciprocal(x: Float, mode: str) -> Float:
    return divide(type(x)(1), x, mode)


def square_root(x: Float, mode: str) -> Float:
    nearest = np.sqrt(x)
    root, n = frexp(nearest)
    return _corrected(nearest, fma(-root, root, ldexp(x, -2 * n)), mode)


def multiply_add(x: Float, y: Float, z: Float, mode: str) -> Float:
    if mode == "rd":
        return -multiply_add(-x, y, -z, "ru")
    (a, m), (b, n), (c, k), nearest = frexp(x), frexp(y), frexp(z), fma(x, y, z)
    # Of a term that is far smaller than the other, only the sign matters.
    gap = clamp(k - m - n, 2 * FORMATS[type(x)].width)
    scaling = select((gap > 0) & (z != 0), gap - k, -m - n)
    product, product_low = exact_product(a, b)
    rest, rest_low = exact_sum(ldexp(c, gap), product_low)
    total, total_low = exact_sum(product, rest)
    error = ((total - ldexp(nearest, scaling)) + total_low) + rest_low
    return select(product == 0, nearest, _corrected(nearest, error, mode))


def narrow_multiply_add(x: Float, y: Float, z: Float) -> Float:
    """Of float16 or bfloat16 values, rounded once, to the nearest."""
    wide = np.float32 if type(x) is np.float16 else np.float64  # It holds every product exactly.
    return type(x)(reproducibly(add, wide(x) * wide(y), wide(z), "odd"))


def to_integer(x: Float, to: Any, mode: str) -> Integer:
    return to(_TO_INTEGRAL[mode](x))


def to_float(x: Any, to: Any, mode: str) -> Float:
    """An integer or a wider float as a float of type `to`."""
    if np.dtype(to).itemsize < 4 and type(x) is not np.float32:
        return to_float(to_float(x, np.float32, "odd"), to, mode)
    nearest = to(x)
    back = type(x)(nearest)
    too_high = back > x
    if x.dtype.kind in "iu":  # Converting back saturates.
        too_high |= nearest >= to(float(np.iinfo(type(x)).max + 1))
    return _stepped(nearest, back < x, too_high, mode)
