"""Lanes that share a program counter take turns where they must, and only there."""

import numpy as np
import pytest
import test_warps

import lanewise as lw
from lanewise import gpu
from lanewise.backends.gpu import passes
from tests.fuzz.random_divergence import Program
from tests.tiles import amd_isa

CHIPS = ["gfx942", "gfx1100"]


def takes_turns(function, *arguments, target="gfx942"):
    final = lw.compile(function, *arguments, target=target).program.module
    return any("uncut" in op.attributes for op in final.walk())


def locked_inside_the_loop(lock, total):
    while True:
        if gpu.atomic_cas(lock, 0, 0, 1) == 0:
            gpu.fence()
            total[0] += 1
            gpu.fence()
            gpu.atomic_store(lock, 0, 0)
            break


def stores_and_returns(x, out):
    t = gpu.thread_id(0)
    if t % 2:
        x[t] = t
        return
    gpu.barrier()
    out[t] = x[t + 1]


def leaves_a_loop_of_barriers(x, out):
    for _ in range(gpu.thread_id(0) % 3):
        gpu.barrier()


def returns_and_sums(x, out):
    t = gpu.thread_id(0)
    if t >= len(x):
        return
    for _ in range(len(out)):
        x[t] = gpu.block_sum(x[x[t]])
        gpu.atomic_max(out.view(np.float32), 0, x[t])
        gpu.grid_barrier()
    if t == 0:
        out[0] = 2
        return
    out[t] = 1


def test_only_kernels_that_need_it_are_cut_into_steps():
    arguments = np.zeros(64, np.int32), np.zeros(64, np.int32)
    for function in (locked_inside_the_loop, stores_and_returns, leaves_a_loop_of_barriers):
        assert takes_turns(function, *arguments)
        assert not takes_turns(function, *arguments, target="sm_90a")
    assert not takes_turns(returns_and_sums, *arguments)


def test_a_lock_that_is_released_inside_its_loop(place):
    total = np.zeros(1, np.int32)
    lw.kernel(locked_inside_the_loop).on(place)[2, 70](np.zeros(1, np.int32), total)
    assert total[0] == 140


@pytest.mark.parametrize("chip", CHIPS)
def test_llvm_keeps_the_critical_section_in_the_loop_only_with_steps(chip, monkeypatch):
    def goes_on_to_the_next_attempt():
        arguments = np.zeros(1, np.int32), np.zeros(1, np.int32)
        text = lw.compile(locked_inside_the_loop, *arguments, target=chip).asm
        blocks, following = amd_isa._blocks(text)
        texts = list(map(" ".join, blocks))
        critical = next(k for k, each in enumerate(texts) if "global_store" in each)
        return any("cmpswap" in texts[k] for k in amd_isa._reached(critical, following))

    assert goes_on_to_the_next_attempt()
    monkeypatch.setattr(passes, "lanes_must_part", lambda module: False)
    assert not goes_on_to_the_next_attempt()


def test_lanes_meet_again_after_a_lock(place, warp):
    @lw.kernel
    def tickets(lock, count, out):
        t = gpu.thread_id(0)
        if t % 7 == 3:
            return
        for trip in range(2):
            while gpu.atomic_cas(lock, 0, 0, 1) != 0:
                pass
            gpu.fence()
            count[0] += 1
            gpu.fence()
            gpu.atomic_store(lock, 0, 0)
            out[trip, t] = gpu.warp_sum(t) if t % 2 else -gpu.warp_sum(1)
        gpu.barrier()
        out[2, t] = count[0]

    t, out = np.arange(90), np.zeros((3, 90), np.int64)
    tickets.on(place)[1, 90](*np.zeros((2, 1), np.int32), out)
    stays = t % 7 != 3
    alike = stays & (t[:, None] // warp == t // warp) & (t[:, None] % 2 == t % 2)
    sums = np.where(t % 2, alike @ t, -alike.sum(1))
    assert np.array_equal(out, stays * np.array([sums, sums, np.full(90, 2 * stays.sum())]))


def test_both_kinds_of_barrier_with_recursion_and_a_local_array(place):
    def halvings(n, weight):
        return 0 if n < 2 else weight + halvings(n // 2, weight)

    @lw.kernel
    def mixed(x, out):
        i, kept = gpu.global_id(0), gpu.local(3, np.int64)
        if i % 3 == 0:
            x[i] = -1
            return
        for k in range(3):
            kept[k] = halvings(i, k)
        gpu.barrier()
        x[i] = kept[i % 3]
        gpu.grid_barrier()
        out[i] = x[-1 - i]

    x, out = np.zeros((2, 150), np.int64)
    mixed.on(place)[2, 75](x, out)
    expected = np.array([(i.bit_length() - 1) * (i % 3) if i % 3 else -1 for i in range(150)])
    assert np.array_equal(out, expected[::-1] * (np.arange(150) % 3 != 0))


@pytest.mark.parametrize("chip", CHIPS)
def test_steps_keep_the_meaning_of_warp_operations(chip, monkeypatch):
    monkeypatch.setattr(passes, "lanes_must_part", lambda module: True)

    def kernel(function):
        return lw.kernel(function).on(f"sim:{chip}")

    test_warps.test_lanes_part_and_meet_again(kernel)
    for seed in range(CHIPS.index(chip), 12, 2):
        Program(seed).check(f"sim:{chip}")
