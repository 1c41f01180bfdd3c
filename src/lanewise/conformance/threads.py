"""Ids, and the ways in which threads work together."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import lanewise as lw
from lanewise import gpu
from lanewise.conformance.comparing import Data, equal, raises, small_integers
from lanewise.conformance.running import case
from lanewise.runtime import places


@lw.kernel
def _identify(out: Data) -> None:
    mine = out[gpu.global_id(0), gpu.global_id(1), gpu.global_id(2)]
    for axis in (0, 1, 2):
        sizes = gpu.block_dim(axis), gpu.grid_dim(axis), gpu.global_size(axis)
        mine[axis] = gpu.thread_id(axis), gpu.block_id(axis), *sizes
    mine[3, :2] = gpu.lane_id(), gpu.warp_id()


@case()
def ids(place: str) -> None:
    grid, block = np.array([2, 3, 2]), np.array([5, 4, 7])
    out = np.zeros((*grid * block, 4, 5), np.int32)
    _identify.on(place)[tuple(grid.tolist()), tuple(block.tolist())](out)
    blocks, threads = divmod(np.moveaxis(np.indices(out.shape[:3]), 0, -1), block)
    wanted = np.broadcast_arrays(threads, blocks, block, grid, grid * block)
    equal("an id", out[..., :3, :], np.stack(wanted, -1))
    warps, lanes = divmod(threads @ [1, 5, 20], places.device(place).target.warp_size)
    equal("lane_id and warp_id", out[..., 3, :2], np.stack([lanes, warps], -1))


@lw.kernel
def _rotate(x: Data, steps: int) -> None:
    row, t, count = x[gpu.block_id(0)], gpu.thread_id(0), x.shape[1]
    fixed, sized = gpu.shared(128, np.int32), gpu.dynamic_shared(np.int32)
    if t >= count:
        return
    fixed[t] = row[t]
    for _ in range(steps):
        gpu.barrier()
        if t % 3:
            sized[t] = fixed[t - 1] + 1
        else:
            sized[t] = fixed[(t - 1) % count] + 1
        gpu.barrier()
        fixed[t] = sized[t]
    row[t] = fixed[t]


@case()
def barriers(place: str) -> None:
    """With static and dynamic shared memory, in a loop, and after some threads have returned."""
    for count in (128, 71):
        x = np.arange(3 * count, dtype=np.int32).reshape(3, count)
        wanted = np.roll(x, 5, axis=1) + 5
        _rotate.on(place)[3, 128, None, 4 * count](x, 5)
        equal(f"a row of {count}", x, wanted)
    with raises(lw.KernelError, "index 70 is out of bounds"):  # The others must not wait for it.
        _rotate.on(place)[3, 128, None, 4 * 70](x, 1)


@lw.kernel
def _exchange(x: Data, out: Data) -> None:
    i = gpu.global_id(0)
    mine, lane = x[i], gpu.lane_id()
    out[0, i], out[1, i] = gpu.shuffle(mine, 3 * lane + 1), gpu.shuffle_xor(mine, 5)
    out[2, i], out[3, i] = gpu.shuffle_up(mine, 2), gpu.shuffle_down(mine, 3)
    out[4, i], out[5, i] = gpu.warp_sum(mine), gpu.warp_cumsum(mine)
    out[6, i] = gpu.warp_max(mine)


@case(np.int32, np.float64)
def shuffles(place: str, dtype: Any) -> None:
    size = places.device(place).target.warp_size
    x, out = small_integers((4, size), dtype), np.zeros((7, 4 * size), dtype)
    _exchange.on(place)[2, 2 * size](x.ravel(), out)
    lane = np.arange(size)
    up, down = np.where(lane < 2, lane, lane - 2), np.where(lane + 3 < size, lane + 3, lane)
    wanted = [x[:, source] for source in ((3 * lane + 1) % size, lane ^ 5, up, down)]
    wanted += x.sum(1, keepdims=True), x.cumsum(1), x.max(1, keepdims=True)
    equal("a warp operation", out.reshape(7, 4, size), np.broadcast_arrays(*wanted))


@lw.kernel
def _vote(x: Data, out: Data) -> None:
    t = gpu.thread_id(0)
    if x[t] == 0:
        return
    if t % 3:
        out[t, :] = gpu.ballot(x[t] > 2), gpu.match(x[t]), gpu.any(x[t] == 4), gpu.all(x[t] > 0)
    else:
        out[t, 0] = gpu.warp_sum(x[t])


@case()
def votes(place: str) -> None:
    """Lanes that have returned, have taken the other branch or are missing do not count."""
    size = places.device(place).target.warp_size
    count = 2 * size + 7
    x, (out, wanted) = small_integers(count, np.uint32), np.zeros((2, count, 4), np.uint64)
    _vote.on(place)[1, count](x, out)
    for t in np.flatnonzero(x).tolist():
        warp = range(t - t % size, min(t - t % size + size, count))
        peers = {u % size: int(x[u]) for u in warp if x[u] and bool(u % 3) == bool(t % 3)}
        if t % 3:
            wanted[t, 0] = sum(1 << lane for lane in peers if peers[lane] > 2)
            wanted[t, 1] = sum(1 << lane for lane in peers if peers[lane] == x[t])
            wanted[t, 2:] = 4 in peers.values(), True
        else:
            wanted[t, 0] = sum(peers.values())
    equal("a vote", out, wanted)


@lw.kernel
def _pool(x: Data, out: Data) -> None:
    block, t = gpu.block_id(0), gpu.thread_id(0)
    if t < x.shape[1]:
        mine = x[block, t]
        out[:, block, t] = gpu.block_sum(mine), gpu.block_min(mine), gpu.block_cumsum(mine)


@case()
def block_reductions(place: str) -> None:
    x, out = small_integers((3, 150), np.float32), np.zeros((3, 3, 150), np.float32)
    x[2, 77] = np.nan
    _pool.on(place)[3, 200](x, out)
    wanted = x.sum(1, keepdims=True), x.min(1, keepdims=True), x.cumsum(1)
    equal("a block's sum, minimum or scan", out, np.broadcast_arrays(*wanted))


@lw.kernel
def _update(x: Data, cells: Data, swapped: Data) -> None:
    i = gpu.global_id(0)
    gpu.atomic_add(cells, (0, i % 8), x[i])
    gpu.atomic_min(cells, (1, i % 8), x[i])
    gpu.atomic_max(cells, (2, i % 8), x[i])
    swapped[0, i] = gpu.atomic_exchange(cells, (3, i % 8), x[i])
    swapped[1, i] = gpu.atomic_cas(cells, (4, i % 8), 1, 2)
    if x.dtype.kind != "f":
        gpu.atomic_and(cells, (5, i % 8), x[i] | 1)
        gpu.atomic_or(cells, (6, i % 8), x[i])
        gpu.atomic_xor(cells, (7, i % 8), x[i])


@case(np.int8, np.int32, np.uint64, np.float16, np.float32, np.float64)
def atomics(place: str, dtype: Any) -> None:
    x, cells = small_integers((25, 8), dtype), np.ones((8, 8), dtype)
    swapped = np.zeros((2, 200), dtype)
    _update.on(place)[4, 50](x.ravel(), cells, swapped)
    seen = np.vstack([np.ones(8, dtype), x])
    equal("add, min and max", cells[:3], [seen.sum(0), seen.min(0), seen.max(0)])
    exchanged = np.vstack([cells[3], swapped[0].reshape(25, 8)])
    equal("exchange", np.sort(exchanged, 0), np.sort(seen, 0))
    equal("the winners of cas", (swapped[1].reshape(25, 8) == 1).sum(0), 1)
    if x.dtype.kind != "f":
        either, unequal = np.bitwise_or.reduce(seen), np.bitwise_xor.reduce(seen)
        equal("and, or and xor", cells[5:], [np.bitwise_and.reduce(seen | 1), either, unequal])


@lw.kernel
def _histogram(x: Data, out: Data) -> None:
    counts, t = gpu.shared(5, np.int32), gpu.thread_id(0)
    if t < 5:
        counts[t] = 0
    gpu.barrier()
    gpu.atomic_add(counts, x[gpu.global_id(0)], 1)
    gpu.barrier()
    if t < 5:
        gpu.atomic_add(out, t, counts[t])


@case()
def shared_atomics(place: str) -> None:
    x, out = small_integers(40 * 96, np.uint8), np.zeros(5, np.int64)
    _histogram.on(place)[40, 96](x, out)
    equal("a histogram", out, np.bincount(x))


@lw.kernel
def _relay(flags: Data, lock: Data, out: Data) -> None:
    i = gpu.global_id(0)
    if i + 1 < len(out):
        while gpu.atomic_load(flags, i + 1) == 0:
            pass
        gpu.fence()
        out[i] = out[i + 1] + 1
    while gpu.atomic_cas(lock, 0, 0, 1) != 0:
        pass
    gpu.fence()
    lock[1] += 1
    gpu.fence()
    gpu.atomic_store(lock, 0, 0)
    gpu.atomic_store(flags, i, 1)


@case()
def spin_waits(place: str) -> None:
    """Each thread waits for the next, in its block or in another, and then takes a lock."""
    (flags, out), lock = np.zeros((2, 80), np.int32), np.zeros(2, np.int32)
    _relay.on(place)[2, 40](flags, lock, out)
    equal("a chain of waits", out, np.arange(80)[::-1])
    equal("a count under a lock", lock[1], 80)


@lw.kernel
def _smooth(x: Data, y: Data, steps: int) -> None:
    for _ in range(steps):
        for i in range(gpu.global_id(0), len(x), gpu.global_size(0)):
            y[i] = x[i - 1] + x[(i + 100) % len(x)]
        gpu.grid_barrier()
        x, y = y, x


@case()
def grid_barriers(place: str) -> None:
    x, y = small_integers((2, 500), np.int64)
    wanted, kernel = x.copy(), _smooth.on(place)
    most = kernel.max_grid(48, x, y, 4)
    kernel[min(most, math.ceil(len(x) / 96)), 48](x, y, 4)
    for _ in range(4):
        wanted = np.roll(wanted, 1) + np.roll(wanted, -100)
    equal("steps between grid barriers", x, wanted)
    with raises(lw.LaunchError, "grid barrier"):
        kernel[most + 1, 48](x, y, 4)
