"""The usual ways of indexing need no checks, no 64-bit arithmetic and no second compilation."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu
from lanewise.dialects import core
from lanewise.ir.types import I64


def saxpy(x, y):
    i = gpu.global_id(0)
    if i < len(y):
        y[i] += 2 * x[i]


def saxpy_by_hand(x, y):
    i = gpu.block_id(0) * gpu.block_dim(0) + gpu.thread_id(0)
    if i >= y.size:
        return
    y[i] += 2 * x[i]


def grid_stride(x, y):
    for i in range(gpu.global_id(0), len(x), gpu.global_size(0)):
        y[i] = x[i]


def grid_stride_with_while(x, y):
    i = gpu.global_id(0)
    while i < len(x):
        y[i] = x[i]
        i += gpu.block_dim(0) * gpu.grid_dim(0)


def clamped(x, y):
    i = gpu.global_id(0)
    if i < len(y):
        for offset in range(-2, 3):
            y[i] += x[min(max(i + offset, 0), len(x) - 1)]


def periodic(x, y):
    i = gpu.global_id(0)
    if i < len(y):
        y[i] = x[(i - 1) % len(x)] + x[i - 1] + x[(i + 1) % len(x)]


def window(x, y):
    i = gpu.global_id(0)
    if i + 4 <= len(x):
        for value in x[i : i + 4]:
            y[i] += value


def tree_reduction(x, y):
    partial, t, i = gpu.shared(64, np.float32), gpu.thread_id(0), gpu.global_id(0)
    partial[t] = x[i] if i < len(x) else 0
    step = gpu.block_dim(0) // 2
    while step > 0:
        gpu.barrier()
        if t < step:
            partial[t] += partial[t + step]
        step //= 2
    if t == 0:
        y[gpu.block_id(0)] = partial[0]


def warp_reduction(x, y):
    partial, i = gpu.shared(32, np.float32), gpu.global_id(0)
    total = gpu.warp_sum(x[i] if i < len(x) else 0)
    if gpu.lane_id() == 0:
        partial[gpu.thread_id(0) // gpu.warp_size()] = total
    gpu.barrier()
    if gpu.thread_id(0) == 0:
        y[gpu.block_id(0)] = partial[0] + (partial[1] if gpu.warp_size() == 32 else 0)


def scan(x, y):
    values, t, i = gpu.shared(64, np.float32), gpu.thread_id(0), gpu.global_id(0)
    values[t] = x[i] if i < len(x) else 0
    distance = 1
    while distance < gpu.block_dim(0):
        gpu.barrier()
        earlier = values[t - distance] if t >= distance else 0
        gpu.barrier()
        values[t] += earlier
        distance *= 2
    if i < len(y):
        y[i] = values[t]


def histogram(x, y):
    counts = gpu.shared(256, np.float32)
    for k in range(gpu.thread_id(0), 256, gpu.block_dim(0)):
        counts[k] = 0
    gpu.barrier()
    if gpu.global_id(0) < len(x):
        gpu.atomic_add(counts, np.uint8(x[gpu.global_id(0)]), 1)
        gpu.atomic_add(y, np.uint8(x[gpu.global_id(0)]), 1)


def stencil(x, y):
    j, i = gpu.global_id(0), gpu.global_id(1)
    if 0 < i < x.shape[0] - 1 and 0 < j < x.shape[1] - 1:
        y[i, j] = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1]


def unflatten(x, y):
    i, width = gpu.global_id(0), x.shape[1]
    if i < x.size:
        y[i // width, i % width] = x[i // width, i % width]


def tiled_matmul(x, y):
    left, right = gpu.shared((8, 8), np.float32), gpu.shared((8, 8), np.float32)
    u, v, j, i = gpu.thread_id(0), gpu.thread_id(1), gpu.global_id(0), gpu.global_id(1)
    size, total = len(x), 0.0
    for start in range(0, size, 8):
        left[v, u] = x[i, start + u] if i < size and start + u < size else 0
        right[v, u] = x[start + v, j] if j < size and start + v < size else 0
        gpu.barrier()
        for k in range(8):
            total += left[v, k] * right[k, u]
        gpu.barrier()
    if i < size and j < size:
        y[i, j] = total


ROWS = [saxpy, saxpy_by_hand, grid_stride, grid_stride_with_while, clamped, periodic, window]
ROWS += [tree_reduction, warp_reduction, scan, histogram]
SQUARES = [stencil, unflatten, tiled_matmul]
WIDE = (core.ADD, core.SUBTRACT, core.MULTIPLY, core.QUOTIENT, core.REMAINDER, core.COMPARE)


def arrays_for(function, size):
    return [np.ones((size,) * (1 + (function in SQUARES)), np.float32) for _ in range(2)]


@pytest.mark.parametrize("function", ROWS + SQUARES)
def test_checks_go_and_indices_are_narrow(function):
    compiled = lw.compile(lw.kernel(function), *arrays_for(function, 256), target="sm_90a")
    ops = list(compiled.stages["final"].walk())
    assert [op.location.line for op in ops if op.attributes.get("rare")] == []
    assert [op.location.line for op in ops if op.kind in WIDE and op.operands[0].type is I64] == []


@pytest.mark.parametrize("function", ROWS + SQUARES)
def test_other_sizes_do_not_compile_again(place, function):
    kernel, counts = lw.kernel(function).on(place), set()
    for size in (256, 260, 1000, 300):
        blocks = lw.cdiv(size, 64)
        grid, block = ((blocks, blocks), (8, 8)) if function in SQUARES else (blocks, 64)
        kernel[grid, block](*arrays_for(function, size))
        counts.add(lw.cache_info()[:2])
    assert len(counts) == 1


@pytest.mark.parametrize("function", [saxpy, saxpy_by_hand, window, stencil, tiled_matmul])
def test_a_launch_that_breaks_a_fact_is_checked(place, function):
    kernel, (x, y) = lw.kernel(function).on(place), arrays_for(function, 64)
    launch = kernel[(8, 8), (8, 8)] if function in SQUARES else kernel[1, 64]
    for _ in range(3):
        launch(x, y)
    with pytest.raises(lw.KernelError, match="out of bounds"):
        launch(*((x[:60], y) if function in (saxpy, saxpy_by_hand) else (x, y[:60])))


def test_a_size_first_met_inside_a_loop_is_still_checked(place):
    @lw.kernel
    def last(x, out):
        found = 0
        for k in range(3):
            found = len(x) - k if k < len(x) else -1
        out[0] = found

    out = np.zeros(1, np.int64)
    for size in (10, 2**33 + 7):
        last.on(place).over(1)(np.broadcast_to(np.int8(0), size), out)
        assert out[0] == size - 2


def test_arrays_past_two_to_the_31(place):
    @lw.kernel
    def mark(rows, flat):
        i = gpu.global_id(0)
        rows[i, -1] += 1
        flat[len(flat) - 2 - i] += 2

    for width in (64, 2**30 + 512):
        flat = np.zeros(3 * width, np.uint8)
        mark.on(place).over(3)(flat.reshape(3, -1), flat)
        assert flat[width - 1 :: width].tolist() == [1, 1, 1]
        assert flat[-5:].tolist() == [0, 2, 2, 2, 1]


def test_every_id_past_two_to_the_31_runs(place):
    @lw.kernel
    def mark(x, out):
        i = gpu.global_id(0)
        if i >= len(x) - len(out):
            out[i - len(x)] = i + int(x[i])

    size, out = 2**31 + 1024, np.zeros(2048, np.int64)
    mark.on(place).over(size)(np.broadcast_to(np.int8(1), size), out)
    assert np.array_equal(out, np.arange(size - 2048, size) + 1)
