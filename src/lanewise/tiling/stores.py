"""Stores through TMA. Each warp fills one small buffer while the copy engine reads another."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from lanewise.frontend.context import current
from lanewise.frontend.values import Array, strong
from lanewise.ir import Op
from lanewise.language import indexing, threads
from lanewise.language.fragments import Fragment
from lanewise.language.nvidia import copies, matrices
from lanewise.language.nvidia.synchronisation import proxy_fence
from lanewise.language.tiles.memory import Window
from lanewise.layout import tiles
from lanewise.layout.fragments import layout_of
from lanewise.tiling.budget import STORE_BUFFERS
from lanewise.tiling.plan import Plan
from lanewise.tiling.team import either
from lanewise.tiling.transfers import Elements, Held, Mover, of_array
from lanewise.tiling.units import WARP


class BulkStores:
    def __init__(self, plan: Plan) -> None:
        warps = plan.schedule.threads // WARP
        self._buffers = {
            op: shape.allocate(warps, STORE_BUFFERS) for op, shape in plan.stores.items()
        }

    def write(self, op: Op, window: Window, held: Held, mover: Mover) -> None:
        layout, rank, leader = held.layout, mover.team.rank, threads.lane_id() < 1
        own = indexing.subscript(self._buffers[op], (rank // WARP, slice(None), 0), trusted=True)
        corner = [
            start + layout.offset(rank // WARP * WARP, k) for k, start in enumerate(window.start)
        ]
        rows, columns = ([p for p in layout.steps(k) if p % own.shape[k + 1] == 0] for k in (0, 1))
        for number, (top, left) in enumerate((top, left) for top in rows for left in columns):
            buffer = indexing.subscript(own, number % STORE_BUFFERS, trusted=True)
            pending = min(number, STORE_BUFFERS - 1)
            either(leader, partial(copies.tma_wait, pending, reads_only=True))
            threads.sync_warp()
            _fill(buffer, held, (top, left), mover)
            proxy_fence()
            threads.sync_warp()
            start = (*window.outer, corner[0] + top, corner[1] + left)
            either(leader, partial(_send, window.whole, start, buffer))

    def finish(self) -> None:
        """Shared memory must outlast the copies that read it."""
        if self._buffers:
            either(threads.lane_id() < 1, lambda: copies.tma_wait(reads_only=True))


def _send(array: Array | None, start: tuple[int, ...], buffer: Array) -> None:
    copies.tma_store(array, start, buffer)
    copies.tma_commit()


def _fill(buffer: Array, held: Held, corner: Sequence[int], mover: Mover) -> None:
    dtype, memory = buffer.dtype, of_array(buffer)
    layout = layout_of("c", buffer.shape, dtype.itemsize)
    elements: Elements = {
        p: held.elements[corner[0] + p[0], corner[1] + p[1]] for p in layout.positions
    }
    if dtype.itemsize == 2 and current().target.has("stmatrix"):
        words = tuple(map(strong, mover.words.pack(list(elements.values()))))
        matrices.store_matrices(matrices.Rows(memory.cell, 1), Fragment(layout, dtype, words))
    else:
        mover.write(memory, Held(tiles.matrix("c", buffer.shape, 2, 1, 1, 0), elements))
