"""Splits a graph into dispatches, from its results back to its inputs."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise.fusion.graph import Kind, Node
from lanewise.fusion.planning.building import Builder
from lanewise.fusion.planning.expressions import Access, Dispatch, Expression, Op, Store, in_order
from lanewise.fusion.planning.indices import AxisWasSplit, live
from lanewise.fusion.planning.lowering import Apart, Axes, Cut, Lowering
from lanewise.fusion.planning.structure import HEAVY, Structure

_MOST_ROOTS = 8
_NEVER_MADE = Kind.INPUT, Kind.NUMBER, Kind.RANGE
Judge = Callable[[Dispatch], bool]  # Whether a strategy can keep a dispatch's inner work on chip.


class _Formed(NamedTuple):
    dispatch: Dispatch
    needs: set[Node]  # What earlier dispatches must store.
    inlined: set[Node]
    cuts: set[Node]


def split(structure: Structure, wanted: Sequence[Node], judge: Judge) -> list[Dispatch]:
    """In the order in which they run. No heavy node is worked out in two of them."""
    while True:
        before = set(structure.stored)
        formed = _split_once(structure, wanted, judge)
        counts = Counter(node for each in formed for node in each.inlined if node.kind in HEAVY)
        repeated = [node for node, count in counts.items() if count > 1]
        if not repeated:
            return [each.dispatch for each in reversed(formed)]
        structure.stored = before | {
            structure.sink(node, before, through=True) for node in repeated
        }
        if structure.stored == before:
            structure.stored |= set(repeated)


def _split_once(structure: Structure, wanted: Sequence[Node], judge: Judge) -> list[_Formed]:
    formed, pending, seen = list[_Formed](), list[tuple[int, Node]](), set[Node]()

    def need(node: Node) -> None:
        is_made = node.kind is not Kind.INPUT and node not in structure.blank
        if node not in seen and is_made and node.size:
            seen.add(node)
            heapq.heappush(pending, (-node.number, node))

    for node in wanted:
        need(node)
    while pending:
        roots = [heapq.heappop(pending)[1]]
        while pending and len(roots) < _MOST_ROOTS and _may_join(structure, roots, pending[0][1]):
            roots.append(heapq.heappop(pending)[1])
        while (found := _form(structure, roots, judge)) is None:
            last = roots.pop()
            heapq.heappush(pending, (-last.number, last))
        formed.append(found)
        structure.stored |= found.cuts
        for node in found.needs:
            need(node)
    return formed


def _may_join(structure: Structure, roots: Sequence[Node], node: Node) -> bool:
    sizes = sorted({structure.domain(each).size for each in (*roots, node)})
    fits = len(sizes) <= 2 and sizes[-1] % sizes[0] == 0
    return fits and not _need_a_later_one(structure, roots, node)


def _need_a_later_one(structure: Structure, roots: Sequence[Node], node: Node) -> bool:
    """Whether they load what is made after `node`. `_form` would find that too, but slowly."""
    pending, seen = list(roots), set(roots)
    while pending:
        for each in pending.pop().operands:
            if each.number > node.number and each not in seen:
                if each in structure.stored and each.kind not in _NEVER_MADE and each.size:
                    return True
                seen.add(each)
                pending.append(each)
    return False


def _form(structure: Structure, roots: Sequence[Node], judge: Judge) -> _Formed | None:
    """None if several roots are better apart, or must be."""
    axes, cuts = Axes(), set[Node]()
    while True:
        builder = Builder(lowering := Lowering(structure, roots, axes, cuts))
        try:
            dispatch = builder.dispatch()
            _require_order(builder, dispatch)
            _require_strategy(builder, dispatch, judge)
            break
        except AxisWasSplit:
            pass
        except Apart:
            return None
        except Cut as cut:
            if not set(roots).isdisjoint(cut.nodes):
                assert len(roots) > 1
                return None
            assert not cuts.issuperset(cut.nodes)
            cuts.update(cut.nodes)
            axes = Axes()  # Those of a finished dispatch have been merged.
    needs = {use.node for use, expansion in lowering.expansions.items() if expansion is None}
    needs |= {root.operands[0] for root in roots if root.kind is Kind.ASSIGN}
    made = [node.number for node in needs if node.kind is not Kind.INPUT]
    if len(roots) > 1 and not (max(made, default=-1) < roots[-1].number and _share_work(dispatch)):
        return None
    inlined = {use.node for use, expansion in lowering.expansions.items() if expansion is not None}
    return _Formed(dispatch, needs, inlined, cuts & needs)


def _share_work(dispatch: Dispatch) -> bool:
    """Whether each store is tied to the others by something that both read."""
    groups = [
        {each.detail.buffer for each in in_order(store.needs) if each.op is Op.LOAD}
        for store in dispatch.stores
    ]
    joined = groups.pop()
    while tied := [each for each in groups if each & joined]:
        joined, groups = joined.union(*tied), [each for each in groups if each not in tied]
    return not groups


def _may_meet(load: Access, store: Store) -> bool:
    """Whether one element is stored and another element's work loads it."""
    buffer, address = store.access.buffer, store.access.address
    if load.buffer is not buffer:
        return load.buffer.is_shared and buffer.node.kind is Kind.INPUT
    is_own = load.address == address and set(address.terms) == set(live(store.axes))
    (low, high), (first, last) = load.address.bounds(), address.bounds()
    size = buffer.node.dtype.itemsize
    return not is_own and low < last + size and first < high + size


def _require_order(builder: Builder, dispatch: Dispatch) -> None:
    """An assignment must not change what is still to be read for it."""
    roots = builder.lowering.roots
    if not any(_may_meet(load, store) for load in dispatch.loads for store in dispatch.stores):
        return
    if len(roots) > 1:
        raise Apart
    keys = [each.operands[0] for each in dispatch.of(Op.CHECK)]
    values = [builder.origins[each].node for each in keys] + list(roots[0].operands[2:])
    raise Cut(*(node for node in values if node.kind is not Kind.NUMBER))


def _require_strategy(builder: Builder, dispatch: Dispatch, judge: Judge) -> None:
    def cut(expressions: Sequence[Expression]) -> Cut:
        cuts = (builder.lowering.cut_heavy(builder.origins[each]) for each in expressions)
        return Cut(*(node for each in cuts for node in each.nodes))

    products = dispatch.of(Op.DOT)
    along_rows = dispatch.of(Op.REDUCE, Op.SCAN)
    if products or dispatch.of(Op.ATTEND):
        if unrelated := [each for each in along_rows if not each.has(Op.DOT)]:
            raise cut(unrelated)
    if dispatch.inner and not judge(dispatch):
        raise cut(products or dispatch.inner)
