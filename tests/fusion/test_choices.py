"""What is chosen for a graph. Nothing here is compiled."""

import dataclasses
import json

import numpy as np
import pytest
from fusion_kit import explained, f32, layer_norm, softmax, strategies

import lanewise as lw

TILES, VECTORS, PLAIN = "TileAndFuse", "VectorDistribute", "Distribute"
BIG, ROW = (4096, 4096), (4096,)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.8 * (x + 0.04 * x**3)))


def attention(q, k, v):
    return softmax(np.where(np.tri(q.shape[-2], dtype=bool), q @ k.mT * 0.1, -np.inf)) @ v


ONE_DISPATCH = {
    "chain": (PLAIN, lambda x, b: gelu(x + b), BIG, ROW),
    "views": (PLAIN, lambda x: np.pad(np.concatenate([x.T, x[::2] * 2]), 1).reshape(-1), BIG),
    "several results": (PLAIN, lambda x, y: (x + y, x * y), BIG, BIG),
    "softmax": (VECTORS, softmax, BIG),
    "softmax down columns": (VECTORS, lambda x: softmax(x, 0), BIG),
    "norm and statistics": (VECTORS, lambda x: (layer_norm(x), x.mean(-1)), BIG),
    "group norm": (VECTORS, lambda x: layer_norm(x.reshape(4096, 32, -1)).reshape(BIG), BIG),
    "log-sum-exp": (VECTORS, lambda x: np.log(np.exp(x - x.max()).sum()) + x.max(), BIG),
    "matrix times vector": (VECTORS, lambda a, x: np.tanh(a @ x), BIG, ROW),
    "scan": (VECTORS, lambda x: (x * x).cumsum() * 2, BIG),
    "attention": (VECTORS, attention, *[(2, 8, 32768, 128)] * 3),
    "epilogue": (TILES, lambda x, w, b: gelu(x @ w + b), BIG, BIG, ROW),
    "gating": (TILES, lambda x, a, b: gelu(x @ a) * (x @ b), BIG, BIG, BIG),
    "halves of one product": (TILES, lambda x, w: math_of(*np.split(x @ w, 2, 1)), BIG, BIG),
    "dequantising": (
        TILES,
        lambda x, w, s: x @ (w.astype(x.dtype) * s),
        BIG,
        np.empty(BIG, np.int8),
        ROW,
    ),
    "argmin of a product": (TILES, lambda x, c, n: (n - 2 * x @ c.T).argmin(1), BIG, BIG, ROW),
    "softmax of a product": (TILES, lambda x, w: softmax(x @ w), BIG, (4096, 104)),
    "einsum": (TILES, lambda a, b: np.einsum("bik,jbk->jib", a, b), (8, 500, 64), (300, 8, 64)),
    "convolution": (
        TILES,
        lambda x, w: gelu(lw.conv2d(x, w, padding=1)),
        (2, 8, 28, 28),
        (64, 8, 3, 3),
    ),
}


def math_of(gate, value):
    return np.tanh(gate) * value


@pytest.mark.parametrize("target", ["sm_90a", "sm_80", "cpu"])
@pytest.mark.parametrize("name", ONE_DISPATCH)
def test_one_dispatch_and_no_temporary(name, target):
    strategy, function, *shapes = ONE_DISPATCH[name]
    plan = explained(function, *shapes, target=target)
    assert (strategies(plan), plan.temporary_bytes) == ([strategy], 0)


def test_a_network_is_cut_after_each_epilogue():
    def network(x, up, down, bias):
        for _ in range(3):
            x = x + gelu(layer_norm(x) @ up + bias) @ down
        return x

    assert strategies(explained(network, BIG, BIG, BIG, ROW)) == [VECTORS, TILES, TILES] * 3


def test_a_large_convolution_multiplies_windows_of_copies():
    def layers(x, w):
        return gelu(lw.conv2d(gelu(lw.conv2d(x, w, padding=1)), w, stride=2))

    plan = explained(layers, (8, 64, 56, 56), (64, 64, 3, 3))
    products = [each for each in plan.dispatches if each.strategy == TILES]
    assert len(products) == 2
    assert len(plan.dispatches) <= 7
    assert not any("gather" in each.source for each in products)


