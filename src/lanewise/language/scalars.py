"""Small functions of numbers, in the kernel language."""

from __future__ import annotations

import cmath
import math
from typing import Any

import numpy as np

from lanewise.language.primitives import (
    Bool,
    Complex,
    Float,
    Integer,
    leading_zeros,
    like,
    popcount,
    refuse,
    select,
)
from lanewise.language.registry import code_for


def unchanged(x: Any) -> Any:
    return x


def minimum(x: Float, y: Float) -> Float:
    return select((x < y) | (x != x), x, y)


def maximum(x: Float, y: Float) -> Float:
    return select((x > y) | (x != x), x, y)


@code_for(np.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


@code_for(math.isclose)
def python_isclose(a: Any, b: Any, *, rel_tol: Float = 1e-9, abs_tol: Float = 0.0) -> Bool:
    tolerance = max(rel_tol * max(math.fabs(a), math.fabs(b)), abs_tol)
    return bool((a == b) | (isfinite(a) & isfinite(b) & (math.fabs(a * 1.0 - b) <= tolerance)))


@code_for(np.isclose)
def isclose(
    a: Any, b: Any, rtol: Float = 1e-5, atol: Float = 1e-8, equal_nan: Bool = False
) -> Bool:
    near = isfinite(b) & (abs(a - b * 1.0) <= atol + rtol * abs(b))
    return near | (a == b) | (isnan(a) & isnan(b) & equal_nan)


@code_for(np.where)
def where(condition: Any, x: Any, y: Any) -> Any:
    result = select(condition, x, y)
    return np.result_type(type(result)).type(result)


@code_for(np.logical_and)
def logical_and(x: Any, y: Any) -> Bool:
    return np.bool_(x) & np.bool_(y)


@code_for(np.logical_or)
def logical_or(x: Any, y: Any) -> Bool:
    return np.bool_(x) | np.bool_(y)


@code_for(np.logical_xor)
def logical_xor(x: Any, y: Any) -> Bool:
    return np.bool_(x) ^ np.bool_(y)


@code_for(np.logical_not)
def logical_not(x: Any) -> Bool:
    return ~np.bool_(x)


def isnan(x: Any) -> Bool:
    return x != x


def isinf(x: Any) -> Bool:
    if isinstance(x, (complex, np.complexfloating)):
        return isinf(x.real) | isinf(x.imag)
    if isinstance(x, (int, np.integer, np.bool_)):
        return np.False_
    return abs(np.float32(x) if np.dtype(type(x)).itemsize < 4 else x) == np.inf


def isfinite(x: Any) -> Bool:
    return np.bool_(not (isnan(x) | isinf(x)))


def signbit(x: Float) -> Bool:
    return x.view(f"int{8 * x.itemsize}") < 0


def is_negative(x: Integer) -> Bool:
    return x < 0


def sign(x: Any) -> Any:
    if isinstance(x, np.bool_):
        refuse("sign() does not take bool.", "Convert it to an integer type.")
    if isinstance(x, np.complexfloating):
        return select(x == 0, 0, x / abs(x))
    return select(x != x, x, like(x, np.int8(x > 0) - np.int8(x < 0)))


def whole_number(x: Any) -> Any:
    """NumPy takes a bool as an int8 in the functions that have no form for bools."""
    return np.int8(x) if isinstance(x, np.bool_) else x


def square(x: Any) -> Any:
    return whole_number(x) * x


def reciprocal(x: Float) -> Float:
    return 1 / x


def integer_reciprocal(x: Integer) -> Integer:
    return select(abs(x) == 1, whole_number(x), 0)


def float_power(x: Any, y: Any) -> Any:
    return (x * np.float64(1)) ** y


def truncated_remainder(x: Integer, y: Integer) -> Integer:
    rest = x % y
    return select((rest != 0) & ((x < 0) != (y < 0)), rest - y, rest)


def python_power(base: Any, exponent: Any, modulus: Any = None) -> Any:
    if modulus is not None:
        refuse("pow() takes no modulus in a kernel.", "Square and multiply in a loop.")
    return base**exponent


def divide_with_remainder(x: Any, y: Any) -> tuple[Any, Any]:
    return x // y, x % y


def gcd(x: Integer, y: Integer) -> Integer:
    if isinstance(x, np.bool_):
        refuse("gcd() and lcm() do not take bool.", "Convert it to an integer type.")
    while y:
        x, y = y, x % y
    return abs(x)


def lcm(x: Integer, y: Integer) -> Integer:
    return abs(x // gcd(x, y) * y)


def _whole(x: Any) -> Integer:
    if not isinstance(x, (int, np.integer)):
        refuse("An integer is needed here.", "Use int() to truncate.")
    return int(x)


def python_gcd(*numbers: Integer) -> Integer:
    result = 0
    for each in numbers:
        result = gcd(result, _whole(each))
    return result


def python_lcm(*numbers: Integer) -> Integer:
    result = 1
    for each in numbers:
        result = lcm(result, _whole(each))
    return result


def integer_square_root(x: Integer) -> Integer:
    if _whole(x) < 0:
        raise ValueError(f"isqrt() of the negative number {x}")
    root = np.uint64(math.sqrt(x))
    return int(root) - int(root * root > np.uint64(x))


def bit_count(x: Integer) -> Integer:
    return int(popcount(abs(x)))


def bitwise_count(x: Integer) -> Integer:
    return np.uint8(popcount(abs(whole_number(x))))


def bit_length(x: Integer) -> Integer:
    return 64 - leading_zeros(abs(_whole(x)) if not isinstance(x, np.uint64) else int(x))


def is_integer(x: Float) -> Bool:
    return isfinite(x) & (np.trunc(x) == x)


def modest_exponent(exponent: Integer) -> Integer:
    """An int32 that scales a float to the same result as `exponent` does."""
    return np.int32(max(int(min(exponent, 100_000)), -100_000))


@code_for(np.round, np.around)
def round_decimals(a: Any, decimals: Integer = 0) -> Any:
    if isinstance(a, (int, np.integer)):
        return a if decimals >= 0 else like(a, round_decimals(float(a), decimals))
    if decimals == 0:
        return np.rint(a)
    scale = 10.0 ** abs(decimals)
    return np.rint(a * scale) / scale if decimals > 0 else np.rint(a / scale) * scale


def polar(z: Complex) -> tuple[Float, Float]:
    return abs(z), cmath.phase(z)


def rectangular(size: Float, angle: Float) -> Complex:
    """With Python's results where a zero meets an infinity or NaN."""
    real, imaginary = size * math.cos(angle), size * math.sin(angle)
    if angle == 0:
        imaginary = like(imaginary, -angle if size < 0 or 1 / size < 0 else angle)
    elif not isfinite(angle) and (size == 0 or isinf(size)):
        real, imaginary = like(real, abs(size)), like(real, size - size)
    return complex(real, imaginary)


def without_sign_of_infinity(z: Complex) -> Complex:
    """Unlike NumPy's, Python's exp(-inf - inf j) has no negative zero."""
    return complex(z.real, select(isfinite(z.imag), z.imag, abs(z.imag)))


def rsqrt(x: Float) -> Float:
    """1 / sqrt(x), within 2 ulp. It is one instruction on a GPU."""
    return 1 / math.sqrt(x)


def cdiv(a: Any, b: Any) -> Any:
    """a / b rounded up: how many blocks of `b` cover `a` items."""
    return (a + b - 1) // b
