"""Each kind of schedule gives the right result, on each kind of chip."""

import re

import numpy as np
import pytest
from fusion_kit import bf16, check, explained, f16, f32, integers, layer_norm, normal, softmax
from test_choices import ONE_DISPATCH

import lanewise as lw


def log_sum_exp(x):
    top = x.max(-1, keepdims=True)
    return np.log(np.exp(x - top).sum(-1)) + top[..., 0]


def nearest(x, centres):
    return ((centres * centres).sum(1) - 2 * x @ centres.T).argmin(1)


def only(plan):
    return plan.dispatches[-1].schedule


AMD = ["gfx942", "gfx1201"]
ROWS = {
    "a constant operand": (lambda x: x @ np.ones((30, 50), f32), (40, 30), f32),
    "a broadcast operand": (
        lambda x: (x @ np.broadcast_to(x.T[:, :1], (30, 50))).max(0),
        (40, 30),
        f32,
    ),
    "products with no side in common": (lambda x: x @ x + (x @ -x).swapaxes(0, 1), (20,) * 3, f32),
    "packed": (softmax, (301, 100), f16),
    "held": (layer_norm, (5, 5000), f32),
    "odd": (softmax, (3, 50257), f16),
    "odd, with weights": (lambda x: layer_norm(x[1:], x[0]).astype(f16), (9, 2041), f32),
    "odd, in one pass": (lambda x: (log_sum_exp(x), x.argmin(1), x + 1), (9, 8187), f16),
    "two exchanges": (lambda x: (layer_norm(x), x.argmax(1)), (2, 70_001), f32),
    "too long to hold": (softmax, (2, 300_000), f32),
    "one pass": (log_sum_exp, (9, 30_000), f16),
    "in parts": (lambda x: (x.sum(), x.argmin(), x.max()), (700, 1000), f32),
    "stored on the way": (lambda x: (x * 2, x.sum(1)), (2, 100_000), f32),
    "columns in parts": (lambda x: (x.sum(0), x.argmax(0)), (3000, 130), f16),
    "columns held": (lambda x: softmax(x, 0), (200, 333), f32),
    "channels": (lambda x: x - x.mean((0, 2), keepdims=True), (20, 9, 49), f32),
    "scan in trips": (lambda x: x.cumsum(1) / x.max(1, keepdims=True), (3, 20_000), f32),
    "scan down columns": (lambda x: x.cumsum(0), (700, 70), f32),
    "scan down few columns": (lambda x: np.rint(x * x).cumsum(0), (9000, 3), np.float64),
    "scan in parts": (lambda x: np.rint(x * x).cumsum(), (300, 1001), np.float64),
    "transpose": (lambda x: x.T + x.reshape(130, 70), (70, 130), f16),
    "transposed, held": (lambda x: softmax(x.T), (264, 520), f16),
    "transposed, in trips": (lambda x: (x.T.cumsum(1), x.T * 2), (1100, 130), f32),
    "tiny": (lambda x: (softmax(x), softmax(x[1:], 0), x[:9, :9] + x[:9, :9].T), (19, 33), f32),
    "small products": (lambda x: x @ x.mT, (500, 3, 4), f32),
}


@pytest.mark.parametrize("name", ROWS)
def test_rows(anywhere, name):
    function, shape, dtype = ROWS[name]
    check(anywhere, function, normal(*shape, dtype=dtype), roundings=16 if "scan" in name else 8)


SHORT_AXES = {
    "a bias": lambda x: x + x[0],
    "sums": lambda x: (x.sum(0), x.sum(1)),
    "a chain": softmax,
    "a chain with a scan": lambda x: abs(x).cumsum(1) / abs(x).sum(1, keepdims=True),
    "searches": lambda x: (x.argmin(0), x.argmax(1)),
    "turned": lambda x: softmax(x.T.copy(), 0),
}


@pytest.mark.parametrize("name", SHORT_AXES)
@pytest.mark.parametrize("width", [3, 11])
def test_a_processor_pads_no_short_axis(name, width):
    plan = check("cpu", SHORT_AXES[name], normal(3001, width), roundings=16)
    for each in plan.dispatches:
        assert width in each.schedule.tile or 1 in each.schedule.tile


def test_a_processor_turns_the_smaller_operand():
    x, w = (np.rint(9 * normal(rows, 300, seed=rows)) for rows in (20, 210))  # Sums are exact.
    plan = check("cpu", lambda x, w: x @ w.T, x, w, roundings=0)
    assert only(plan).axes == ((1,), (0,))


