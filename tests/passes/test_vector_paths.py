"""The CPU's shortcuts for whole vectors give what the plain path gives."""

import operator

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu
from lanewise.dialects import core, simd
from lanewise.ir.types import Vector

ORDERS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


@pytest.mark.parametrize("step", [1, -3])
@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64])
def test_comparisons_at_every_lane_and_across_a_wrap(dtype, step):
    @lw.kernel
    def compare(start, limit, out):
        i = gpu.global_id(0)
        value = start + dtype(i * step)
        left = [order(value, limit) for order in ORDERS]
        right = [order(limit, value) for order in ORDERS]
        for row, result in enumerate((*left, *right, min(value, limit), max(limit, value))):
            out[row, i] = result

    out = np.zeros((14, 96), dtype)
    for first in (500, np.iinfo(dtype).max - 40, np.iinfo(dtype).min + 120):
        values = dtype(first) + (np.arange(96) * step).astype(dtype)
        for limit in [*values[30:66], dtype(7)]:
            compare.on("cpu").over(96)(values[0], limit, out)
            assert np.array_equal(out[:6], [order(values, limit) for order in ORDERS])
            assert np.array_equal(out[6:12], [order(limit, values) for order in ORDERS])
            assert np.array_equal(out[12:], [np.minimum(values, limit), np.maximum(values, limit)])


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
def test_edges_of_every_width(place, dtype):
    @lw.kernel
    def smooth(x, clamped, wrapped):
        i = gpu.global_id(0)
        if i < len(x) - 1:
            clamped[i] += x[max(i - 2, 0)] + x[min(i + 3, len(x) - 1)]
        if 0 < i < len(x):
            wrapped[(i + 5) % len(x)] += x[i - 2]

    for size in range(2, 140, 3):
        x, i = np.arange(size).astype(dtype), np.arange(size)
        clamped, wrapped = np.zeros((2, size), dtype)
        smooth.on(place)[2, 96](x, clamped, wrapped)
        ends = x.take(i - 2, mode="clip") + x.take(i + 3, mode="clip")
        assert np.array_equal(clamped, ends * (i < size - 1))
        assert np.array_equal(wrapped, np.roll(np.roll(x, 2) * (i > 0), 5))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint32])
def test_division_of_vectors(place, dtype):
    @lw.kernel
    def divide(x, out):
        i, j = gpu.global_id(0), gpu.global_id(1)
        out[0, j, i], out[1, j, i] = x[i] // x[j], x[i] % x[j]

    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    random = np.random.default_rng(0).integers(low, high, 40)
    x = np.array([*range(-7, 8), low, low + 1, high - 1, high, high // 2, *random]).astype(dtype)
    out = np.zeros((2, len(x), len(x)), dtype)
    divide.on(place).over((len(x), len(x)))(x, out)
    with np.errstate(all="ignore"):
        assert np.array_equal(out, np.divmod(x, x[:, None]))


def by_hand(axis):
    return gpu.block_dim(axis) * gpu.block_id(axis) + gpu.thread_id(axis)


@pytest.mark.parametrize("position", [gpu.global_id, by_hand])
@pytest.mark.parametrize("row_axis", [0, 1])
def test_a_stencil_gathers_nothing_and_has_a_path_without_masks(position, row_axis):
    @lw.kernel
    def stencil(x, y):
        i, j = position(row_axis), position(1 - row_axis)
        if 0 < i < x.shape[0] - 1 and 0 < j < x.shape[1] - 1:
            y[i, j] = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1]

    body = lw.compile(stencil, *np.zeros((2, 8, 8)), target="cpu").stages["final"].kernel.body
    loads = [op for op in body.walk() if op.kind is simd.MASKED_LOAD]
    assert len(loads) == 8
    assert not any(isinstance(op.operands[0].type, Vector) for op in loads)
    interior = next(op for op in body.ops if op.kind is core.BLOCK)
    comparisons = [op for op in interior.walk() if op.kind is core.COMPARE]
    assert not any(isinstance(op.result.type, Vector) for op in comparisons)
