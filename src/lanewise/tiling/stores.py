"""Stores through TMA. Each warp sends its rows in boxes, filling one buffer as TMA reads the other.

A persistent block can put a store off. It then keeps the packed result in registers, and sends one
box in each step of its next product, while the tensor cores are busy.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from lanewise.frontend.context import current
from lanewise.frontend.values import Array, strong
from lanewise.ir import Constant, Op, Value, types
from lanewise.language import indexing, operands, threads, warps
from lanewise.language.fragments import Fragment
from lanewise.language.nvidia import copies, matrices
from lanewise.language.nvidia.synchronisation import proxy_fence
from lanewise.language.tiles.memory import Window, window_of
from lanewise.layout.fragments import layout_of
from lanewise.tiling.budget import STORE_BUFFERS
from lanewise.tiling.plan import Plan
from lanewise.tiling.team import Variables, either, repeat
from lanewise.tiling.tma import LONGEST_AXIS
from lanewise.tiling.transfers import Elements, Held, Mover, of_array
from lanewise.tiling.units import WARP


class BulkStore:
    def __init__(self, op: Op, plan: Plan, mover: Mover) -> None:
        self._mover, self._layout, self._whole = mover, plan.layouts[op], window_of(op).whole
        shape = plan.stores[op]
        self._buffers = shape.allocate(mover.team.size // WARP, STORE_BUFFERS)
        self._dtype, self._box = shape.dtype, layout_of("c", shape.sizes[1:], shape.dtype.itemsize)
        self._tops, self._lefts = (
            [step for step in self._layout.steps(axis) if step % size == 0]
            for axis, size in enumerate(self._box.shape)
        )
        self._count = len(self._tops) * len(self._lefts)

    def _corner(self, window: Window) -> list[Any]:
        """Where this warp's first box goes."""
        first = self._mover.team.rank // WARP * WARP
        own = (start + self._layout.offset(first, axis) for axis, start in enumerate(window.start))
        return [*window.outer, *own]

    def _boxes(self, held: Held) -> list[list[Value]]:
        places = [(top, left) for top in self._tops for left in self._lefts]
        pack, positions = self._mover.words.pack, self._box.positions
        return [pack([held.elements[y + r, x + c] for r, c in positions]) for y, x in places]

    def _send(self, words: Sequence[Value], number: Any, corner: Sequence[Any]) -> None:
        # The box before the first had the same buffer, unless their number is even.
        pending = STORE_BUFFERS - 1 if self._count % STORE_BUFFERS == 0 or number else 0
        key = self._mover.team.rank // WARP, number % STORE_BUFFERS, 0
        buffer, leader = indexing.subscript(self._buffers, key, True), threads.lane_id() < 1
        either(leader, partial(copies.tma_wait, pending, reads_only=True))
        warps.sync_warp()
        self._fill(buffer, words)
        proxy_fence()
        warps.sync_warp()
        between = self._tops[1] if len(self._tops) > 1 else 0
        top = corner[-2] + number // len(self._lefts) * between
        left = corner[-1] + number % len(self._lefts) * self._box.shape[1]
        start = (*corner[:-2], top, left & -(16 // self._dtype.itemsize))
        either(leader, partial(_start, self._whole, start, buffer))

    def _fill(self, buffer: Array, words: Sequence[Value]) -> None:
        memory, box = of_array(buffer), self._box
        if self._dtype.itemsize == 2 and current().target.has("stmatrix"):
            fragment = Fragment(box, self._dtype, tuple(map(strong, words)))
            matrices.store_matrices(matrices.Rows(memory.cell, 1), fragment)
            return
        numbers = self._mover.words.unpack(words, self._dtype, len(box.positions))
        elements: Elements = dict(zip(box.positions, numbers, strict=True))
        self._mover.write(memory, Held(box.lanes, elements))

    def write(self, window: Window, held: Held) -> None:
        corner = self._corner(window)
        for number, words in enumerate(self._boxes(held)):
            self._send(words, number, corner)

    def go_on(self) -> None:
        """The tensor cores have work, so this is a good time to send what was put off."""

    def finish(self) -> None:
        """Shared memory must outlast the copies that read it."""
        either(threads.lane_id() < 1, lambda: copies.tma_wait(reads_only=True))


def _start(array: Array | None, start: tuple[Any, ...], buffer: Array) -> None:
    copies.tma_store(array, start, buffer)
    copies.tma_commit()


class LateStore(BulkStore):
    """It has an even number of boxes, of under 32 bits an element. They wait in a queue."""

    def __init__(self, op: Op, plan: Plan, mover: Mover) -> None:
        super().__init__(op, plan, mover)
        self._length = len(mover.words.types(self._dtype, len(self._box.positions)))
        self._queue = Variables([types.U32] * (self._count * self._length))
        self._place = Variables([types.U32] * (len(window_of(op).outer) + 2))
        self._waiting = Variables([types.U32])

    def _left(self) -> Any:
        return indexing.as_index(strong(*self._waiting.get())) & 255

    def _send_next(self, *_: Any) -> None:
        words, left = self._queue.get(), self._left()
        corner = [indexing.as_index(strong(each)) & 2**31 - 1 for each in self._place.get()]
        self._send(words[: self._length], (self._count - left) & 255, corner)
        self._queue.set(words[self._length :])
        self._waiting.set([operands.integer(left - 1, "A count")])

    def write(self, window: Window, held: Held) -> None:
        repeat(0, self._left(), 1, self._send_next)
        corner = (current().call(min, each, LONGEST_AXIS) for each in self._corner(window))
        self._place.set([operands.integer(each, "A coordinate") for each in corner])
        self._queue.set([word for box in self._boxes(held) for word in box])
        self._waiting.set([Constant(types.U32, self._count)])

    def go_on(self) -> None:
        either(self._left() > 0, self._send_next, uniform=True)

    def finish(self) -> None:
        repeat(0, self._left(), 1, self._send_next)
        super().finish()
