"""Writes what goes along rows: reductions, scans, and the pass that stores whole rows."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from lanewise.frontend import dtypes
from lanewise.frontend.dtypes import DType
from lanewise.fusion.planning.expressions import Dispatch, Expression, Op, in_order
from lanewise.fusion.strategies.schedule import Schedule
from lanewise.fusion.writing.elements import Elements, is_zero_outside
from lanewise.fusion.writing.products import leave_unless_last
from lanewise.fusion.writing.source import Space, Value, Workspace, spelt, working
from lanewise.fusion.writing.sweeps import Share, Sweep


def _kinds(reduction: Expression) -> list[DType]:
    """Those of what it carries: a value, and for a search that value's position."""
    if len(reduction.operands) == 1:
        return [working(reduction.dtype)]
    return [working(each.dtype) for each in reduction.operands]


def _identities(reduction: Expression) -> list[str]:
    operation, kinds = reduction.detail.operation, _kinds(reduction)
    first, sign = kinds[0], -1 if operation.endswith("max") else 1
    if operation in ("sum", "prod"):
        value = float(operation == "prod") if first.kind in "fc" else int(operation == "prod")
    elif first.kind == "f":
        value = sign * np.inf
    else:
        value = first.part.highest if sign > 0 else first.part.lowest
    values = [value, *(each.part.highest for each in kinds[1:])]
    return [f"cast({spelt(value)}, '{kind}')" for value, kind in zip(values, kinds, strict=True)]


def _tuple(texts: Sequence[str]) -> str:
    return f"({', '.join(texts)},)"


