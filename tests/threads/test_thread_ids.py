import math

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu


def test_every_id_in_every_geometry(kernel, warp):
    @kernel
    def record(out):
        cell = out[gpu.global_id(0), gpu.global_id(1), gpu.global_id(2)]
        for axis in (0, 1, 2):
            cell[axis] = gpu.thread_id(axis)
            cell[3 + axis] = gpu.block_id(axis)
        cell[6], cell[7] = gpu.lane_id(), gpu.warp_id()

    geometries = [((3, 1, 1), (70, 1, 1)), ((2, 3, 1), (32, 3, 1)), ((2, 1, 3), (5, 7, 3))]
    for grid, block in geometries:
        shape = tuple(np.multiply(grid, block))
        out = np.full((*shape, 8), -1, np.int32)
        record[grid, block](out)
        ids = np.stack(np.indices(shape), -1)
        rank = (ids % block) @ (1, block[0], block[0] * block[1])
        assert np.array_equal(out[..., :3], ids % block)
        assert np.array_equal(out[..., 3:6], ids // block)
        assert np.array_equal(out[..., 6], rank % warp)
        assert np.array_equal(out[..., 7], rank // warp)


def test_sizes(place):
    @lw.kernel
    def record(out):
        for axis in (0, 1, 2):
            out[axis, :] = gpu.grid_dim(axis), gpu.block_dim(axis), gpu.global_size(axis)

    out = np.zeros((3, 3), np.int64)
    record.on(place)[(4, 3, 2), (5, 6, 7)](out)
    assert out.tolist() == [[4, 5, 20], [3, 6, 18], [2, 7, 14]]


@pytest.mark.parametrize("order", ["C", "F"])
def test_over_runs_each_id_once(place, order):
    @lw.kernel
    def count(out):
        out[gpu.global_id(0), gpu.global_id(1), gpu.global_id(2)] += 1

    for extent in [(1,), (1000,), (37, 41), (70_000, 2), (2, 70_000), (5, 33, 19), (0,), (4, 0)]:
        sizes = (*extent, 1, 1)[:3]
        out = np.zeros([size + 1 for size in sizes], np.int32, order=order)
        count.on(place).over(extent)(out)
        assert (out[:-1, :-1, :-1] == 1).all()
        assert out.sum() == math.prod(sizes)


def test_over_with_block_ids(place):
    @lw.kernel
    def by_hand(out):
        out[gpu.global_id(0)] = gpu.block_id(0) * gpu.block_dim(0) + gpu.thread_id(0)

    out = np.zeros(1001, np.int64)
    by_hand.on(place).over(1001)(out)
    assert np.array_equal(out, np.arange(1001))


@pytest.mark.parametrize("cooperate", [gpu.barrier, lambda: gpu.ballot(True)])
def test_over_refuses_cooperation(place, cooperate):
    @lw.kernel
    def together(out):
        cooperate()
        out[0] = 1

    with pytest.raises((lw.LaunchError, lw.CompileError), match="over"):
        together.on(place).over(4)(np.zeros(1))


def test_a_guarded_fill_of_nothing(place):
    @lw.kernel
    def fill(out):
        if gpu.global_id(0) < len(out):
            out[gpu.global_id(0)] = 1

    whole = np.zeros(4)
    for blocks in (2, 0):
        fill.on(place)[blocks, 64](whole[:0])
    assert not whole.any()


@pytest.mark.large
def test_global_ids_past_32_bits(place):
    @lw.kernel
    def compare(wrong, last):
        by_hand = gpu.block_id(0) * gpu.block_dim(0) + gpu.thread_id(0)
        if gpu.global_id(0) != by_hand:
            wrong[0] = 1
        if by_hand == gpu.global_size(0) - 1:
            last[0] = gpu.global_id(0)

    wrong, last = np.zeros(1, np.int32), np.zeros(1, np.int64)
    for blocks in (3, 22_121_216):
        compare.on(place)[blocks, 256](wrong, last)
        assert (wrong[0], last[0]) == (0, blocks * 256 - 1)
