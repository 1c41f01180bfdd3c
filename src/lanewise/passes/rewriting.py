"""The base of every pass that copies a module, changing some ops on the way."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lanewise.dialects import core
from lanewise.ir import Builder, Function, Module, Op, OpKind, Region, Value

Handler = Callable[[Op], Sequence[Value] | Value | None]


class Rewriter:
    """A handler emits what replaces an op, and returns what stands for its results."""

    def __init__(self) -> None:
        self.build = Builder()
        self.handlers: dict[OpKind, Handler] = {}
        self.values: dict[Value, Value] = {}
        self.copies: dict[Any, Any] = {}  # Of control ops and of functions.
        self.parents: list[Op] = []

    def module(self, module: Module) -> Module:
        for old in module.functions:
            self.copies[old] = Function(old.name, Region(old.body.arguments), old.results)
        for old in module.functions:
            with self.build.inside(self.copies[old].body):
                self.function(old, self.copies[old])
        return Module(self.copies[module.kernel], [self.copies[old] for old in module.helpers])

    def function(self, old: Function, new: Function) -> None:
        self.ops(old.body.ops)

    def get(self, old: Value) -> Value:
        return self.values.get(old, old)

    def operands(self, op: Op) -> list[Value]:
        return list(map(self.values.get, op.operands, op.operands))

    def bind(self, olds: Sequence[Value], news: Sequence[Value]) -> None:
        self.values.update(zip(olds, news, strict=True))

    def ops(self, ops: Sequence[Op]) -> None:
        build, copy = self.build, self.copy
        for op in ops:
            build.location = op.location
            results = self.handlers.get(op.kind, copy)(op)
            if isinstance(results, Value):
                self.values[op.results[0]] = results
            elif results and len(results) == len(op.results) == 1:
                self.values[op.results[0]] = results[0]
            elif results:
                self.bind(op.results, results)

    def inside(self, op: Op, old: Region, new: Region) -> None:
        """Rewrite the ops of `old`, a region of `op`, into `new`."""
        self.parents.append(op)
        with self.build.inside(new):
            self.ops(old.ops)
        self.parents.pop()

    def emit_like(self, op: Op, operands: Sequence[Value], results: Sequence[Any]) -> Op:
        """A copy of `op` without its regions."""
        new = self.build.emit(op.kind, operands, results)
        new.attributes = op.attributes
        if op.kind is core.LEAVE or op.kind is core.CALL:
            key = "target" if op.kind is core.LEAVE else "callee"
            new.attributes = op.attributes | {
                key: self.copies.get(op.attributes[key], op.attributes[key])
            }
        return new

    def copy(self, op: Op) -> Sequence[Value] | Value | None:
        new = self.emit_like(op, self.operands(op), [result.type for result in op.results])
        if op.regions:
            self.copies[op] = new
            new.regions = [Region(region.arguments) for region in op.regions]
            for old_region, new_region in zip(op.regions, new.regions, strict=True):
                self.inside(op, old_region, new_region)
        return new.results
