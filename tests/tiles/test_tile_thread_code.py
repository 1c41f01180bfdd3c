"""Dropping from tiles to threads, and coming back."""

import numpy as np
import pytest
from tile_kit import assert_same, lanes, matmul, numbers, product_arguments, schedule

import lanewise as lw
from lanewise import gpu, nvgpu, tile


@pytest.mark.parametrize("warps", [None, 1, 3])
def test_threads_and_tiles_meet_in_shared_arrays(place, warps):
    def kernel(x, rounds):
        staged, t = gpu.shared((8, 40), x.dtype), tile.load(x, (0, 0), (8, 40))
        for _ in range(rounds):
            tile.store(staged, (0, 0), t)
            for column in range(gpu.thread_id(0), 40, gpu.block_dim(0)):
                for row in range(1, 8):
                    staged[row, column] += staged[row - 1, column]
            t = tile.load(staged, (0, 0), (8, 40))[:, ::-1]
        tile.store(x, (0, 0), t)

    x = numbers((8, 40), np.int32)
    expected = x.cumsum(0, np.int32).cumsum(0, np.int32)
    tile.kernel(kernel, warps=warps).on(place)[1](x, 2)
    assert_same(x, expected)


def with_collectives(a, b, c):
    staged, t = gpu.shared(128, np.float32), gpu.thread_id(0)
    acc = tile.zeros((64, 32))
    for k in range(0, len(b), 32):
        acc = tile.dot(tile.load(a, (0, k), (64, 32)), tile.load(b, (k, 0), (32, 32)), acc)
    tile.store(staged, 0, acc[:4].ravel())
    own = staged[127 - t]
    gpu.barrier()
    staged[t] = gpu.block_sum(own) + gpu.warp_max(own) + gpu.block_dim(0)
    tile.store(c, (0, 0), acc + tile.gather(staged, tile.arange(32) * 4))


