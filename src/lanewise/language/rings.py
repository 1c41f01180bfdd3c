"""A ring of shared slots between the threads that fill them and the threads that read them.

Steps are numbered from 0, and step n uses slot n % stages. For each step, producers call `acquire`,
`load` and `commit`, and consumers call `wait` and `release`. With both halves on the same threads
it is a software pipeline, and with each on its own warps it is warp specialisation.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.frontend.context import macro
from lanewise.frontend.values import describe
from lanewise.ir.types import GLOBAL
from lanewise.language import alignment, operands
from lanewise.language.nvidia import copies
from lanewise.language.nvidia.synchronisation import (
    barrier_sets,
    cluster_rank,
    cluster_size,
    proxy_fence,
)
from lanewise.language.primitives import refuse
from lanewise.language.threads import barrier, block_dim, has, lane_id, thread_id
from lanewise.language.warps import sync_warp

_CHUNK = 16


def _block_threads() -> Any:
    return block_dim(0) * block_dim(1) * block_dim(2)


def _rank() -> Any:
    return thread_id(0) + block_dim(0) * (thread_id(1) + block_dim(1) * thread_id(2))


@macro
def moves_in_chunks(tile: Any, array: Any) -> bool:
    dense = all(type(each.strides[1]) is int and each.strides[1] == 1 for each in (tile, array))
    whole = tile.shape[1] * tile.dtype.itemsize % _CHUNK == 0 and tile.dtype is array.dtype
    aligned = all(alignment.rows_are_aligned(each, _CHUNK) for each in (tile, array))
    return has("cp_async") and array.pointer.type is GLOBAL and dense and whole and aligned


def copy_in_runs(tile: Any, array: Any, start: Any, rank: Any, threads: Any, run: int) -> None:
    """Start the asynchronous copies of this thread's share, each of `run` elements."""
    (top, left), (rows, columns) = start, tile.shape
    runs = rows * columns // run
    for first in range(0, runs, threads):  # A constant count of trips lets LLVM unroll it.
        if runs % threads and first + rank >= runs:
            break
        row, place = divmod(first + rank, columns // run)
        column = place * run
        inside = 0 <= top + row < array.shape[0] and 0 <= left + column < array.shape[1]
        count = min(array.shape[1] - left - column, run) * tile.itemsize if inside else 0
        source = array[top + row if inside else 0, left + column if inside else 0 :]
        copies.copy_run(tile[row, column:][:run], source, count)


def _copy(tile: Any, array: Any, start: Any, rank: Any, threads: Any, may_be_late: bool) -> None:
    """This thread's share of the tile. What lies outside the array is zero."""
    (top, left), (rows, columns) = start, tile.shape
    run = _CHUNK // tile.itemsize
    if may_be_late and moves_in_chunks(tile, array) and left % run == 0:
        copy_in_runs(tile, array, start, rank, threads, run)
        return
    for number in range(rank, rows * columns, threads):
        row, column = number // columns, number % columns
        inside = 0 <= top + row < array.shape[0] and 0 <= left + column < array.shape[1]
        tile[row, column] = array[top + row, left + column] if inside else array.dtype.type(0)


def slot_barrier() -> None:
    """A block's barrier that need order only shared memory. A target may have a cheaper one."""
    barrier()


@dataclass(frozen=True)
class Ring:
    """See `ring`. Without mbarriers, `full` and `empty` are None, and block barriers serve."""

    tiles: Any
    full: Any
    empty: Any
    producers: Any
    alone: bool  # Whether there is one producer.
    blocks: int  # How many blocks of the cluster fill each other's slots.

    def _slot(self, step: Any) -> Any:
        return np.uint32(step) % len(self.tiles[0])

    def _lap(self, step: Any) -> Any:
        return np.uint32(step) // len(self.tiles[0])

    def _tiles(self, step: Any) -> Any:
        tiles = tuple(each[int(self._slot(step))] for each in self.tiles)
        return tiles if len(tiles) > 1 else tiles[0]

    def acquire(self, step: Any) -> Any:
        """Wait until the step's slot is free, and give its tiles."""
        if self.empty is not None:
            self.empty[self._slot(step)].wait(self._lap(step) + 1)
        return self._tiles(step)

    def load(self, step: Any, tile: Any, array: Any, start: Any, multicast: bool = False) -> None:
        """Start filling one of the step's tiles from a 2-D array, with zeros for what lies outside.

        With `multicast`, all blocks of the cluster load the same tile, and may share the work.
        """
        if tile.ndim != 2 or array.ndim != 2:
            refuse("A ring loads a 2-D tile from a 2-D array.", "Index the other axes first.")
        if multicast and self.blocks != cluster_size():
            refuse("This ring was not made with multicast=True.")
        if not (self.alone and copies.can_use_tma(array, tile)):
            _copy(
                tile,
                array,
                start,
                _rank() % self.producers,
                self.producers,
                self.full is not None and not self.alone,
            )
            if self.alone and has("fence_proxy_async"):
                proxy_fence()
        else:
            self.load_by_tma(step, tile, array, start, multicast)

    def load_by_tma(self, step: Any, tile: Any, array: Any, start: Any, multicast: bool) -> None:
        """As `load`, for the one producer. The array may have more axes than the tile."""
        arrival = self.full[self._slot(step)]
        arrival.expect(tile.nbytes)
        if (
            multicast
            and self.blocks > 1
            and len(tile) % (8 * self.blocks) == 0
            and tile.strides[1] == tile.itemsize
        ):
            share = tile.reshape(self.blocks, -1, tile.shape[1])[cluster_rank()]
            own = (*start[:-2], start[-2] + cluster_rank() * len(share), start[-1])
            copies.tma_load(share, array, own, arrival, True)
        else:
            copies.tma_load(tile, array, start, arrival)

    def commit(self, step: Any) -> None:
        """Hand the slot to the consumers, once what this thread loaded or wrote has arrived."""
        if self.full is not None:
            if not self.alone:
                copies.cp_async_arrive(self.full[self._slot(step)])
            self.full[self._slot(step)].arrive()

    def wait(self, step: Any) -> Any:
        """Wait until the step's slot is full, and give its tiles."""
        slot_barrier() if self.full is None else self.full[self._slot(step)].wait(self._lap(step))
        return self._tiles(step)

    def release(self, step: Any, only_wgmma: bool = False) -> None:
        """Hand the slot back. Whole warps call it, once they have finished reading.

        `only_wgmma` spares a fence, if nothing but finished wgmma has read the slot.
        """
        if self.empty is None:
            slot_barrier()
            return
        if self.alone and not only_wgmma and has("fence_proxy_async"):
            proxy_fence()  # An arrival can overtake loads, and TMA would overwrite what they read.
        sync_warp()
        if lane_id() < self.blocks:
            self.empty[self._slot(step)].arrive(rank=lane_id() if self.blocks > 1 else None)


@macro
def _stages(tiles: Any, producers: Any, consumers: Any) -> int:
    shapes = [operands.static_layout(tile, "Each array of a ring")[1] for tile in tiles]
    if (
        len({shape[0] if len(shape) > 1 else 0 for shape in shapes} - {0}) != 1
        or min(map(len, shapes)) < 2
    ):
        given = ", ".join(map(describe, tiles)) or "none"
        raise CompileError(
            f"A ring takes shared arrays with one first axis of stages, and was given {given}."
        )
    if producers is not None:
        operands.bounded(producers, "The producers of a ring", range(1, 1025))
    if consumers is not None:
        operands.bounded(consumers, "The consumers of a ring", range(32, 1025, 32))
    return shapes[0][0]


def ring(
    *tiles: Any, producers: int | None = None, consumers: int | None = None, multicast: bool = False
) -> Ring:
    """A ring over shared arrays whose first axis is the stages. All threads must call this.

    `producers` and `consumers` count the threads on each side, by default the whole block.
    Producers are consecutive, from a multiple of their number. A single one loads with TMA, and
    several with cp.async. `multicast` lets the blocks of a cluster share loads.
    """
    stages = _stages(tiles, producers, consumers)
    fillers = _block_threads() if producers is None else producers
    alone, blocks = producers is not None and producers == 1, cluster_size() if multicast else 1
    if producers is None and consumers is None and not has("mbarrier_init"):
        return Ring(tiles, None, None, fillers, alone, blocks)
    warps = ((_block_threads() if consumers is None else consumers) + 31) // 32
    # One of several producers arrives for its plain writes, and again when its copies land.
    full, empty = barrier_sets(stages, (1 if alone else 2 * fillers, warps * blocks))
    return Ring(tiles, full, empty, fillers, alone, blocks)
