"""The graph of a fused function: immutable arrays of known shape, and ten ways to make one.

Broadcasting is explicit, so the operands of a map have its own shape. Equal nodes are one node,
and a node's number is above those of its operands.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

from lanewise.diagnostics import CompileError, Location
from lanewise.frontend import dtypes
from lanewise.frontend.dtypes import DType

Shape = tuple[int, ...]
Labels = tuple[int, ...]
MOST_NODES = 50_000
_MOST_AXES, _MOST_ELEMENTS = 32, 1 << 48


class Kind(enum.Enum):
    """Each is followed by what a node of that kind has as its `detail`."""

    INPUT = enum.auto()  # Its position among the inputs.
    NUMBER = enum.auto()  # A `Number`. Every element is that.
    RANGE = enum.auto()  # None. It is 0, 1, 2 and so on.
    MAP = enum.auto()  # A `Function` of one element of each operand.
    VIEW = enum.auto()  # A `Window`, or None for a reshape.
    GATHER = enum.auto()  # None. The later operands index the first axes of the first.
    REDUCE = enum.auto()  # An `Along`. The axes are dropped.
    SCAN = enum.auto()  # An `Along` with one axis.
    DOT = enum.auto()  # A `Product`.
    # An `Assignment`. The operands are an array, a view of it, the values for that view, and a mask
    # if there is one. The result takes over the array's memory.
    ASSIGN = enum.auto()


class Number(NamedTuple):
    value: Any
    variable: str = ""  # With one, each call works the value out anew.


class Function(NamedTuple):
    """A ufunc's name, "where", "astype", "view", "copy", or a function of the user's."""

    body: Any  # If it has several results, it is paired with the position of one.
    takes: tuple[DType | None, ...]  # None is for a Python number.


class Step(NamedTuple):
    """A position along one axis of a view's source: a start, plus multiples of the view's own."""

    start: int = 0
    terms: tuple[tuple[int, int], ...] = ()  # Each is an axis of the view and its factor.


class Window(NamedTuple):
    steps: tuple[Step, ...]
    overhangs: bool = False  # Whether it may leave the source. Its elements there are unspecified.


class Along(NamedTuple):
    operation: str  # "sum", "prod", "max", "min", "argmax" or "argmin".
    axes: tuple[int, ...]


class Product(NamedTuple):
    """As for einsum. No label comes twice in an operand, and those that are summed are in both."""

    left: Labels
    right: Labels
    result: Labels
    softmax: bool = False  # Whether the left operand's is taken first, along the summed axis.
    zeroes_masked: bool = False  # Whether that softmax gives 0, not NaN, for a row of -inf.


class Assignment(NamedTuple):
    keeps_largest: bool = False  # Of the values that go to one place. Otherwise no two differ.


class Node:
    __slots__ = ("detail", "dtype", "kind", "location", "number", "operands", "shape")

    def __init__(
        self,
        kind: Kind,
        operands: tuple[Node, ...],
        shape: Shape,
        dtype: DType,
        detail: Any,
        number: int,
        location: Location | None,
    ) -> None:
        self.kind, self.operands, self.shape, self.dtype = kind, operands, shape, dtype
        self.detail, self.number, self.location = detail, number, location

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def applies(self, name: str) -> bool:
        return self.kind is Kind.MAP and self.detail.body == name


def source_of(node: Node) -> Node:
    """What it is a view of."""
    while node.kind is Kind.VIEW:
        node = node.operands[0]
    return node


def along(axis: int, factor: int = 1, start: int = 0) -> Step:
    return Step(start, ((axis, factor),))


def _composed(step: Step, outer: Sequence[Step]) -> Step:
    start, factors = step.start, dict[int, int]()
    for axis, factor in step.terms:
        start += factor * outer[axis].start
        for own, inner in outer[axis].terms:
            factors[own] = factors.get(own, 0) + factor * inner
    return Step(start, tuple(sorted(factors.items())))


class Liberties(NamedTuple):
    """What tracing may do for speed. A forced strategy might not take the outcome."""

    online: bool  # Make a softmax part of a product.
    copies: bool  # Copy operands into another layout.


class Graph:
    """`locate` gives the user's line."""

    def __init__(self, locate: Callable[[], Location | None], liberties: Liberties) -> None:
        self.liberties = liberties
        self.nodes: list[Node] = []
        self.pieces: dict[Node, tuple[int, list[Node]]] = {}  # Of what is joined along an axis.
        self.in_memory: set[Node] = set()  # Those that are made for the sake of their layout.
        self.blank: set[Node] = set()  # Memory that is all assigned to before it is read.
        self._locate = locate
        self._known: dict[Hashable, Node] = {}

    def add(
        self,
        kind: Kind,
        operands: Sequence[Node],
        shape: Shape,
        dtype: DType,
        detail: Any = None,
        *,
        unique: bool = False,
    ) -> Node:
        operands = tuple(operands)
        # 1 and True are equal, and so are the two zeros.
        key = kind, operands, shape, dtype, repr(detail) if kind is Kind.NUMBER else detail
        if not unique and key in self._known:
            return self._known[key]
        if len(self.nodes) >= MOST_NODES:
            raise CompileError(
                f"The function is too large: it has over {MOST_NODES:,} array operations.",
                "Its loops are unrolled. Fuse the body of the loop, and call that repeatedly.",
            )
        if len(shape) > _MOST_AXES or math.prod(shape) > _MOST_ELEMENTS:
            raise CompileError(
                f"An array of shape {shape} is too large.",
                f"It can have {_MOST_AXES} axes and 2**48 elements.",
            )
        node = Node(kind, operands, shape, dtype, detail, len(self.nodes), self._locate())
        self.nodes.append(node)
        if not unique:
            self._known[key] = node
        return node

    def replace_operands(self, operands: Callable[[Node], Sequence[Node]]) -> None:
        """Each node takes these equivalents of its own. Any that are new go just before it."""
        nodes, placed, locate = list(self.nodes), dict[Node, None](), self._locate

        def place(node: Node) -> None:
            for each in (each for each in node.operands if each not in placed):
                place(each)
            placed[node] = None

        for node in nodes:
            self._locate = partial(getattr, node, "location")
            node.operands = tuple(operands(node))
            place(node)
        self.nodes, self._locate = list(placed), locate
        for number, node in enumerate(self.nodes):
            node.number = number

    def number(self, value: Any, dtype: DType, shape: Shape = ()) -> Node:
        detail = value if isinstance(value, Number) else Number(value)
        return self.add(Kind.NUMBER, (), shape, dtype, detail)

    def positions(self, shape: Shape, axis: int) -> Node:
        """Each element's position along `axis`."""
        return self.view(
            self.add(Kind.RANGE, (), (shape[axis],), dtypes.INT64), shape, [along(axis)]
        )

    def map(
        self, body: Any, operands: Sequence[Node], dtype: DType, takes: Sequence[DType | None] = ()
    ) -> Node:
        """The operands have one shape. Without `takes`, the function takes them as they are."""
        function = Function(body, tuple(takes or (each.dtype for each in operands)))
        return self.add(Kind.MAP, operands, operands[0].shape, dtype, function)

    def astype(self, node: Node, dtype: DType) -> Node:
        return node if node.dtype is dtype else self.map("astype", [node], dtype)

    def own_copy(self, node: Node) -> Node:
        """One that no other array shares."""
        function = Function("copy", (node.dtype,))
        return self.add(Kind.MAP, [node], node.shape, node.dtype, function, unique=True)

    def view(
        self, node: Node, shape: Shape, steps: Sequence[Step], overhangs: bool = False
    ) -> Node:
        if node.kind is Kind.NUMBER:
            return self.number(node.detail, node.dtype, shape)
        if node.kind is Kind.VIEW and node.detail and not (overhangs or node.detail.overhangs):
            node, steps = node.operands[0], [_composed(each, steps) for each in node.detail.steps]
        steps = tuple(
            Step(
                start, tuple((axis, factor) for axis, factor in terms if shape[axis] > 1 and factor)
            )
            for start, terms in steps
        )
        same = tuple(along(axis) if size > 1 else Step() for axis, size in enumerate(shape))
        if (shape, steps) == (node.shape, same):
            return node
        return self.add(Kind.VIEW, [node], shape, node.dtype, Window(steps, overhangs))

    def broadcast(self, node: Node, shape: Shape) -> Node:
        if node.shape == shape:
            return node
        first = len(shape) - len(node.shape)
        steps = [along(first + axis, int(size > 1)) for axis, size in enumerate(node.shape)]
        return self.view(node, shape, steps)

    def transpose(self, node: Node, order: Sequence[int]) -> Node:
        steps = [along(order.index(axis)) for axis in range(len(order))]
        return self.view(node, tuple(node.shape[axis] for axis in order), steps)

    def reshape(self, node: Node, shape: Shape) -> Node:
        if node.kind is Kind.VIEW and node.detail is None:
            node = node.operands[0]
        if node.kind is Kind.NUMBER:
            return self.number(node.detail, node.dtype, shape)
        if [size for size in node.shape if size != 1] != [size for size in shape if size != 1]:
            return self.add(Kind.VIEW, [node], shape, node.dtype)
        axes = iter(axis for axis, size in enumerate(shape) if size != 1)
        return self.view(node, shape, [Step() if n == 1 else along(next(axes)) for n in node.shape])

    def reduce(self, node: Node, operation: str, axes: Sequence[int], dtype: DType) -> Node:
        shape = tuple(size for axis, size in enumerate(node.shape) if axis not in axes)
        return self.add(Kind.REDUCE, [node], shape, dtype, Along(operation, tuple(sorted(axes))))

    def kept(self, reduced: Node, shape: Shape, axes: Sequence[int]) -> Node:
        """What was reduced from `shape`, with sizes of 1 along `axes`."""
        return self.reshape(reduced, tuple(1 if k in axes else n for k, n in enumerate(shape)))

    def assign(self, *operands: Node, keeps_largest: bool = False) -> Node:
        array, detail = operands[0], Assignment(keeps_largest)
        return self.add(Kind.ASSIGN, operands, array.shape, array.dtype, detail, unique=True)
