"""tile.dot, for each type and each arrangement of its operands, on each lowering."""

import numpy as np
import pytest
from tile_kit import (
    assert_assembles,
    check,
    check_matmul,
    check_values,
    evaluate,
    matmul,
    numbers,
    product_arguments,
    schedule,
)

import lanewise as lw
from lanewise import gpu, tile

E4M3, E5M2 = lw.float8_e4m3fn, lw.float8_e5m2


@pytest.mark.parametrize("dtype", [lw.float16, lw.bfloat16, E4M3, np.int8, np.float32, np.float64])
def test_every_type(path, dtype):
    result = {np.int8: np.int32, np.float64: np.float64}.get(dtype, np.float32)
    check_matmul(path, *product_arguments(70, 48, 80, dtype, result), (64, 32, 32))


@pytest.mark.parametrize(
    "types",
    [(E4M3, E5M2), (np.uint8, np.int8), (np.float16, np.float32), (np.int8, np.float16)],
    ids=lambda types: "-".join(each.__name__ for each in types),
)
def test_mixed_types(gpu_path, types):
    a, b = numbers((64, 32), types[0], 1), numbers((32, 16), types[1], 2)
    check_values(gpu_path, lambda a, b: (tile.dot(a, b),), a, b)


def test_wider_integers_and_sums(place):
    def products(a, b, c):
        wide = tile.dot(a, b, c.astype(np.float64)), tile.dot(a.astype(np.int64), b)
        return tile.dot(a, b, 5), a.astype(np.int32) @ b, tile.dot(a, b, c[0]), *wide

    a, b = numbers((9, 20), np.int16, most=999), numbers((20, 6), np.int16, 1, most=999)
    check_values(place, products, a, b, numbers((9, 6), np.int32))


@pytest.mark.parametrize("dtype", [lw.bfloat16, np.int8, np.float32])
def test_every_transpose(gpu_path, dtype):
    def products(a, b):
        return [
            tile.dot(x, y, precision="tf32") for x, y in ((a, b), (a.T, b), (a, b.T), (a.T, b.T))
        ]

    check_values(gpu_path, products, numbers((64, 64), dtype, 1), numbers((64, 64), dtype, 2))


@pytest.mark.parametrize("dtype", [lw.float16, E4M3])
@pytest.mark.parametrize("orders", ["CF", "FC", "FF"])
def test_every_order_in_memory(gpu_path, orders, dtype):
    a, b, c = product_arguments(80, 48, 96, dtype)
    check_matmul(gpu_path, a.copy(orders[0]), b.copy(orders[1]), c.copy(orders[0]), (64, 32, 64))


@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (7, 7, 7), (16, 80, 24), (80, 7, 80), (128, 192, 32)], ids=str
)
def test_sizes_need_not_be_powers_of_two(path, sizes):
    m, n, k = sizes
    check_matmul(path, *product_arguments(m + 1, n, 2 * k), sizes)


def test_padding_does_not_see_what_lies_beside_a_tile(path):
    def corner(a, b, c):
        tile.store(
            c, (0, 0), tile.dot(tile.load(a, (0, 0), (50, 24)), tile.load(b, (0, 0), (24, 9)))
        )

    a, b = np.full((2, 64, 64), np.nan, np.float16)
    a[:50, :24], b[:24, :9] = numbers((50, 24)), numbers((24, 9))
    check(path, corner, 1, a, b, np.zeros((64, 64), np.float32))


def test_float32_keeps_all_its_bits_unless_asked(path):
    a = np.random.default_rng(0).standard_normal((64, 32)).astype(np.float32)
    check_values(path, lambda a, b: (a @ b,), a, np.eye(32, dtype=np.float32))


def test_tf32_keeps_ten_bits(gpu_path):
    a = np.random.default_rng(0).standard_normal((64, 32)).astype(np.float32)
    (actual,), _ = evaluate(
        gpu_path, lambda a, b: (tile.dot(a, b, precision="tf32"),), a, np.eye(32, dtype=np.float32)
    )
    np.testing.assert_allclose(actual, a, rtol=2**-10)


def test_long_sums_of_float8_keep_float32_accuracy(hopper):
    a, b = np.ones((64, 1024), E4M3), np.full((1024, 16), 1 / 64, E4M3)
    a[:, 0] = b[0] = 256
    a[:, 1:128] = 0
    check_matmul(hopper, a, b, np.zeros((64, 16), np.float32), (64, 16, 128))


@pytest.mark.parametrize(
    ("target", "dtype", "unit", "instruction"),
    [
        ("sm_90a", lw.bfloat16, "warpgroup", "wgmma.mma_async"),
        ("sm_90a", E4M3, "warpgroup", "e4m3.e4m3"),
        ("sm_90a", np.int8, "warpgroup", "s8.s8"),
        ("sm_90a", np.float64, "warp", "mma.sync"),
        ("sm_90a", np.float32, "scalar", "fma.rn.f32"),
        ("sm_89", E4M3, "warp", "e4m3.e4m3"),
        ("sm_80", E4M3, "warp", "f16.f16"),
        ("sm_75", lw.float16, "warp", "mma.sync"),
        ("sm_75", lw.bfloat16, "scalar", "fma.rn.f32"),
    ],
)
def test_the_best_unit_is_used(target, dtype, unit, instruction):
    arguments = *product_arguments(64, 64, 64, dtype), 64, 32, 32
    compiled = lw.compile(tile.kernel(matmul), *arguments, target=target)
    assert compiled.schedule.values("matrix") == [unit]
    assert instruction in compiled.asm
    assert_assembles(compiled)


