"""Writes the expressions that work on one element at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import islice, product
from typing import Any

import numpy as np

from lanewise.diagnostics import Location, SourceText, Span
from lanewise.frontend import dtypes
from lanewise.frontend.dtypes import FLOAT8, DType
from lanewise.fusion.patterns import COMPARISONS
from lanewise.fusion.planning.expressions import (
    HEAVY,
    Expression,
    Op,
    Store,
    in_order,
    maximum_taken_from,
    uncast,
)
from lanewise.fusion.planning.indices import Axis
from lanewise.fusion.writing.memory import Memory
from lanewise.fusion.writing.positions import Positions, broadcast
from lanewise.fusion.writing.source import Source, Space, Value, spelt, working

SPECIAL_NUMBERS = (0, 1, -1, np.inf, -np.inf)
_EXPONENTS = (0.5, *range(-2, 9))
_DIVISIONS = ("floor_divide", "remainder", "left_shift", "right_shift")
_EXACT = COMPARISONS | {"view", "nextafter", "spacing", "floor_divide", "remainder", "fmod"}
_KEEP_ZERO = frozenset("astype copy absolute negative square add subtract multiply".split())
# An index that belonged to no line of the user's would count as our own, and go unchecked.
_NO_LINE = Location(SourceText("<a library>", "a fused function", (), False), Span(1))


def is_compiled_in(operand: Expression, function: Any = None) -> bool:
    """Whether it is a number that makes the code better if it is a constant there."""
    if operand.op is not Op.NUMBER or operand.detail.variable or operand.dtype.kind == "c":
        return False
    value = operand.detail.value
    is_power = isinstance(value, int) and 0 < value <= 1 << 16 and not value & (value - 1)
    return bool(
        value in SPECIAL_NUMBERS
        or (function == "power" and value in _EXPONENTS)
        or (function in _DIVISIONS and is_power)
    )


class Elements:
    """`heavy` has the writer of each heavy op."""

    def __init__(self, source: Source, on_gpu: bool) -> None:
        self.source, self.positions, self.on_gpu = source, Positions(source, self.value), on_gpu
        self.memory = Memory(source, self.positions, self.value, on_gpu)
        self._fills: dict[Expression, float] = {}
        self.heavy: dict[Op, Callable[[Expression, Space], Value]] = {}

    def prefer_fill(self, operand: Expression | None, fill: float) -> None:
        """If `operand` is loaded, what lies outside is loaded as `fill`, and then needs no mask."""
        load = uncast(operand) if operand else None
        if load and load.op is Op.LOAD and load.dtype.kind in "fiu" and load.dtype not in FLOAT8:
            self._fills.setdefault(load, fill)

    def _fill_of(self, load: Expression) -> float:
        own: float | None = load.detail.fill
        return self._fills.get(load, 0) if own is None else own

    def outside(self, expression: Expression, axes: Sequence[Axis]) -> float | None:
        """Its value wherever a tile passes the end of these axes, if that is known."""
        known: dict[Expression, float | None] = {}
        for each in in_order([expression], lambda e: e.op is not Op.MAP):
            values, known[each] = [known.get(operand) for operand in each.operands], None
            body = each.detail.body if each.op is Op.MAP else None
            if each.op is Op.LOAD and any(axis in each.detail.address.terms for axis in axes):
                known[each] = self._fill_of(each)
            elif body in _KEEP_ZERO and set(values) == {0}:
                known[each] = 0
            elif body and (uncast(each) is not each or maximum_taken_from(each)):
                known[each] = values[0] if values[0] == -np.inf or body != "subtract" else None
            elif body == "exp" and values == [-np.inf]:
                known[each] = 0
        return known[expression]

    def remember(self, expression: Expression, space: Space, value: Value) -> None:
        self.source.known[expression, space.seen_by(expression.axes)] = value

    def recall(self, expression: Expression, space: Space) -> Value | None:
        return self.source.known.get((expression, space.seen_by(expression.axes)))

    def value(self, expression: Expression, space: Space) -> Value:
        """A narrow float comes as it is in memory, or else as float32."""
        order = in_order([expression], lambda e: e.op in HEAVY or self.recall(e, space))
        for position, each in enumerate(order):
            if self.recall(each, space) is None and (
                each.op is not Op.NUMBER or each is expression
            ):
                # A load belongs to the line that uses it.
                user = next((e for e in islice(order, position, None) if e.op is not Op.LOAD), None)
                with self.source.at(user.node.location if user else None):
                    self.remember(each, space, self._write(each, space))
        found = self.recall(expression, space)
        assert found is not None
        return found

    def store(self, stores: Sequence[Store], *spaces: Space) -> None:
        for each, space in product(stores, spaces):
            for needed in each.needs:
                self.value(needed, space)  # One store may overwrite what another is made from.
        for each, space in product(stores, spaces):
            with self.source.at(each.value.node.location):
                self.memory.store(each, space)

    def typed(self, expression: Expression, space: Space, dtype: DType) -> Value:
        return self.source.converted(self.value(expression, space), dtype)

    def masked(self, value: Value, space: Space, axes: Sequence[Axis], otherwise: str) -> Value:
        """With `otherwise` wherever the tile passes the end of these axes."""
        inside = self.positions.inside(frozenset(axes), space)
        if not inside.shape:
            return value
        text = self.source.variable(f"np.where({inside.text}, {value.text}, {otherwise})")
        return Value(text, broadcast([inside.shape, value.shape]), value.dtype)

    def _write(self, expression: Expression, space: Space) -> Value:
        if expression.op in HEAVY:
            return self.heavy[expression.op](expression, space)
        if expression.op is Op.LOAD:
            return self.memory.load(expression.detail, space, self._fill_of(expression))
        if expression.op is Op.POSITION:
            return self.source.converted(
                self.positions.position(expression.detail, space), expression.dtype
            )
        if expression.op is Op.NUMBER:
            return self._number(expression)
        return (self._check if expression.op is Op.CHECK else self._map)(expression, space)

    def _number(self, number: Expression, function: Any = None) -> Value:
        text = spelt(number.detail.value) if is_compiled_in(number, function) else None
        text = text or self.source.argument(number, number.detail)
        return self.source.converted(Value(text, (), None), number.dtype)

    def _check(self, expression: Expression, space: Space) -> Value:
        source, (axis, shape, guards) = self.source, expression.detail
        index = self.value(expression.operands[0], space)
        wanted = self.positions.inside(expression.operands[0].axes, space, guards)
        sizes = "".join(f"{source.integer((expression, k), n)}, " for k, n in enumerate(shape))
        location = source.object(expression.node.location or _NO_LINE)
        text = f"library.checked({index.text}, {wanted.text}, {axis}, ({sizes}), {location})"
        return Value(source.variable(text), broadcast([index.shape, wanted.shape]), dtypes.INT64)

    def _map(self, expression: Expression, space: Space) -> Value:
        source, (body, takes), dtype = self.source, expression.detail, expression.dtype
        if body in ("astype", "copy"):
            value = self.value(expression.operands[0], space)
            return source.converted(value, dtype) if body == "astype" else value
        function, position = body if isinstance(body, tuple) else (body, None)
        is_exact = function in _EXACT or not isinstance(function, str)
        operands = []
        for operand, kind in zip(expression.operands, takes, strict=True):
            if operand.op is Op.NUMBER and operand is expression.operands[-1]:
                value = self._number(operand, function)
            else:
                value = self.value(operand, space)
            if kind is None:
                value = Value(f"{value.text}.item()", (), None)
            else:
                value = source.converted(value, kind if is_exact else working(kind))
            operands.append(value)
        text = self._call(function, [each.text for each in operands], dtype)
        text = source.variable(text + ("" if position is None else f"[{position}]"))
        shape = broadcast(each.shape for each in operands)
        if not isinstance(function, str):
            return source.converted(Value(text, shape, None), dtype)
        return Value(text, shape, dtype if is_exact else working(dtype))

    def _call(self, function: Any, operands: Sequence[str], dtype: DType) -> str:
        given = ", ".join(operands)
        if not isinstance(function, str):
            return f"tile.map({self.source.object(function)}, {given})"
        if function == "view":
            return f"{given}.view('{dtype}')"
        # The hardware's approximations err by far less than these types are rounded.
        if dtype.narrow_float and function == "divide":
            return f"library.quotient({given})"
        if dtype.narrow_float and function in (
            "exp",
            "exp2",
            *["tanh"] * (dtype is dtypes.BFLOAT16),
        ):
            return f"library.roughly(np.{function}, {given})"
        return f"np.{function}({given})"
