"""Points where several paths of control meet.

A path arrives with named values and leaves its region open. Once all have arrived, their common
shapes are known: each region gets its conversions and its terminator, and the values that differ
become the results of the op that encloses them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise.diagnostics import CompileError
from lanewise.dialects import core
from lanewise.frontend import shapes
from lanewise.frontend.context import DeadEnd
from lanewise.frontend.shapes import Fixed, Mismatch, Unbound
from lanewise.frontend.values import Number
from lanewise.ir import Constant, Op, Region, Value
from lanewise.ir.nodes import next_serial

if TYPE_CHECKING:
    from lanewise.frontend.tracer import Tracer

Bindings = dict[str, Any]
RESULT = "the result"  # The name under which the value of an expression or a call arrives.
_CHEAP_ENOUGH_TO_SPECULATE = 12
_NOT_SPECULATED = (core.INDEX, core.DIVIDE, core.SQUARE_ROOT, core.FLOOR_DIVIDE, core.MODULO)


class Edge(NamedTuple):
    region: Region
    bindings: Bindings


class Join:
    """The end of a stretch of code that begins at the current insertion point."""

    def __init__(self, tracer: Tracer, names: frozenset[str] = frozenset()) -> None:
        self.tracer = tracer
        self.names = names  # The variables that paths bring here.
        self.region = tracer.build.region
        self.first_op = len(self.region.ops)
        self.serial = next_serial()
        self.edges: list[Edge] = []

    def arrive(self, bindings: Bindings) -> None:
        self.edges.append(Edge(self.tracer.build.region, bindings))
        self.tracer.arrivals.append(self)

    def finish(self) -> Bindings:
        """Wrap the stretch in a block, if any path jumps to its end, and merge what arrived."""
        if not self.edges:
            raise DeadEnd
        if len(self.edges) == 1 and self.edges[0].region is self.region:
            return self.edges[0].bindings
        body = Region()
        body.ops = self.region.ops[self.first_op :]
        del self.region.ops[self.first_op :]
        # The path that reached the end of the stretch has moved with it, wherever it is bound for.
        last = self.tracer.arrivals[-1].edges
        if last[-1].region is self.region:
            last[-1] = last[-1]._replace(region=body)
        op = self.tracer.build.emit(core.BLOCK, regions=[body])
        return merge(self.tracer, op, self.edges, self.serial)


def _common_shape(name: str, items: Sequence[Any], serial: int) -> Any:
    try:
        shape = reduce(shapes.join, map(shapes.shape_of, items))
        if shapes.escapes(shape, serial):
            raise Mismatch("an iterator, a function or a text made under a run-time condition")
    except Mismatch as mismatch:
        if name == RESULT:
            raise CompileError(
                f"The result is {mismatch}.", "All paths must give the same sort of value."
            ) from None
        return Fixed(Unbound(f"`{name}` is {mismatch}."))
    return shape


def _predates(item: Any, serial: int) -> bool:
    """A quick test that keeps the most common unchanged values as they are."""
    return isinstance(item, Number) and all(part.serial < serial for part in item.parts)


def _same(first: Value, second: Value) -> bool:
    if isinstance(first, Constant) and isinstance(second, Constant):
        return repr(first.number) == repr(second.number)
    return first is second


def merge(tracer: Tracer, op: Op, edges: Sequence[Edge], serial: int) -> Bindings:
    """End each edge at `op`, the last op emitted, and give the bindings that hold after it."""
    build = tracer.build
    merged: Bindings = {}
    columns: dict[str, tuple[Any, list[tuple[Value, ...]]]] = {}
    for name, first in edges[0].bindings.items():
        items = [edge.bindings[name] for edge in edges]
        if all(item is first for item in items) and _predates(first, serial):
            merged[name] = first
            continue
        shape = _common_shape(name, items, serial)
        rows = []
        for edge, item in zip(edges, items, strict=True):
            with build.inside(edge.region):
                rows.append(shapes.flatten(item, shape))
        columns[name] = shape, list(zip(*rows, strict=True))

    speculate = op.kind is core.IF and len(edges) == 2 and _can_speculate(op)
    speculate &= not any(row[0].type.kind == "t" for _, rows in columns.values() for row in rows)
    if speculate:
        build.region.ops[-1:] = [inner for region in op.regions for inner in region.ops]
    passed: list[tuple[Value, ...]] = []

    def combine(column: tuple[Value, ...]) -> Value:
        if all(_same(value, column[0]) for value in column) and column[0].serial < serial:
            return column[0]
        if speculate:
            return build(core.SELECT, op.operands[0], *column)
        passed.append(column)
        return op.add_result(column[0].type)

    for name, (shape, parts) in columns.items():
        merged[name] = shapes.rebuild(shape, iter([combine(column) for column in parts]))
    for position, edge in enumerate(edges if not speculate else ()):
        values = [column[position] for column in passed]
        with build.inside(edge.region):
            if edge.region in op.regions:
                build.emit(core.YIELD, values)
            else:
                core.leave(build, op, values)
    return merged


def _can_speculate(op: Op) -> bool:
    ops = [inner for region in op.regions for inner in region.ops]
    harmless = all(not each.kind.effects and each.kind not in _NOT_SPECULATED for each in ops)
    return harmless and len(ops) <= _CHEAP_ENOUGH_TO_SPECULATE


def fork(tracer: Tracer, condition: Value, *arms: Callable[[], Bindings]) -> Bindings:
    """Run the first arm if `condition` holds and the second if not, and merge what they give."""
    if isinstance(condition, Constant):
        return arms[not condition.number]()
    build = tracer.build
    serial, location = next_serial(), build.location
    op = core.branch(build, condition)
    edges = []
    for region, arm in zip(op.regions, arms, strict=True):
        with build.inside(region):
            try:
                edges.append(Edge(region, arm()))
            except DeadEnd:
                pass
    build.location = location
    if not edges:
        build.emit(core.UNREACHABLE)
        raise DeadEnd
    return merge(tracer, op, edges, serial)


def choose(tracer: Tracer, condition: Value, *arms: Callable[[], Any]) -> Any:
    """The value of one arm or the other."""
    first, second = arms
    return fork(tracer, condition, lambda: {RESULT: first()}, lambda: {RESULT: second()})[RESULT]
