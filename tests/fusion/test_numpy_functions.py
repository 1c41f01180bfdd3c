"""Each function that can be traced gives NumPy's values and NumPy's types."""

import math

import numpy as np
import pytest
from fusion_kit import bf16, check, f16, f32, integers, normal
from numpy.lib.stride_tricks import sliding_window_view

import lanewise as lw

X, Y, CUBE = normal(6, 10), normal(6, 10, seed=1), normal(4, 6, 10)
COUNTS = integers(-9, 9, 6, 10, dtype=np.int32)

OF_FLOATS = [
    "x + y, x - y, x * y, x / y, -x, +x, abs(x), 2 - x, 1 / y, x**2, abs(x) ** 0.5, 2**x",
    "x < y, x <= 0.5, x > y, 0 >= y, x == x, x != y, (x > 0) & (y > 0), ~(x > 0) | (y > 0)",
    "np.exp(x), np.log(abs(x)), np.tanh(x), np.sin(x), np.sqrt(abs(x)), np.arctan2(x, y)",
    "np.maximum(x, y), np.minimum(x, 0), np.sign(x), np.floor(x), np.hypot(x, y), np.isnan(x)",
    "*np.divmod(x, 0.75), *np.modf(x), np.logaddexp(x, y), np.copysign(x, y)",
    "np.where(x > 0, x, 0.1 * y), np.where(x > y, 1, 0), np.where(x, y[0], -np.inf)",
    "np.clip(x, -1, 1), x.clip(None, 0), np.clip(x, y, 2), x.round(), np.round(x, 1)",
    "x.astype(np.int32), x.astype(bool), (x > 0).astype(np.uint8), np.astype(x, np.float64)",
    "np.isclose(x, x + 1e-7), np.nan_to_num(np.where(x > 0, np.nan, x), nan=3)",
    "np.add(x, y, dtype=np.float64), np.add.outer(x[0], y[:, 0]), np.maximum.reduce(x)",
    "x.sum(), x.sum(0), x.sum(-1, keepdims=True), np.prod(x, 0), x.mean(1), np.mean(x)",
    "x.var(), x.var(0, ddof=1), x.std(1), np.std(x, axis=(0, 1), keepdims=True)",
    "x.min(), x.max(0), x.argmin(), x.argmax(0), np.argmin(x, 1, keepdims=True), np.ptp(x, 1)",
    "(x > 2).any(), (x > -2).all(1), np.any(x > 1, axis=0), np.count_nonzero(x > 0)",
    "x.sum(1, where=y > 0), x.max(0, initial=1), x.min(1, where=y > 0, initial=0), x.sum(())",
    "x.cumsum(), x.cumsum(0), np.cumprod(x, 1), np.add.accumulate(x), x[::-1].cumsum(0)[::-1]",
    "np.linalg.norm(x), np.linalg.norm(x, 1, 0), np.linalg.norm(x, np.inf, 1), np.trace(x)",
    "c.sum((0, 2)), c.max((1, 2)), c.mean(1), c.transpose(2, 0, 1).argmax(), c.cumsum(1)",
    "x.T, c.transpose(1, 0, 2), np.moveaxis(c, 0, -1), c.swapaxes(0, 2), c.mT, np.flip(c, (0, 2))",
    "x.reshape(4, 15), x.T.reshape(-1), x.T.reshape(4, 15), c.reshape(3, -1, order='F')",
    "x[1], x[-1, 2], x[1:5:2, ::-3], x[..., None, 3:], x[None], x[4:2], c[1, :, -2], x[:, 100:]",
    "np.squeeze(x[:1]), np.expand_dims(x, (0, 2)), np.broadcast_to(x[0], (3, 10)), x.flatten()",
    "np.diagonal(x), c.diagonal(1, 2, 0), np.diag(x[0], -2), np.tril(x, 1), np.triu(c)",
    "np.repeat(x, 3, 0), x.repeat(2), np.repeat(x, [1, 0, 2, 3, 1, 1], 0), np.tile(x, (2, 1, 3))",
    "np.roll(x, 3), np.roll(x, (1, -4), (0, 1)), np.diff(x), np.diff(x, 2, 0)",
    "*np.split(x, 2, 1), *np.array_split(x, 4), *np.split(x, [1, 7], axis=1)",
    "np.concatenate([x, y[:2], x[:0]]), np.concatenate([x, c[0].T[:6]], 1) * 2, np.append(x, y)",
    "np.stack([x, y], -1), np.vstack([x, y[0]]), np.hstack([x, y]), np.column_stack([x[0], y[1]])",
    "np.concatenate([x[:, k:] for k in range(10)], 1), np.array([x.sum(), y[0, 0]])",
    "np.pad(x, 2), np.pad(x, ((1, 0), (0, 3)), constant_values=(4, 5)), np.pad(x, 3, 'edge')",
    "np.pad(x, 3, 'reflect'), np.pad(x, (2, 1), 'symmetric'), np.pad(x, 8, 'wrap')",
    "np.pad(x.T.reshape(4, 15), 1)[::2, 1:].sum(0), np.pad(x[:1], ((2, 2), (0, 0)))",
    "x[n[0] % 6], x[:, n[:2]], x[n % 6, n], c[n[0] % 4, :, n[1]], c[:, n[0] % 6, 2], c[1, :, n[0]]",
    "x[[1, -1, 1]], x[:, np.array([True, False] * 5)], x[n[0, 0] % 6], np.pad(x, 1)[n[0] % 8]",
    "np.take(x, n), x.take(n[0], 1), np.take(x, n * 9, mode='wrap'), np.take(x, n, 0, mode='clip')",
    "np.take_along_axis(x, n, 1), x[np.arange(6), x.argmax(1)], np.array([1.5, 2, 7])[n % 3]",
    "x @ y.T, x @ y[0], x[0] @ y.T, x[0] @ y[0], c @ x.T, c[:, None] @ c.mT, x[:, :1] @ y[:1]",
    "np.dot(c, x.T), np.inner(x, y), np.outer(x[0], y), np.vdot(x, y), np.vecdot(c, x[0])",
    "np.tensordot(c, x), np.tensordot(c, c, ([0, 2], [0, 2])), np.tensordot(x, y, 0)",
    "x[:, :0] @ y[:0]",
    "np.einsum('ij,kj', x, y), np.einsum('bij,ij->b', c, x), np.einsum('ii', x[:, :6])",
    "np.einsum('...j,kj->k...', c, x), np.einsum('ij,ik,bij->kb', x, y, c)",
    "np.einsum(x, [0, 1], [1])",
    "sliding_window_view(x, 3, 1).max(-1)",
    "np.einsum('yxij,ij', sliding_window_view(x, (2, 3)), y[:2, :3])",
    "np.zeros(3), np.ones((2, 3), np.int8), np.full(4, 2.5), np.zeros_like(x), np.full_like(n, 7)",
    "np.arange(7), np.arange(9, 1, -3), np.arange(0, 1, 0.3), np.linspace(0, 2, 5)",
    "np.eye(3, 5, 1)",
    "np.tri(4, dtype=bool), np.identity(2), *np.meshgrid(x[0], y[:, 0]), np.empty((0, 3))",
    "x[:0].sum(0), x[:, :0].prod(1), x[:0] + 1, (x[:0] > 0).all(), x[:0].cumsum(0), x[:1].max(0)",
    "(z := x + 1j * y) * z, abs(z), z.real, z.conj().imag, z.sum(0), z @ z.T, np.angle(z), z.var()",
    "n + n, n // 4, n % 3, n << 2, n & 5, n ^ n.T[0, 0], -n, n**2, n / 2, n * 0.5",
    "n + x, n < 2**40",
    "n.sum(), n.prod(0), n.mean(), n.cumsum(1), n.max(), n @ n.T, (n > 0).sum()",
    "(n > 0) @ (n.T > 3)",
    "n.astype(np.int8) * 100, n.astype(np.uint8) + n.astype(np.int8), n.astype(np.uint8).sum(0)",
    "n.astype(np.int8) @ n.T.astype(np.int8), np.clip(n.astype(np.int8), -300, 5), np.gcd(n, 6)",
]