@pytest.mark.parametrize("width", [3, 37, 259])
def test_rows_of_an_odd_width_are_taken_as_one_line(hopper, width):
    def work(x, y):
        return x * y[:, :1] + y[0] if width < 100 else x * y

    plan = check(hopper, work, normal(700, width), normal(700, width, seed=1))
    assert len(only(plan).tile) == 1


def test_a_block_copies_several_short_rows_of_a_table(hopper):
    table, rows = integers(0, 99, 500, 64, dtype=np.int8), integers(-500, 500, 16_389)
    assert only(check(hopper, lambda table, rows: table[rows], table, rows)).repeats > 1


@pytest.mark.parametrize("fill", [0, -np.inf, 2.5])
def test_a_thread_has_a_whole_padded_window(hopper, fill):
    def pooled(x):
        padded = np.pad(x, ((0, 0), (1, 1), (2, 0)), constant_values=fill)
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
        return windows[:, ::2, ::2].max((3, 4))

    plan = check(hopper, pooled, normal(30, 21, 34) - 3)
    assert len(plan.dispatches) == 1 and only(plan).tile[0] == 9


def test_one_load_is_padded_with_two_fills(anywhere):
    def padded(x):
        inner = np.pad(x, 1, constant_values=np.inf)
        return np.pad(inner, 1), np.minimum(inner, 1) + np.pad(x, 1)

    check(anywhere, padded, normal(9, 14))


@pytest.mark.parametrize("dtype", [f32, np.float64])
def test_wide_elements_load_ahead_wherever_they_lie(hopper, dtype):
    a, b = normal(67, 260, dtype=dtype), normal(131, 66, dtype=dtype)
    (product,) = check(hopper, lambda a, b: a[:, ::2] @ b[1:, 1:], a, b).dispatches
    assert product.compiled.schedule.values("copy")[:2] == ["async", "async"]


def test_tma_does_not_refill_a_slot_that_is_being_read(cuda):
    """Only a chip that is full shows this. Sums of small whole numbers are exact."""
    a, b = (integers(-3, 4, 85, *shape, dtype=np.float64) for shape in ((640, 896), (896, 704)))
    assert np.array_equal(lw.fuse(np.matmul).on(cuda)(a, b), a @ b)


@pytest.mark.parametrize("processor", ["cpu", "wasm"])
def test_a_long_sum_stays_accurate_on_few_cores(processor):
    if processor == "wasm":
        pytest.importorskip("wasmtime")
    check(processor, lambda x: x.sum(1), np.full((40, 300_000), 0.1, f32), roundings=8)


def test_a_scan_of_more_than_one_group_of_parts(hopper):
    x = integers(-5, 6, 16384 * 258 + 3, dtype=np.int32)
    assert only(check(hopper, lambda x: x.cumsum(dtype=np.int32), x)).parts > 256


def test_a_scan_down_columns_of_more_than_one_group_of_parts(hopper):
    x = integers(-5, 6, 256 * 35 + 3, 37, dtype=np.int32)
    assert only(check(hopper, lambda x: x.cumsum(0, dtype=np.int32), x)).parts > 32


@pytest.mark.parametrize("dtype", [f16, f32])
def test_many_small_products_take_a_warp_each(hopper, dtype):
    a, b = normal(2200, 13, 8, dtype=dtype), normal(2200, 8, 16, dtype=dtype)
    assert only(check(hopper, np.matmul, a, b)).warps == 1


