"""Recursion that depends on run-time values, which cannot be inlined.

Such a function is compiled once for the shapes of its arguments. Its result's shape is found by
iteration: at first its recursive calls are taken never to return.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from lanewise.diagnostics import CompileError
from lanewise.dialects import core
from lanewise.frontend import shapes
from lanewise.frontend.context import DeadEnd
from lanewise.frontend.frames import Frame
from lanewise.frontend.joins import Bindings
from lanewise.ir import Function, Region
from lanewise.passes import forbidden

if TYPE_CHECKING:
    from lanewise.frontend.calls import Body
    from lanewise.frontend.tracer import Tracer

    Inline = Callable[[Tracer, Body, Bindings], Any]

# Recursion on constants is unrolled to this depth, which keeps the branching sort small enough.
_UNROLLED_DEPTH = 10
_DEPTH = "<depth>"


class _Outline:
    def __init__(self, function: Function, depth: int) -> None:
        self.function = function
        self.depth = depth  # How many calls were being inlined when it was begun.
        self.result: Any = None


def key_of(body: Body, arguments: Bindings) -> tuple[Hashable, Any]:
    return body.identity, shapes.shape_of(dict(sorted(arguments.items())), loose=True)


def _known(tracer: Tracer, key: Hashable) -> _Outline | None:
    tables = tracer.outlines, *(each.outlines for each in tracer.activations)
    return next((table[key] for table in tables if key in table), None)


def keep_limits(tracer: Tracer, body: Body, arguments: Bindings) -> None:
    """For a call of the user's function. Its depth becomes one more of its `arguments`."""
    options = tracer.options
    if not (options.forbid or options.inline_limit is not None or options.recursion_limit):
        return
    active = [each for each in tracer.activations if not each.body.source.internal]
    if "recursion" in options.forbid and any(each.body.node is body.node for each in active):
        raise forbidden.refusal("recursion", tracer.build.location)
    depth = len({each.body.node for each in active} | {body.node})
    if options.inline_limit is not None and depth > options.inline_limit:
        raise CompileError(
            f"This call is {depth} functions deep, and the inline_limit is {options.inline_limit}."
        )
    if limit := options.recursion_limit:
        arguments[_DEPTH] = tracer.call(
            operator.add, active[-1].arguments[_DEPTH] if active else 0, 1
        )
        allowed = tracer.language.truth(tracer.call(operator.le, arguments[_DEPTH], limit))
        tracer.fail_unless(allowed, "RecursionError", lambda: [f"calls went over {limit:,} deep"])


def must_outline(tracer: Tracer, body: Body, arguments: Bindings) -> bool:
    active = [each for each in tracer.activations if each.body.node is body.node]
    if not active:
        return False
    key = key_of(body, arguments)
    alike = [each.returns for each in active if each.key == key]
    if _known(tracer, key) or len(alike) >= _UNROLLED_DEPTH:
        return True
    return any(join.edges or join.region is not tracer.build.region for join in alike)


def call_outlined(
    tracer: Tracer,
    body: Body,
    arguments: Bindings,
    inline: Inline,
) -> Any:
    build = tracer.build
    key = key_of(body, arguments)
    outline = _known(tracer, key)
    if outline is None:
        location = build.location
        outline = _outline(tracer, body, key, inline)
        build.location = location
    if outline.result is None:
        build.emit(core.UNREACHABLE)
        raise DeadEnd
    operands = shapes.flatten(dict(sorted(arguments.items())), key[1])
    op = build.emit(core.CALL, operands, shapes.ir_types(outline.result), callee=outline.function)
    return shapes.rebuild(outline.result, iter(op.results))


def _outline(tracer: Tracer, body: Body, key: Any, inline: Inline) -> _Outline:
    name = body.source.function
    outline = _Outline(Function(name, Region()), len(tracer.activations))
    outer, tracer.outlines = tracer.outlines, {**tracer.outlines, key: outline}
    unsettled = [each.depth for each in outer.values() if not each.function.body.terminated]
    try:
        if not _settle(tracer, body, key[1], outline, inline) and not unsettled:
            raise CompileError(
                f"`{name}` calls itself on every path.", "Give it a case that returns."
            )
    except shapes.Mismatch as mismatch:
        raise CompileError(f"The result of `{name}` is {mismatch}.") from None
    finally:
        tracer.outlines = outer
    if not (unsettled or isinstance(body.outer, Frame) or shapes.escapes(key[1], -1)):
        outer[key] = outline
        return outline
    # It relies on the values around a closure, or on this attempt at an enclosing recursion.
    calls = tracer.activations[max(unsettled, default=0) :]
    if first := next((each for each in calls if each.body.identity == body.identity), None):
        first.outlines[key] = outline
    return outline


def _settle(
    tracer: Tracer,
    body: Body,
    given: Any,
    outline: _Outline,
    inline: Inline,
) -> bool:
    """Whether it returns. If not, it may yet, once an enclosing recursion is known to."""
    while True:
        outline.function.body, arguments = shapes.region_for(given)
        with tracer.build.inside(outline.function.body):
            try:
                result = inline(tracer, body, arguments)
            except DeadEnd:
                return False
            shape = shapes.shape_of(result)
            shape = shapes.join(outline.result or shape, shape)
            if shape == outline.result:
                outline.function.results = shapes.ir_types(shape)
                tracer.build.emit(core.RETURN, shapes.flatten(result, shape))
                return True
            outline.result = shape
