import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu

BLOCKS = [(1, 1, 1), (20, 1, 1), (64, 1, 1), (1000, 1, 1), (1024, 1, 1), (32, 3, 1), (7, 5, 3)]
SCOPES = {
    "warp": (gpu.warp_sum, gpu.warp_min, gpu.warp_max, gpu.warp_cumsum),
    "block": (gpu.block_sum, gpu.block_min, gpu.block_max, gpu.block_cumsum),
}


def rank():
    row = gpu.thread_id(2) * gpu.block_dim(1) + gpu.thread_id(1)
    return row * gpu.block_dim(0) + gpu.thread_id(0)


def expected_for(x, stays, group):
    out = np.zeros((len(x), 5), x.dtype)
    for first in range(0, len(x), group):
        members = first + np.flatnonzero(stays[first : first + group])
        if len(values := x[members]):
            out[members, :3] = values.sum(), values.min(), values.max()
            out[members, 3], out[members, 4] = values.cumsum(), values.cumsum() - values
    return out


@pytest.mark.parametrize("dtype", [np.int32, np.float64])
@pytest.mark.parametrize("scope", SCOPES)
def test_reductions_and_scans(kernel, warp, scope, dtype):
    total, least, most, running = SCOPES[scope]

    @kernel
    def collect(x, stays, out):
        t = rank()
        if not stays[t]:
            return
        v = x[t]
        out[t, :] = total(v), least(v), most(v), running(v), running(v, exclusive=True)

    random = np.random.default_rng(4)
    for block in BLOCKS:
        count = np.prod(block)
        x, t = random.integers(-99, 99, count).astype(dtype), np.arange(count)
        for stays in (t >= 0, random.random(count) < 0.6, t // warp % 2 == 1, t < count - 9):
            out = np.zeros((count, 5), dtype)
            collect[2, block](x, stays, out)
            assert np.array_equal(out, expected_for(x, stays, warp if scope == "warp" else count))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        *[(np.bool_, True), (np.int8, -100), (np.uint16, 60_000), (np.int64, 2**40)],
        *[(np.float16, 2047), (ml_dtypes.bfloat16, 255), (np.complex64, 1 - 2j)],
    ],
)
def test_sums_have_at_least_32_bits(place, dtype, value):
    @lw.kernel
    def total(x, out):
        out[0] = gpu.block_sum(x[gpu.thread_id(0)])

    out = np.zeros(1, np.complex128)
    total.on(place)[1, 77](np.full(77, value, dtype), out)
    assert out[0] == 77 * value


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_extremes_keep_nan(place, warp, dtype):
    @lw.kernel
    def extremes(x, out):
        v = x[gpu.thread_id(0)]
        out[gpu.thread_id(0), :] = gpu.warp_max(v), gpu.block_min(v)

    x, out = np.arange(2 * warp, dtype=dtype), np.zeros((2 * warp, 2), dtype)
    x[warp + 8] = np.nan
    extremes.on(place)[1, 2 * warp](x, out)
    assert (out[:warp, 0] == warp - 1).all()
    assert np.isnan(out[warp:, 0]).all()
    assert np.isnan(out[:, 1]).all()


def test_tuples_and_operations_that_do_not_commute(kernel):
    def compose(first, second):
        return first[0] * second[0] % 1009, (first[1] * second[0] + second[1]) % 1009

    def better(a, b):
        return a if a[0] > b[0] or (a[0] == b[0] and a[1] < b[1]) else b

    @kernel
    def recur(scale, shift, out):
        t = gpu.thread_id(0)
        out[t, 0] = gpu.block_scan((scale[t], shift[t]), compose)[1]
        out[t, 1] = gpu.block_reduce((scale[t], t), better)[1]

    scale, shift = np.random.default_rng(5).integers(0, 50, (2, 150))
    out, state = np.zeros((150, 2), np.int64), 0
    recur[1, 150](scale, shift, out)
    for t in range(150):
        state = (state * scale[t] + shift[t]) % 1009
        assert out[t].tolist() == [state, scale.argmax()]


def test_block_sums_in_a_loop_that_threads_leave(place):
    @lw.kernel
    def count(out):
        t = gpu.thread_id(0)
        for trip in range(t % 5):
            out[t, trip] = gpu.block_sum(t)

    out, t = np.zeros((100, 4), np.int64), np.arange(100)
    count.on(place)[1, 100](out)
    inside = t[:, None] % 5 > np.arange(4)
    assert np.array_equal(out, inside * (t @ inside))


def test_warp_sums_in_both_arms(kernel):
    @kernel
    def split(out):
        t = gpu.thread_id(0)
        if t % 3:
            out[t] = gpu.warp_sum(t)
        else:
            out[t] = -gpu.warp_cumsum(t)

    out, t = np.zeros(32, np.int64), np.arange(32)
    split[1, 32](out)
    assert np.array_equal(out, np.where(t % 3, t[t % 3 > 0].sum(), -(t * (t % 3 == 0)).cumsum()))
