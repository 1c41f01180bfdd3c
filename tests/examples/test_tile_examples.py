"""The tile examples against NumPy, on every path, at sizes that leave tiles partly filled."""

import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from examples.tiles import (
    attention,
    fp8_matmul,
    grouped_matmul,
    int4_matmul,
    layer_norm,
    matmul,
    paged_attention,
    softmax,
)
from tests.machine import GPUS

HALF = 2.0**-10  # The spacing of float16 above 1.


@pytest.fixture(
    params=[*lw.available_places(), "sim:sm_90a", "sim:sm_89", "sim:gfx942", "sim:gfx1201"]
)
def where(request):
    return request.param


@pytest.fixture
def random():
    return np.random.default_rng(0)


def exact_softmax(scores):
    powers = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def test_matmul(where, random):
    a, b = (random.integers(-2, 3, shape).astype(lw.float16) for shape in ((130, 200), (200, 264)))
    np.testing.assert_array_equal(matmul.product(a, b, where), a.astype(int) @ b.astype(int))


def test_tuned_matmul(random):
    place = next(iter(GPUS), "sim:sm_90a")
    a, b = (random.integers(-2, 3, shape).astype(lw.float16) for shape in ((130, 72), (72, 136)))
    c = np.empty((130, 136), lw.float16)
    matmul.tuned.on(place)[matmul.grid_for(c)](a, b, c)
    np.testing.assert_array_equal(c, a.astype(int) @ b.astype(int))


def test_fp8_matmul(where, random):
    a, b = (random.integers(-4, 5, (rows, 272)) for rows in (130, 136))
    narrow = a.astype(lw.float8_e4m3fn), b.astype(lw.float8_e4m3fn).T
    np.testing.assert_array_equal(fp8_matmul.product(*narrow, 0.5, 3.0, where), a @ b.T * 1.5)


@pytest.mark.parametrize("shape", [(70, 7), (3, 1000)])
def test_softmax(where, random, shape):
    x = random.normal(0, 3, shape).astype(np.float32)
    np.testing.assert_allclose(softmax.softmax(x, where), exact_softmax(x.astype(float)), rtol=2e-6)


@pytest.mark.parametrize("shape", [(37, 100), (5, 1032)])
def test_layer_norm_and_its_gradients(where, random, shape):
    x, dy = random.normal(2, 3, (2, *shape)).astype(np.float32)
    weight, bias = random.standard_normal((2, shape[1])).astype(np.float32)
    y, saved = layer_norm.layer_norm(x, weight, bias, where)
    found = layer_norm.gradients(x, weight, saved, dy, where)

    def forward(x):
        return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)

    normal = forward(x.astype(float))
    np.testing.assert_allclose(y, normal * weight + bias, atol=1e-5)
    np.testing.assert_allclose(found[1], (dy * normal).sum(0), atol=2e-5)
    np.testing.assert_allclose(found[2], dy.sum(0, float), atol=2e-5)
    step = 1e-4 * random.standard_normal(shape)  # The gradient gives the change along any step.
    change = ((forward(x + step) - forward(x - step)) * weight * dy).sum(1) / 2
    np.testing.assert_allclose((found[0] * step).sum(1), change, atol=1e-8)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_with_grouped_queries(where, random, causal):
    q, k, v = (random.standard_normal((2, n, 150, 64)).astype(lw.float16) for n in (4, 2, 2))
    keys, values = (each.astype(float).repeat(2, axis=1) for each in (k, v))
    scores = q @ keys.swapaxes(2, 3) / 8
    scores = np.where(np.tri(150, dtype=bool) | (not causal), scores, -np.inf)
    found = attention.attention(q, k, v, causal, where)
    np.testing.assert_allclose(found, exact_softmax(scores) @ values, rtol=HALF, atol=HALF)


def test_paged_attention_ignores_what_follows_a_sequence(where, random):
    lengths, table = np.array([0, 1, 32, 150]), random.permutation(20).reshape(4, 5)
    keys, values = np.full((2, 20, 32, 2, 64), np.nan, lw.float16)
    q, expected = random.standard_normal((4, 6, 64)).astype(lw.float16), np.zeros((4, 6, 64))
    for sequence, length in list(enumerate(lengths))[1:]:
        k, v = random.standard_normal((2, length, 2, 64)).astype(lw.float16)
        at = table[sequence, np.arange(length) // 32], np.arange(length) % 32
        keys[at], values[at] = k, v
        for head in range(6):
            weights = exact_softmax(k[:, head // 3].astype(float) @ q[sequence, head] / 8)
            expected[sequence, head] = weights @ v[:, head // 3]
    found = paged_attention.decode_step(q, keys, values, table, lengths, where)
    np.testing.assert_allclose(found, expected, rtol=HALF, atol=HALF)


def test_int4_matmul(where, random):
    weights = random.integers(-7, 8, (72, 3, 128))
    weights[:, :, 0] = 7  # Each group's scale is then exactly the power of two below.
    weights = (weights * 2.0 ** random.integers(-2, 1, (72, 3, 1))).reshape(72, 384)
    x = random.integers(-1, 2, (5, 384)).astype(lw.float16)
    found = int4_matmul.apply(x, *int4_matmul.quantised(weights), where)
    np.testing.assert_array_equal(found, x.astype(float) @ weights.T)


def test_grouped_matmul(where, random):
    x, weights = random.integers(-2, 3, (300, 72)), random.integers(-2, 3, (4, 72, 136))
    starts = np.array([0, 10, 10, 170, 300])
    parts = [x[a:b] @ w for (a, b), w in zip(itertools.pairwise(starts), weights, strict=True)]
    found = grouped_matmul.grouped_product(x.astype("f2"), weights.astype("f2"), starts, where)
    np.testing.assert_array_equal(found, np.concatenate(parts))


@pytest.mark.parametrize(
    "script", sorted(Path(matmul.__file__).parent.glob("*.py")), ids=lambda path: path.stem
)
def test_script_runs_on_the_fastest_place(script, capsys):
    runpy.run_path(str(script), run_name="__main__")
    printed = capsys.readouterr().out
    assert printed.startswith(f"On {lw.available_places()[0]},") and "False" not in printed
