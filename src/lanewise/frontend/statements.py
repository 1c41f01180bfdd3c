"""Runs statements. One that control cannot pass raises `DeadEnd`."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lanewise.diagnostics import CompileError
from lanewise.dialects import core
from lanewise.frontend import limits, loops, objects
from lanewise.frontend.context import DeadEnd
from lanewise.frontend.expressions import (
    LONGEST_NESTED_CHAIN,
    assign,
    closure,
    condition,
    evaluate,
    first_that_holds,
    refuse,
    subscript_parts,
)
from lanewise.frontend.frames import Frame
from lanewise.frontend.joins import RESULT
from lanewise.frontend.liveness import elif_chain
from lanewise.frontend.operators import OPERATORS, operate, store
from lanewise.frontend.values import Array, Either, Raised, describe
from lanewise.ir import Constant
from lanewise.ir.types import I64

_REMEDIES = {
    ast.Try: "An error ends the thread, so test for the condition with `if`.",
    ast.Import: "Import at the top of the file.",
    ast.ImportFrom: "Import at the top of the file.",
    ast.Nonlocal: "Return the new value, or keep it in gpu.local(1, dtype).",
    ast.ClassDef: "Define the class outside the kernel.",
    ast.Match: "Use `if` and `elif`.",
    ast.With: "Write the body without it.",
}
_DONE = object()


def run(frame: Frame, body: Sequence[ast.stmt]) -> None:
    tracer, levels = frame.tracer, frame.tracer.levels
    tracer.step(len(body))
    if levels > limits.LEVELS and not frame.source.internal:
        raise limits.too_deep()
    tracer.levels += not frame.source.internal
    try:
        for node in body:
            if (runner := _RUNNERS.get(type(node))) is None:
                refuse(frame, node, _REMEDIES.get(type(node), ""))
            else:
                runner(frame, node)
    finally:
        tracer.levels = levels


def _assign(frame: Frame, node: ast.Assign) -> None:
    item = evaluate(frame, node.value)
    for target in node.targets:
        assign(frame, target, item)


def _annotated(frame: Frame, node: ast.AnnAssign) -> None:
    if node.value is not None:
        assign(frame, node.target, evaluate(frame, node.value))


def _updated(frame: Frame, node: ast.AugAssign, old: Any) -> Any:
    """The target's new value. An array is changed in place, and has none."""
    item = evaluate(frame, node.value)
    is_array = isinstance(old, Either) or (isinstance(old, Array) and old.shape)
    if not is_array or isinstance(node.op, ast.MatMult):
        return operate(frame, node, type(node.op), old, item)
    frame.at(node)
    if isinstance(old, Array) and type(old.shape[0]) is int and old.shape[0] == I64.highest:
        raise CompileError("A C pointer has no arithmetic.", "Add to the index.")
    in_place = getattr(operator, f"__i{OPERATORS[type(node.op)][1][2:]}")
    frame.tracer.call(in_place, old, item)
    return _DONE


def _augmented(frame: Frame, node: ast.AugAssign) -> None:
    target = node.target
    if isinstance(target, ast.Subscript):
        owner, index = subscript_parts(frame, target)
        old = operate(frame, target, ast.Subscript, owner, index)
        if (new := _updated(frame, node, old)) is not _DONE:
            store(frame, target, owner, index, new)
    elif isinstance(target, ast.Attribute):
        owner = evaluate(frame, target.value)
        frame.at(target)
        old = objects.attribute(frame.tracer, owner, target.attr)
        if (new := _updated(frame, node, old)) is not _DONE:
            frame.at(target)
            frame.tracer.call(setattr, owner, target.attr, new)
    elif (new := _updated(frame, node, evaluate(frame, target))) is not _DONE:
        assign(frame, target, new)


def _if(frame: Frame, node: ast.If) -> None:
    if len(chain := elif_chain(node)) > LONGEST_NESTED_CHAIN:
        names = frame.scope.assigned_in(node) & frame.scope.liveness.after[node]
        first_that_holds(frame, chain, names, partial(run, frame))
        return
    test = condition(frame, node.test)
    if isinstance(test, Constant):
        run(frame, node.body if test.number else node.orelse)
        return
    names = frame.scope.assigned_in(node)
    if names:
        names &= frame.scope.liveness.after[node]
    frame.fork(test, names, lambda: run(frame, node.body), lambda: run(frame, node.orelse))


def _return(frame: Frame, node: ast.Return) -> None:
    item = evaluate(frame, node.value) if node.value else None
    frame.at(node)
    if frame.returns is not None:
        frame.returns.arrive({RESULT: item})
    elif item is None:
        frame.tracer.build.emit(core.EXIT)
    else:
        raise CompileError("A kernel cannot return a value.", "Write the result to an array.")
    raise DeadEnd


def _jump(frame: Frame, node: ast.Break | ast.Continue) -> None:
    join = frame.jumps[-1][isinstance(node, ast.Continue)]
    join.arrive(frame.bindings(join.names))
    raise DeadEnd


def _assert(frame: Frame, node: ast.Assert) -> None:
    frame.at(node)
    frame.tracer.permit("assert")
    if not __debug__ and not frame.source.internal:
        return

    def message() -> list[Any]:
        pieces = [evaluate(frame, node.msg)] if node.msg else []
        frame.at(node.test)
        return pieces

    frame.tracer.fail_unless(condition(frame, node.test), AssertionError, message)


def _raise(frame: Frame, node: ast.Raise) -> None:
    item = evaluate(frame, node.exc) if node.exc else None
    frame.at(node)
    frame.tracer.permit("raise")
    if isinstance(item, type):
        item = frame.tracer.call(item)
    if not isinstance(item, Raised):
        raise CompileError(
            f"`raise` needs an exception, and this is {describe(item)}.",
            'Make it in the kernel, as in raise ValueError("why").',
        )
    several = len(item.arguments) > 1
    frame.tracer.fail(item.cls, [item.arguments] if several else item.arguments)


def _define(frame: Frame, node: ast.FunctionDef) -> None:
    item: Any = closure(frame, node)
    for part in reversed(node.decorator_list):
        decorator = evaluate(frame, part)
        frame.at(part)
        item = frame.tracer.call(decorator, item)
    frame.variables[node.name] = item


def _delete(frame: Frame, node: ast.Delete) -> None:
    for target in node.targets:
        if not isinstance(target, ast.Name):
            refuse(frame, node, "Only a variable can be deleted.")
        else:
            frame.variables.pop(target.id, None)


def _global(frame: Frame, node: ast.Global) -> None:
    if changed := frame.scope.names.intersection(node.names):
        frame.at(node)
        raise CompileError(
            f"A kernel cannot assign to the global `{min(changed)}`.", "Write to an array."
        )


_RUNNERS: dict[type, Callable[[Frame, Any], Any]] = {
    ast.AnnAssign: _annotated,
    ast.Assert: _assert,
    ast.Assign: _assign,
    ast.AugAssign: _augmented,
    ast.Break: _jump,
    ast.Continue: _jump,
    ast.Delete: _delete,
    ast.Expr: lambda frame, node: evaluate(frame, node.value),
    ast.For: lambda frame, node: loops.run_loop(frame, node, run),
    ast.FunctionDef: _define,
    ast.Global: _global,
    ast.If: _if,
    ast.Pass: lambda frame, node: None,
    ast.Raise: _raise,
    ast.Return: _return,
    ast.While: lambda frame, node: loops.run_loop(frame, node, run),
}