class Rows:
    """`along` is the side of the tile that goes along them. With none, each thread has a row."""

    def __init__(
        self,
        elements: Elements,
        dispatch: Dispatch,
        schedule: Schedule,
        space: Space,
        along: int | None,
        share: Share | None,
    ) -> None:
        self._elements, self._source, self._dispatch = elements, elements.source, dispatch
        self._schedule, self._space, self._along, self._share = schedule, space, along, share
        self._carried: dict[Expression, str] = {}
        self._once = schedule.resident or bool(share and dispatch.of(Op.SCAN))
        side = () if along is None else (space.sides[along].axes, space.sides[along].size)
        self._sweep = Sweep(dispatch.columns, *side)
        self._reduced = tuple(1 if k == along else size for k, size in enumerate(space.shape))
        elements.heavy[Op.SCAN] = self._scan

    @contextmanager
    def sweep(self, wanted: Sequence[Expression]) -> Iterator[Space]:
        """A pass along the rows, in which `wanted` are worked out."""
        if self._once:
            yield self._space
            return
        for each in in_order(wanted, lambda expression: expression.op is Op.REDUCE):
            if each.op is Op.SCAN:
                self._carried[each] = self._filled(self._reduced, _identities(each)[0])
        with self._sweep.within(self._source, self._space, self._along, self._share) as space:
            yield space

    def _filled(self, shape: tuple[int, ...], value: str) -> str:
        return self._source.changing(f"tile.full({shape}, {value})")

    def _terms(self, expression: Expression, space: Space) -> list[str]:
        """Its operands, with what changes nothing beyond the end of the rows."""
        terms, kinds = [], _kinds(expression)
        for each, kind, identity in zip(
            expression.operands, kinds, _identities(expression), strict=True
        ):
            value = self._elements.typed(each, space, kind)
            if not (
                expression.detail.operation == "sum" and is_zero_outside(each, self._sweep.tiled)
            ):
                value = self._elements.masked(value, space, self._sweep.tiled, identity)
            terms.append(self._source.spread(value, space.shape).text)
        return terms

    def _collapsed(self, reduction: Expression, tiles: str) -> str:
        if self._along is None:
            return tiles
        return f"library.collapse('{reduction.detail.operation}', {tiles}, {self._along})"

    def reduce(self) -> None:
        """Those that do not need each other share a pass."""
        reductions, levels = self._dispatch.of(Op.REDUCE), dict[Expression, int]()
        for each in self._dispatch.heavy:
            levels[each] = max((levels[e] + (e.op is Op.REDUCE) for e in each.heavy), default=0)
        for level in sorted({levels[each] for each in reductions}):
            group = [each for each in reductions if levels[each] == level]
            found = self._in_one_tile(group) if self._once else self._in_trips(group)
            if self._share and not self._once:
                found = self._with_other_parts(found, self._share)
            for reduction, name in found.items():
                value = Value(f"{name}[-1]", self._reduced, _kinds(reduction)[-1])
                value = self._source.converted(value, working(reduction.dtype))
                self._elements.remember(reduction, self._space, value)

    def _in_one_tile(self, group: Sequence[Expression]) -> dict[Expression, str]:
        found = {}
        for each in group:
            text = self._collapsed(each, _tuple(self._terms(each, self._space)))
            if self._schedule.cluster > 1:
                text = f"library.across_cluster('{each.detail.operation}', {text})"
            found[each] = self._source.changing(text)
        return found

    def _in_trips(self, group: Sequence[Expression]) -> dict[Expression, str]:
        """A product leaves no registers for a whole tile of sums, so each trip is collapsed."""
        source, early = self._source, bool(self._schedule.depth)
        shape = self._reduced if early else self._space.shape
        sums = {
            each: source.changing(_tuple([f"tile.full({shape}, {x})" for x in _identities(each)]))
            for each in group
        }
        with self.sweep([operand for each in group for operand in each.operands]) as space:
            for each, name in sums.items():
                terms = _tuple(self._terms(each, space))
                terms = self._collapsed(each, terms) if early else terms
                source.line(f"{name} = library.combine('{each.detail.operation}', {name}, {terms})")
        if early:
            return sums
        return {each: source.changing(self._collapsed(each, name)) for each, name in sums.items()}

    def _with_other_parts(
        self, found: dict[Expression, str], share: Share
    ) -> dict[Expression, str]:
        source, along, arrays = self._source, self._along, dict[Expression, str]()
        assert along is not None
        shape = tuple(share.count if k == along else n for k, n in enumerate(self._reduced))
        for reduction, name in found.items():
            spaces = (Workspace((share.groups, *shape), kind) for kind in _kinds(reduction))
            names = (source.argument((reduction, k), each) for k, each in enumerate(spaces))
            arrays[reduction] = _tuple([f"{each}[{share.group}]" for each in names])
            source.line(f"library.store_part({arrays[reduction]}, {name}, {share.part}, {along})")
        leave_unless_last(self._elements, share)
        tile = tuple(
            min(n, 16) if k == along and self._schedule.depth else n
            for k, n in enumerate(self._space.shape)
        )
        return {
            each: source.changing(
                f"library.join_parts('{each.detail.operation}', {arrays[each]}, "
                f"{_tuple(_identities(each))}, {tile}, {along})"
            )
            for each in found
        }

    def _scan(self, scan: Expression, space: Space) -> Value:
        source, (kind,), operation = self._source, _kinds(scan), scan.detail.operation
        (terms,), sign = self._terms(scan, space), "+" if operation == "sum" else "*"
        if self._along is None:
            source.line(f"{self._carried[scan]} {sign}= {terms}")
            return Value(source.changing(self._carried[scan]), space.shape, kind)
        text = f"{terms}.cum{operation}({self._along}, '{kind}')"
        total = f"{self._collapsed(scan, _tuple([terms]))}[0]"
        if share := self._share:
            halves = Workspace(
                (share.groups, share.count, -(-kind.itemsize // 4)), dtypes.UINT64, True
            )
            words = f"{source.argument(scan, halves)}[{share.group}]"
            given = f"'{operation}', {total}, {_identities(scan)[0]}, {words}, {share.part}"
            text = f"{source.changing(f'library.look_back({given})')} {sign} {text}"
        elif not self._once:
            text = source.changing(f"{self._carried[scan]} {sign} {text}")
            source.line(f"{self._carried[scan]} {sign}= {total}")
        return Value(source.changing(text), space.shape, kind)
