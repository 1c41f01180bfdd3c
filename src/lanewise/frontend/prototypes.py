"""Walks a library function once for each type of its arguments, and copies its IR for each call.

Copying an op costs a twentieth of tracing it. That matters for the math library, whose functions
are long, are called often, and are walked again while the types of a loop settle.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise.diagnostics import Location
from lanewise.frontend import shapes
from lanewise.frontend.values import Number
from lanewise.ir import Builder, Constant, Op, Region, Value

if TYPE_CHECKING:
    from lanewise.frontend.tracer import Tracer


class Prototype(NamedTuple):
    """The region takes the parts of the arguments, and has no terminator."""

    region: Region
    shape: Any  # Of the result.
    results: Sequence[Value]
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
    copies: dict[Any, Any] = dict(zip(prototype.region.arguments, operands, strict=True))
    _copy(tracer.build, prototype.region, tracer.build.region, copies)
    return shapes.rebuild(prototype.shape, (copies.get(each, each) for each in prototype.results))


def _traced(tracer: Tracer, function: Any, shape: Any) -> Prototype:
    region, before = Region(list(map(Value, shapes.ir_types(shape)))), tracer.steps
    with tracer.build.inside(region):
        result = tracer.call(function, *shapes.rebuild(shape, iter(region.arguments)))
        returned = shapes.shape_of(result)
        results = shapes.flatten(result, returned)
    return Prototype(region, returned, results, tracer.steps - before)


def _copy(build: Builder, old: Region, new: Region, copies: dict[Any, Any]) -> None:
    """`copies` has what stands for each value and each control op."""
    for op in old.ops:
        place = op.location and Location(op.location.source, op.location.span, build.location)
        copy = Op(op.kind, [copies.get(v, v) for v in op.operands], dict(op.attributes), place)
        new.ops.append(copy)
        if "target" in op.attributes:
            copy.attributes["target"] = copies[op.attributes["target"]]
        if op.regions:
            copies[op] = copy
            copy.regions = [Region([Value(v.type) for v in each.arguments]) for each in op.regions]
            for inner, own in zip(op.regions, copy.regions, strict=True):
                copies.update(zip(inner.arguments, own.arguments, strict=True))
                _copy(build, inner, own, copies)
        for result in op.results:
            copies[result] = copy.add_result(result.type)
