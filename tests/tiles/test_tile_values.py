"""What is computed on tiles is what NumPy computes on arrays, in value, type and shape."""

import math
import operator

import numpy as np
import pytest
from tile_kit import assert_same, check, check_values, evaluate, numbers

import lanewise as lw
from lanewise import gpu, tile

SHAPES = [(1, 1), (3, 80), (33, 7)]


def with_nans(shape, dtype=np.float32):
    values = numbers(shape, dtype)
    values.flat[:: max(values.size // 3, 2)] = np.nan
    values.flat[1::11], values.flat[2::13] = -np.inf, np.inf
    return values


def test_integer_operators(place):
    def operators(a, b):
        arithmetic = a + b, a - 2, 3 * b, a // b, a % b, -a, +a, abs(a), a**2, *divmod(a, 2)
        bits = a & b, a | 1, a ^ b, ~a, a << abs(b), a >> 1
        return *arithmetic, *bits, a < b, a <= 0, a == b, a != 1, 1 > b, a >= b

    check_values(place, operators, numbers((5, 7), np.int32), numbers(7, np.int8, 1))


def test_augmented_assignment_makes_a_new_tile(place):
    def augmented(a):
        b = a * 1
        b += a
        b *= 3
        b -= a[0]
        b //= 2
        return a, b

    check_values(place, augmented, numbers((5, 7), np.int32))


def test_exact_functions(place):
    def functions(a, b):
        choices = np.maximum(a, b), np.minimum(a, 0), np.fmax(a, b), np.where(a > b, a, 0.5)
        clipped = np.clip(a, -1, b), a.clip(0, 2), np.floor(a / 2), np.round(a / 2), np.sign(a)
        tests = np.isnan(a), np.isfinite(a), np.logical_and(a, b), np.logical_not(a)
        return *choices, *clipped, *tests, np.sqrt(abs(a)), np.copysign(b, -1.0), np.square(a)

    check_values(place, functions, with_nans((9, 12)), numbers((9, 1), seed=1))


def test_transcendental_functions_match_those_of_threads(place):
    def functions(a):
        return np.exp(a), np.log(a), np.tanh(a), np.sin(a), math.erf(a), a**1.5, gpu.rsqrt(a)

    def in_threads(x, out):
        for row, value in enumerate(functions(x[gpu.global_id(0)])):
            out[row, gpu.global_id(0)] = value

    def in_tiles(x, out):
        tile.store(out, (0, 0), np.stack(functions(tile.load(x, 0, 80))))

    x, (actual, expected) = np.linspace(0.1, 9, 80, dtype=np.float32), np.zeros((2, 7, 80), "f4")
    lw.kernel(in_threads).on(place).over(80)(x, expected)
    tile.kernel(in_tiles).on(place)[1](x, actual)
    assert_same(actual, expected)
    np.testing.assert_allclose(actual[0], np.exp(x.astype(float)), rtol=2**-21)


@pytest.mark.filterwarnings("ignore::lanewise.PromotionWarning")
def test_promotion(place):
    def mixed(i8, u8, f16, f32, flag):
        weak = i8 + 1, f16 * 0.5, flag + 1, f32 + 1j, np.where(flag, i8, 2), i8 * 0.5
        strong = i8 + u8, f16 + f32, f16 + i8, flag * u8, f16 + np.float32(1), flag | flag
        return *weak, *strong, np.where(flag, f16, f32), np.concatenate((i8, u8)), np.int16(u8)

    kinds = np.int8, np.uint8, np.float16, np.float32, np.bool_
    check_values(place, mixed, *(numbers(20, kind, seed) for seed, kind in enumerate(kinds)))


def test_conversions_and_bit_casts(place):
    def converted(a):
        narrow = a.astype(lw.bfloat16), a.astype(lw.float8_e4m3fn), a.astype(np.float16)
        return *narrow, a.astype(bool), a.astype(np.int8), a.view(np.int32), a.astype("float64")

    check_values(place, converted, numbers((6, 20), most=400) / np.float32(7))


def test_complex_numbers(place):
    def parts(z):
        return z * z, z.real, np.imag(z), z.conjugate(), z.sum(0), z.cumsum(1), z.T, z.sum()

    check_values(place, parts, numbers((5, 40), np.complex64))


def test_broadcasting(place):
    def spread(a, column, row):
        outer = column[:, None] * row[None, :]
        full = np.broadcast_to(row, (2, 3, 80)), np.zeros_like(a), np.full_like(row, 3, np.int8)
        return outer, a + outer, a[:, :1] * a[:, :, :1], a - a.max(-1, keepdims=True), *full

    check_values(place, spread, numbers((3, 7, 80)), numbers(7, seed=1), numbers(80, seed=2))


def test_making_tiles(place):
    def made(a):
        rows, columns = tile.arange(7), tile.arange(20, np.int32)
        filled = tile.full((2, 3), 1.5), tile.full(5, 2, np.uint8), tile.full((3, 20), a)
        return rows, columns * a, rows[:, None] >= columns, tile.zeros(1, bool), *filled

    check_values(place, made, numbers(20, np.int32))


def test_the_sign_of_zero_is_kept(place):
    def signs(a):
        zeros = np.where(tile.arange(2)[:, None] > 0, np.float32(-0.0), np.float32(0.0))
        return (np.copysign(np.float32(1), zeros) * a,)

    check_values(place, signs, numbers((2, 128)), warps=1)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_reductions_with_nans_and_ties(place, shape):
    def reductions(a, b):
        results = ()
        for axis in (0, 1, None):
            results += a.max(axis), a.argmax(axis), np.argmin(a, axis, keepdims=True)
            results += np.min(b, axis, keepdims=True), b.argmax(axis), b.sum(axis), a.sum(axis)
        return results

    check_values(place, reductions, with_nans(shape), numbers(shape))


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint16, np.float16])
def test_the_types_of_reductions(place, dtype):
    def reductions(a):
        sums = a.sum(1), a[:, :3].prod(1), a.cumsum(1), a.mean(1), a.sum(dtype=np.float32)
        return *sums, a.max(0), a.min(), a.argmin(1), a.any(0), np.all(a, 1), np.sort(a)

    check_values(place, reductions, numbers((5, 16), dtype))