@pytest.mark.parametrize("results", OF_FLOATS)
def test_functions(anywhere, results):
    scope = {"np": np, "sliding_window_view": sliding_window_view}
    check(anywhere, eval(f"lambda x, y, c, n: ({results},)", scope), X, Y, CUBE, COUNTS)


@pytest.mark.parametrize("dtype", [f16, bf16, lw.float8_e4m3fn, np.float64])
def test_every_float_keeps_its_type(anywhere, dtype):
    def function(x, y):
        return x * 0.5 + y, np.exp(x) / 3, x.sum(0), x.mean(), x @ y.T, x.cumsum(1), x.max(1)

    check(anywhere, function, X.astype(dtype), Y.astype(dtype), roundings=2, types=[dtype] * 7)


def test_narrow_sums_are_not_lost(anywhere):
    ones = np.ones(5000, f16)
    fused = lw.fuse(lambda x: (x.sum(), x.cumsum()[-1], x @ x, (x * 100).mean())).on(anywhere)
    assert fused(ones) == (5000, 5000, 5000, 100)


def test_a_comparison_sees_rounded_values(anywhere):
    x = normal(300, 1000, dtype=f16)
    fused = lw.fuse(lambda x: ((x * 0.3 == (x * 0.3).max()).sum(), (x == 0.1).sum())).on(anywhere)
    assert fused(x) == ((x == x.max()).sum(), (x == f16(0.1)).sum())


