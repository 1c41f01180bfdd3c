"""Walks a library function once for each type of its arguments, and copies its IR for each call.

Copying an op costs a twentieth of tracing it. That matters for the math library, whose functions
are long, are called often, and are walked again while the types of a loop settle.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise.dialects.bodies import Body
from lanewise.frontend import shapes
from lanewise.frontend.values import Number
from lanewise.ir import Constant

if TYPE_CHECKING:
    from lanewise.frontend.tracer import Tracer


class Prototype(NamedTuple):
    body: Body
    shape: Any  # Of the result.
    steps: int


def call(tracer: Tracer, function: Any, arguments: tuple[Number, ...]) -> Any:
    """`function` must only compute: it cannot fail, print, or ask how its arguments were made."""
    operands = [part for each in arguments for part in each.parts]
    options = tracer.options
    # A user's overlay may do any of those things.
    if options.overlays or any(type(each) is Constant for each in operands):
        return tracer.call(function, *arguments)
    shape = shapes.shape_of(arguments)
    setting = options.fastmath, tracer.may_fuse, tracer.in_user_code, len(tracer.overlays)
    key: Hashable = function, shape, tuple(tracer.replacing), setting
    if (prototype := tracer.prototypes.get(key)) is None:
        prototype = tracer.prototypes[key] = _traced(tracer, function, shape)
    else:
        tracer.step(prototype.steps)
    body, build = prototype.body, tracer.build
    results = body.copy(build, body.captured, operands, build.location)
    return shapes.rebuild(prototype.shape, iter(results))


def _traced(tracer: Tracer, function: Any, shape: Any) -> Prototype:
    (region, arguments), before = shapes.region_for(shape), tracer.steps
    with tracer.build.inside(region):
        result = tracer.call(function, *arguments)
        returned = shapes.shape_of(result)
        results = shapes.flatten(result, returned)
    return Prototype(Body(region, results), returned, tracer.steps - before)