AWKWARD = {
    "odd": (lambda a, b: np.maximum(a @ b, 0), (67, 259), (259, 65)),
    "stepped and misaligned": (lambda a, b: a[:, ::2] @ b[1:, 3:].T, (64, 512), (73, 259)),
    "turned and converted": (lambda a, b: a.T @ (b * 8).astype(np.int8), (257, 67), (257, 65)),
    "overwritten": (lambda a, b: np.matmul(a, b, out=a), (65, 257), (257, 257)),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_operands_are_copied_to_rows_that_load_ahead(hopper, name):
    function, *shapes = AWKWARD[name]
    plan = check(hopper, function, *(normal(*each, dtype=f16) for each in shapes))
    (product,) = (each for each in plan.dispatches if each.strategy == "TileAndFuse")
    assert "copy='plain'" not in str(product.compiled.schedule)


@pytest.mark.parametrize("dtype", [f32, np.float64])
def test_a_long_scan_fits_the_smallest_shared_memory(dtype):
    plan = explained(lambda x: x.cumsum(1) / 3, (2, 70_001), dtype=dtype, target="sm_75")
    assert plan.dispatches[0].compiled.resources.shared_bytes <= 65536


def test_masked_rows_across_a_cluster(hopper):
    x = normal(3, 70_000)
    x[0, :60_000], x[1], x[2, 5] = -np.inf, -np.inf, np.inf
    assert only(check(hopper, softmax, x)).cluster > 1


PRODUCTS = {
    "epilogue": (lambda x, w: np.maximum(x @ w + w[0], 0), (200, 136), (136, 300)),
    "transposed": (lambda x, w: (x.T @ w.T).T, (72, 130), (90, 72)),
    "odd": (np.matmul, (131, 77), (77, 53)),
    "batched": (np.matmul, (3, 1, 70, 64), (2, 64, 40)),
    "two sums": (lambda x, w: np.einsum("aib,bja->ij", x, w), (5, 40, 70), (70, 48, 5)),
    "gating": (lambda x, w: np.tanh(x @ w[0] / 9) * (x @ w[1]), (100, 160), (2, 160, 72)),
    "made operands": (lambda x, w: (x + 1) @ np.exp(w / 4), (300, 100), (100, 280)),
    "split depth": (lambda x, w: x @ w.T + 1, (5, 4100), (70, 4100)),
    "row sums in parts": (lambda x, w: np.tanh(x @ w / 8).sum(1), (70, 64), (64, 1500)),
    "column maxima": (lambda x, w: (x @ w).max(0), (300, 400), (400, 50)),
    "softmax": (lambda x, w: softmax(x @ w / 8), (150, 64), (64, 100)),
    "log-sum-exp": (lambda x, w: log_sum_exp(x @ w / 8), (50, 64), (64, 700)),
}


@pytest.mark.parametrize("dtype", [f16, f32])
@pytest.mark.parametrize("name", PRODUCTS)
def test_products(anywhere, name, dtype):
    function, *shapes = PRODUCTS[name]
    plan = check(anywhere, function, *(normal(*s, dtype=dtype) for s in shapes), roundings=16)
    assert plan.dispatches[-1].strategy == "TileAndFuse"


@pytest.mark.parametrize("chip", ["sm_75", "sm_80", "sm_89", "sm_120", *AMD])
@pytest.mark.parametrize("name", ["epilogue", "split depth", "row sums in parts"])
def test_products_on_other_chips(chip, name):
    function, *shapes = PRODUCTS[name]
    check(f"sim:{chip}", function, *(normal(*each, dtype=f16) for each in shapes))


def test_integer_products(anywhere):
    def dequantised(x, w):
        return x.astype(np.int32) @ w.T.astype(np.int32), (x * f16(0.5)) @ w.T.astype(f16)

    check(anywhere, dequantised, *(integers(-9, 9, n, 200, dtype=np.int8) for n in (70, 150)))


def test_the_nearest_centre(anywhere):
    check(anywhere, nearest, *(integers(-9, 9, n, 32, dtype=f32) for n in (200, 900)))


def test_a_float32_product_is_as_accurate_as_plain_arithmetic(hopper):
    a, b = normal(64, 2048), normal(2048, 64)
    exact, plain = a.astype(float) @ b, np.zeros((64, 64), f32)
    for k in range(2048):
        plain += a[:, k, None] * b[k]
    errors = [np.linalg.norm(each - exact) for each in (lw.fuse(np.matmul).on(hopper)(a, b), plain)]
    assert errors[0] < errors[1] / 2


def test_a_float32_product_keeps_infinities_and_nan(anywhere):
    a, b = normal(128, 256), normal(256, 128)
    a[0, 0], a[1, 5], a[2, 7], b[9, 3], b[0, 4], b[5, 6] = np.inf, -np.inf, np.nan, np.inf, 0, 1e20
    a[3], b[:, 7], a[4], b[1] = 0, np.eye(256)[1], np.finfo(f32).max * np.eye(256)[1], 0.5
    a[5, 9], b[0, 8] = 2, 1
    a.view(np.uint32)[6, 0] = 0x7F800001
    with np.errstate(all="ignore"):
        exact = (a.astype(float)[:, :, None] * b).sum(1)
    found = lw.fuse(np.matmul).on(anywhere)(a, b)
    np.testing.assert_allclose(found, exact, rtol=1e-6, atol=1e-4)


def _divided_afterwards(s, v):
    powers = np.exp(s - s.max(-1, keepdims=True))
    return powers @ v / powers.sum(-1, keepdims=True)


def _times_an_inverse(s, v):
    powers = np.exp(s.astype(f32) - s.max(-1, keepdims=True))
    weights = powers * (1 / powers.sum(-1, keepdims=True))
    return np.einsum("...qk,...kd->...qd", weights.astype(v.dtype), v)


def _positions(s):
    return np.arange(s.shape[-2])[:, None] + s.shape[-1] - s.shape[-2], np.arange(s.shape[-1])


ATTENTION = {
    "plain": lambda s, v: softmax(s) @ v,
    "divided afterwards": _divided_afterwards,
    "times an inverse": _times_an_inverse,
    "causal": lambda s, v: softmax(np.where(np.less(*_positions(s)), -np.inf, s)) @ v,
    "causal, added": lambda s, v: (
        softmax(s + np.triu(np.full(s.shape[-2:], -np.inf, s.dtype), 1)) @ v
    ),
    "causal, by zeros": lambda s, v: (
        softmax(np.where(np.tril(np.ones_like(s)) == 0, -np.inf, s)) @ v
    ),
    "window": lambda s, v: softmax(np.where(abs(np.subtract(*_positions(s))) < 9, s, -np.inf)) @ v,
    "padded on the left": lambda s, v: softmax(np.where(_positions(s)[1] > 200, s, -6e4)) @ v,
}


@pytest.mark.parametrize("name", ATTENTION)
def test_attention(hopper, name):
    q, k, v = (normal(2, n, 64, dtype=f16, seed=n + seed) for seed, n in enumerate((150, 290, 290)))
    plan = check(hopper, lambda q, k, v: ATTENTION[name](q @ k.mT / 8, v), q, k, v, roundings=2)
    assert (len(plan.dispatches), plan.temporary_bytes) == (1, 0)
    assert ("np.minimum(" in plan.dispatches[0].source) == name.startswith("causal")


@pytest.mark.parametrize(
    ("name", "queries", "dtype"),
    [("plain", 1, f16), ("plain", 3, f32), ("causal", 70, f16), ("padded on the left", 70, f16)],
)
def test_few_queries_share_out_their_keys(anywhere, name, queries, dtype):
    q, k, v = (normal(n, 64, dtype=dtype, seed=s) for s, n in enumerate((queries, 2600, 2600)))
    plan = check(anywhere, lambda q, k, v: ATTENTION[name](q @ k.mT / 8, v), q, k, v, roundings=16)
    assert len(plan.dispatches) == 1
    assert (only(plan).parts > 1) == (plan.target.processors > 1)


@pytest.mark.parametrize(("queries", "columns"), [(1, 64), (40, 1), (1, 1)])
def test_attention_with_an_axis_of_one(anywhere, queries, columns):
    q, k, v = (normal(3, *s, dtype=f16) for s in ((queries, 64), (90, 64), (90, columns)))
    check(anywhere, lambda q, k, v: softmax(q @ k.mT / 8) @ v, q, k, v, roundings=16)


@pytest.mark.parametrize("dtype", [f16, f32])
@pytest.mark.parametrize(("queries", "depth"), [(1, 128), (100, 40), (20, 300)])
def test_attention_with_shared_keys_and_a_mask_from_data(anywhere, dtype, queries, depth):
    def grouped(q, k, v, mask, scale):
        k, v = (np.repeat(each, 2, 0) for each in (k, v))
        return softmax(np.where(mask, (q * scale) @ k.mT, -np.inf)) @ v

    q, k, v = (normal(*s, depth, dtype=dtype) for s in ((4, queries), (2, 140), (2, 140)))
    plan = check(anywhere, grouped, q, k, -v, normal(queries, 140) > 0, 0.05, roundings=16)
    assert len(plan.dispatches) == 1


@pytest.mark.parametrize("name", ["in parts", "columns in parts", "scan in parts"])
def test_results_are_the_same_from_run_to_run(place, name):
    function, shape, _ = ROWS[name] if "scan" not in name else (np.cumsum, *ROWS[name][1:])
    fused, x = lw.fuse(function).on(place), normal(shape[0] * 8, shape[1])
    assert len({np.array(fused(x), float).tobytes() for _ in range(10)}) == 1


@pytest.mark.parametrize("target", ["sm_75", "sm_80", "sm_89", "sm_90a", "sm_100f", "sm_120", *AMD])
@pytest.mark.parametrize("dtype", [bf16, f32, np.float64])
def test_large_shapes_compile_for_every_chip(target, dtype):
    for name in ("softmax", "attention", "gating", "argmin of a product"):
        _, function, *shapes = ONE_DISPATCH[name]
        (dispatch,) = explained(function, *shapes, dtype=dtype, target=target).dispatches
        assert re.search(rf"target \S*{target}\b", dispatch.compiled.asm)


def test_a_large_product_uses_hoppers_instructions():
    _, function, *shapes = ONE_DISPATCH["epilogue"]
    for batch in ((), (4,)):
        (dispatch,) = explained(function, *((*batch, *s) for s in shapes[:2]), shapes[2]).dispatches
        assert "wgmma" in dispatch.compiled.asm
        assert dispatch.compiled.schedule.values("copy")[:2] == ["tma", "tma"]
