"""Each race is reported with the lines of both its sides, and its remedy ends the report."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu, nvgpu


def nothing():
    pass


def swap(out, partner, between: lw.Const):
    t, staged = gpu.thread_id(0), gpu.shared(128, np.int32)
    staged[t] = t
    between()
    out[t] = staged[t ^ partner]


@pytest.mark.parametrize(
    ("partner", "too_weak", "enough"),
    [(1, nothing, gpu.sync_warp), (64, gpu.sync_warp, gpu.barrier), (64, gpu.fence, gpu.barrier)],
    ids=["within a warp", "between warps", "a fence is no barrier"],
)
def test_a_shared_read_after_a_write(portable, reported, partner, too_weak, enough):
    launch, out = portable(swap)[1, 128], np.zeros(128, np.int32)
    reported(
        launch,
        (out, partner, too_weak),
        f"Data race on shared memory: thread 0 of block 0 reads byte {4 * partner} of the shared",
        "out[t] = staged[t ^ partner]",
        f"write by thread {partner} of block 0",
        "staged[t] = t",
    )
    launch(out, partner, enough)
    assert np.array_equal(out, np.arange(128) ^ partner)


def test_sync_warp_orders_as_many_lanes_as_a_warp_has(portable, each_kind, reported):
    launch, out = portable(swap)[1, 128], np.zeros(128, np.int32)
    if each_kind.warp_size == 32:
        reported(launch, (out, 32, gpu.sync_warp), "race on shared")
    else:
        launch(out, 32, gpu.sync_warp)
        assert np.array_equal(out, np.arange(128) ^ 32)


def test_sync_warp_orders_only_the_lanes_that_reach_it(portable, each_kind, reported):
    @portable
    def in_halves(out, partner):
        t, staged = gpu.thread_id(0), gpu.shared(128, np.int32)
        staged[t] = t
        if t % 2:
            gpu.sync_warp()
            out[t] = staged[t ^ partner]

    out, far = np.zeros(128, np.int32), each_kind.warp_size // 2
    reported(in_halves[1, 128], (out, 1), "race on shared")
    in_halves[1, 128](out, far)
    assert np.array_equal(out[1::2], np.arange(1, 128, 2) ^ far)


def test_a_shared_write_after_a_read_of_the_trip_before(portable, reported):
    @portable
    def rotate(out, between: lw.Const):
        t, staged = gpu.thread_id(0), gpu.shared(64, np.int32)
        for trip in range(3):
            staged[t] = t + trip
            gpu.barrier()
            out[t] += staged[63 - t]
            between()

    out = np.zeros(64, np.int32)
    sides = "staged[t] = t + trip", "read by thread 63", "out[t] += staged[63 - t]"
    reported(rotate[1, 64], (out.copy(), nothing), "race on shared", *sides)
    rotate[1, 64](out, gpu.barrier)
    assert np.array_equal(out, 3 * np.arange(64)[::-1] + 3)


def test_two_writes_that_overlap_in_part(portable, reported):
    @portable
    def overlap():
        words, small = gpu.dynamic_shared(np.int32), gpu.dynamic_shared(np.int8)
        if gpu.thread_id(0) == 0:
            words[1] = 5
        if gpu.thread_id(0) == 40:
            small[7] = 6

    sides = "thread 40 of block 0 writes byte 7", "small[7] = 6", "thread 0", "words[1] = 5"
    reported(overlap[1, 64, None, 16], (), "race on shared", *sides)


def test_threads_may_write_neighbouring_bytes_or_the_same_value(portable):
    @portable
    def mark(marks, found):
        marks[gpu.global_id(0)] = 7
        found[0] = 1

    marks, found = np.zeros(150, np.uint8), np.zeros(1, np.int32)
    mark[3, 50](marks, found)
    assert (marks == 7).all() and found[0] == 1


def test_the_writes_of_one_statement(portable, reported):
    @portable
    def halve(out):
        out[gpu.global_id(0) // 2] = gpu.global_id(0)

    sides = "thread 0 of block 0 writes byte 0 of `out`", "thread 1 of block 0", "// 2] ="
    reported(halve[1, 32], (np.zeros(16),), "race on global", *sides)


@pytest.mark.parametrize("blocks", [2, 300], ids=["neighbours", "never resident together"])
def test_a_barrier_does_not_order_blocks(portable, reported, blocks):
    @portable
    def hand_over(x, out):
        if gpu.global_id(0) == 0:
            x[0] = 1
        gpu.barrier()
        if gpu.global_id(0) == gpu.global_size(0) - 1:
            out[0] = x[0]

    sides = f"block {blocks - 1} reads", "out[0] = x[0]", "thread 0 of block 0", "x[0] = 1"
    reported(hand_over[blocks, 256], (np.zeros(1), np.zeros(1)), "race on global", *sides)


def test_arguments_that_overlap(simulated, reported):
    @simulated
    def copy(source, to):
        to[gpu.global_id(0)] = source[gpu.global_id(0)]

    x = np.arange(65)
    reported(copy[1, 64], (x[1:], x[:-1]), "race on global", "writes", "read by")


def test_a_plain_read_among_atomics(portable, reported):
    @portable
    def count(total, out):
        gpu.atomic_add(total, 0, 1)
        out[gpu.global_id(0)] = total[0]

    arguments = np.zeros(1, np.int32), np.zeros(64, np.int32)
    reported(count[2, 32], arguments, "race on global", "= total[0]", "gpu.atomic_add(total, 0, 1)")


def block_fence():
    gpu.fence("block")


def send(data, flag, release: lw.Const, acquire: lw.Const):
    if gpu.block_id(0) == 1:
        data[0] = 42
        release()
        gpu.atomic_store(flag, 0, 1)
    else:
        while gpu.atomic_load(flag, 0) == 0:
            pass
        acquire()
        data[1] = data[0]


@pytest.mark.parametrize(
    "fences",
    [(nothing, gpu.fence), (gpu.fence, nothing), (block_fence, block_fence)],
    ids=["no release", "no acquire", "too narrow a scope"],
)
def test_a_flag_needs_a_fence_on_each_side(portable, reported, fences):
    launch, (data, flag) = portable(send)[2, 1], np.zeros((2, 2), np.int32)
    sides = "data[1] = data[0]", "data[0] = 42"
    reported(launch, (data.copy(), flag.copy(), *fences), "race on global", *sides)
    launch(data, flag, gpu.fence, gpu.fence)
    assert data[1] == 42


def test_a_missing_proxy_fence(simulated, reported):
    @simulated
    def store(out, early: lw.Const, late: lw.Const):
        t, tile = gpu.thread_id(0), gpu.shared(64, np.float32)
        early()
        tile[t] = t
        late()
        gpu.barrier()
        if t == 0:
            nvgpu.tma_store(out, (0,), tile)
            nvgpu.tma_commit()
            nvgpu.tma_wait()

    out = np.zeros(64, np.float32)
    texts = "proxy fence missing", "nvgpu.tma_store(out, (0,), tile)", "tile[t] = t"
    reported(store[1, 64], (out, nothing, nothing), *texts)
    reported(store[1, 64], (out, nvgpu.proxy_fence, nothing), *texts)
    store[1, 64](out, nothing, nvgpu.proxy_fence)
    assert np.array_equal(out, np.arange(64))


def wait_then_barrier():
    nvgpu.cp_async_wait()
    gpu.barrier()


def barrier_then_wait():
    gpu.barrier()
    nvgpu.cp_async_wait()


def one_group_left():
    nvgpu.cp_async_wait(pending=1)
    gpu.barrier()


@pytest.mark.parametrize("wrong", [gpu.barrier, barrier_then_wait, one_group_left])
def test_a_missing_cp_async_wait(simulated, reported, wrong):
    @simulated
    def reverse(x, out, wait: lw.Const):
        t, staged = gpu.thread_id(0), gpu.shared((64, 1), np.float32)
        nvgpu.cp_async(staged[t], x[t:])
        nvgpu.cp_async_commit()
        wait()
        out[t] = staged[63 - t, 0]

    x, out = np.arange(64, dtype=np.float32), np.zeros(64, np.float32)
    sides = "= staged[63 - t, 0]", "nvgpu.cp_async(staged[t], x[t:])", "Wait for it to complete"
    reported(reverse[1, 64], (x, out, wrong), "race on shared", *sides)
    reverse[1, 64](x, out, wait_then_barrier)
    assert np.array_equal(out, x[::-1])


def test_a_slot_released_before_it_is_read(simulated, reported):
    @simulated
    def add_rows(x, out, early: lw.Const[bool]):
        t = gpu.thread_id(0)
        ring = gpu.ring(gpu.shared((2, 1, 32), np.float32), producers=1, consumers=32)
        for step in range(len(x)):
            if t == 32:
                slot = ring.acquire(step)
                ring.load(step, slot, x, (step, 0))
                ring.commit(step)
            elif t < 32:
                slot = ring.wait(step)
                if early:
                    ring.release(step)
                out[t] += slot[0, t]
                if not early:
                    ring.release(step)

    x, out = np.arange(5 * 32, dtype=np.float32).reshape(5, 32), np.zeros(32, np.float32)
    sides = "ring.load(step, slot, x, (step, 0))", "out[t] += slot[0, t]"
    reported(add_rows[1, 64], (x, out.copy(), True), "race on shared", *sides)
    add_rows[1, 64](x, out, False)
    assert np.array_equal(out, x.sum(axis=0))


@pytest.mark.parametrize("forgotten", [0, 1, 2])
def test_a_writer_must_wait_for_every_warp_that_reads(simulated, reported, forgotten):
    @simulated
    def reuse(out, forgotten, arrivals: lw.Const[int]):
        t, cell = gpu.thread_id(0), gpu.shared(1, np.int32)
        if t == 96:
            cell[0] = 1
        done = nvgpu.mbarriers(1, arrivals)[0]
        gpu.barrier()
        if t < 96:
            out[t] = cell[0]
            if gpu.warp_id() != forgotten:
                done.arrive()
        else:
            done.wait(0)
            cell[0] = 2

    out = np.zeros(96, np.int32)
    reported(reuse[1, 97], (out, forgotten, 64), "race on shared", "cell[0] = 2", "= cell[0]")
    reuse[1, 97](out, -1, 96)
    assert (out == 1).all()
