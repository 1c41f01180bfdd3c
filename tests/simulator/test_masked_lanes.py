"""Warps with one program counter, and AMD's barrier for shared memory.

Each kernel here is right in the language. Run as written it is reported, as it would fail on the
chip. With its lanes taking turns, as the compiler makes them, it gives the right result.
"""

import numpy as np
import pytest

import lanewise as lw
from lanewise import amdgpu, gpu
from lanewise.backends.gpu import passes

pytestmark = pytest.mark.usefixtures("impatient")


@pytest.fixture(params=["gfx942", "gfx1100"])
def chip(request):
    return f"sim:{request.param}"


@pytest.fixture
def as_written(chip, monkeypatch):
    """Launches one block of a function, without the pass that makes lanes take turns."""

    def launch(function, threads, *arguments):
        with monkeypatch.context() as patch:
            patch.setattr(passes, "lanes_must_part", lambda _: False)
            lw.kernel(function).on(chip)[1, threads](*arguments)

    return launch


def locks(out):
    while gpu.atomic_cas(out, 1, 0, 1) != 0:
        pass
    gpu.fence()
    out[0] += 1
    gpu.fence()
    gpu.atomic_store(out, 1, 0)


def works_before_its_break(out):
    while True:
        if gpu.atomic_cas(out, 1, 0, 1) == 0:
            gpu.fence()
            out[0] += 1
            gpu.fence()
            gpu.atomic_store(out, 1, 0)
            break


@pytest.mark.parametrize("function", [locks, works_before_its_break])
def test_a_lock_that_a_lane_of_the_same_warp_holds(chip, as_written, reported, function):
    spinning = "Deadlock", "warp 0 (threads 1-19) waits in a loop", "while "
    masked = "warp 0 (thread 0) waits masked off", "gpu.fence()", "one program counter"
    reported(as_written, (function, 20, np.zeros(2, np.int32)), *spinning, *masked)
    lw.kernel(function).on(chip)[1, 20](out := np.zeros(2, np.int32))
    assert out.tolist() == [20, 0]


def hands_over(out, sender):
    if gpu.thread_id(0) == 0:
        while gpu.atomic_load(out, 1) == 0:
            pass
        out[0] = gpu.atomic_load(out, 1)
    elif gpu.thread_id(0) == sender:
        gpu.atomic_store(out, 1, sender)


def test_a_lane_can_wait_only_for_another_warp(chip, as_written, reported):
    lanes, out = lw.target(chip[4:]).warp_size, np.zeros((3, 2), np.int32)
    reported(as_written, (hands_over, 128, out[0], lanes - 1), "Deadlock", "masked off", "sender")
    as_written(hands_over, 128, out[1], lanes)
    lw.kernel(hands_over).on(chip)[1, 128](out[2], lanes - 1)
    assert out[1:, 0].tolist() == [lanes, lanes - 1]


def test_lanes_that_come_to_one_barrier_on_different_trips(chip, as_written, reported):
    def staggered(out):
        for trip in range(len(out) // 64):
            if gpu.thread_id(0) % 2 == trip:
                gpu.barrier()
                out[gpu.thread_id(0)] = trip

    out = np.zeros(128, np.int32)
    texts = "Divergent barrier: thread 1 of block 0", "gpu.barrier()", "counts warps"
    reported(as_written, (staggered, 128, out), *texts)
    lw.kernel(staggered).on(chip)[1, 128](out)
    assert np.array_equal(out, np.arange(128) % 2)


def test_a_masked_lane_that_goes_round_a_barrier(as_written, reported):
    def skip(out):
        if gpu.thread_id(0) % 2:
            gpu.barrier()
        out[gpu.thread_id(0)] = 1

    texts = "Divergent barrier: thread 0 of block 0 skips", "gpu.barrier()", "] = 1"
    reported(as_written, (skip, 128, np.zeros(128)), *texts)


def test_a_store_on_the_way_out_of_a_loop_with_a_barrier(chip, as_written, reported):
    def retire(out):
        t, staged = gpu.thread_id(0), gpu.shared(64, np.int32)
        for trip in range(len(out)):
            if t == trip:
                staged[t] = 7 * t
                return
            gpu.barrier()
            if t == 63:
                out[trip] = staged[trip]

    out = np.zeros(5, np.int32)
    reported(as_written, (retire, 64, out), "uninitialised", "= staged[trip]")
    lw.kernel(retire).on(chip)[1, 64](out)
    assert np.array_equal(out, 7 * np.arange(5))


def test_a_store_just_before_a_return(chip, as_written, reported):
    def leave_early(out):
        t, staged = gpu.thread_id(0), gpu.shared(64, np.int32)
        if t % 2:
            staged[t] = t
            return
        gpu.barrier()
        out[t // 2] = staged[t + 1]

    out = np.zeros(32, np.int32)
    reported(as_written, (leave_early, 64, out), "Data race", "= staged[t + 1]", "staged[t] = t")
    lw.kernel(leave_early).on(chip)[1, 64](out)
    assert np.array_equal(out, np.arange(1, 64, 2))


def test_a_long_loop_that_takes_turns_is_no_deadlock(chip):
    @lw.kernel
    def count(out, trips):
        done = 0
        while done < trips + gpu.lane_id() % 2:
            done += gpu.warp_max(1)
        gpu.atomic_store(out, gpu.lane_id(), done)
        while gpu.atomic_load(out, 1 - gpu.lane_id()) == 0:
            pass

    count.on(chip)[1, 2](out := np.zeros(2, np.int32), 300)
    assert out.tolist() == [300, 301]


def test_a_matrix_instruction_in_part_of_a_warp(chip, reported):
    @lw.kernel
    def part(x, out):
        a, b = gpu.load_fragment("a", x, shape=(16, 16)), gpu.load_fragment("b", x, shape=(16, 16))
        if gpu.lane_id() < 16:
            gpu.store_fragment(out, (0, 0), gpu.mma(a, b))

    arguments = np.ones((16, 16), np.float16), np.zeros((16, 16), np.float32)
    reported(part.on(chip)[1, 64], arguments, "divergent warp: only 16 of", "gpu.mma(a, b)")


def fenced_lds_barrier():
    gpu.fence("block")
    amdgpu.lds_barrier()
    gpu.fence("block")


def half_fenced_lds_barrier():
    amdgpu.lds_barrier()
    gpu.fence("block")


def reverse(x, out, barrier: lw.Const, through_shared: lw.Const[bool]):
    t, staged = gpu.thread_id(0), gpu.shared(128, np.int64) if through_shared else x
    staged[t] = t
    barrier()
    out[t] = staged[127 - t]


@pytest.mark.parametrize(
    ("barrier", "through_shared"),
    [(amdgpu.lds_barrier, True), (gpu.barrier, False), (fenced_lds_barrier, False)],
)
def test_what_orders_each_memory(chip, barrier, through_shared):
    x, out = np.zeros((2, 128), np.int64)
    lw.kernel(reverse).on(chip)[1, 128](x, out, barrier, through_shared)
    assert np.array_equal(out, np.arange(128)[::-1])


@pytest.mark.parametrize("barrier", [amdgpu.lds_barrier, half_fenced_lds_barrier])
def test_the_lds_barrier_does_not_order_global_memory(chip, reported, barrier):
    texts = "race on global", "= staged[127 - t]", "staged[t] = t", "orders only shared memory"
    arguments = *np.zeros((2, 128), np.int64), barrier, False
    reported(lw.kernel(reverse).on(chip)[1, 128], arguments, *texts)
