"""Arithmetic, comparisons and conversions at the edges of every dtype, and random numbers."""

from __future__ import annotations

import math
from typing import Any

import ml_dtypes
import numpy as np

import lanewise as lw
from lanewise import gpu
from lanewise.conformance.comparing import (
    Data,
    all_pairs,
    applied,
    as_in_numpy,
    equal,
    small_integers,
    within_ulp,
)
from lanewise.conformance.running import case

INTEGERS: list[Any] = [np.dtype(f"{kind}{size}").type for kind in "iu" for size in (1, 2, 4, 8)]
NARROW = (
    np.float16,
    ml_dtypes.bfloat16,
    ml_dtypes.float8_e4m3fn,
    ml_dtypes.float8_e5m2,
    ml_dtypes.float8_e4m3fnuz,
    ml_dtypes.float8_e5m2fnuz,
)
_ARITHMETIC = np.add, np.subtract, np.multiply
_COMPARISONS = np.less, np.less_equal, np.equal, np.not_equal


def _integer_edges(dtype: Any) -> Data:
    info = np.iinfo(dtype)
    near = 0, 1, 2, 7, -1, -2, -7, info.bits - 1, info.bits, info.bits + 1, info.max // 3
    return np.array([n for n in (*near, info.min, info.max) if n >= info.min], dtype)


def _float_edges(dtype: Any) -> Data:
    info = np.finfo(dtype)
    sizes = [0, 0.5, 1, 1.5, 2.5, 3, 5, 0.1, 1e10, info.max, info.smallest_subnormal, np.inf]
    return np.array([*sizes, *(-float(each) for each in sizes), np.nan], dtype)


@case(*INTEGERS)
def integers(place: str, dtype: Any) -> None:
    dividing = np.floor_divide, np.remainder, np.fmod
    bitwise = np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.left_shift, np.right_shift
    others = np.invert, np.negative, np.absolute, np.minimum, np.maximum
    functions = *_ARITHMETIC, *dividing, *bitwise, *others, *_COMPARISONS
    as_in_numpy(place, functions, *all_pairs(_integer_edges(dtype)))


@case(np.uint8, np.uint32, np.uint64)
def bit_counts(place: str, dtype: Any) -> None:
    bits = np.iinfo(dtype).bits
    meanings: dict[Any, Any] = {
        gpu.popcount: lambda n: n.bit_count(),
        gpu.leading_zeros: lambda n: bits - n.bit_length(),
        gpu.trailing_zeros: lambda n: (n & -n).bit_length() - 1 if n else bits,
        gpu.reverse_bits: lambda n: int(f"{n:0{bits}b}"[::-1], 2),
        _high_half_of_square: lambda n: n * n >> bits,
    }
    x = _integer_edges(dtype)
    for function, row in zip(meanings, applied(place, list(meanings), [x], dtype), strict=True):
        equal(str(function), row, np.array(list(map(meanings[function], x.tolist())), dtype), x)


def _high_half_of_square(n: Data) -> Data:
    return gpu.multiply_high(n, n)


def _maximum(a: Data, b: Data) -> Data:
    return np.maximum(a, b) + 0  # Which of two zeros is the larger is left open.


def _minimum(a: Data, b: Data) -> Data:
    return np.minimum(a, b) + 0


@case(np.float32, np.float64)
def floats(place: str, dtype: Any) -> None:
    dividing = np.divide, np.floor_divide, np.remainder, np.fmod
    rounding = np.floor, np.ceil, np.trunc, np.rint
    others = np.sqrt, np.negative, np.absolute, np.copysign, np.nextafter, np.isnan, np.isinf
    functions = *_ARITHMETIC, *dividing, *rounding, *others, _minimum, _maximum, *_COMPARISONS
    as_in_numpy(place, functions, *all_pairs(_float_edges(dtype)))


def _fused(a: Data, b: Data) -> Data:
    return gpu.fma(a, a, b)


@case(np.float32, np.float64)
def fused_multiply_add(place: str, dtype: Any) -> None:
    small = np.arange(1, 40, dtype=dtype) * np.finfo(dtype).eps
    (got,) = applied(place, [_fused], [1 + small, -(1 + 2 * small)], dtype)
    equal("fma", got, small * small, small)


@case(*NARROW)
def narrow_floats(place: str, dtype: Any) -> None:
    size = np.dtype(dtype).itemsize
    every = np.arange(0, 256**size, 1 if size == 1 else 127).astype(f"u{size}").view(dtype)
    wide = every.astype(np.float32)
    halfway = (wide + np.roll(wide, 1)) / 2
    halfway[~np.isfinite(halfway)] = 0

    def widened(a: Data) -> Data:
        return a.astype(np.float32)

    def narrowed(_: Data, b: Data) -> Data:
        return b.astype(dtype).astype(np.float32)

    def rounded_product(a: Data) -> Data:
        return (a * dtype(0.75)).astype(np.float32)

    as_in_numpy(place, [widened, narrowed, rounded_product], every, halfway, dtype=np.float32)