@pytest.mark.parametrize("warps", [1, 3, 8])
def test_reductions_over_several_axes(place, warps):
    def reductions(a):
        lowest = np.full_like(a, -np.inf)
        return a.sum((0, 2)), a.max((-1, 1), keepdims=True), a.argmin(1), lowest.argmax(2), a.sum()

    check_values(place, reductions, numbers((3, 10, 21)), warps=warps)


def test_mean_and_variance(place):
    def moments(a):
        return a.mean(), a.var(1), np.std(a, 0, ddof=1, keepdims=True), a.astype(np.int8).var(0)

    for actual, expected in zip(*evaluate(place, moments, numbers((12, 80))), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6)


def test_narrow_floats_are_summed_in_32_bits(place):
    (total, running), _ = evaluate(
        place, lambda a: (a.sum(), a.cumsum()), np.ones(1024, lw.bfloat16)
    )
    assert total == 1024
    assert_same(running, np.arange(1, 1025).astype(lw.bfloat16))


@pytest.mark.parametrize(
    ("shape", "warps"), [((1, 1), 1), ((7, 80), 3), ((33, 7), 4), ((2, 500), 8)]
)
def test_scans(place, shape, warps):
    def scans(a, b):
        return a.cumsum(0), np.cumsum(a, -1), a.cumsum(), np.sign(a | 1).cumprod(1), b.cumsum(1)

    check_values(place, scans, numbers(shape, np.int32), with_nans(shape), warps=warps)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_sorting(place, shape):
    def orders(a):
        positions = np.argsort(a, kind="stable"), a.argsort(0, kind="stable")
        return np.sort(a), np.sort(a, None), *positions, *tile.topk(a, min(a.shape[1], 5))

    check_values(place, orders, with_nans(shape))


