import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu
from lanewise.runtime import places


def rotate(x, rounds):
    """Each round moves every value one block and one thread along."""
    i, count = gpu.global_id(0), len(x)
    if i >= count:
        return
    for _ in range(rounds):
        value = x[(i + gpu.block_dim(0) + 1) % count]
        gpu.grid_barrier()
        x[i] = value
        gpu.grid_barrier()


def rotated(count, threads, rounds):
    return np.roll(np.arange(count), -(threads + 1) * rounds)


@pytest.mark.parametrize(("blocks", "threads", "count"), [(1, 1, 1), (7, 96, 672), (9, 50, 333)])
def test_rounds_see_each_other(kernel, blocks, threads, count):
    launch = kernel(rotate)[blocks, threads]
    for rounds in (0, 1, 2, 5):
        x = np.arange(count)
        launch(x, rounds)
        assert np.array_equal(x, rotated(count, threads, rounds))


def test_three_axes_with_shared_memory_and_collectives(kernel):
    @kernel
    def normalise(x, totals):
        block = gpu.block_id(0), gpu.block_id(1), gpu.block_id(2)
        own = gpu.global_id(0), gpu.global_id(1), gpu.global_id(2)
        totals[block] = gpu.block_sum(x[own])
        gpu.grid_barrier()
        x[own] = totals.sum() - x[own]

    x, totals = np.arange(16 * 9 * 4).reshape(16, 9, 4), np.zeros((2, 3, 2), np.int64)
    expected = x.sum() - x
    normalise[(2, 3, 2), (8, 3, 2)](x, totals)
    assert np.array_equal(x, expected)


def test_threads_and_blocks_drop_out_one_by_one(place):
    @lw.kernel
    def relay(baton, out):
        i = gpu.global_id(0)
        for turn in range(i + 1):
            if turn == i:
                out[i] = baton[0]
                baton[0] += i
            gpu.grid_barrier()

    baton, out = np.zeros(1, np.int64), np.zeros(200, np.int64)
    relay.on(place)[5, 40](baton, out)
    assert out.tolist() == [sum(range(i)) for i in range(200)]


def test_what_ended_threads_wrote_is_seen(kernel):
    @kernel
    def gather(x, out):
        i = gpu.global_id(0)
        x[i] = i
        if i % 37 == 5 and gpu.block_id(0) % 2:
            gpu.grid_barrier()
            out[i] = x.sum()

    x, out, i = np.zeros(384, np.int64), np.zeros(384, np.int64), np.arange(384)
    gather[6, 64](x, out)
    assert np.array_equal(out, ((i % 37 == 5) & (i // 64 % 2 == 1)) * i.sum())


def test_failed_threads_do_not_hold_it_up(kernel):
    @kernel
    def fragile(x, bad):
        assert gpu.block_id(0) != bad and gpu.global_id(0) != bad, "unlucky"
        gpu.grid_barrier()
        x[gpu.global_id(0)] += 1

    with pytest.raises(lw.KernelError, match="unlucky"):
        fragile[4, 64](np.zeros(256), 2)
    x = np.zeros(256)
    fragile[4, 64](x, -1)
    assert (x == 1).all()


@pytest.mark.large
def test_the_largest_grid(place):
    kernel, threads = lw.kernel(rotate).on(place), 512
    most = kernel.max_grid(threads, np.arange(4), 1)
    large = min(80_000, places.device(place).shared_bytes - 1024)
    assert kernel.max_grid(threads, np.arange(4), 1, shared_bytes=large) < most
    for _ in range(4):
        x = np.arange(most * threads)
        kernel[most, threads](x, 1)
    assert np.array_equal(x, rotated(len(x), threads, 1))
    with pytest.raises(lw.LaunchError, match=rf"all {most + 1} blocks .* holds {most} of"):
        kernel[most + 1, threads](x, 1)


def test_over_refuses_it():
    with pytest.raises(lw.LaunchError, match="threads work together"):
        lw.kernel(rotate).over(8)(np.arange(8), 1)


def test_a_block_split_between_two_kinds_of_barrier_on_the_cpu():
    @lw.kernel
    def torn():
        if gpu.thread_id(0):
            gpu.barrier()
        else:
            gpu.grid_barrier()

    with pytest.raises(lw.KernelError, match="Deadlock"):
        torn[2, 2]()


def test_two_streams_at_once_and_a_graph(cuda):
    torch = pytest.importorskip("torch")
    launch, count = lw.kernel(rotate), 1000
    arrays = [torch.arange(count, device=cuda) for _ in range(3)]
    streams = [torch.cuda.Stream() for _ in range(2)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(4):
            launch[20, 64](arrays[2], 25)
    torch.cuda.synchronize()
    for _ in range(7):
        for array, stream in zip(arrays, streams, strict=False):
            launch[20, 64, stream](array, 100)
        graph.replay()
    lw.synchronize()
    for array in arrays:
        assert np.array_equal(array.cpu(), rotated(count, 64, 700))
