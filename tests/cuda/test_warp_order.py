"""Kernels that count on a warp's lanes to move in step, as numba's compiler lets them."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lanewise as lw
from lanewise import cuda
from lanewise.cuda import settings
from lanewise.kernels.kernel import Kernel
from lanewise.kernels.variants import Variants
from lanewise.types import int32

X = np.random.default_rng(0).integers(-99, 99, (3, 128)).astype(np.int32)


@pytest.fixture
def anywhere(place, monkeypatch):
    monkeypatch.setenv("LANEWISE_PLACE", place)


def staged(x):
    s = cuda.shared.array(128, int32)
    s[cuda.threadIdx.x] = x[cuda.blockIdx.x, cuda.threadIdx.x]
    cuda.syncthreads()
    return s, cuda.threadIdx.x


def one_branch(s, t):
    if t < 32:
        s[t] += s[t + 32]
        s[t] += s[t + 16]
        s[t] += s[t + 8]
        s[t] += s[t + 4]
        s[t] += s[t + 2]
        s[t] += s[t + 1]


def a_branch_for_each_step(s, t):
    for step in (32, 16, 8, 4, 2, 1):
        if t < step:
            s[t] += s[t + step]


def a_loop(s, t):
    step = cuda.blockDim.x // 4
    while step:
        if t < step:
            s[t] += s[t + step]
        step //= 2


def lanes_leave_a_loop(s, t):
    step = cuda.blockDim.x // 4
    while t < step:
        s[t] += s[t + step]
        step //= 2


def summing(last_steps):
    def kernel(x, out):
        s, t = staged(x)
        if t < 64:
            s[t] += s[t + 64]
        cuda.syncthreads()
        last_steps(s, t)
        if t == 0:
            out[cuda.blockIdx.x] = s[0]

    return kernel


def meetings(function):
    return cuda.compile_ptx(function, (int32[:, :], int32[:]))[0].count("bar.warp.sync")


@pytest.mark.parametrize("simd", ["threads", "loops"])
@pytest.mark.parametrize("steps", [one_branch, a_branch_for_each_step, a_loop, lanes_leave_a_loop])
def test_the_last_steps_of_a_sum(anywhere, steps, simd):
    out = np.zeros(3, np.int32)
    cuda.jit(summing(steps), simd=simd)[3, 128](X, out)
    assert_array_equal(out, X.sum(1))


@pytest.mark.parametrize("simd", ["threads", "loops"])
def test_a_scan_reads_before_it_writes(anywhere, simd):
    @cuda.jit(simd=simd)
    def scan(x):
        s, t = staged(x)
        for power in range(5):
            if t % 32 >= 1 << power:
                s[t] += s[t - (1 << power)]
        x[cuda.blockIdx.x, t] = s[t]

    scan[3, 128](x := X.copy())
    assert_array_equal(x.reshape(-1, 32), X.reshape(-1, 32).cumsum(1))


def test_lanes_outside_a_branch_see_what_it_wrote(anywhere):
    @cuda.jit(simd="loops")
    def kernel(x):
        s, t = staged(x)
        if t >= 16:
            s[t - 16] = t
            x[1, t] = s[31 - t]
        x[0, t] = s[t]

    kernel[1, 32](x := X.copy())
    assert_array_equal(x[0, :16], np.arange(16, 32))
    assert_array_equal(x[1, 16:32], np.arange(31, 15, -1))


def test_a_gpu_keeps_every_store():
    ptx, _ = cuda.compile_ptx(summing(one_branch), (int32[:, :], int32[:]))
    assert ptx.count("st.shared") == 2 + 6


def with_barriers(s, t):
    step = cuda.blockDim.x // 4
    while step:
        if t < step:
            s[t] += s[t + step]
        cuda.syncthreads()
        step //= 2


def own_cells(x, out):
    s, other, t = cuda.shared.array(128, int32), cuda.shared.array(128, int32), cuda.threadIdx.x
    s[t] = other[t] = 0
    cuda.syncthreads()
    for row in range(len(x)):
        s[t] += x[row, t] + other[127 - t]
    out[t] = s[t]


def barrier_in_a_branch(s, t):
    if t < 64:
        cuda.syncthreads()
    one_branch(s, t)


def test_only_kernels_that_need_it_and_cannot_deadlock_are_changed():
    assert meetings(summing(a_loop))
    for kernel in summing(with_barriers), own_cells, summing(barrier_in_a_branch):
        assert not meetings(kernel)


@pytest.mark.parametrize("steps", [one_branch, a_branch_for_each_step, a_loop, lanes_leave_a_loop])
def test_the_simulator_finds_no_race_in_what_a_gpu_is_given(steps):
    out, options = np.zeros(3, np.int32), settings.options_of({})
    Kernel(Variants(summing(steps), options), "sim:sm_90a")[3, 128](X, out)
    assert_array_equal(out, X.sum(1))


def test_the_simulator_still_reports_the_race(monkeypatch):
    monkeypatch.setenv("LANEWISE_PLACE", "sim:sm_90a")
    with pytest.raises(lw.KernelError, match="Data race on shared memory"):
        cuda.jit(summing(one_branch))[3, 128](X, np.zeros(3, np.int32))