def test_transposes_and_reshapes(place):
    def arranged(a):
        turned = a.T, a.transpose(1, 0, 2), np.swapaxes(a, 0, -1), np.transpose(a, (2, 0, 1)).T
        flat = a.reshape(-1), a.reshape(12, 20), np.reshape(a, (5, -1, 2)), a.T.ravel()
        moved = np.moveaxis(a, 0, -1), np.flip(a, 1), np.flip(a), a.flatten()
        return *turned, *flat, *moved, np.expand_dims(a, 1), a[:1, :, None].squeeze()

    check_values(place, arranged, np.arange(240, dtype=np.int16).reshape(3, 4, 20))


@pytest.mark.parametrize("warps", [1, 4])
def test_slices_and_joins(place, warps):
    def arranged(a):
        slices = a[3], a[:, -1], a[2, 5], a[8:], a[:, 32:], a[::2, 1::3], a[::-1, 60:3:-7]
        pairs = np.stack((a[:, ::2], a[:, 1::2]), -1).reshape(a.shape)
        joins = np.concatenate((a, a[:3])), np.concatenate([a[:, 32:], -a[:, :32]], axis=1)
        return *slices, pairs, *joins, np.stack([a[0], a[1], a[2]]), a[..., None, :2]

    check_values(place, arranged, np.arange(1024, dtype=np.float32).reshape(16, 64), warps=warps)


def test_a_tile_of_128_by_192(place):
    def work(a):
        return (a.T + 1).max(0), a.argmax(0)

    check_values(place, work, numbers((128, 192), np.float16, most=1000))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int32])
def test_unpacking(place, dtype):
    def fields(a):
        others = tile.unpack(a, lw.bfloat16, axis=0), tile.unpack(a, np.int16, bits=2)
        return tile.unpack(a), *others, tile.unpack(a, np.float32, bits=8), tile.unpack(a, bits=1)

    check_values(place, fields, numbers((3, 5), np.int64, most=2**31).astype(dtype))


def collatz(n, limit):
    steps = 0
    while n != 1 and steps < limit:
        n, steps = (3 * n + 1 if n % 2 else n // 2), steps + 1
    return steps, n


def test_mapping_a_scalar_function(place):
    def mapped(a):
        return *tile.map(collatz, a, 20), tile.map(operator.sub, a[:, None], a)

    check_values(place, mapped, np.arange(1, 38))


def test_random_numbers_are_those_of_threads(place):
    def draws(i, seed):
        pair = lw.random.normal(seed, (i, 3)), lw.random.uniform(seed, i)
        return *pair, lw.random.integers(seed, i, 0, 9), lw.random.bits(seed, counter=i)[1] >> 9

    def in_threads(out, seed):
        for row, value in enumerate(draws(gpu.global_id(0), seed)):
            out[row, gpu.global_id(0)] = value

    def in_tiles(out, seed):
        for row, value in enumerate(draws(tile.arange(50), seed)):
            tile.store(out, (row, 0), value)

    actual, expected = np.zeros((2, 4, 50), np.float32)
    lw.kernel(in_threads).on(place).over(50)(expected, 5)
    tile.kernel(in_tiles).on(place)[1](actual, 5)
    assert_same(actual, expected)
    assert len(set(actual[1])) == 50


def test_attributes(place):
    def attributes(x, out):
        t = tile.load(x, (0, 0), (3, 5))
        for k, value in enumerate((len(t), t.ndim, t.size, t.itemsize, *t.shape, *np.shape(t))):
            out[k] = value
        out[8] = t[1:2, 2:3].item()

    check(place, attributes, 1, numbers((3, 5), np.int16), np.zeros(9, np.int32))
