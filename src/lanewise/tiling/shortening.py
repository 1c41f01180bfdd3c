"""Makes a product whose loaded operands would not fit in shared memory take K in several steps."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.dialects import tile
from lanewise.frontend.context import current
from lanewise.frontend.values import Tile
from lanewise.ir import Module, Op, Value
from lanewise.language.tiles import memory
from lanewise.language.tiles.elementwise import as_tile, emit
from lanewise.layout.fragments import granule
from lanewise.layout.tiles import with_entry
from lanewise.passes.rewriting import Rewriter
from lanewise.tiling.flow import Flow
from lanewise.tiling.team import repeat
from lanewise.tiling.units import source_of


def _step_for(op: Op, room: int) -> int:
    """The longest part of K that fits, or 0 if all of it does."""
    left, right = map(Tile, op.operands[:2])
    depth, unit = left.shape[1], granule("a", left.dtype.itemsize)[1]
    most = room // ((left.shape[0] + right.shape[1]) * left.dtype.itemsize)
    steps = (step for step in range(unit, most + 1, unit) if depth % step == 0)
    return max(steps, default=0) if depth > most else 0


def shorten_products(
    module: Module, flow: Flow, is_stable: Callable[[Op], bool], room: int
) -> Module:
    """The same module, unless the operands of some product take more than `room` bytes."""
    steps = {}
    for op in (op for op in flow.tile_ops if op.kind is tile.DOT):
        makers = [source_of(value)[0].op for value in op.operands[:2]]
        if all(each and each.kind is tile.LOAD and is_stable(each) for each in makers):
            steps[op] = _step_for(op, room)
    return _Shortening(steps).module(module) if any(steps.values()) else module


class _Shortening(Rewriter):
    def __init__(self, steps: dict[Op, int]) -> None:
        super().__init__()
        self.build, self._steps = current().build, steps
        self.handlers = {tile.DOT: self.dot}

    def _part(self, operand: Value, axis: int, start: object, step: int) -> Value:
        source, transposed = source_of(operand)
        assert source.op is not None
        axis, window = axis ^ transposed, memory.window_of(source.op, self.get)
        moved = window._replace(start=with_entry(window.start, axis, window.start[axis] + start))
        part = memory.load_window(moved, with_entry(Tile(source).shape, axis, step))
        if transposed:
            (part,) = emit(
                tile.TRANSPOSE, [part.value], [(part.dtype, part.shape[::-1])], order=(1, 0)
            )
        return part.value

    def dot(self, op: Op) -> Sequence[Value] | Value | None:
        if not (step := self._steps.get(op)):
            return self.copy(op)
        (left, right, *addend), result = op.operands, Tile(op.result)

        def trip(start: object, total: Value) -> Sequence[Value]:
            parts = self._part(left, 1, start, step), self._part(right, 0, start, step)
            return self.emit_like(op, [*parts, total], [total.type]).results

        first = self.get(*addend) if addend else as_tile(0, result.dtype, result.shape).value
        return repeat(0, Tile(left).shape[1], step, trip, [first])
