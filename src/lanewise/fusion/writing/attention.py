"""Writes attention. A causal mask ends the loop over the keys, and is applied only at that end."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.frontend import dtypes
from lanewise.frontend.dtypes import DType
from lanewise.fusion.graph import Number
from lanewise.fusion.planning.expressions import HEAVY, Expression, Op, in_order
from lanewise.fusion.planning.indices import Axis, Index, combined, size_of
from lanewise.fusion.strategies.tile_and_fuse import operand_type
from lanewise.fusion.writing.elements import Elements
from lanewise.fusion.writing.products import Products, leave_unless_last, sum_type
from lanewise.fusion.writing.source import Side, Space, Value, Workspace
from lanewise.fusion.writing.sweeps import Share
from lanewise.language.scalars import cdiv

# For each comparison: whether a < b + 1 in place of a < b, and whether it is true then.
_ORDERS = {
    "less": (0, True),
    "less_equal": (1, True),
    "greater": (1, False),
    "greater_equal": (0, False),
}


def _constant(expression: Expression) -> Any:
    return expression.detail.value if expression.op is Op.NUMBER else None


def _folded(old: Expression, operands: list[Expression]) -> Expression:
    """The map `old` of other operands, made simpler if some are numbers."""
    body, values = old.detail.body, list(map(_constant, operands))
    if body == "where" and values[0] is not None:
        return operands[1 if values[0] else 2]
    if body == "add" and (0 in values or -np.inf in values):
        return operands[values.index(-np.inf) if -np.inf in values else 1 - values.index(0)]
    if body in ("bitwise_and", "logical_and") and set(old.detail.takes) == {dtypes.BOOL}:
        for value, own, other in zip(values, operands, operands[::-1], strict=True):
            if value is not None and own.dtype is other.dtype is dtypes.BOOL:
                return other if value else own
    if None in values or not isinstance(body, str) or body == "view":
        return Expression(Op.MAP, operands, old.dtype, old.detail, old.node)
    with np.errstate(all="ignore"):
        given = [each.scalar_type(x) for each, x in zip(old.detail.takes, values, strict=True)]
        value = given[0] if body in ("astype", "copy") else getattr(np, body)(*given)
        value = dtypes.PYTHON_TYPE.get(old.dtype.kind, int)(old.dtype.scalar_type(value))
    return Expression(Op.NUMBER, (), old.dtype, Number(value), old.node)


def _assuming(scores: Expression, test: Expression, outcome: bool) -> Expression:
    new = {test: Expression(Op.NUMBER, (), dtypes.BOOL, Number(outcome), test.node)}
    for each in in_order([scores], lambda expression: expression.op is not Op.MAP):
        if each is not test and not new.keys().isdisjoint(each.operands) and each.op is Op.MAP:
            new[each] = _folded(each, [new.get(operand, operand) for operand in each.operands])
    return new.get(scores, scores)


def causal(scores: Expression, keys: Axis, space: Space) -> tuple[Expression, Index | None]:
    """The unmasked scores, and the key from which the mask hides all, if there is one."""
    for test in in_order([scores], lambda expression: expression.op in HEAVY):
        if test.op is Op.MAP and test.detail.body in _ORDERS:
            if any(each.op is not Op.POSITION for each in test.operands):
                continue
            slack, when_less = _ORDERS[test.detail.body]
            gap = combined(
                zip((each.detail for each in test.operands), (-1, 1), strict=True), slack
            )
            if (bounds := gap.bounds())[0] > 0 or bounds[1] <= 0:  # It is the same everywhere.
                simpler = _assuming(scores, test, (bounds[0] > 0) == when_less)
                if simpler is not scores and scores.heavy <= simpler.heavy | {simpler}:
                    return causal(simpler, keys, space)
            if gap.terms.get(keys) == 1:  # 0 < gap is the same as not 0 < 1 - gap.
                gap, when_less = combined([(gap, -1)], 1), not when_less
            limit = combined([(gap, 1), (keys, 1)])
            rising = all(isinstance(term, Axis) and n > 0 for term, n in limit.terms.items())
            if keys not in limit.terms and rising and len(space.sides[0].axes) < 2:
                if _constant(_assuming(scores, test, not when_less)) == -np.inf:
                    return _assuming(scores, test, when_less), limit
    return scores, None


def _unscaled(scores: Expression) -> tuple[Expression, float]:
    """A positive factor can wait until the exponent is taken, which needs one anyway."""
    if scores.op is Op.MAP and scores.detail.body in ("multiply", "divide"):
        first, last = scores.operands
        if scores.detail.body == "multiply" and _constant(first) is not None:
            first, last = last, first
        if _constant(last) is not None and 1e-9 < (value := _constant(last)) < 1e9:
            return first, value if scores.detail.body == "multiply" else 1 / value
    return scores, 1.0


def write(
    elements: Elements,
    products: Products,
    attend: Expression,
    space: Space,
    step: int,
    share: Share | None,
) -> Value:
    source, keys, (scores, values) = elements.source, tuple(attend.detail.axes), attend.operands
    scores, limit = causal(scores, keys[0], space) if len(keys) == 1 else (scores, None)
    (scores, factor), dtype, wide = _unscaled(scores), operand_type(attend), sum_type(attend)
    side, inner = (
        Side(keys, "start", step),
        sorted(scores.heavy | {scores} & attend.heavy, key=lambda e: e.node.number),
    )
    of_scores, names = space.with_side(1, side), [source.name("p") for _ in inner]
    products.hold_rows(of_scores)
    with source.block("def products_at(start)"):
        found = [elements.value(each, of_scores) for each in inner]
        source.line(f"return ({''.join(f'{each.text}, ' for each in found)})")
    with source.block(f"def scores_of({', '.join(['start', *names])})"):
        for each, name, value in zip(inner, names, found, strict=True):
            elements.remember(each, of_scores, value._replace(text=name))
        source.line(
            f"return {source.spread(elements.typed(scores, of_scores, wide), of_scores.shape).text}"
        )
    with source.block("def with_values(start, weights, sums)"):
        right = products.operand(values, dtype, space.with_side(0, side), 0)
        source.line(f"return {products.multiply('weights', right, 'sums', dtype)}")
    seen = clear = end = source.size(keys)
    if limit is not None:
        rows = space.sides[0]
        corners = (
            space.with_side(0, rows._replace(axes=())).with_fixed(
                dict.fromkeys(rows.axes, f"({rows.start} + {k})")
            )
            for k in (0, rows.size - 1)
        )
        clear, end = (
            f"min({elements.positions.position(limit, at).text}, {seen})" for at in corners
        )
        seen = f"np.minimum({elements.positions.position(limit, space).text}, {seen})"
    scale = source.argument((attend, "factor"), Number(factor * math.log2(math.e)))
    scale, begin = source.variable(f"cast({scale}, '{wide}')"), "0"
    if share:
        trips = source.count(("share", attend), cdiv(size_of(keys), share.part_count * step))
        begin = source.variable(f"{share.part} * {trips} * {step}")
        end = f"min({begin} + {trips} * {step}, {end})"
    result = source.variable(
        f"online.attend(products_at, scores_of, with_values, {seen}, {clear}, {begin}, {end}, "
        f"{scale}, {space.shape}, {step}, '{dtype}', {scores.op is Op.DOT})"
    )
    if share:
        result = _joined(elements, result, scale, wide, space, share)
    # A lone query, or a lone column of values, was repeated for the matrix units.
    shape = space.shape_along(attend.axes)
    total = f"{result}[1]"
    if attend.node.detail.zeroes_masked:
        total = f"np.where({total} == 0, 1, {total})"
    text = f"({result}[2] * (1 / {total}))"
    text += f"[:{shape[0]}, :{shape[1]}]" * (shape != space.shape)
    return Value(source.variable(text), shape, wide)


def _joined(
    elements: Elements, own: str, scale: str, dtype: DType, space: Space, share: Share
) -> str:
    source, (height, width), arrays = elements.source, space.shape, []
    for name, size in {"tops": 1, "totals": 1, "sums": width}.items():
        parts = Workspace((share.groups, share.part_count, height, size), dtype)
        arrays.append(f"{source.argument(name, parts)}[{share.group}]")
    source.line(f"online.store_part(({', '.join(arrays)}), {own}, {share.part})")
    leave_unless_last(elements, share)
    return source.variable(f"online.join_parts(({', '.join(arrays)}), {scale}, {space.shape})")
