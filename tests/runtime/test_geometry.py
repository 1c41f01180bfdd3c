"""Grids, blocks, extents and shared memory, up to the limits of each place."""

import numpy as np
import pytest
from launch_kit import REPEATS, add_one, fresh

import lanewise as lw
from lanewise import gpu
from lanewise.runtime import places


@lw.kernel
def visit(x):
    gpu.atomic_add(x, (gpu.global_id(0), gpu.global_id(1), gpu.global_id(2)), 1)


@lw.kernel
def visit_plainly(x):
    x[gpu.global_id(0), gpu.global_id(1), gpu.global_id(2)] += 1


@pytest.mark.parametrize(
    "extent",
    [
        *((1,), (257,), (100_003,)),
        *((3, 5), (70, 1), (1, 70), (300, 301), (2, 70_001), (70_001, 2)),
        *((2, 3, 5), (33, 9, 65), (1, 1, 70_001), (1, 70_001, 1), (70_001, 1, 2)),
    ],
    ids=str,
)
@pytest.mark.parametrize("kernel", [visit, visit_plainly], ids=["atomic", "plain"])
def test_over_runs_each_id_once(place, kernel, extent):
    x = np.zeros((*extent, 1, 1)[:3], np.int32)
    for _ in range(REPEATS):
        kernel.on(place).over(extent)(x)
    assert (x == REPEATS).all()


@pytest.mark.parametrize(
    "extent",
    [
        *((2**32 + 5,), (3, 20_000_000), (20_000_000, 3)),
        *((1, 1, 20_000_000), (2, 10_000_000, 1), (70_000, 28, 28), (2, 300_000, 64)),
    ],
    ids=str,
)
def test_very_long_extents(torch_gpu, extent):
    x = torch_gpu.zeros((*extent, 1, 1)[:3], dtype=torch_gpu.uint8, device="cuda")
    for _ in range(REPEATS):
        visit_plainly.over(extent)(x)
    lw.synchronize()
    assert x.min().item() == x.max().item() == REPEATS


def test_grids_and_blocks_of_three_axes(torch, torch_device):
    x = torch.zeros((2 * 5, 3 * 2, 4 * 3), dtype=torch.int32, device=torch_device)
    for _ in range(REPEATS):
        visit[(2, 3, 4), (5, 2, 3)](x)
    assert (x == REPEATS).all()


def test_global_ids_past_32_bits(torch_gpu):
    @lw.kernel
    def compare(wrong, last):
        i = gpu.global_id(0)
        if i != gpu.block_id(0) * gpu.block_dim(0) + gpu.thread_id(0):
            wrong[0] = 1
        if i == gpu.global_size(0) - 1:
            last[0] = i

    wrong, last = torch_gpu.zeros((2, 1), dtype=torch_gpu.int64, device="cuda")
    for blocks in (4, 22_121_216):
        for _ in range(REPEATS):
            compare[blocks, 256](wrong, last)
        assert (wrong.item(), last.item()) == (0, blocks * 256 - 1)


def test_arrays_past_31_bits(torch_gpu):
    kernel, size = fresh(add_one), 2**31 + 1024
    x = torch_gpu.zeros(size, dtype=torch_gpu.uint8, device="cuda")
    for _ in range(REPEATS):
        kernel[1, 256](x[:0])
        kernel[1, 256](torch_gpu.zeros_like(x[:256]))
    for _ in range(REPEATS):
        kernel[lw.cdiv(size, 256), 256](x)
    assert x.min().item() == x.max().item() == REPEATS
    far_rows = x.as_strided((3, 8, 1), (2**30 + 8, 1, 1))
    for _ in range(REPEATS):
        visit_plainly.over((3, 8))(far_rows)
    assert (far_rows == 2 * REPEATS).all()


@pytest.mark.parametrize("static_words", [0, 256])
def test_dynamic_shared_memory_up_to_the_limit(place, static_words):
    @lw.kernel
    def reverse(x):
        buffer, thread = gpu.dynamic_shared(np.uint8), gpu.thread_id(0)
        for i in range(thread, len(buffer), 256):
            buffer[i] = i % 251
        if static_words:
            extra = gpu.shared(static_words, np.int32)
            extra[thread] = 1000
        gpu.barrier()
        x[thread] = buffer[len(buffer) - 1 - thread]
        if static_words:
            x[thread] += extra[255 - thread]

    available = places.device(place).shared_bytes
    most, x = available - 4 * static_words, np.zeros(256, np.int32)
    for size in (48 * 1024, most):
        for _ in range(REPEATS):
            reverse.on(place)[1, 256, None, size](x)
            assert (x == (size - 1 - np.arange(256)) % 251 + 1000 * bool(static_words)).all()
    with pytest.raises(lw.LaunchError, match=rf"(?s){available + 1:,}.*{available:,}"):
        reverse.on(place)[1, 256, None, most + 1](x)


def test_limits_hold_in_the_native_launcher(torch, torch_device, place):
    kernel, x = fresh(add_one), torch.zeros(8, device=torch_device)
    available = places.device(place).shared_bytes
    for _ in range(REPEATS):
        kernel[1, 1024, None, available](x)
    for subscript, problem in (
        ((1, 1025), "block"),
        ((1, (32, 32, 2)), "block"),
        ((2**31, 1), "grid"),
        ((2**32 + 1, 8), "grid"),
        ((1, 8, None, available + 1), "shared"),
        ((1, 8, None, 2**32), "shared"),
    ):
        with pytest.raises(lw.LaunchError, match=problem):
            kernel[subscript](x)
    assert x.tolist() == [REPEATS] * 8
