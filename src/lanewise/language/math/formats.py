"""The layouts of float32 and float64, and the bit-level steps that the other modules share.

A function finds its format with `FORMATS[type(x)]` at compile time, so one body serves both types.
Exponents are integers as wide as the float, which keeps SIMD lanes the same size.
"""

from typing import Any, NamedTuple

import numpy as np

from lanewise.language.primitives import Bool, Float, Integer, fma, select


class Format(NamedTuple):
    """One IEEE 754 binary format."""

    real: Any
    signed: Any
    unsigned: Any
    width: int
    fraction_bits: int
    bias: int
    smallest_normal: float
    all_integers: float  # From here on every float is an integer; it is also 1 / epsilon.
    exponent_reach: int  # Scaling by 2**±this takes anything near 1 to infinity or to zero.


FORMATS = {
    np.float32: Format(np.float32, np.int32, np.uint32, 32, 23, 127, 2.0**-126, 2.0**23, 153),
    np.float64: Format(np.float64, np.int64, np.uint64, 64, 52, 1023, 2.0**-1022, 2.0**52, 1078),
}


def bits_of(x: Float) -> Integer:
    """The bits of x, as a signed integer."""
    return x.view(FORMATS[type(x)].signed)


def flip_sign(x: Float, bits: Integer) -> Float:
    """-x if the top bit of `bits` is set, else x."""
    sign_bit = -(1 << (FORMATS[type(x)].width - 1))
    return (bits_of(x) ^ (bits & sign_bit)).view(type(x))


def clamp(x: Float, limit: float) -> Float:
    """x limited to ±limit. NaN stays, since `min` and `max` favour their first argument."""
    return min(max(x, -limit), limit)


def power_of_two(n: Integer, form: Format) -> Float:
    """2**n, which must be a normal number."""
    return ((n + form.bias) << form.fraction_bits).view(form.real)


def leading_power(x: Float) -> Float:
    """The largest power of two not above |x|: 0 below the normal range, infinity if not finite."""
    form = FORMATS[type(x)]
    return (bits_of(x) & ((2 * form.bias + 1) << form.fraction_bits)).view(form.real)


def scale(x: Float, n: Integer) -> Float:
    """x * 2**n for |n| <= 2 * bias - 2. For x near 1 it rounds once, also to a subnormal."""
    form = FORMATS[type(x)]
    half = n >> 1
    return x * power_of_two(half, form) * power_of_two(n - half, form)


def scale_normal(x: Float, n: Integer) -> Float:
    """x * 2**n, where both x and the result are normal numbers."""
    return (bits_of(x) + (n << FORMATS[type(x)].fraction_bits)).view(type(x))


def nearest_integer(x: Float, factor: float) -> tuple[Float, Integer]:
    """The integer nearest x * factor, as a float and as an integer; below 2**22 or 2**51.

    Adding a large constant rounds the fraction away and leaves the integer in the low bits, which
    is cheaper than rounding and converting.
    """
    shifter = type(x)(1.5 * FORMATS[type(x)].all_integers)
    shifted = fma(x, factor, shifter)
    return shifted - shifter, bits_of(shifted) - bits_of(shifter)


def decompose_normal(x: Float, lowest: float) -> tuple[Float, Integer]:
    """(m, n) with x = m * 2**n and lowest <= m < 2 * lowest, for a positive normal x."""
    form = FORMATS[type(x)]
    exponent = (bits_of(x) - bits_of(form.real(lowest))) >> form.fraction_bits
    return (bits_of(x) - (exponent << form.fraction_bits)).view(form.real), exponent


def is_positive_normal(x: Float) -> Bool:
    """In one comparison: a step up in the exponent takes infinity and NaN into the sign bit."""
    step = 1 << FORMATS[type(x)].fraction_bits
    return bits_of(x) + step >= 2 * step


def normalized(x: Float) -> Float:
    """x, times 2**fraction_bits if it is below the positive normal numbers."""
    form = FORMATS[type(x)]
    return select(x < form.smallest_normal, x * form.all_integers, x)


def decompose(x: Float, lowest: float) -> tuple[Float, Integer]:
    """As `decompose_normal`, for subnormals too."""
    form = FORMATS[type(x)]
    mantissa, exponent = decompose_normal(normalized(x), lowest)
    return mantissa, select(x < form.smallest_normal, exponent - form.fraction_bits, exponent)
