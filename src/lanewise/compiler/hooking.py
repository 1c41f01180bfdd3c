"""Runs a job's hooks on its IR, and checks what they leave."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from lanewise.diagnostics import CompileError
from lanewise.dialects import core
from lanewise.dialects.verifier import MalformedIr, verify
from lanewise.frontend import hooks
from lanewise.frontend.hooks import Hooks, OpHook
from lanewise.ir import Effect, Module, Op, Value
from lanewise.passes import legality
from lanewise.passes.rewriting import Rewriter
from lanewise.passes.survey import Survey
from lanewise.targets import Target


class _Emission(Rewriter):
    def __init__(self, hook: OpHook, target: Target) -> None:
        super().__init__()
        self._hook, self._target = hook, target

    def copy(self, op: Op) -> Sequence[Value] | Value | None:
        if op.regions or op.kind.effects & Effect.TERMINATES:
            return super().copy(op)
        new = self.emit_like(op, self.operands(op), [value.type for value in op.results])
        self.build.region.ops.pop()
        try:
            given = hooks.run(self._hook, new, self.build, self._target)
        except CompileError as error:
            error.locate(op.location)
            raise
        if given is None:
            self.build.region.ops.append(new)
            return new.results
        values = list(given) if isinstance(given, list | tuple) else [given]
        wanted = [value.type for value in op.results]
        if [getattr(value, "type", None) for value in values] != wanted:
            raise CompileError(
                f"{hooks.name_of(self._hook)} replaced {op.kind.name}, whose results are {wanted}, "
                "by something else.",
                "Give a value of each of those types, or None to keep the op.",
                op.location,
            )
        return values


class Hooking:
    def __init__(self, tables: Sequence[Hooks], target: Target) -> None:
        self._tables, self.target = tables, target
        self.survey: Survey | None = None  # Once there is one, it must learn of what hooks add.

    def _checked(self, hook: Callable[..., object], module: object) -> Module:
        try:
            if not isinstance(module, Module):
                raise MalformedIr(f"it is {module!r}, and not a module")
            verify(module)
        except MalformedIr as problem:
            raise CompileError(f"{hooks.name_of(hook)} left malformed IR: {problem}") from None
        if self.survey is not None:
            self.survey.absorb(later := Survey(module))
            legality.check_features(later.needs({}), self.target)
        return module

    def at(self, point: str, module: Module) -> Module:
        for hook in (hook for table in self._tables for hook in table.at(point)):
            if point == "op":
                changed = _Emission(hook, self.target).module(module)
            else:
                changed = hooks.run(hook, module, self.target)
            module = self._checked(hook, module if changed is None else changed)
        return module

    def in_place(self, point: str, module: Module) -> None:
        """For a module that a back end already holds."""
        if (changed := self.at(point, module)) is module:
            return
        if len(changed.helpers) != len(module.helpers):
            raise CompileError(f"A pass {point} cannot add or remove a function.")
        own = dict(zip(changed.functions, module.functions, strict=True))
        for op in (op for op in changed.walk() if op.kind is core.CALL):
            op.attributes = op.attributes | {"callee": own[op.attributes["callee"]]}
        for new, old in own.items():
            old.body = new.body
