"""Turns the nodes that one kernel is to store into a dispatch, and finds where that must end.

Positions are passed from the results towards the inputs, so every use of a node is known when it is
reached. There it is either worked out in place, or *cut*: loaded from an earlier kernel's result.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.fusion.graph import Kind, Node, source_of
from lanewise.fusion.planning.expressions import COSTLY, Access, Guard, weight
from lanewise.fusion.planning.indices import (
    Axis,
    Divider,
    Index,
    Lookup,
    combined,
    counted,
    is_one_to_one,
    size_of,
)
from lanewise.fusion.planning.structure import HEAVY, IN_MEMORY, Structure

_MOST_WORK, _MOST_ARRAYS, _MOST_USES, _MOST_PRODUCTS = 400, 24, 4, 2
# An operand is made anew for each tile of the other. That is cheap up to so much work, or if the
# other has only so many rows.
_CHEAP_PRODUCER, _FEW_ROWS = 6, 256
_SMALLEST_PRODUCT = 128  # Smaller ones in a batch would leave a tile almost empty.
FREELY, IN_SCORES, LIGHTLY = range(3)  # What may be fused: anything, products, or nothing heavy.


class Use(NamedTuple):
    node: Node
    place: tuple[Index, ...]
    guards: tuple[Guard, ...] = ()
    context: int = FREELY

    @property
    def axes(self) -> frozenset[Axis]:
        return frozenset().union(*(each.axes for each in self.place))


class Expansion(NamedTuple):
    """How a use is worked out."""

    operands: Sequence[Use] = ()
    order: Index | None = None  # It counts the points that a heavy node runs over.
    as_reduction: bool = False  # Whether it is a product that has no tiles to speak of.
    # For a gather: the axis and the term of each index. Their uses come after that of its source.
    lookups: Sequence[tuple[int, Lookup]] = ()


class Cut(Exception):
    """These must be stored, which changes what has been lowered already."""

    def __init__(self, *nodes: Node) -> None:
        self.nodes = nodes


class Apart(Exception):
    """These roots cannot share a dispatch."""


class Axes:
    """They last through all attempts at a dispatch, since those split them."""

    def __init__(self) -> None:
        self._known: dict[object, Axis] = {}

    def of(self, role: object, size: int) -> Axis:
        return self._known.setdefault((role, size), Axis(size))


class Lowering:
    """`cuts` are this dispatch's own, and it adds those that need no new attempt."""

    def __init__(
        self, structure: Structure, roots: Sequence[Node], axes: Axes, cuts: set[Node]
    ) -> None:
        self.structure, self.roots, self.cuts = structure, roots, cuts
        self._axes, self.divider = axes, Divider()
        self.expansions: dict[Use, Expansion | None] = {}  # With None, it is loaded.
        self.uses: dict[Node, list[Use]] = {}
        self.columns: Index | None = None
        self.rows: frozenset[Axis] = frozenset()
        self._pending: list[tuple[int, Node]] = []
        self._work = self._arrays = self._products = 0
        self._latest = max(root.number for root in roots)

    def __contains__(self, node: object) -> bool:
        """Whether `node` is stored."""
        return node in self.cuts or node in self.structure.stored

    def first_index(self, shape: Sequence[int]) -> tuple[Index, ...]:
        """Every element of the largest result."""
        axes = [self._axes.of(axis, size) for axis, size in enumerate(shape)]
        self.leaves = [leaf for axis in axes for leaf in axis.leaves()]
        return tuple(counted([axis]) for axis in axes)

    def need(self, use: Use) -> Use:
        if use.node not in self.uses:
            heapq.heappush(self._pending, (-use.node.number, use.node))
        if use not in self.uses.setdefault(use.node, []):
            self.uses[use.node].append(use)
            self._arrays += use.node.kind is not Kind.NUMBER
        return use

    def run(self) -> None:
        while self._pending:
            _, node = heapq.heappop(self._pending)
            uses = [use for use in self.uses.pop(node) if use not in self.expansions]
            loaded = self._is_loaded(node, uses)
            self._arrays -= 0 if loaded or node.kind is Kind.NUMBER else len(uses)
            for use in uses:
                self.expansions[use] = None if loaded else self._expand(use)

    def _is_loaded(self, node: Node, uses: Sequence[Use]) -> bool:
        if node.kind in IN_MEMORY:
            return True
        if node in self.roots:
            if any(use.context != FREELY or not use.axes <= set(self.leaves) for use in uses):
                raise Apart
            return False
        if node.kind in (Kind.NUMBER, Kind.RANGE):
            return False
        if node in self:
            return True
        repeated = len({use.place for use in uses}) > _MOST_USES
        repeated &= node.kind is not Kind.VIEW and node not in self.structure.positional
        full = self._work > _MOST_WORK or self._arrays + len(node.operands) > _MOST_ARRAYS
        if repeated or (full and node.kind is not Kind.VIEW) or self._reads_too_late(node):
            self.cuts.add(node)
        elif (
            node.kind in HEAVY
            and sum(size_of(a) for _, a in {(u.place, u.axes) for u in uses}) > node.size
        ):
            raise self.cut_heavy(uses[0])
        return node in self.cuts

    def _reads_too_late(self, node: Node) -> bool:
        """Whether an earlier dispatch will have overwritten an operand."""
        later = filter(None, map(self.structure.overwriter.get, node.operands))
        return any(each.number < self._latest and each not in self.roots for each in later)

    def cut_heavy(self, use: Use) -> Cut:
        """If it is in the way of nothing but another heavy node, what follows it may be too."""
        is_outermost = use.context == FREELY and use.axes == set(self.leaves)
        return Cut(use.node if is_outermost else self.structure.sink(use.node, self))

    def source(self, use: Use) -> Expansion:
        """That of a view or a gather."""
        node, source, guards = use.node, use.node.operands[0], list(use.guards)
        if node.kind is Kind.GATHER:
            return self._gather(use)
        if node.detail is None:
            index = tuple(self.divider.reshaped(use.place, node.shape, source.shape))
            return Expansion([use._replace(node=source, place=index)])
        index = tuple(
            combined(((use.place[axis], factor) for axis, factor in terms), start)
            for start, terms in node.detail.steps
        )
        if not node.detail.overhangs:
            return Expansion([use._replace(node=source, place=index)])
        for own, size, outer, step in zip(
            index, source.shape, node.shape, node.detail.steps, strict=True
        ):
            if (step.start or size != outer) and not 0 <= own.bounds()[0] <= own.bounds()[1] < size:
                guards.append((own, size))
        # Along an axis of one element, the guard is all that is left of the position.
        index = tuple(own if n > 1 else Index() for own, n in zip(index, source.shape, strict=True))
        return Expansion([Use(source, index, tuple(guards), LIGHTLY)])

    def _gather(self, use: Use) -> Expansion:
        (source, *keys), found, lookups = use.node.operands, list[Index](), dict[int, Lookup]()
        own, uses = use.place[: len(keys[0].shape)], list[Use]()
        for axis, key in enumerate(keys):
            counter = given = Use(key, own, use.guards, LIGHTLY)
            while counter.node.kind is Kind.VIEW:
                (counter,) = self.source(counter).operands
            if counter.node.kind is Kind.RANGE and counter.node.size <= source.shape[axis]:
                found.append(counter.place[0])  # It is as good as a slice.
                continue
            uses.append(self.need(given))
            axes = given.axes.union(*(index.axes for index, _ in use.guards))
            lookups[axis] = Lookup(source.shape[axis], axes)
            found.append(combined([(lookups[axis], 1)]))
        index = (*found, *use.place[len(own) :])
        return Expansion(
            [Use(source, index, use.guards, LIGHTLY), *uses], lookups=tuple(lookups.items())
        )

    def _expand(self, use: Use) -> Expansion:
        node = use.node
        if node.kind in (Kind.VIEW, Kind.GATHER):
            expansion = self.source(use)
            self._work += COSTLY * (node.kind is Kind.GATHER)
        elif node.kind in HEAVY:
            if use.context == LIGHTLY or not is_one_to_one(use.place):
                raise self.cut_heavy(use)
            expansion = self._product(use) if node.kind is Kind.DOT else self._along(use)
            self._work += 2 * COSTLY
        else:
            expansion = Expansion([use._replace(node=each) for each in node.operands])
            self._work += max(weight(node.detail.body) if node.kind is Kind.MAP else 0, 1)
        for each in expansion.operands:
            self.need(each)
        return expansion

    def _columns_for(
        self, use: Use, rows: frozenset[Axis], size: int, given: Index | None = None
    ) -> Index:
        """The reductions and scans of a dispatch keep the same rows and run along the same axes."""
        if self.columns is None and use.context == FREELY:
            rest = [leaf for leaf in self.leaves if leaf not in rows]
            self.rows, self.columns = rows, counted(rest or [self._axes.of("columns", size)])
            if given is not None and given.axes == set(rest):
                is_count = given.start == 0 == given.bounds()[0] and given.bounds()[1] == size - 1
                self.columns = given if is_count else self.columns
        columns = self.columns
        if use.context != FREELY or rows != self.rows or columns is None:
            raise self.cut_heavy(use)
        if size_of(columns.axes) != size or given not in (None, columns):
            raise self.cut_heavy(use)
        return columns

    def _along(self, use: Use) -> Expansion:
        (source,), axes, index = use.node.operands, use.node.detail.axes, list(use.place)
        sizes = [source.shape[axis] for axis in axes]
        if use.node.kind is Kind.SCAN:
            own = index[axes[0]]
            columns = self._columns_for(use, use.axes - own.axes, sizes[0], own)
        else:
            columns = self._columns_for(use, use.axes, math.prod(sizes))
            for axis, own in zip(axes, self.divider.unflattened(columns, sizes), strict=True):
                index.insert(axis, own)
        return Expansion([Use(source, tuple(index))], columns)

    def _product(self, use: Use) -> Expansion:
        (left, right, result, softmax, _), nodes = use.node.detail, use.node.operands
        places = dict(zip(result, use.place, strict=True))
        inner = {k: n for k, n in zip(left, nodes[0].shape, strict=True) if k not in result}
        count = math.prod(inner.values())
        # The elements of the result that each element of the other operand goes into.
        rows, columns = (
            size_of(axis for k in own if k not in other for axis in places[k].axes)
            for own, other in ((left, right), (right, left))
        )
        is_small = rows * columns < min(_SMALLEST_PRODUCT, size_of(use.axes))
        as_reduction = (
            (min(rows, columns) == 1 or is_small) and use.context == FREELY and not softmax
        )
        if softmax and (self.columns is not None or use.axes != set(self.leaves)):
            raise self.cut_heavy(use)
        if as_reduction or softmax:
            order = self._columns_for(use, use.axes, count)
        else:
            self._products += 1
            if self._products > _MOST_PRODUCTS:
                raise self.cut_heavy(use)
            order = counted([self._axes.of("depth", count)])
        places |= zip(inner, self.divider.unflattened(order, list(inner.values())), strict=True)
        contexts = [FREELY] * 2 if as_reduction else [IN_SCORES if softmax else LIGHTLY, LIGHTLY]
        operands = [
            Use(node, tuple(places[label] for label in labels), (), context)
            for node, labels, context in zip(nodes, (left, right), contexts, strict=True)
        ]
        if not as_reduction:
            self._choose_producers(use, operands, (columns, rows))
        return Expansion(operands, order, as_reduction)

    def _choose_producers(self, use: Use, operands: Sequence[Use], reuses: Sequence[int]) -> None:
        """One operand can be made in the registers that it is multiplied from."""
        has_registers = use.context == FREELY and not use.node.detail.softmax
        for operand, reuse in zip(operands, reuses, strict=True):
            if operand.context == IN_SCORES:
                continue
            node = source_of(operand.node)
            work, heavy = self.structure.producer(node, self)
            if use.context == IN_SCORES and self.columns and not operand.axes & self.columns.axes:
                reuse = 1  # These are queries, which are made once and kept.
            is_chain = any(each.operands[0].size == node.size for each in heavy)
            if is_chain or (
                work and reuse > _FEW_ROWS and (work > _CHEAP_PRODUCER or not has_registers)
            ):
                raise Cut(node)
            has_registers &= not work or reuse <= _FEW_ROWS

    def access(self, use: Use) -> Access:
        buffer = self.structure.buffer(use.node)
        address = combined(zip(use.place, buffer.strides, strict=True))
        guards = (
            guard for guard in use.guards if guard[0].axes & address.axes or not guard[0].axes
        )
        return Access(buffer, address, tuple(guards))
