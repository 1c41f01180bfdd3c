"""A dispatch: what one kernel stores, as expressions of positions along its axes."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from lanewise.frontend.dtypes import DType
from lanewise.fusion.graph import Node
from lanewise.fusion.planning.indices import Axis, Division, Index, Lookup, live, size_of

Guard = tuple[Index, int]  # The position must be at least 0, and below the number.
_CHEAP = frozenset(
    "add subtract multiply negative positive absolute fabs maximum minimum fmax fmin square where "
    "astype less less_equal greater greater_equal equal not_equal logical_and logical_or sign "
    "logical_not logical_xor bitwise_and bitwise_or bitwise_xor invert left_shift right_shift "
    "floor ceil trunc rint isnan isinf isfinite signbit copysign conjugate".split()
)
_FREE = frozenset({"copy", "view", "real", "imag"})
COSTLY = 5


def weight(body: Any) -> int:
    """Roughly the work of a function, in additions."""
    return 0 if body in _FREE else 1 if body in _CHEAP else COSTLY


class Buffer:
    """The memory of an input, a result or a temporary. Strides are in bytes."""

    def __init__(self, node: Node, strides: Sequence[int]) -> None:
        self.node, self.strides = node, strides
        reaches = [(size - 1) * stride for size, stride in zip(node.shape, strides, strict=True)]
        self.lowest = sum(each for each in reaches if each < 0)
        self.highest = sum(each for each in reaches if each > 0)
        self.is_shared = False  # Whether writing another buffer may change it.
        self.alignment = 16  # What its address is known to be a multiple of.


class Access(NamedTuple):
    buffer: Buffer
    address: Index  # In bytes, from the buffer's own.
    guards: tuple[Guard, ...] = ()  # Where one fails, memory is not touched.
    fill: float | None = None  # What is then loaded, if that matters.

    def stride(self, axis: Axis) -> int:
        return abs(self.address.terms.get(axis, 0))

    def is_dense_along(self, axes: Sequence[Axis]) -> bool:
        """Whether these axes, the first one fastest, go through consecutive elements."""
        size, terms = self.buffer.node.dtype.itemsize, self.address.terms
        steps = (terms.get(axis) == size * size_of(axes[:k]) for k, axis in enumerate(axes))
        return not self.guards and all(steps)

    def dense_axis(self) -> Axis | None:
        """That along which elements are nearest."""
        return min(filter(self.stride, live(self.address.axes)), key=self.stride, default=None)


class Op(enum.Enum):
    """Each is followed by what an expression has as its `detail`."""

    LOAD = enum.auto()  # An `Access`.
    NUMBER = enum.auto()  # A `graph.Number`.
    POSITION = enum.auto()  # An `Index`.
    MAP = enum.auto()  # A `graph.Function`.
    CHECK = enum.auto()  # A `Check` of an index, which it makes count from the start.
    # The rest have an `Over`. A search has each element's position as a second operand.
    REDUCE = enum.auto()
    SCAN = enum.auto()
    DOT = enum.auto()
    ATTEND = enum.auto()  # The softmax of the first operand, times the second.


HEAVY = frozenset({Op.REDUCE, Op.SCAN, Op.DOT, Op.ATTEND})


class Check(NamedTuple):
    axis: int
    shape: tuple[int, ...]
    guards: tuple[Guard, ...]


class Over(NamedTuple):
    operation: str
    order: Index  # It counts the points of the axes that are summed or scanned.
    kept: frozenset[Axis]

    @property
    def axes(self) -> list[Axis]:
        """The most significant first."""
        return sorted(live(self.order.axes), key=lambda axis: -self.order.terms[axis])


def indices_in(detail: Any) -> Iterator[Index]:
    """The positions in the detail of an expression, those inside others included."""
    if isinstance(detail, Index):
        yield detail
        for term, _ in detail.pairs:
            yield from indices_in(term.index) if isinstance(term, Division) else ()
    elif isinstance(detail, tuple):
        for each in detail:
            yield from indices_in(each)


class Expression:
    """`node` is the one of the graph that it works out."""

    def __init__(
        self, op: Op, operands: Sequence[Expression], dtype: DType, detail: Any, node: Node
    ) -> None:
        self.op, self.operands, self.dtype = op, tuple(operands), dtype
        self.detail, self.node = detail, node
        indices = list(indices_in(detail))
        self.lookups = [t for each in indices for t, _ in each.pairs if isinstance(t, Lookup)]
        self.axes: frozenset[Axis] = frozenset().union(
            *(each.axes for each in operands), *(each.axes for each in indices)
        )
        if op in HEAVY and op is not Op.SCAN:
            self.axes -= detail.order.axes
        # The heavy expressions that it uses directly, or through light ones.
        self.heavy: frozenset[Expression] = frozenset().union(
            *({each} if each.op in HEAVY else each.heavy for each in operands)
        )

    @property
    def needs(self) -> list[Expression]:
        return [*self.operands, *(each.value for each in self.lookups if each.value)]

    @property
    def is_search(self) -> bool:
        return self.op is Op.REDUCE and len(self.operands) == 2

    def has(self, op: Op) -> bool:
        return any(each.op is op or each.has(op) for each in self.heavy)


def in_order(roots: Iterable[Expression], stop: Any = lambda _: False) -> list[Expression]:
    """Each comes after those that it needs. What one that is to `stop` at needs is left out."""
    done: dict[Expression, None] = {}
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        expression, ready = pending.pop()
        if ready or stop(expression):
            done[expression] = None
        elif expression not in done:
            pending += [(expression, True), *((each, False) for each in expression.needs[::-1])]
    return list(done)


class Store(NamedTuple):
    access: Access
    value: Expression
    mask: Expression | None
    keeps_largest: bool
    axes: frozenset[Axis]

    @property
    def needs(self) -> list[Expression]:
        lookups = [term.value for term, _ in self.access.address.pairs if isinstance(term, Lookup)]
        return [self.value, *filter(None, [self.mask]), *lookups]


def uncast(expression: Expression) -> Expression:
    """What it is a wider copy of."""
    while expression.op is Op.MAP and expression.detail.body in ("astype", "copy"):
        source = expression.operands[0]
        is_wider = source.dtype.kind == "f" and expression.dtype.itemsize >= max(
            source.dtype.itemsize, 4
        )
        if expression.detail.body == "astype" and not (is_wider and expression.dtype.kind == "f"):
            break
        expression = source
    return expression


def maximum_taken_from(difference: Expression) -> Expression | None:
    """The max(s) of s - max(s)."""
    if difference.op is not Op.MAP or difference.detail.body != "subtract":
        return None
    scores, top = map(uncast, difference.operands)
    is_top = top.op is Op.REDUCE and top.detail.operation == "max"
    return top if is_top and uncast(top.operands[0]) is scores else None


class OnlineSum(NamedTuple):
    """The parts of sum(exp(s - max(s))), which one pass can work out together with the maximum."""

    top: Expression
    powers: Expression


def _online_sums(reductions: Sequence[Expression]) -> dict[Expression, OnlineSum]:
    found: dict[Expression, OnlineSum] = {}
    for total in (each for each in reductions if each.detail.operation == "sum"):
        powers = uncast(total.operands[0])
        if powers.op is Op.MAP and powers.detail.body == "exp":
            top = maximum_taken_from(uncast(powers.operands[0]))
            if top and top.dtype.kind == "f" and max(top.dtype.itemsize, 4) == total.dtype.itemsize:
                if all(top is not each.top for each in found.values()):
                    found[total] = OnlineSum(top, powers)
    return found


class Dispatch:
    """Its `columns` are what its reductions and scans run along, and its `rows` the other axes."""

    def __init__(self, stores: Sequence[Store], columns: Index) -> None:
        self.stores = stores
        self.expressions = in_order(each for store in stores for each in store.needs)
        self.loads: list[Access] = [each.detail for each in self.of(Op.LOAD)]
        self.heavy = self.of(*HEAVY)
        self.online_sums = _online_sums(self.of(Op.REDUCE))
        self._merge_axes(columns)
        self.axes = live(stores[0].axes)
        self.columns = Over("", columns, frozenset()).axes
        self.rows = [axis for axis in self.axes if axis not in self.columns]

    def of(self, *ops: Op) -> list[Expression]:
        return [each for each in self.expressions if each.op in ops]

    @property
    def accesses(self) -> list[Access]:
        return [*(store.access for store in self.stores), *self.loads]

    @property
    def inner(self) -> list[Expression]:
        """The heavy expressions whose elements are not each needed just once, for a result."""
        nested = {inner for outer in self.heavy for inner in outer.heavy}
        return [e for e in self.heavy if e in nested or live(e.detail.kept) != self.axes]

    @property
    def is_chain(self) -> bool:
        """Whether its rows are needed again after a reduction of them has ended."""
        needed = {e for outer in self.heavy if outer not in self.online_sums for e in outer.heavy}
        needed.update(e for pair in self.online_sums.values() for e in pair.top.heavy)
        whole = (each for each in self.stores if not each.axes.isdisjoint(self.columns))
        needed.update(e for each in whole for value in each.needs for e in (value, *value.heavy))
        return any(each.op is Op.REDUCE for each in needed)

    def _merge_axes(self, columns: Index) -> None:
        """Two axes become one if every position counts them as the digits of one number."""
        # Plain reductions take their terms in any order. A search has its own positions.
        in_any_order = self.heavy == self.of(Op.REDUCE)
        details = [e.detail for e in self.expressions if not (in_any_order and e.op in HEAVY)]
        counted = (*details, *self.accesses, None if in_any_order else columns)
        indices = [index.terms for index in dict.fromkeys(indices_in(counted))]
        groups = [*(store.axes for store in self.stores), *(e.detail.kept for e in self.heavy)]
        groups += [each.detail.order.axes for each in self.heavy]
        groups += [lookup.axes for each in self.expressions for lookup in each.lookups]
        for outer, inner in itertools.permutations(live(frozenset().union(*groups)) * 2, 2):
            if (
                outer is not inner
                and min(outer.size, inner.size) > 1
                and all((outer in group) == (inner in group) for group in groups)
                and all(t.get(outer, 0) == t.get(inner, 0) * inner.size for t in indices)
            ):
                inner.size, outer.size = inner.size * outer.size, 1

    def bytes(self) -> int:
        """Those that must be read and written, each once."""
        touched: dict[tuple[Buffer, bool], int] = {}
        written = {store.access for store in self.stores}
        for access, writes in {*((a, False) for a in self.loads), *((a, True) for a in written)}:
            key, count = (access.buffer, writes), size_of(access.address.axes)
            touched[key] = touched.get(key, 0) + count
        return sum(min(n, b.node.size) * b.node.dtype.itemsize for (b, _), n in touched.items())

    def flops(self) -> int:
        """Each arithmetic function counts once for each element, and a product's sums twice."""
        maps = [e for e in self.of(Op.MAP) if e.dtype.kind in "fc" and e.detail.body != "astype"]
        total = sum(size_of(each.axes) for each in maps if weight(each.detail.body))
        for each in self.heavy:
            points = size_of(each.detail.kept | each.detail.order.axes)
            total += points * (2 if each.op in (Op.DOT, Op.ATTEND) else 1)
        return total
