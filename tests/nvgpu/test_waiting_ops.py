"""mbarriers, named barriers, clusters, registers and dependent launches, and faults among them."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu, nvgpu


def test_mbarrier_phases(hopper):
    @lw.kernel
    def relay(out, seen):
        i, baton, turns = (
            gpu.thread_id(0),
            gpu.shared(32, lw.int32),
            nvgpu.mbarriers(2, arrivals=32),
        )
        side, lane = i // 32, i % 32
        seen[i] = turns[0].test(0), turns[0].test(-1)
        gpu.barrier()
        for lap in range(3):
            turns[side].wait(lap - 1 + side)
            baton[lane] = (2 * baton[lane] + side) if lap + side else lane
            out[lap, i] = baton[lane]
            turns[1 - side].arrive()

    out, seen = np.zeros((3, 64), np.int32), np.zeros((64, 2), bool)
    relay.on(hopper)[1, 64](out, seen)
    expected = [np.arange(32)]
    for turn in range(1, 6):
        expected.append(2 * expected[-1] + turn % 2)
    assert (out.reshape(6, 32) == expected).all()
    assert (seen == [False, True]).all()


def test_named_barriers(hopper):
    @lw.kernel
    def hand_over(out):
        i, staged = gpu.thread_id(0), gpu.shared(64, lw.int32)
        pair, writes = gpu.warp_id() // 2, gpu.warp_id() % 2 == 0
        if writes:
            staged[32 * pair + gpu.lane_id()] = i
            nvgpu.named_barrier(1 + pair, 64, wait=False)
        else:
            nvgpu.named_barrier(1 + pair, 64)
            out[pair, gpu.lane_id()] = staged[32 * pair + 31 - gpu.lane_id()]

    out = np.zeros((2, 32), np.int32)
    hand_over.on(hopper)[1, 128](out)
    assert (out == np.arange(31, -1, -1) + np.array([[0], [64]])).all()


def test_distributed_shared_memory(hopper):
    @lw.kernel(cluster=4)
    def rotate(out, totals):
        i, rank = gpu.thread_id(0), nvgpu.cluster_rank()
        own, count, inbox = (
            gpu.shared(32, lw.int32),
            gpu.shared(1, lw.int32),
            gpu.shared(32, lw.int32),
        )
        own[i] = gpu.global_id(0)
        if i == 0:
            count[0] = 0
        nvgpu.cluster_arrive()
        nvgpu.cluster_wait()
        following = (rank + 1) % nvgpu.cluster_size()
        nvgpu.remote(inbox, following)[i] = nvgpu.remote(own, following)[i] + 1000 * rank
        gpu.atomic_add(nvgpu.remote(count, 0), 0, 1 + nvgpu.cluster_id(0))
        nvgpu.cluster_barrier()
        out[gpu.block_id(0), i], totals[gpu.global_id(0)] = inbox[i], count[0]

    out, totals = np.zeros((8, 32), np.int32), np.zeros(256, np.int32)
    rotate.on(hopper)[8, 32](out, totals)
    assert (out == np.arange(256).reshape(8, 32) + 1000 * ((np.arange(8) - 1) % 4)[:, None]).all()
    assert totals[::32].tolist() == [128, 0, 0, 0, 256, 0, 0, 0]


def test_arriving_at_another_blocks_mbarrier(hopper):
    @lw.kernel(cluster=2)
    def greet(out):
        greeted = nvgpu.mbarriers(1, arrivals=32)[0]
        greeted.arrive(rank=1 - nvgpu.cluster_rank())
        greeted.wait(0)
        out[gpu.global_id(0)] = 1
        nvgpu.cluster_barrier()

    out = np.zeros(64, np.int32)
    greet.on(hopper)[2, 32](out)
    assert out.all()


def test_elect_picks_one_of_the_lanes_that_reach_it(hopper):
    @lw.kernel
    def choose(out):
        if gpu.lane_id() % 8 > 2:
            out[gpu.thread_id(0)] = nvgpu.elect()

    out = np.zeros(64, np.int32)
    choose.on(hopper)[1, 64](out)
    assert out.reshape(2, 32).sum(1).tolist() == [1, 1]


@lw.kernel(block=384)
def trade_registers(out):
    if nvgpu.warpgroup_id() == 0:
        nvgpu.setmaxnreg(40)
        out[gpu.thread_id(0)] = -1
    else:
        nvgpu.setmaxnreg(232)
        out[gpu.thread_id(0)] = nvgpu.warpgroup_id()


def test_setmaxnreg(hopper):
    out = np.zeros(384, np.int32)
    trade_registers.on(hopper)[1, 384](out)
    assert (out.reshape(3, 128) == [[-1], [1], [2]]).all()


def test_setmaxnreg_reaches_the_machine_code():
    assert (
        "USETMAXREG"
        in lw.compile(trade_registers, lw.Array[lw.int32, 1], target="sm_90a").disassembly
    )


def test_dependent_launches(hopper):
    @lw.kernel(dependent=True)
    def double(x):
        nvgpu.launch_dependents()
        nvgpu.wait_for_previous()
        x[gpu.global_id(0)] *= 2

    x = np.arange(1024) if hopper != "cuda" else pytest.importorskip("torch").arange(1024).cuda()
    for _ in range(8):
        double.on(hopper)[8, 128](x)
    assert x.tolist() == [256 * n for n in range(1024)]


@lw.kernel
def meet(x, index, out):
    i, met = gpu.thread_id(0), nvgpu.mbarriers(1, arrivals=64)[0]
    assert index[i] != 99, "unlucky"
    x[index[i]] += 1
    nvgpu.named_barrier(1, 64)
    met.arrive()
    met.wait(0)
    out[i] = 1


@pytest.mark.parametrize(("bad", "message"), [(64, r"index 64 .* shape \(64,\)"), (99, "unlucky")])
def test_a_failing_warp_holds_nobody_up(hopper, bad, message):
    whole, index, out = np.zeros(128, np.int32), np.arange(64), np.zeros(64, np.int32)
    index[32:] = bad
    with pytest.raises(lw.KernelError, match=message):
        meet.on(hopper)[1, 64](whole[:64], index, out)
    assert not whole[32:].any() and whole[:32].max() <= 1
    meet.on(hopper)[1, 64](whole[64:], np.arange(64), out)
    assert out.all()