@pytest.mark.parametrize("rows", [16, 64])
def test_computed_operands(path, rows):
    def products(a, b):
        free = (tile.arange(32)[:, None] <= tile.arange(48)).astype(np.float16)
        computed = tile.dot(a * 2, b), tile.dot(a, b - 1), tile.dot(a, free)
        return *computed, tile.dot((a + 1).T, a), tile.dot(a[:, 16:], b[:16], a.sum(1)[:, None])

    check_values(path, products, numbers((rows, 32), np.float16), numbers((32, 48), np.float16, 1))


def attention(q, k, v, out, ROWS: lw.Const[int]):
    """With powers of two for weights, so that it is exact."""
    first = gpu.block_id(0) * ROWS
    queries, rows = tile.load(q, (first, 0), (ROWS, 32)), first + tile.arange(ROWS)[:, None]
    total, largest = tile.zeros((ROWS, 32)), tile.full((ROWS, 1), -2.0)
    for start in range(0, first + ROWS, 32):
        scores = tile.dot(queries, tile.load(k, (start, 0), (32, 32)).T) % 3
        scores = np.where(start + tile.arange(32) <= rows, scores, -np.inf)
        new = np.maximum(largest, scores.max(1, keepdims=True))
        weights = np.where(scores < 0, 0, 4 >> (new - np.maximum(scores, 0)).astype(np.int32))
        total = total / (1 << (new - largest).astype(np.int8))
        total = tile.dot(weights.astype(v.dtype), tile.load(v, (start, 0), (32, 32)), total)
        largest = new
    tile.store(out, (first, 0), total)


@pytest.mark.parametrize("rows", [16, 128])
def test_chained_products(path, rows):
    q, k, v = numbers((3, 2 * rows - 3, 32), np.float16)
    check(path, attention, 2, q, k, v, np.zeros(q.shape, np.float32), rows)


@pytest.mark.parametrize("target", ["sm_90a", "sm_80", "sm_75", "sm_100a"])
def test_chained_products_assemble(target):
    arrays = numbers((4, 8, 32), np.float16)
    assert_assembles(lw.compile(tile.kernel(attention), *arrays, 128, target=target))


def test_several_products_in_a_loop(gpu_path):
    def gated(x, w, out):
        up, gate, both = tile.zeros((64, 32)), tile.zeros((64, 32)), tile.zeros((64, 32))
        for k in range(0, x.shape[1], 32):
            t, first = tile.load(x, (0, k), (64, 32)), tile.load(w[0], (k, 0), (32, 32))
            second = tile.load(w[1], (k, 0), (32, 32))
            up, gate = tile.dot(t, first, up), tile.dot(t, second, gate)
            both = tile.dot(t, second.T, tile.dot(t, first, both))
        tile.store(out, (0, 0), np.maximum(gate, 0) * up + both)

    x, w = numbers((64, 160), np.float16), numbers((2, 160, 32), np.float16)
    check(gpu_path, gated, 1, x, w, np.zeros((64, 32), np.float32), stages=2)


@pytest.mark.parametrize("warps", [3, 4])
def test_one_sum_passes_between_two_units(place, warps):
    def mixed(a, b, out, n):
        left, right = tile.load(a, (0, 0), (64, 32)), tile.load(b, (0, 0), (32, 48))
        total = tile.zeros((64, 48))
        for i in range(n):
            if i != 1:
                total = tile.dot(left, right, total, precision="tf32")
            for _ in range(i):
                total = tile.dot(left, right, total)
        tile.store(out, (0, 0), total)

    check(place, mixed, 1, *product_arguments(64, 48, 32, np.float32), 3, warps=warps)


def test_a_product_that_feeds_itself(path):
    def power(x, out, n):
        t = tile.load(x, (0, 0), (64, 64))
        for _ in range(n):
            t = (tile.dot(t, t.T) % 5 - 2).astype(np.float16)
        tile.store(out, (0, 0), t)

    check(path, power, 1, numbers((64, 64), np.float16), np.zeros((64, 64), np.float16), 3)


@pytest.mark.parametrize("packing", [np.uint8, np.int32])
@pytest.mark.parametrize("rows", [16, 64])
def test_unpacking_into_a_product(gpu_path, packing, rows):
    def quantised(x, packed, scales, out, rows: lw.Const[int]):
        total, words = tile.zeros((rows, 32)), 32 // packed.itemsize
        for group in range(len(scales)):
            weights = tile.unpack(tile.load(packed, (0, group * words), (32, words)), x.dtype)
            weights = (weights - 8) * tile.load(scales[group], 0, 32)[:, None]
            total = tile.dot(tile.load(x, (0, 64 * group), (rows, 64)), weights.T, total)
        tile.store(out, (0, 0), total)

    x, scales = numbers((rows, 192), np.float16), numbers((3, 32), np.float16)
    packed = numbers((32, 96), np.uint8, most=255).view(packing)
    check(gpu_path, quantised, 1, x, packed, scales, np.zeros((rows, 32), np.float32), rows)


@pytest.mark.parametrize(
    ("options", "unit"),
    [
        ({"warps": 1}, "warp"),
        ({"warps": 6}, "warp"),
        ({"warps": 8}, "warpgroup"),
        ({"warps": 12}, "warpgroup"),
        ({"matrix": "warp"}, "warp"),
        ({"matrix": "scalar"}, "scalar"),
    ],
    ids=str,
)
def test_the_warps_and_the_unit_can_be_chosen(hopper, options, unit):
    arguments, sizes = product_arguments(70, 96, 64), (64, 96, 32)
    assert schedule(hopper, matmul, *arguments, *sizes, **options).values("matrix") == [unit]
    check_matmul(hopper, *arguments, sizes, **options)