def test_barriers_and_collectives_beside_a_pipeline(path):
    a, b, c = product_arguments(64, 32, 96)
    product = a.astype(np.float32) @ b.astype(np.float32)
    largest = product[3::-1].reshape(-1, lanes(path)).max(1).repeat(lanes(path) // 4)
    tile.kernel(with_collectives, warps=128 // lanes(path)).on(path)[1](a, b, c)
    assert_same(c, product + product[:4].sum() + largest + 128)


def test_thread_code_does_not_stop_loads_from_running_ahead():
    chosen = schedule("sim:sm_90a", with_collectives, *product_arguments(64, 32, 96))
    assert chosen.values("copy") == ["tma"] * 2


def test_a_number_from_thread_code_passes_through_a_shared_array(place):
    def kernel(x, out):
        total = gpu.shared(1, np.int32)
        summed = gpu.block_sum(x[gpu.thread_id(0)])
        if gpu.thread_id(0) == 33:
            total[0] = summed
        tile.store(out, 0, tile.load(x, 0, 64) * total[0])

    x, out = numbers(64, np.int32), np.zeros(64, np.int32)
    tile.kernel(kernel, warps=64 // lanes(place)).on(place)[1](x, out)
    assert_same(out, x * int(x.sum()))


def test_global_ids_and_local_arrays(path):
    def kernel(a, b, c, ids):
        own = gpu.local(2, np.int64)
        own[0], own[1] = gpu.global_id(0), gpu.global_size(0)
        ids[own[0]] = own[1] + gpu.lane_id()
        product = tile.dot(tile.load(a, (0, 0), (64, 32)), tile.load(b, (0, 0), (32, 32)))
        tile.store(c[gpu.block_id(0)], (0, 0), product)

    (a, b, _), c, ids = product_arguments(64, 32, 32), np.zeros((2, 64, 32)), np.zeros(256, int)
    tile.kernel(kernel, warps=128 // lanes(path)).on(path)[2](a, b, c, ids)
    assert_same(ids, 256 + np.arange(256) % lanes(path))
    assert_same(c, np.stack([a @ b] * 2).astype(float))


def test_the_threads_that_only_load_are_not_counted(path):
    def kernel(a, c):
        t = tile.load(a, (0, 0), (32, 32))
        tile.store(c, (0, 0), t @ t + gpu.global_size(0))

    a, c = numbers((32, 32), np.float16), np.zeros((32, 32), np.float16)
    tile.kernel(kernel, warps=128 // lanes(path)).on(path)[1](a, c)
    assert_same(c, a @ a + 128)


def test_a_grid_barrier(place):
    def kernel(x, out):
        block = gpu.block_id(0)
        tile.store(x, (block, 0), tile.full((1, 64), block))
        gpu.grid_barrier()
        tile.store(out, (block, 0), tile.load(x, (0, 0), (4, 64)).sum(0))

    x, out = np.zeros((2, 4, 64))
    tile.kernel(kernel).on(place)[4](x, out)
    assert_same(out, np.full((4, 64), 6.0))


def test_a_product_of_what_threads_wrote(path):
    def kernel(b, c):
        staged = gpu.shared((64, 32), np.float16)
        for k in range(gpu.thread_id(0), staged.size, gpu.block_dim(0)):
            staged[k // 32, k % 32] = k % 5
        tile.store(c, (0, 0), tile.load(staged, (0, 0), (64, 32)) @ tile.load(b, (0, 0), (32, 32)))

    _, b, c = product_arguments(64, 32, 32)
    tile.kernel(kernel).on(path)[1](b, c)
    assert_same(c, (np.arange(2048).reshape(64, 32) % 5 @ b).astype(np.float32))


def test_nvgpu_ops_fill_a_shared_array(hopper):
    def kernel(x, out):
        staged, arrived = gpu.shared((16, 32), np.float32, swizzle=True), nvgpu.mbarriers(1)[0]
        if gpu.thread_id(0) == 0:
            arrived.arrive(expect=staged.nbytes)
            nvgpu.tma_load(staged, x, (0, 0), arrived)
        arrived.wait(0)
        tile.store(out, (0, 0), tile.load(staged, (0, 0), (16, 32)).T)

    x, out = numbers((16, 32), most=99), np.zeros((32, 16), np.float32)
    tile.kernel(kernel).on(hopper)[1](x, out)
    assert_same(out, x.T)


def triangle(n):
    return n + triangle(n - 1) if n > 0 else 0


def test_a_recursive_function_for_each_element(place):
    def kernel(x):
        tile.store(x, 0, tile.map(triangle, tile.load(x, 0, 20)))

    x = np.arange(20)
    tile.kernel(kernel).on(place)[1](x)
    assert_same(x, np.arange(20).cumsum())


SOURCE = lw.CudaSource("""
extern "C" __device__ float twice(float x) { return 2 * x; }
extern "C" __device__ void negate(float* x) { x[threadIdx.x] = -x[threadIdx.x]; }
""")
twice = lw.extern("twice", lw.float32, [lw.float32], link=[SOURCE])
negate = lw.extern("negate", None, [lw.Pointer[lw.float32]], link=[SOURCE])


@tile.kernel(warps=4)
def linked(x):
    staged = gpu.shared(128, np.float32)
    tile.store(staged, 0, tile.map(twice, tile.load(x, 0, 128)))
    negate(staged)
    tile.store(x, 0, tile.load(staged, 0, 128)[::-1])


def test_linked_functions_assemble():
    assert lw.compile(linked, numbers(128), target="sm_90a").binary.startswith(b"\x7fELF")


def test_linked_functions_run(cuda):
    x = numbers(128, most=99)
    expected = -2 * x[::-1]
    linked.on(cuda)[1](x)
    assert_same(x, expected)


def test_the_last_block_sees_the_tiles_of_the_others(place):
    @tile.kernel
    def kernel(x, parts, arrived, out):
        own = gpu.block_id(0)
        tile.store(parts[own], 0, 2 * tile.load(x[own], 0, 256))
        gpu.fence("device")
        is_last = gpu.atomic_add(arrived, 0, 1) == len(x) - 1
        gpu.fence("device")
        if is_last:
            tile.store(out, 0, tile.load(parts, (0, 0), (8, 256)).sum(0))

    x, out = numbers((7, 256)), np.zeros(256, np.float32)
    kernel.on(place)[7](x, np.zeros_like(x), np.zeros(1, np.int32), out)
    assert_same(out, 2 * x.sum(0))


def test_a_cluster_of_tile_blocks(hopper):
    @tile.kernel(cluster=2)
    def swap(x):
        staged = gpu.shared(128, x.dtype)
        tile.store(staged, 0, tile.load(x[gpu.block_id(0)], 0, 128))
        nvgpu.cluster_barrier()
        other = nvgpu.remote(staged, 1 - nvgpu.cluster_rank())
        for k in range(gpu.thread_id(0), 128, gpu.block_dim(0)):
            x[gpu.block_id(0), k] = other[k]
        nvgpu.cluster_barrier()

    x = numbers((4, 128))
    expected = x[[1, 0, 3, 2]]
    swap.on(hopper)[4](x)
    assert_same(x, expected)


def test_occupancy_limits_the_registers_of_every_warp(hopper):
    a, b, c = product_arguments(128, 64, 192)
    kernel = tile.kernel(matmul, warps=8, stages=2, occupancy=2)
    compiled = lw.compile(kernel, a, b, c, 128, 64, 64, target="sm_90a")
    assert 2 * compiled.schedule.block * compiled.resources.registers <= 65536
    assert "setmaxnreg" not in compiled.asm
    kernel.on(hopper)[1, 1](a, b, c, 128, 64, 64)
    assert_same(c, a.astype(np.float32) @ b.astype(np.float32))
