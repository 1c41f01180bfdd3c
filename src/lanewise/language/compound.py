"""The operators that take more than one instruction, in the kernel language."""

from __future__ import annotations

import numpy as np

from lanewise.language.primitives import Complex, Float, Integer, like, make_complex, select


def multiply(z: Complex, w: Complex) -> Complex:
    return make_complex(z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real)


def divide(z: Complex, w: Complex) -> Complex:
    """Smith's method, which scales by the divisor's larger part and so does not overflow early."""
    flat = abs(w.real) >= abs(w.imag)
    large, small = select(flat, (w.real, w.imag), (w.imag, w.real))
    first, second = select(flat, (z.real, z.imag), (z.imag, z.real))
    ratio = small / large
    divisor = large + small * ratio
    real = first + second * ratio
    imaginary = select(flat, second - first * ratio, first * ratio - second)
    real, imaginary, divisor = select(w == 0, (z.real, z.imag, 0.0), (real, imaginary, divisor))
    return make_complex(real / divisor, imaginary / divisor)


def floor_divmod(x: Float, y: Float, rest: Float) -> tuple[Float, Float]:
    """(x // y, x % y), given the remainder of the division that truncates."""
    wrong_side = (rest != 0) & ((rest < 0) != (y < 0))
    quotient = (x - rest) / y - select(wrong_side, 1.0, like(x, 0))
    whole = np.floor(quotient)
    whole = select(quotient - whole > 0.5, whole + 1, whole)
    whole = select(quotient == 0, np.copysign(0.0, x / y), whole)
    rest = select(wrong_side, rest + y, select(rest == 0, np.copysign(0.0, y), rest))
    return select(y == 0, x / y, whole), rest


def half_power(x: Float, _: Float) -> Float:
    return select(x == -np.inf, np.inf, abs(np.sqrt(x)))


def integer_power(base: Integer, exponent: Integer) -> Integer:
    if exponent < 0:
        raise ValueError(f"an integer cannot be raised to the negative power {exponent}")
    return by_squaring(base, exponent)


def by_squaring(base: Integer | Float, exponent: Integer) -> Integer | Float:
    """The exponent must not be negative."""
    result = like(base, 1)
    while exponent:
        result = select(exponent & 1, result * base, result)
        base *= base
        exponent >>= 1
    return result
