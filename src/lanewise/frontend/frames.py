"""The variables of one inlined call, and how a name is looked up."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise.diagnostics import CompileError, Location, SourceText
from lanewise.frontend import joins
from lanewise.frontend.joins import Bindings, Join
from lanewise.frontend.liveness import Scope
from lanewise.frontend.reads import Step
from lanewise.frontend.shapes import UNASSIGNED, Maybe, Unbound
from lanewise.frontend.source import FunctionNode
from lanewise.frontend.values import Scoped, Tracked, number_type
from lanewise.ir import Constant, Value

if TYPE_CHECKING:
    from lanewise.frontend.tracer import Tracer


class Jumps(NamedTuple):
    """Where `break` and `continue` go."""

    out: Join
    onward: Join


def _is_numeric(item: Any) -> bool:
    """Whether any bits will do for it, as they will not for an address."""
    return all(map(_is_numeric, item)) if isinstance(item, tuple) else bool(number_type(item))


class Frame:
    """`outer` is the frame of the enclosing function, or else the function object itself."""

    def __init__(
        self,
        tracer: Tracer,
        scope: Scope,
        source: SourceText,
        outer: Any,
        caller: Location | None,
        variables: Bindings,
    ) -> None:
        self.tracer = tracer
        self.scope = scope
        self.source = source
        self.outer = outer
        self.caller = caller
        self.variables = variables
        self.local_names = scope.names
        self.returns: Join | None = None  # A kernel has none: its `return` ends the thread.
        self.jumps: list[Jumps] = []
        self.carried: frozenset[str] = frozenset()  # By the loops whose types are being settled.
        self.early_reads: list[CompileError] = []  # Errors, unless an earlier trip assigns them.

    def at(self, node: ast.AST) -> None:
        """Attribute what is emitted next, and any error, to `node`."""
        self.tracer.build.location = Location(self.source, node, self.caller)
        self.tracer.frame = self

    def child(self, variables: Bindings) -> Frame:
        """A frame for the variables of a comprehension."""
        inner = Frame(self.tracer, self.scope, self.source, self, self.caller, variables)
        inner.local_names = frozenset()
        return inner

    def bindings(self, names: Iterable[str]) -> Bindings:
        return {name: self.variables.get(name, UNASSIGNED) for name in sorted(names)}

    def fork(self, condition: Value, names: frozenset[str], *arms: Callable[[], Any]) -> Any:
        """The value of one arm or the other. The arms may assign the variables in `names`."""
        if isinstance(condition, Constant):
            return arms[not condition.number]()
        before = self.variables

        def run(arm: Callable[[], Any]) -> Bindings:
            self.variables = dict(before)
            return {joins.RESULT: arm(), **self.bindings(names)}

        merged = joins.fork(self.tracer, condition, lambda: run(arms[0]), lambda: run(arms[1]))
        result = merged.pop(joins.RESULT)
        self.variables = before | merged
        return result

    def look_up(self, name: str) -> Any:
        if name in self.variables or name in self.local_names:
            item = self.variables.get(name, UNASSIGNED)
            return self._assigned(name, item) if isinstance(item, Unbound | Maybe) else item
        if isinstance(self.outer, Frame):
            return self.outer.look_up(name)
        try:
            if isinstance(self.outer, Tracked):
                return self._look_outside(self.outer, name)
            if name in (free := self.outer.__code__.co_freevars):
                return (self.outer.__closure__ or ())[free.index(name)].cell_contents
            scope = self.outer.__globals__
            return scope[name] if name in scope else self.outer.__builtins__[name]
        except (KeyError, ValueError):
            raise CompileError(
                f"The name `{name}` is not defined.", "Define or import it before the launch."
            ) from None

    def _assigned(self, name: str, item: Unbound | Maybe) -> Any:
        problem = f"`{name}` is read before it is assigned"
        if isinstance(item, Maybe):
            options = self.tracer.options
            if options.exceptions or not options.optionals or not _is_numeric(item.item):
                self.tracer.fail_unless(item.flag, "UnboundLocalError", lambda: [problem])
            return item.item
        if item.reason:
            raise CompileError(item.reason, "Give it the same sort of value on every path.")
        error = CompileError(f"{problem}.", "Give it a value first.")
        if name in self.carried:
            error.locate(self.tracer.build.location)
            self.early_reads.append(error)
            self.tracer.fail("UnboundLocalError", [problem])
        raise error

    def _look_outside(self, function: Tracked, name: str) -> Any:
        read = self.tracer.recorder.read
        free = function.object.__code__.co_freevars
        if name in free:
            cells = read(function, Step.ATTRIBUTE, "__closure__", whole=True)
            cell = read(cells, Step.ITEM, free.index(name), whole=True)
            return read(cell, Step.ATTRIBUTE, "cell_contents", name=name)
        scope = read(function, Step.ATTRIBUTE, "__globals__", whole=True)
        if name in scope.object:
            return read(scope, Step.ITEM, name, name=name)
        read(scope, Step.CONTAINS, name)
        return function.object.__builtins__[name]


class Stream(Scoped):
    """A generator expression whose items cannot be counted without making them."""

    __name__ = "<generator>"

    def __init__(self, node: ast.GeneratorExp, frame: Frame, source: Any) -> None:
        super().__init__()
        self.node = node
        self.frame = frame
        self.source = source  # What its first `for` runs over.


class Closure(Scoped):
    """A lambda or a `def` inside a kernel."""

    def __init__(self, node: FunctionNode, frame: Frame, defaults: Bindings) -> None:
        super().__init__()
        self.node = node
        self.frame = frame
        self.defaults = defaults
        self.__name__ = getattr(node, "name", "<lambda>")
