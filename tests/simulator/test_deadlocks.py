"""A launch that cannot end says what each warp waits for."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu, nvgpu


@pytest.mark.parametrize(("atomic", "line"), [(False, "] = 1"), (True, "gpu.atomic_add")])
def test_a_barrier_that_some_threads_skip(portable, reported, atomic, line):
    @portable
    def skip(out, atomic):
        if gpu.thread_id(0) < 16:
            gpu.barrier()
        if atomic:
            gpu.atomic_add(out, 0, 1)
        else:
            out[gpu.thread_id(0)] = 1

    texts = "Divergent barrier: thread 16 of block 0 skips", "gpu.barrier()", line
    reported(skip[1, 64], (np.zeros(64), atomic), *texts)


def test_warps_at_different_barriers(portable, reported):
    @portable
    def split(out):
        if gpu.thread_id(0) < 64:
            gpu.barrier()  # The first.
            out[0] = 1
        else:
            out[1] = 1
            gpu.barrier()  # The second.

    first, second = "(threads 0-63) wait", "(threads 64-191) wait at a barrier"
    texts = "Divergent barrier", first, "The first.", second, "The second."
    reported(split[1, 192], (np.zeros(2),), *texts)


def test_threads_that_have_returned_do_not_hold_up_a_barrier(portable):
    @portable
    def reverse(x):
        t = gpu.thread_id(0)
        if t >= len(x):
            return
        value = x[-1 - t]
        gpu.barrier()
        x[t] = value

    x = np.arange(40)
    reverse[1, 96](x)
    assert np.array_equal(x, np.arange(40)[::-1])


def test_a_matrix_instruction_in_half_a_warp(simulated, reported):
    @simulated
    def half(x):
        a, b = gpu.load_fragment("a", x, shape=(16, 16)), gpu.load_fragment("b", x, shape=(16, 8))
        if gpu.lane_id() < 16:
            gpu.store_fragment(x, (0, 0), nvgpu.mma(a, b))

    reported(half[1, 32], (np.ones((16, 16), np.float16),), "divergent warp", "nvgpu.mma(a, b)")


def test_an_mbarrier_that_lacks_an_arrival(simulated, reported):
    @simulated
    def meet():
        barrier = nvgpu.mbarriers(1, 65)[0]
        barrier.arrive()
        barrier.wait(0)

    who = "Deadlock", "warps 0-1 (threads 0-63) wait for phase 0"
    rest = "lacks 1 of its 65 arrivals", "barrier.wait(0)", "2 more blocks"
    reported(meet[3, 64], (), *who, *rest)


def test_an_mbarrier_that_expects_too_many_bytes(simulated, reported):
    @simulated
    def fetch(x):
        tile, barrier = gpu.shared(64, np.float32), nvgpu.mbarriers(1)[0]
        barrier.arrive(expect=tile.nbytes + 16)
        nvgpu.tma_load(tile, x, (0,), barrier)
        barrier.wait(0)

    reported(fetch[1, 1], (np.zeros(64, np.float32),), "Deadlock", "and 16 bytes", "wait(0)")


def test_warps_at_different_named_barriers(simulated, reported):
    @simulated
    def meet():
        nvgpu.named_barrier(1 + gpu.warp_id(), 64)

    first = "warp 0 (threads 0-31) waits at named barrier 1, which has 32 of 64 threads"
    reported(meet[1, 64], (), "Deadlock", first, "warp 1 (threads 32-63) waits at named barrier 2")


def polls(flags):
    while gpu.atomic_load(flags, 0) == 0:
        pass


def counts_its_polls(flags):
    trips = 0
    while gpu.atomic_load(flags, 0) == 0:
        trips += 1
    flags[1] = trips


def never_unlocks(flags):
    while gpu.atomic_cas(flags, 0, 0, 1) != 0:
        pass


def reads_plainly(flags):
    while flags[0] == 0:
        pass


def polls_between_barriers(flags):
    while gpu.atomic_load(flags, 0) == 0:
        gpu.barrier()


def polls_in_turn(flags):
    trips = 0
    while gpu.atomic_load(flags, trips % 2) == 0:
        trips += 1


def retries_within(flags):
    while gpu.atomic_load(flags, 0) == 0:
        tries = 0
        while tries < 3 and gpu.atomic_load(flags, 1) == 0:
            tries += 1


SPINS = [
    polls,
    counts_its_polls,
    never_unlocks,
    reads_plainly,
    polls_between_barriers,
    polls_in_turn,
    retries_within,
]


@pytest.mark.parametrize("spin", SPINS)
def test_a_spin_wait_that_nothing_ends(simulated, reported, spin):
    texts = "Deadlock", "in a loop, for a change that no thread makes", "while "
    reported(simulated(spin)[1, 64], (np.zeros(2, np.int32),), *texts)


@pytest.mark.usefixtures("impatient")
@pytest.mark.parametrize("spin", SPINS)
def test_a_spin_wait_that_nothing_ends_in_lockstep(reported, spin):
    texts = "Deadlock", "in a loop, for a change that no thread makes", "while "
    reported(lw.kernel(spin).on("sim:gfx942")[1, 128], (np.zeros(2, np.int32),), *texts)


@pytest.mark.usefixtures("impatient")
def test_a_spin_wait_for_a_thread_that_is_held_at_a_barrier(portable, each_kind, reported):
    @portable
    def crossed(flags):
        if gpu.warp_id() == 0:
            polls(flags)
        gpu.barrier()
        gpu.atomic_store(flags, 0, 1)

    lanes = each_kind.warp_size
    first = f"warp 0 (threads 0-{lanes - 1}) waits in a loop", "while gpu.atomic_load"
    second = f"warp 1 (threads {lanes}-{2 * lanes - 1}) waits at a barrier", "gpu.barrier()"
    reported(crossed[1, 2 * lanes], (np.zeros(1, np.int32),), "Deadlock", *first, *second)


def test_a_long_wait_is_no_deadlock():
    @lw.kernel
    def slow(flags, out):
        if gpu.warp_id() == 0:
            polls(flags)
        elif gpu.lane_id() == 0:
            while gpu.atomic_add(out, 0, 1) < 5000:
                pass
            gpu.atomic_store(flags, 0, 1)

    out = np.zeros(1, np.int32)
    slow.on("sim:sm_80")[1, 64](np.zeros(1, np.int32), out)
    assert out[0] == 5001


def test_a_loop_that_will_raise_its_own_flag_is_no_deadlock(simulated):
    @simulated
    def work(stop, out):
        trips = 0
        while gpu.atomic_load(stop, 0) == 0:
            trips += 1
            if trips == 5000:
                gpu.atomic_store(stop, 0, 1)
        out[0] = trips

    stop, out = np.zeros((2, 1), np.int32)
    work[1, 1](stop, out)
    assert out[0] == 5000


def test_a_long_search_through_equal_values_is_no_deadlock(simulated):
    @simulated
    def find(x):
        i = 0
        while x[i] == 0:
            i += 1
        x[0] = i

    x = np.append(np.zeros(5000, np.int64), 1)
    find[1, 1](x)
    assert x[0] == 5000
