"""Fused functions hand their options to each of their kernels."""

import math

import numpy as np
import pytest

import lanewise as lw
from lanewise.extend import core

X = np.linspace(-2, 2, 100, dtype=np.float32)


@pytest.mark.parametrize("place", ["cpu", "sim:sm_90a"])
def test_an_overlay_replaces_a_ufunc_even_after_a_call(place):
    table = lw.Overlays()
    waves = lw.fuse(lambda x: np.sin(x) + 1, overlays=table).on(place)
    for _ in range(3):
        np.testing.assert_allclose(waves(X), np.sin(X) + 1, atol=1e-6)
    table.replace(np.sin)(lambda x: x * 2)
    np.testing.assert_array_equal(waves(X), X * 2 + 1)
    np.testing.assert_allclose(lw.fuse(waves.function).on(place)(X), np.sin(X) + 1, atol=1e-6)


def test_an_overlay_reaches_a_scalar_function():
    table = lw.Overlays()
    table.replace(math.cos)(lambda x: -x)
    each = np.vectorize(lambda x: math.cos(x))
    np.testing.assert_array_equal(lw.fuse(lambda x: each(x), overlays=table)(X), -X)


def test_a_hook_sees_the_ops():
    hooks = lw.Hooks()

    @hooks.on_op
    def multiply_instead(op, build, target):
        return build(core.MULTIPLY, *op.operands) if op.kind is core.DIVIDE else None

    np.testing.assert_array_equal(lw.fuse(lambda x, y: x / y, hooks=hooks)(X, X + 3), X * (X + 3))


def test_forbid_names_the_line_that_needs_float64():
    @lw.fuse(forbid={"float64"})
    def mean(x):
        y = x + 1
        return y.astype(np.float64).sum()

    with pytest.raises(lw.CompileError, match=r"(?s)forbid=.*astype"):
        mean(X)
    scaled = lw.fuse(lambda a, x: a * x * 0.5, forbid={"float64"})
    np.testing.assert_array_equal(scaled(2.0, X), X)


def test_options_of_threads_are_refused():
    with pytest.raises(lw.CompileError, match="option of fuse"):
        lw.fuse(np.sin, block=32)
