"""Real calls of large functions, for a kernel that is too large once they are all inlined.

The first walk of a kernel inlines everything, and notes the functions that could be called. If it
meets the limit, a second walk compiles each of those once for each shape of its arguments.
"""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from lanewise.dialects import core
from lanewise.frontend import shapes
from lanewise.frontend.context import DeadEnd
from lanewise.frontend.frames import Frame
from lanewise.frontend.joins import Bindings
from lanewise.frontend.values import Array, Number, number_type
from lanewise.ir import Effect, Function, Op
from lanewise.passes.survey import cooperates, is_open_ended

if TYPE_CHECKING:
    from lanewise.frontend.calls import Body
    from lanewise.frontend.recursion import Inline
    from lanewise.frontend.tracer import Tracer

_LARGE = 500  # In the tracer's steps. A call costs little beside a function of this size.


def _kind(body: Body, arguments: Bindings) -> Hashable | None:
    """Calls of one kind run the same lines. It is None if a real call would lose a constant."""
    items = arguments.values()
    if isinstance(body.outer, Frame) or not all(type(each) in (Number, Array) for each in items):
        return None
    return body.identity, *(number_type(each) or (each.dtype, len(each.shape)) for each in items)


def _may_wait(op: Op) -> bool:
    return cooperates(op) or (
        is_open_ended(op) and any(each.kind.effects & Effect.ORDERS for each in op.walk())
    )


class LargeFunctions:
    def __init__(self) -> None:
        self.are_called = False
        self.kinds: set[Hashable] = set()
        self._compiled: dict[Hashable, tuple[Function, Any]] = {}

    def call(self, tracer: Tracer, body: Body, arguments: Bindings, inline: Inline) -> Any:
        if self.are_called and _kind(body, arguments) in self.kinds:
            if all(each.function.body.terminated for each in tracer.outlines.values()):
                return self._call_really(tracer, body, arguments, inline)
        region, before = tracer.build.region, tracer.steps
        first = len(region.ops)
        result = inline(tracer, body, arguments)
        is_large = tracer.steps - before >= _LARGE and not body.source.internal
        if is_large and not tracer.options.tiles and (result is None or number_type(result)):
            kind = _kind(body, arguments)
            emitted = (each for op in region.ops[first:] for each in op.walk())
            if kind and kind not in self.kinds and not any(map(_may_wait, emitted)):
                self.kinds.add(kind)
        return result

    def _call_really(self, tracer: Tracer, body: Body, arguments: Bindings, inline: Inline) -> Any:
        build, shape = tracer.build, shapes.shape_of(arguments)
        if (key := (body.identity, shape)) not in self._compiled:
            location, (region, given) = build.location, shapes.region_for(shape)
            function, returned = Function(body.source.function, region), None
            with build.inside(region), suppress(DeadEnd):
                result = inline(tracer, body, given)
                returned = shapes.shape_of(result)
                function.results = shapes.ir_types(returned)
                build.emit(core.RETURN, shapes.flatten(result, returned))
            build.location, self._compiled[key] = location, (function, returned)
        function, returned = self._compiled[key]
        op = build.emit(
            core.CALL, shapes.flatten(arguments, shape), function.results, callee=function
        )
        if returned is None:  # Every path through it fails.
            build.emit(core.UNREACHABLE)
            raise DeadEnd
        return shapes.rebuild(returned, iter(op.results))
