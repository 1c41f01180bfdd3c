import re

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu


def wait_for(flags, index):
    while gpu.atomic_load(flags, index) == 0:
        pass
    gpu.fence()


def signal(flags, index):
    gpu.fence()
    gpu.atomic_store(flags, index, 1)


def test_a_spin_lock(place):
    @lw.kernel
    def count(lock, total):
        while gpu.atomic_cas(lock, 0, 0, 1) != 0:
            pass
        gpu.fence()
        total[0] += 1
        gpu.fence()
        gpu.atomic_exchange(lock, 0, 0)

    lock, total = np.zeros(1, np.int32), np.zeros(1, np.int64)
    count.on(place)[20, 50](lock, total)
    count.on(place).over(77)(lock, total)
    assert total[0] == 1077


def count_under(lock):
    while gpu.atomic_cas(lock, 0, 0, 1) != 0:
        pass
    gpu.fence()
    lock[1] += 1
    gpu.fence()
    gpu.atomic_store(lock, 0, 0)


@lw.kernel
def vote_after_a_lock(lock, out):
    count_under(lock)
    out[gpu.thread_id(0)] = gpu.ballot(gpu.thread_id(0) % 2 == 0) % 256


@lw.kernel
def barrier_after_a_lock(lock, out):
    counts = gpu.shared(64, np.int64)
    count_under(lock)
    counts[gpu.thread_id(0)] = 0x55
    gpu.barrier()
    out[gpu.thread_id(0)] = counts[63 - gpu.thread_id(0)]


@pytest.mark.parametrize("kernel", [vote_after_a_lock, barrier_after_a_lock])
def test_a_warp_meets_after_a_lock(place, kernel):
    lock, out = np.zeros(2, np.int64), np.zeros(64, np.int64)
    kernel.on(place)[1, 64](lock, out)
    assert lock.tolist() == [0, 64] and (out == 0x55).all()


@pytest.mark.parametrize("target", ["sm_90a", "sm_120"])
@pytest.mark.parametrize("kernel", [vote_after_a_lock, barrier_after_a_lock])
def test_ptxas_opens_a_lock_before_the_warp_meets(kernel, target):
    code = lw.compile(kernel, *[lw.Array[lw.int64, 1]] * 2, target=target).disassembly
    after_the_fence = code.rpartition("MEMBAR")[2]
    assert re.search(r"WARPSYNC|EXCH|STG\S*STRONG", after_the_fence)[0] != "WARPSYNC"


def test_each_thread_waits_for_the_next(place):
    @lw.kernel
    def chain(flags, out):
        t = gpu.thread_id(0)
        if t + 1 < len(out):
            wait_for(flags, t + 1)
            out[t] = out[t + 1] + 1
        signal(flags, t)

    out = np.zeros(70, np.int32)
    chain.on(place)[1, 70](np.zeros(70, np.int32), out)
    assert np.array_equal(out, np.arange(70)[::-1])


@pytest.mark.large
def test_a_scan_across_blocks(place):
    @lw.kernel
    def scan(x, ticket, flags, totals):
        mine, t = gpu.shared(2, np.int64), gpu.thread_id(0)
        if t == 0:
            mine[0] = gpu.atomic_add(ticket, 0, 1)
        gpu.barrier()
        block = mine[0]
        running = gpu.block_cumsum(x[block, t])
        if t == gpu.block_dim(0) - 1:
            if block:
                wait_for(flags, block - 1)
            mine[1] = totals[block - 1] if block else 0
            totals[block] = mine[1] + running
            signal(flags, block)
        gpu.barrier()
        x[block, t] = mine[1] + running

    x = np.random.default_rng(9).integers(0, 99, (200, 48))
    expected = x.cumsum()
    scan.on(place)[200, 48](x, *(np.zeros(size, np.int64) for size in (1, 200, 200)))
    assert np.array_equal(x.ravel(), expected)


def test_each_block_waits_for_the_one_before(place):
    @lw.kernel
    def chain(flags, out):
        block = gpu.block_id(0)
        if block:
            wait_for(flags, block - 1)
            out[block] = out[block - 1] + 1
        signal(flags, block)

    out = np.zeros(100, np.int32)
    chain.on(place)[100, 1](np.zeros(100, np.int32), out)
    assert np.array_equal(out, np.arange(100))


def test_a_few_blocks_all_wait_for_each_other(place):
    @lw.kernel
    def meet(arrived, values, out):
        i = gpu.global_id(0)
        values[i] = i
        gpu.fence()
        gpu.barrier()
        if gpu.thread_id(0) == 0:
            gpu.atomic_add(arrived, 0, 1)
            while gpu.atomic_load(arrived, 0) < gpu.grid_dim(0):
                pass
            gpu.fence()
        gpu.barrier()
        out[i] = values[-1 - i]

    values, out = np.zeros((2, 12 * 40), np.int32)
    meet.on(place)[12, 40](np.zeros(1, np.int32), values, out)
    assert np.array_equal(out, np.arange(12 * 40)[::-1])


@pytest.mark.parametrize("scope", ["device", "system"])
def test_the_last_block_sees_what_was_fenced(place, scope):
    @lw.kernel
    def total(partial, done, out):
        partial[gpu.block_id(0)] = gpu.block_id(0)
        gpu.fence(scope)
        if gpu.atomic_add(done, 0, 1) == gpu.grid_dim(0) - 1:
            gpu.fence(scope)
            out[0] = partial.sum()

    out = np.zeros(1, np.int64)
    total.on(place)[3000, 1](np.zeros(3000, np.int64), np.zeros(1, np.int32), out)
    assert out[0] == sum(range(3000))


def test_a_fault_ends_the_wait_for_the_failed_thread(place):
    @lw.kernel
    def stranded(flags, x):
        if gpu.global_id(0) == 5:
            x[9] = 1
            signal(flags, 0)
        wait_for(flags, 0)

    with pytest.raises(lw.KernelError, match="index 9 is out of bounds"):
        stranded.on(place)[3, 64](np.zeros(1, np.int32), np.zeros(2))
