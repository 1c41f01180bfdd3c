"""`for` and `while`.

A loop's body is walked until the shapes of its variables settle. A loop over a tuple is unrolled,
and so is any loop with a constant trip count whose body needs a constant that it would provide.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from lanewise.diagnostics import NeedsConstant
from lanewise.dialects import core
from lanewise.frontend import dtypes, shapes, widening
from lanewise.frontend.context import DeadEnd
from lanewise.frontend.expressions import assign, condition, evaluate
from lanewise.frontend.frames import Frame, Jumps, Stream
from lanewise.frontend.joins import Join
from lanewise.frontend.shapes import Composite, Fixed
from lanewise.frontend.values import Iteration, weak_int
from lanewise.ir import Constant, Op, Region, Value
from lanewise.ir.nodes import next_serial
from lanewise.ir.types import I64

Run = Callable[[Frame, Sequence[ast.stmt]], None]
Items = tuple[Any, ...] | Iteration | Stream
Visit = Callable[[Any], None]


def run_loop(frame: Frame, node: ast.For | ast.While, run: Run) -> None:
    items = _items(frame, node.iter) if isinstance(node, ast.For) else None
    loop = _Loop(frame, node, run)
    before = frame.variables
    frame.variables = dict(before)
    try:
        loop.over(items, loop.trip)
        loop.end()
    except DeadEnd:
        pass
    frame.at(node)
    frame.variables = before | loop.out.finish()


def _items(frame: Frame, node: ast.expr) -> Items:
    iterable = evaluate(frame, node)
    frame.at(node)
    return iterable if isinstance(iterable, Stream) else frame.tracer.language.iterate(iterable)


class _Loop:
    def __init__(self, frame: Frame, node: ast.For | ast.While, run: Run) -> None:
        self.frame = frame
        self.tracer = frame.tracer
        self.node = node
        self.run = run
        assigned, liveness = frame.scope.assigned_in(node), frame.scope.liveness
        self.carried = assigned & liveness.trip[node]
        self.out = Join(self.tracer, assigned & liveness.after[node])

    def over(self, items: Items | None, visit: Visit) -> None:
        """Visit each item. With None, do so for as long as the test of a `while` holds."""
        if isinstance(items, Stream):
            self._clause(items.node, items.frame, 0, items.source, visit)
            return
        unrolled: Iterable[Any] = items if isinstance(items, tuple) else ()
        mark, variables = self.tracer.mark(), self.frame.variables
        try:
            if isinstance(items, Iteration):
                self._count(items, visit)
            elif items is None:
                self._repeat_while()
        except NeedsConstant as problem:
            self.tracer.roll_back(mark)
            self.frame.variables = dict(variables)
            problem.locate(self.tracer.build.location)
            if not isinstance(items, Iteration):
                unrolled = self._constant_tests(problem)
            elif (counters := items.counters()) is not None:
                unrolled = map(items.at, counters)
            else:
                raise
        for trips, item in enumerate(unrolled, 1):
            self.frame.at(self.node)
            self.tracer.unrolling(trips)
            self.tracer.step()
            visit(item)

    def _clause(
        self, node: ast.GeneratorExp, outer: Frame, position: int, items: Items, visit: Visit
    ) -> None:
        """One `for` of a generator expression, and all that follows it."""
        clause = node.generators[position]

        def passing(inner: Frame, tests: Sequence[ast.expr]) -> None:
            if tests:
                test = condition(inner, tests[0])
                self.frame.fork(test, self.carried, lambda: passing(inner, tests[1:]), lambda: None)
            elif rest := node.generators[position + 1 :]:
                self._clause(node, inner, position + 1, _items(inner, rest[0].iter), visit)
            else:
                visit(evaluate(inner, node.elt))

        def bind(item: Any) -> None:
            inner = outer.child({})
            assign(inner, clause.target, item)
            passing(inner, clause.ifs)

        self.over(items, bind)

    def end(self) -> None:
        """The loop has run out."""
        self.run(self.frame, self.node.orelse)
        self.out.arrive(self.frame.bindings(self.out.names))
        raise DeadEnd

    def trip(self, item: Any) -> None:
        frame = self.frame
        if isinstance(self.node, ast.For):
            assign(frame, self.node.target, item)
        before, onward = dict(frame.variables), Join(self.tracer, self.carried)
        frame.jumps.append(Jumps(self.out, onward))
        try:
            self.run(frame, self.node.body)
            onward.arrive(frame.bindings(onward.names))
        except DeadEnd:
            pass
        finally:
            frame.jumps.pop()
        frame.variables = before | onward.finish()

    def _constant_tests(self, problem: NeedsConstant) -> Iterator[None]:
        assert isinstance(self.node, ast.While)
        while isinstance(test := condition(self.frame, self.node.test), Constant):
            if not test.number:
                return
            yield None
        raise problem

    def _count(self, items: Iteration, visit: Visit) -> None:
        if items.counters() == range(0):
            return
        convert = self.tracer.language.convert
        bounds = [
            convert(each, dtypes.WEAK[int]).value for each in (items.start, items.stop, items.step)
        ]

        def start(initial: Sequence[Value]) -> Op:
            kinds = [value.type for value in initial]
            region = Region(list(map(Value, [I64, *kinds])))
            return self.tracer.build.emit(core.FOR, [*bounds, *initial], kinds, [region])

        def trip(op: Op) -> None:
            visit(items.at(weak_int(op.regions[0].arguments[0])))

        before = self.frame.variables
        op, shape = self._settle(start, trip)
        self.frame.variables = before | shapes.rebuild(shape, iter(op.results))

    def _repeat_while(self) -> None:
        node = self.node
        assert isinstance(node, ast.While)

        def trip(_: Op) -> None:
            test = condition(self.frame, node.test)
            self.frame.fork(test, frozenset(), lambda: None, self.end)
            self.trip(None)

        self._settle(lambda initial: core.loop(self.tracer.build, initial), trip)
        self.tracer.build.emit(core.UNREACHABLE)
        raise DeadEnd

    def _settle(
        self, start: Callable[[Sequence[Value]], Op], trip: Callable[[Op], None]
    ) -> tuple[Op, Composite]:
        """Emit the loop, with a shape for its carried variables that a trip leaves as it is."""
        frame = self.frame
        outer, earlier = frame.carried, len(frame.early_reads)
        frame.carried |= self.carried
        try:
            settled = self._attempts(start, trip)
        except NeedsConstant:
            del frame.early_reads[earlier:]
            raise
        finally:
            frame.carried = outer
        if frame.early_reads and not outer:
            raise frame.early_reads[0]
        return settled

    def _attempts(
        self, start: Callable[[Sequence[Value]], Op], trip: Callable[[Op], None]
    ) -> tuple[Op, Composite]:
        frame, tracer, build = self.frame, self.tracer, self.tracer.build
        before, entry = frame.variables, frame.bindings(self.carried)
        first = shapes.shape_of(entry)
        # An inner loop is walked for every attempt at an outer one. Starting from its last answer
        # keeps the number of walks from doubling with each level.
        key = (self.node, _input_shapes(frame, self.node))
        shape = tracer.loop_shapes.get(key) or shapes.shape_of(entry, loose=True)
        earlier = len(frame.early_reads)
        while True:
            mark, serial = tracer.mark(), next_serial()
            del frame.early_reads[earlier:]
            frame.at(self.node)
            op = start(shapes.flatten(entry, shape))
            with build.inside(op.regions[0]):
                given = shapes.rebuild(shape, iter(core.carried(op)))
                frame.variables = before | given
                try:
                    trip(op)
                except DeadEnd:
                    return op, shape
                last = frame.bindings(self.carried)
                wider = widening.widened(first, shape, last, serial)
                if wider == shape:
                    build.emit(core.YIELD, shapes.flatten(last, shape))
                    return op, shape
            tracer.roll_back(mark)
            shape = tracer.loop_shapes[key] = widening.along_copies(first, wider, given, last)


def _input_shapes(frame: Frame, node: ast.For | ast.While) -> tuple[Any, ...]:
    """The shapes of all the variables that can bear on the loop `node`."""
    found = list(frame.bindings(frame.scope.liveness.inputs(node)).items())
    outer = frame.outer
    while isinstance(outer, Frame):
        found += outer.variables.items()
        outer = outer.outer
    return Fixed(outer), *((name, shapes.shape_of(item)) for name, item in found)
