"""Builds the expressions of a dispatch from the uses that lowering has settled."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from lanewise.frontend import dtypes
from lanewise.frontend.dtypes import DType
from lanewise.fusion.graph import Function, Kind, Node
from lanewise.fusion.planning.expressions import (
    Check,
    Dispatch,
    Expression,
    Op,
    Over,
    Store,
    in_order,
)
from lanewise.fusion.planning.indices import Index, Lookup, combined, counted, size_of
from lanewise.fusion.planning.lowering import Apart, Expansion, Lowering, Use
from lanewise.layout.tiles import with_entry

_SIGNS = {"add": 1, "subtract": -1}
_MODEST = 1 << 48  # Positions below it cannot overflow.
_FILLS = ("0", "0.0", "inf", "-inf")  # They become part of a kernel's text.


class Builder:
    def __init__(self, lowering: Lowering) -> None:
        self.lowering = lowering
        self._built: dict[Use, Expression] = {}
        self._known: dict[Hashable, Expression] = {}
        self._targets: list[tuple[Node, Use, Expansion]] = []  # The views that roots assign to.
        self.origins: dict[Expression, Use] = {}

    def dispatch(self) -> Dispatch:
        lowering, domain = self.lowering, self.lowering.structure.domain
        uses: list[tuple[Node, list[Use]]] = []
        largest = domain(max(lowering.roots, key=lambda root: domain(root).size))
        index = lowering.first_index(largest.shape)
        # Those with an element for each row must wait until the rows are known.
        for root in sorted(lowering.roots, key=lambda root: -domain(root).size):
            shape = domain(root).shape
            if domain(root).size == largest.size:
                own = lowering.divider.reshaped(index, largest.shape, shape)
            else:
                lowering.run()
                if lowering.columns is None or size_of(lowering.rows) != domain(root).size:
                    raise Apart
                rows = counted([leaf for leaf in lowering.leaves if leaf in lowering.rows])
                own = lowering.divider.unflattened(rows, shape)
            uses += ((root, each) for each in self._start(root, tuple(own)))
        lowering.run()
        for use, expansion in sorted(lowering.expansions.items(), key=lambda p: p[0].node.number):
            self._build(use, expansion)
        for _, use, expansion in self._targets:
            self._check_indices(use, expansion)
        stores = [self._store(root, *each) for root, each in uses]
        return Dispatch(stores, lowering.columns or Index())

    def _start(self, root: Node, index: tuple[Index, ...]) -> list[list[Use]]:
        """For each store of the root: where it goes, its value, and any mask."""
        need = self.lowering.need
        if found := self.lowering.structure.pieces(root):
            axis, parts = found
            starts = (
                combined([(index[axis], 1)], k * parts[0].shape[axis]) for k in range(len(parts))
            )
            places = (Use(root, with_entry(index, axis, start)) for start in starts)
            return [
                [place, need(Use(part, index))] for place, part in zip(places, parts, strict=True)
            ]
        if root.kind is not Kind.ASSIGN:
            return [[Use(root, index), need(Use(root, index))]]
        array, view, *values = root.operands
        place = Use(view, index)
        while place.node is not array:
            expansion = self.lowering.source(place)
            self._targets.append((root, place, expansion))
            place = expansion.operands[0]
        return [[place, *(need(Use(each, index)) for each in values)]]

    def _store(self, root: Node, place: Use, value: Use, mask: Use | None = None) -> Store:
        keeps_largest = root.kind is Kind.ASSIGN and root.detail.keeps_largest
        wanted = None if mask is None else self._built[mask]
        access = self.lowering.access(place)
        store = Store(access, self._built[value], wanted, keeps_largest, value.axes)
        lookups = [p for own, _, each in self._targets if own is root for _, p in each.lookups]
        return store._replace(value=self._after_checks(store.value, lookups, store.needs, value))

    def _after_checks(
        self, value: Expression, lookups: Sequence[Lookup], needs: Sequence[Expression], use: Use
    ) -> Expression:
        """An index is checked even if it changes nothing, as along an axis that is broadcast."""
        made = set(in_order(needs)) if lookups else ()
        choice = Function("where", (dtypes.BOOL, value.dtype, value.dtype))
        for check in (each.value for each in lookups if each.value not in made):
            value = self._make(Op.MAP, [check, value, value], value.dtype, choice, use)
        return value

    def _make(
        self, op: Op, operands: Sequence[Expression], dtype: DType, detail: Any, use: Use
    ) -> Expression:
        key = op, tuple(operands), dtype, repr(detail) if op is Op.NUMBER else detail
        if key not in self._known:
            self._known[key] = Expression(op, operands, dtype, detail, use.node)
            self.origins[self._known[key]] = use
        return self._known[key]

    def _build(self, use: Use, expansion: Expansion | None) -> None:
        node = use.node
        if expansion is None:
            # The lookups in its address are made when their gather is, which comes later.
            self._built[use] = self._make(Op.LOAD, (), node.dtype, self.lowering.access(use), use)
        else:
            self._check_indices(use, expansion)
            self._built[use] = self._expression(use, expansion)

    def _check_indices(self, use: Use, expansion: Expansion) -> None:
        for (axis, lookup), key in zip(expansion.lookups, expansion.operands[1:], strict=False):
            check = Check(axis, use.node.operands[0].shape, use.guards)
            lookup.value = self._make(Op.CHECK, [self._built[key]], dtypes.INT64, check, use)

    def _expression(self, use: Use, expansion: Expansion) -> Expression:
        node, operands = use.node, [self._built[each] for each in expansion.operands]
        if node.kind in (Kind.VIEW, Kind.GATHER):
            lookups = [lookup for _, lookup in expansion.lookups]
            return self._after_checks(operands[0], lookups, operands[:1], use)
        if node.kind is Kind.NUMBER:
            return self._make(Op.NUMBER, (), node.dtype, node.detail, use)
        if node.kind is Kind.RANGE:
            return self._make(Op.POSITION, (), node.dtype, use.place[0], use)
        if node.kind is Kind.MAP:
            if node.applies("copy") and operands[0].dtype is node.dtype:
                return operands[0]
            if node.applies("where") and (found := _padded(node.dtype, *operands)):
                load, fill = found
                padded = load.detail._replace(fill=fill)
                return self._make(Op.LOAD, (), node.dtype, padded, self.origins[load])
            if (position := _position(node, operands)) is not None:
                return self._make(Op.POSITION, (), node.dtype, position, use)
            return self._make(Op.MAP, operands, node.dtype, node.detail, use)
        assert expansion.order is not None
        over = Over(getattr(node.detail, "operation", "sum"), expansion.order, use.axes)
        if expansion.as_reduction:
            wide = dtypes.accumulator(node.dtype)
            terms = self._make(Op.MAP, operands, wide, Function("multiply", (wide, wide)), use)
            total = self._make(Op.REDUCE, [terms], wide, over, use)
            function = Function("copy" if node.dtype.kind == "f" else "astype", (wide,))
            return self._make(Op.MAP, [total], node.dtype, function, use)
        if over.operation.startswith("arg"):
            kind = dtypes.INT32 if size_of(over.order.axes) < 2**31 else dtypes.INT64
            operands.append(self._make(Op.POSITION, (), kind, over.order, use))
        op = {Kind.REDUCE: Op.REDUCE, Kind.SCAN: Op.SCAN}.get(node.kind)
        op = op or (Op.ATTEND if node.detail.softmax else Op.DOT)
        return self._make(op, operands, node.dtype, over, use)


def _constant(expression: Expression) -> Any:
    is_number = expression.op is Op.NUMBER and not expression.detail.variable
    return expression.detail.value if is_number else None


def _padded(
    dtype: DType, test: Expression, before: Expression, after: Expression
) -> tuple[Expression, float] | None:
    """The load and the fill of a choice that only puts padding where a guard of that load fails."""
    load, fill = (before, _constant(after)) if before.op is Op.LOAD else (after, _constant(before))
    if not (load.op is Op.LOAD and test.op is Op.MAP and test.detail.body == "less"):
        return None
    is_plain = load.dtype is dtype and dtype.kind in "fiu" and dtype not in dtypes.FLOAT8
    if not (is_plain and str(fill) in _FILLS and load.detail.fill in (None, fill)):
        return None
    position, edge = test.operands[0], _constant(test.operands[1])
    if position.op is not Op.POSITION or not isinstance(edge, int):
        return None
    for index, size in load.detail.guards:
        if index == combined([(position.detail, 1)], size * (load is before) - edge):
            return load, fill
    return None


def _position(node: Node, operands: Sequence[Expression]) -> Index | None:
    """A sum of positions and numbers is a position, which a causal mask is recognised by."""
    if node.dtype is not dtypes.INT64 or node.detail.body not in _SIGNS:
        return None
    parts = []
    for each in operands:
        is_number = _constant(each) is not None
        if each.op is not Op.POSITION and not is_number:
            return None
        parts.append(Index((), each.detail.value) if is_number else each.detail)
    total = combined(zip(parts, (1, _SIGNS[node.detail.body]), strict=True))
    return total if max(map(abs, total.bounds())) < _MODEST else None
