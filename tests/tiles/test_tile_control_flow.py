"""Tiles through loops, branches and helpers, and code that takes effect once in a block."""

import dataclasses

import numpy as np
import pytest
from tile_kit import check, numbers

import lanewise as lw
from lanewise import gpu, tile

SHAPE = (12, 12)


def swapping(a, b, n):
    for _ in range(n):
        a, b = b, a + b
    return a - b


def transposing(a, b, n):
    for _ in range(n):
        a, b = a.T, a[::-1]
    return a * 10 + b


def updating_from_other_places(a, b, n):
    row = a[:1]
    for _ in range(n):
        both = a + b
        row, a, b = row + 1, both - a.T + row, both - b[::-1]
    return a + b


def jumping(a, b, n):
    for k in range(n):
        if k == 1:
            continue
        a = a + b
        if a.max() > 9:
            b = b.T
            break
        b = b + 1
    else:
        a = -a
    return a + b


def returning_from_a_nest(a, b, n):
    for i in range(n):
        for j in range(i):
            a = a + b.sum(0)
            if i + j == 3:
                return a.T
    return a


def until_it_settles(a, b, n):
    while (a > n - 3).any():
        a, b = a - 1, b + a.max(1, keepdims=True)
    return a + b


def choosing(a, b, n):
    if n > 3:
        a = a.cumsum(1)
    elif n:
        a, b = b, tile.full(SHAPE, n, np.float32)
    return (a if a[0, 0] > b[1, 1] else b.T) + b


def beginning_as_a_number(a, b, n):
    total, largest = 0, -np.inf
    for k in range(n):
        total, largest = total + a * k, np.maximum(largest, b - k)
    return a + total + np.maximum(largest, 0)


def remembering_the_last_trip(a, b, n):
    for _ in range(n):
        before = a
        for _ in range(2):
            a = a + 1
        b = b + before * a
    return b


@dataclasses.dataclass(frozen=True)
class Running:
    total: object
    count: object

    def add(self, t):
        return Running(self.total + t, self.count + 1)


def in_a_record(a, b, n):
    state = Running(a, 0)
    for k in range(n):
        state = state.add(b) if k % 2 else state
    return state.total * state.count


FLOWS = [swapping, transposing, jumping, returning_from_a_nest, until_it_settles, choosing]
FLOWS += [beginning_as_a_number, remembering_the_last_trip, in_a_record, updating_from_other_places]


@pytest.mark.parametrize("flow", FLOWS)
def test_tiles_are_carried(place, flow):
    def kernel(x, out):
        n = gpu.block_id(0)
        a, b = tile.load(x[0], (0, 0), SHAPE), tile.load(x[1], (0, 0), SHAPE)
        tile.store(out[n], (0, 0), flow(a, b, n))

    check(place, kernel, 6, numbers((2, *SHAPE)), np.zeros((6, *SHAPE), np.float32), warps=2)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, lw.bfloat16, np.complex64])
def test_tiles_of_every_width_are_carried(place, dtype):
    def kernel(x, out, n):
        t = tile.load(x, 0, 256)
        for k in range(n):
            t = np.where(tile.arange(256) % 3 == k, tile.load(x, k + 1, 256), t)
        tile.store(out, 0, t)

    check(place, kernel, 1, numbers(256, dtype), np.zeros(256, dtype), 2)


@pytest.mark.parametrize("options", [{}, {"blocks": 2}], ids=str)
def test_a_block_may_return_early(place, options):
    def kernel(x, out):
        row = gpu.block_id(0)
        t = tile.load(x, (row, 0), (1, 200))
        if row == 1 or t.sum() < 0:
            return
        tile.store(out, (row, 0), t + gpu.grid_dim(0))

    check(place, kernel, 7, numbers((7, 200)), np.zeros((7, 200), np.float32), warps=4, **options)


def test_scalar_effects_happen_once_in_a_block(place, capsys):
    def kernel(counts, tickets):
        block = gpu.block_id(0)
        counts[1 + block] += 1
        ticket = gpu.atomic_add(counts, 0, 1)
        tile.store(tickets, (block, 0), tile.full((1, 128), ticket))
        print("block", block, tile.arange(128).sum())

    counts, tickets = np.zeros(4, np.int32), np.zeros((3, 128), np.int32)
    tile.kernel(kernel, warps=4).on(place)[3](counts, tickets)
    lw.synchronize()
    assert counts.tolist() == [3, 1, 1, 1]
    assert np.sort(tickets, 0).T.tolist() == [[0, 1, 2]] * 128
    assert sorted(capsys.readouterr().out.splitlines()) == [f"block {k} 8128" for k in range(3)]


def test_blocks_take_work_from_a_queue(place):
    def kernel(x, taken):
        while (row := gpu.atomic_add(taken, 0, 1)) < len(x):
            tile.store(x, (row, 0), tile.load(x, (row, 0), (1, 200)).cumsum(1))

    check(place, kernel, 3, numbers((8, 200)), np.zeros(1, np.int32), warps=4)
