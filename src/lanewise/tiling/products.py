"""Emits the product of two tiles on a GPU: by warpgroups, by warps, or by single threads."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from lanewise.dialects import core, nvgpu
from lanewise.frontend.context import current
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.values import Number, Tile, strong
from lanewise.ir import Op, Value
from lanewise.language import fragments, operands, square_products
from lanewise.language.conversions import convert
from lanewise.language.fragments import Fragment
from lanewise.language.nvidia import matrices, warpgroups
from lanewise.layout.fragments import FragmentLayout, granule, layout_of
from lanewise.layout.instructions import MatrixInstruction
from lanewise.layout.tiles import Digit, Position, TileLayout
from lanewise.tiling.panels import Panels
from lanewise.tiling.registers import RegisterRewriter
from lanewise.tiling.team import repeat
from lanewise.tiling.transfers import Held, of_panels
from lanewise.tiling.units import GROUP_ROWS, WARP, Operand

_ROWS = 16  # Those of a warp in one instruction.
_SCALAR_DEPTH = 4


def wait_for(tiles: Sequence[Held], pending: int) -> list[Held]:
    """Wait for all but `pending` groups of wgmma. Gives `tiles`, which may then be read."""
    values = [number.value for each in tiles for number in each.elements.values()]
    op = operands.emit(nvgpu.WGMMA_WAIT, *values, results=[v.type for v in values], pending=pending)
    ready = map(strong, op.results)
    return [Held(each.layout, {p: next(ready) for p in each.elements}) for each in tiles]


class Multiplication:
    """One product. Its sums are kept by the tile's positions, and made into fragments on demand."""

    def __init__(self, out: RegisterRewriter, op: Op) -> None:
        self.out, self.op, self.plan = out, op, out.plan.products[op]
        self.layout, self.depth = self.plan.result, Tile(op.operands[0]).shape[1]
        self.kinds = [Tile(value).dtype for value in (*op.operands[:2], op.result)]
        self.zero = convert(0, NumberType(self.kinds[2]))
        addend = out.registers(op.operands[2], self.layout) if len(op.operands) > 2 else None
        self.sums = dict(
            addend.elements if addend else dict.fromkeys(self.layout.positions, self.zero)
        )
        self.groups = 0  # How many groups of wgmma it has left in flight.

    def emit(self) -> Held:
        ways = {
            "warpgroup": self._by_warpgroups,
            "warp": self._by_warps,
            "scalar": self._by_threads,
        }
        self._by_squares(square) if (square := self.plan.instruction) else ways[self.plan.unit]()
        return Held(self.layout, {p: self.sums[p] for p in self.layout.positions})

    def _panels(self, operand: Operand) -> Panels:
        panels = self.out.panels[operand.source]
        return panels.T if operand.transposed else panels

    def _tops(self) -> range:
        """Where each of warp 0's slabs of 16 rows starts."""
        return range(0, self.layout.shape[0], _ROWS * self.plan.down)

    def _sum_positions(self, top: int, left: int, columns: int) -> list[Position]:
        return [(top + r, left + c) for r, c in layout_of("c", (_ROWS, columns), 4).positions]

    def _sum_fragment(self, positions: Sequence[Position], columns: int) -> Fragment:
        registers = tuple(self.sums.get(position, self.zero) for position in positions)
        return Fragment(layout_of("c", (_ROWS, columns), 4), self.kinds[2], registers)

    def _from_registers(
        self, side: int, layout: FragmentLayout, outer: int, start: int
    ) -> Fragment:
        """A thread's elements along K take, in their order, the places that the hardware has."""
        operand, dtype, along = self.plan.operands[side], self.kinds[side], 1 - side
        assert operand.layout is not None
        elements = self.out.registers(operand.source, operand.layout).elements
        places = sorted({position[along] for position in layout.positions})
        depths = dict(zip(places, operand.layout.steps(along)[start // 4 :], strict=False))
        zero, numbers = convert(0, NumberType(dtype)), []
        for position in layout.positions:
            own = outer + position[side], depths[position[along]]
            numbers.append(elements.get(own[::-1] if side else own, zero))
        if dtype.itemsize < 4:
            numbers = list(map(strong, self.out.mover.words.pack(numbers)))
        return Fragment(layout, dtype, tuple(numbers))

    def _fragment(
        self, side: int, shape: tuple[int, int], outer: int, start: int, own: Any
    ) -> Fragment:
        """This warp's part of an operand. It lies `own` further along than that of warp 0."""
        operand, dtype = self.plan.operands[side], self.kinds[side]
        layout = layout_of("ab"[side], shape, dtype.itemsize)
        assert operand.layout is not None
        panels = self.out.panels.get(operand.source)
        natural = min(digit.stride for digit in operand.layout.along(1 - side)) == layout.run
        if not (panels and natural and matrices.suits(layout, dtype.itemsize, panels.dense)):
            return self._from_registers(side, layout, outer, start)
        corner = (start, own + outer) if side else (own + outer, start)
        rows = matrices.Rows(
            lambda at: panels.cell((corner[0] + at[0], corner[1] + at[1])), panels.dense
        )
        return matrices.load_matrices(rows, layout, dtype)

    def _by_warps(self) -> None:
        plan, step = self.plan, granule("a", self.kinds[0].itemsize)[1]
        warp = self.out.team.rank // WARP
        down, across = warp % plan.down * _ROWS, warp // plan.down * plan.columns
        for start in range(0, self.depth, step):
            right = self._fragment(1, (step, plan.columns), 0, start, across)
            for top in self._tops():
                left = self._fragment(0, (_ROWS, step), top, start, down)
                positions = self._sum_positions(top, 0, plan.columns)
                sums = self._sum_fragment(positions, plan.columns)
                sums = current().call(fragments.multiply, left, right, sums, True)
                self.sums.update(zip(positions, sums.registers, strict=True))

    def _words(self, side: int) -> dict[int, list[Value]]:
        """For each row of A or column of B that this thread has a part of, that part."""
        source, _, layout = self.plan.operands[side]
        assert layout is not None
        elements, pack = self.out.registers(source, layout).elements, self.out.mover.words.pack
        depths = layout.steps(1 - side)
        return {
            own: pack([elements[(k, own) if side else (own, k)] for k in depths])
            for own in layout.steps(side)
        }

    def _by_squares(self, instruction: MatrixInstruction) -> None:
        words, before = (self._words(0), self._words(1)), self.sums
        sums = square_products.accumulate(
            instruction, self.kinds, words, lambda place: before.get(place, self.zero).value
        )
        self.sums = {place: strong(value) for place, value in sums.items()}

    def _pieces(self) -> Iterator[tuple[Any, Any, list[Position]]]:
        """The operands of each wgmma of this warpgroup, and the positions of its sums."""
        plan, (a, b), group = self.plan, self.plan.operands, warpgroups.warpgroup_id()
        slabs, several = plan.down // 4, self.out.team.size > WARP * plan.down
        down = group % slabs * GROUP_ROWS if slabs > 1 else 0
        across = group // slabs * plan.columns if several else 0
        for top in self._tops():
            if a.layout is None:
                left: Any = self._panels(a).part((down + top, 0), (GROUP_ROWS, self.depth))
            else:
                left = self._from_registers(
                    0, layout_of("a", (_ROWS, self.depth), self.kinds[0].itemsize), top, 0
                )
            for first in range(0, plan.columns, plan.chunk):
                right = self._panels(b).part((0, across + first), (self.depth, plan.chunk))
                yield left, right, self._sum_positions(top, first, plan.chunk)

    def _by_warpgroups(self) -> None:
        adds, build = len(self.op.operands) > 2 and not self.plan.in_parts, current().build
        for left, right, positions in list(self._pieces()):
            sums = self._sum_fragment(positions, self.plan.chunk)
            started = warpgroups.wgmma(left, right, sums if adds else None, accumulate=adds)
            registers = started._sum.registers
            if self.plan.in_parts:
                parts = zip(sums.registers, warpgroups.wgmma_wait(started).registers, strict=True)
                registers = tuple(
                    strong(build(core.ADD, old.value, new.value)) for old, new in parts
                )
            self.groups += not self.plan.in_parts
            self.sums.update(zip(positions, registers, strict=True))

    def _slice_of(self, side: int, start: Any, depth: int) -> dict[Position, Number]:
        """What this thread needs of an operand, from `start` along K, in the type of the sum."""
        memory, along = of_panels(self._panels(self.plan.operands[side])), 1 - side
        shape = (depth, self.layout.shape[1]) if side else (self.layout.shape[0], depth)
        threads = (Digit(d.size) if d.axis == along else d for d in self.layout.threads)
        moved = memory._replace(
            cell=lambda at: memory.cell((at[0] + start, at[1]) if side else (at[0], at[1] + start))
        )
        held = self.out.mover.read(moved, TileLayout(shape, tuple(threads)))
        return {p: convert(number, self.zero.type) for p, number in held.elements.items()}

    def _by_threads(self) -> None:
        depth, positions, build = (
            math.gcd(self.depth, _SCALAR_DEPTH),
            self.layout.positions,
            current().build,
        )

        def trip(start: Any, *sums: Value) -> Sequence[Value]:
            left, right = (self._slice_of(side, start, depth) for side in (0, 1))
            for k in range(depth):
                products = (
                    build(core.MULTIPLY, left[r, k].value, right[k, c].value) for r, c in positions
                )
                sums = tuple(build(core.ADD, *pair) for pair in zip(sums, products, strict=True))
            return sums

        results = repeat(0, self.depth, depth, trip, [self.sums[p].value for p in positions])
        self.sums = dict(zip(positions, map(strong, results), strict=True))