def test_no_product_is_worked_out_twice():
    plan = explained(lambda x, w: (np.tanh(y := x @ w + 1), y.sum(0)[:7], y.T[5:] * 2), BIG, BIG)
    assert strategies(plan).count(TILES) == 1


def test_few_long_rows_are_reduced_by_many_blocks():
    first, second = explained(lambda x: x / x.sum(), (1 << 26,)).dispatches
    assert (first.strategy, first.schedule.parts > 100, second.strategy) == (VECTORS, True, PLAIN)


def schedule_of(function, *shapes, **options):
    (dispatch,) = explained(function, *shapes, **options).dispatches
    return dispatch.schedule


def test_rows_are_packed_held_or_shared_out():
    short, held, long = (schedule_of(softmax, (4096, n)) for n in (100, 4096, 131072))
    assert short.tile[0] > 1
    assert (held.resident, held.tile[0], held.cluster) == (True, 1, 1)
    assert (long.resident, long.cluster * long.tile[1]) == (True, 131072)
    older = schedule_of(softmax, (4096, 131072), target="sm_80")
    assert (older.resident, older.cluster) == (False, 1)


def test_tiles_follow_the_shape_of_a_product():
    shapes = [(8192, 8192, 4096), (512, 512, 512), (16, 1024, 16384)]
    large, small, skinny = (schedule_of(np.matmul, (m, k), (k, n)) for m, n, k in shapes)
    assert (large.tile, large.parts) == ((128, 256), 1)
    assert np.prod(small.tile) < 128 * 128
    assert (skinny.tile[0], skinny.parts > 1) == (16, True)


def test_float32_is_split_where_there_are_tensor_cores_for_it():
    found = [schedule_of(np.matmul, BIG, BIG, dtype=f32, target=t) for t in ("sm_90a", "sm_75")]
    assert [each.precision for each in found] == ["split", "full"]


def test_a_schedule_is_plain_data():
    schedule = schedule_of(softmax, BIG)
    assert json.loads(json.dumps(dataclasses.asdict(schedule)))["tile"] == [1, 4096]


def test_the_explanation():
    def function(x, w):
        return np.maximum(x @ w, 0), x + 1

    plan = explained(function, (1000, 64), (64, 300), dtype=f32)
    product, plain = plan.dispatches
    assert product.bytes == 4 * (1000 * 64 + 64 * 300 + 1000 * 300)
    assert product.flops == 2 * 1000 * 64 * 300 + 1000 * 300
    assert (plain.bytes, plain.flops, list(plain.declined)) == (512_000, 64_000, [TILES, VECTORS])
    for text in (
        "2 dispatches for sm_90a",
        f"from line {function.__code__.co_firstlineno + 1}",
        "512,000 bytes, 64,000 FLOPs",
        "TileAndFuse declined: there is no product",
    ):
        assert text in str(plan)


@pytest.mark.parametrize("name", ONE_DISPATCH)
def test_the_last_resort_takes_anything(name):
    _, function, *shapes = ONE_DISPATCH[name]
    assert set(strategies(explained(function, *shapes, strategy=PLAIN))) == {PLAIN}


@pytest.mark.parametrize(
    ("strategy", "function", "reason"),
    [
        (TILES, softmax, "no product"),
        (VECTORS, lambda x: x + 1, "no reduction"),
        (VECTORS, lambda x: x @ x, "needs tiles"),
    ],
)
def test_a_forced_strategy_that_cannot_apply(strategy, function, reason):
    with pytest.raises(lw.CompileError, match=f"(?s){strategy} cannot.*{reason}.*File"):
        explained(function, BIG, strategy=strategy)


def test_an_unknown_strategy():
    with pytest.raises(lw.CompileError, match="Did you mean Distribute"):
        lw.fuse(strategy="distribute")