def test_bits_are_viewed(anywhere):
    found = lw.fuse(lambda x: x.view(np.uint32) >> 23).on(anywhere)(X)
    assert np.array_equal(found, X.view(np.uint32) >> 23)


@pytest.mark.parametrize("length", [5, 3000, 70_000])
def test_nan_infinities_and_ties(anywhere, length):
    x = np.zeros((6, length), f32)
    x[0, [1, -2]], x[1, [2, -1]], x[2], x[3, -1], x[4, 3] = np.nan, 7, -np.inf, np.inf, -np.inf

    def function(x):
        top = x.max(1, keepdims=True)
        return x.argmax(1), x.argmin(1), top, x.min(1), np.exp(x - top).sum(1), x.sum(1)

    check(anywhere, function, x)


def soft_step(x, width):
    return 0 if x < 0 else 1 if x > width else math.sin(x / width)


def test_a_function_of_numbers(anywhere):
    def function(x, width):
        halves = np.vectorize(lambda a: (a * width, a > 0))(x)
        return np.vectorize(soft_step, otypes=[f32])(x, width), halves[0].astype(f32), halves[1]

    check(anywhere, function, X, 1.5)


def test_functions_of_scipy(place):
    special = pytest.importorskip("scipy.special")
    check(place, lambda x: (special.erf(x), special.expit(x)), X)


def test_the_array_api(place):
    def function(x):
        xp = x.__array_namespace__()
        counts = xp.arange(x.shape[0], dtype=x.dtype, device=x.device)
        joined = xp.concat([xp.permute_dims(x, (1, 0)), counts[None]])
        return xp.pow(xp.astype(joined, xp.float64), 2), xp.std(x, correction=1), xp.asarray(x) + 1

    check(place, function, X)


@pytest.mark.parametrize(
    "view", [np.s_[::-1, ::2], np.s_[1:, 3:], np.s_[:, 5], np.s_[None, 2], np.s_[3, 4, ...]]
)
def test_arguments_with_any_strides(anywhere, view):
    x = normal(40, 50, dtype=f16)[view]
    wide = np.broadcast_to(x, (3, *x.shape))
    found = lw.fuse(lambda x, y: (x.T * 2, y.sum(0), y.reshape(-1))).on(anywhere)(x, wide)
    for result, exact in zip(found, (x.T * 2, x * 3, wide.reshape(-1)), strict=True):
        assert np.array_equal(result, exact)


def test_a_field_of_packed_records(anywhere):
    records = np.zeros((9, 7), [("flag", "u1"), ("value", "f4")])
    records["value"] = normal(9, 7)
    found = lw.fuse(lambda x: (x + 1, x[[3, 1]], x.T.reshape(9, 7))).on(anywhere)(
        x := records["value"]
    )
    for result, exact in zip(found, (x + 1, x[[3, 1]], x.T.reshape(9, 7)), strict=True):
        assert np.array_equal(result, exact)