@case(np.complex64, np.complex128)
def complex_numbers(place: str, dtype: Any) -> None:
    parts = small_integers((4, 50), np.float32)
    a, b = (parts[:2] + 1j * parts[2:]).astype(dtype)
    as_in_numpy(place, [*_ARITHMETIC, np.conjugate, np.negative, np.equal], a, b)
    b[b == 0] = 1
    within_ulp("divide", applied(place, [np.divide], [a * b, b], dtype)[0], a, 4, a * b, b)


@case(np.float32, np.float64)
def saturation(place: str, dtype: Any) -> None:
    powers = 2.0 ** np.array([7, 8, 15, 16, 31, 32, 63, 64])
    x = np.concatenate([_float_edges(dtype), powers, -powers, powers * 0.99]).astype(dtype)
    for kind, row in zip(INTEGERS, applied(place, INTEGERS, [x], np.uint64), strict=True):
        info = np.iinfo(kind)
        wanted = [0 if n != n else int(min(max(n, info.min), info.max)) for n in x.tolist()]
        equal(f"{kind.__name__}()", row.astype(kind), np.array(wanted, kind), x)


@case()
def mixed_types(place: str) -> None:
    def promoted(signed: Data, unsigned: Data) -> Data:
        return signed.astype(np.int8) + unsigned.astype(np.uint8)

    def to_float32(signed: Data, unsigned: Data) -> Data:
        return unsigned.astype(np.float32) - signed.astype(np.float32)

    def to_float64(_: Data, unsigned: Data) -> Data:
        return unsigned.astype(np.float64)

    def bit_cast(signed: Data) -> Data:
        return signed.astype(np.float32).view(np.int32)

    def weak_constant(signed: Data) -> Data:
        return signed.astype(np.float32) * 0.1

    def whole_constant(signed: Data) -> Data:
        return (signed & 1).astype(np.float64) * math.pi

    def logical(signed: Data, unsigned: Data) -> Data:
        return (signed > 0) ^ ~(unsigned > 7)

    signed, unsigned = all_pairs(_integer_edges(np.int64))
    functions = promoted, to_float32, to_float64, bit_cast, weak_constant, whole_constant, logical
    inputs = signed, unsigned.view(np.uint64)
    as_in_numpy(place, [*functions, *_COMPARISONS], *inputs, dtype=np.float64)


@lw.kernel
def _keep(numbers: Data, out: Data) -> None:
    for position, number in enumerate(numbers):
        out[position] = number


@case()
def scalar_arguments(place: str) -> None:
    integers = True, -(2**40), np.int8(-3), np.uint16(65535), np.int32(-7), np.uint32(2**32 - 1)
    others = 1 + 5e-8, np.float16(-1.5), np.float32(0.1), 1 - 2j, np.complex64(0.5 + 3j)
    out = np.zeros(11, np.complex128)
    _keep.on(place).over(1)((*integers, *others), out)
    equal("the argument", out, [complex(each) for each in (*integers, *others)])


def _philox(seed: int, counter: int) -> list[int]:
    word = 2**32
    (b, a), (d, c), (high, low) = divmod(counter, word), (0, 0), divmod(seed, word)
    for _ in range(10):
        first, second = divmod(a * 0xD2511F53, word), divmod(c * 0xCD9E8D57, word)
        a, b, c, d = second[0] ^ b ^ low, second[1], first[0] ^ d ^ high, first[1]
        low, high = (low + 0x9E3779B9) % word, (high + 0xBB67AE85) % word
    return [a, b, c, d]


@lw.kernel
def _draw(seed: int, bits: Data, floats: Data) -> None:
    i = gpu.global_id(0)
    bits[i, :4] = lw.random.bits(seed, i)
    bits[i, 4] = lw.random.integers(seed, i, 3, 1000)
    floats[i, :] = lw.random.uniform(seed, i), lw.random.normal(seed, i)


@case()
def random_numbers(place: str) -> None:
    seed, bits, floats = 2**40 + 9, np.zeros((37, 5), np.uint32), np.zeros((37, 2), np.float32)
    _draw.on(place).over(37)(seed, bits, floats)
    wanted = [_philox(seed, i) for i in range(37)]
    equal("bits", bits[:, :4], wanted)
    equal("integers", bits[:, 4], [3 + ((b << 32 | a) * 997 >> 64) for a, b, _, _ in wanted])
    radial, _, angular, _ = (np.array(wanted).T >> 8) / 2**24
    equal("uniform", floats[:, 0], radial)
    angle = (np.float32(math.tau) * angular.astype(np.float32)).astype(np.float64)
    # log, sqrt, cos and the product add up to under 4 ulp, each of which can be worth two.
    within_ulp("normal", floats[:, 1], np.sqrt(-2 * np.log(1 - radial)) * np.cos(angle), 8)
