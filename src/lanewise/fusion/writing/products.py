"""Writes products of matrices. Those that sum along the same axes share a loop."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.frontend import dtypes
from lanewise.frontend.dtypes import DType
from lanewise.fusion.planning.expressions import Access, Expression, Op, in_order
from lanewise.fusion.planning.indices import Axis, size_of
from lanewise.fusion.strategies.schedule import covering, innermost, largest
from lanewise.fusion.strategies.tile_and_fuse import operand_type
from lanewise.fusion.writing.elements import Elements
from lanewise.fusion.writing.source import Side, Space, Value, Workspace
from lanewise.fusion.writing.sweeps import Share, Sweep
from lanewise.language.scalars import cdiv

_LEAST_DEPTH = 16
_HELD_BYTES = 512  # The longest row of an operand that is loaded once and kept.


def sum_type(product: Expression) -> DType:
    dtype = operand_type(product)
    return dtypes.INT32 if dtype.kind != "f" and dtype.itemsize < 4 else dtypes.accumulator(dtype)


def _in_one_run(axes: list[Axis], access: Access) -> list[Axis]:
    """The last of `axes`, as far as they are one in memory, if that is a step's worth."""
    for first in range(len(axes) - 1, 0, -1):
        is_gap = access.stride(axes[first - 1]) != access.stride(axes[first]) * axes[first].size
        if is_gap and size_of(axes[first:]) >= _LEAST_DEPTH:
            return axes[first:]
    return axes


class Products:
    """With no `depth`, each thread multiplies its own elements."""

    def __init__(
        self, elements: Elements, products: Sequence[Expression], depth: int, split: bool
    ) -> None:
        self._elements, self._source = elements, elements.source
        self._products, self._depth, self._split = products, depth, split
        self.share: Share | None = None
        self._held: dict[Expression, Side] = {}  # Those whose whole depth is one step.
        elements.heavy[Op.DOT] = self._write

    def _ordered(self, product: Expression, space: Space) -> Sequence[Expression]:
        """The operand with the tile's rows comes first."""
        left, right = product.operands
        rows, columns = (set(side.axes) for side in space.sides)
        return (right, left) if left.axes & columns or right.axes & rows else (left, right)

    def operand(self, operand: Expression, dtype: DType, space: Space, summed: int) -> str:
        """`summed` is the position of the side that is summed along."""
        value, axes = self._elements.typed(operand, space, dtype), space.sides[summed].axes
        if self._elements.outside(operand, axes) != 0:
            value = self._elements.masked(value, space, axes, f"cast(0, '{dtype}')")
        return self._source.spread(value, space.shape).text

    def multiply(self, left: str, right: str, sums: str | None, dtype: DType) -> str:
        function = "library.split_dot" if self._split and dtype is dtypes.FLOAT32 else "tile.dot"
        return f"{function}({left}, {right}, {sums})"

    def _step(self, product: Expression, space: Space, side: Side, sums: str | None) -> str:
        (left, right), dtype = self._ordered(product, space), operand_type(product)
        first = self.operand(left, dtype, space.with_side(1, side), 1)
        return self.multiply(
            first, self.operand(right, dtype, space.with_side(0, side), 0), sums, dtype
        )

    def hold_rows(self, space: Space) -> None:
        """Load the left operands that are short, before a loop over the columns needs them."""
        for product in self._products:
            axes, dtype = tuple(product.detail.axes), operand_type(product)
            size = cdiv(size_of(axes), 32) * 32
            left = self._ordered(product, space)[0]
            if size * dtype.itemsize <= _HELD_BYTES // (2 if self._split else 1) and len(axes) == 1:
                self._held[product] = side = Side(axes, "0", size)
                self.operand(left, dtype, space.with_side(1, side), 1)

    def _sweep(self, product: Expression) -> Sweep:
        axes = product.detail.axes
        loads = largest(each.detail for each in in_order(product.operands) if each.op is Op.LOAD)
        if not self._depth:
            return Sweep(axes)
        tiled = _in_one_run(innermost(axes, loads[0], self._depth), loads[0]) if loads else axes
        tiled = tiled if len(tiled) == 1 else [axis for axis in axes if axis in tiled]
        size = self._depth if len(axes) == 1 else covering(size_of(tiled), 16, self._depth)
        return Sweep(axes, tuple(tiled), size)

    def _write(self, product: Expression, space: Space) -> Value:
        source = self._source
        if product in self._held:
            text = source.variable(self._step(product, space, self._held[product], None))
            return self._finished(product, text, space)
        order = product.detail.order
        group = [p for p in self._products if p.detail.order == order and p not in self._held]
        sums = {p: source.changing(f"tile.zeros({space.shape}, '{sum_type(p)}')") for p in group}
        with self._sweep(product).loop(source, self.share) as (side, fixed):
            inner = space.with_fixed(fixed)
            if self._depth:
                steps = [self._step(each, inner, side, sums[each]) for each in group]
            else:
                steps = [f"{sums[each]} + {self._terms(each, inner)}" for each in group]
            for name, step in zip(sums.values(), steps, strict=True):
                source.line(f"{name} = {step}")
        if self.share:
            self._add_parts(sums, space, self.share)
        for each in group:
            self._elements.remember(each, space, self._finished(each, sums[each], space))
        return self._elements.value(product, space)

    def _terms(self, product: Expression, space: Space) -> str:
        exact = (self._elements.typed(e, space, operand_type(product)) for e in product.operands)
        return " * ".join(self._source.converted(each, sum_type(product)).text for each in exact)

    def _finished(self, product: Expression, text: str, space: Space) -> Value:
        value = Value(text, space.shape, sum_type(product))
        return value if product.dtype.kind == "f" else self._source.converted(value, product.dtype)

    def _add_parts(self, sums: dict[Expression, str], space: Space, share: Share) -> None:
        source, arrays = self._source, []
        for product, name in sums.items():
            partial = Workspace((share.groups, share.part_count, *space.shape), sum_type(product))
            arrays.append(f"{source.argument((product, 'parts'), partial)}[{share.group}]")
            source.line(f"tile.store({arrays[-1]}[{share.part}], (0, 0), {name})")
        leave_unless_last(self._elements, share)
        for name, array in zip(sums.values(), arrays, strict=True):
            source.line(f"{name} = library.sum_of_parts({array}, {space.shape})")


def leave_unless_last(elements: Elements, share: Share) -> None:
    """The block that finishes last goes on, and sees what the others have stored."""
    source = elements.source
    counters = source.argument("counters", Workspace((share.groups,), dtypes.INT32, zeroed=True))
    with source.block(f"if not library.is_last({counters}, {share.group}, {share.parts})"):
        source.line("return")
