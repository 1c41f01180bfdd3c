"""Scalar code that is traced once, and copied wherever it is wanted."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from lanewise.diagnostics import Location
from lanewise.dialects import core
from lanewise.ir import Builder, Constant, Effect, Op, Region, Value


class Body:
    """`region` takes the arguments, and has no terminator."""

    def __init__(self, region: Region, results: Sequence[Value]) -> None:
        self.region, self.results = region, results
        self.ops = list(region.walk())
        own = {*region.arguments, *(value for op in self.ops for value in op.results)}
        own.update(value for op in self.ops for inner in op.regions for value in inner.arguments)
        used = [*(value for op in self.ops for value in op.operands), *results]
        outside = (value for value in used if value not in own and not isinstance(value, Constant))
        self.captured = list(dict.fromkeys(outside))

    @cached_property
    def harmless(self) -> bool:
        """Whether it can run on any values."""
        return all(map(_is_harmless, self.ops))

    def copy(
        self,
        build: Builder,
        captured: Sequence[Value],
        arguments: Sequence[Value],
        caller: Location | None = None,
    ) -> list[Value]:
        """Emit it, and give its results. With `caller`, its ops are said to come from there."""
        copies: dict[Any, Any] = dict(zip(self.captured, captured, strict=True))
        copies.update(zip(self.region.arguments, arguments, strict=True))
        _copy(self.region, build.region, copies, caller)
        return [copies.get(value, value) for value in self.results]

    def __repr__(self) -> str:
        return f"({' '.join(op.kind.name for op in self.ops)})"


def _is_harmless(op: Op) -> bool:
    if op.kind is core.LOAD:
        return "roots" not in op.attributes  # It reads a table of constants.
    effects = op.kind.effects & ~(Effect.CONTROL | Effect.TERMINATES)
    return not effects and op.kind not in (core.INDEX, *core.LOOPS)


def _copy(old: Region, new: Region, copies: dict[Any, Any], caller: Location | None) -> None:
    """`copies` has what stands for each value and each control op."""
    for op in old.ops:
        operands, attributes = list(map(copies.get, op.operands, op.operands)), op.attributes
        if op.kind.fold and (folded := op.kind.fold(operands, op.results[0].type, attributes)):
            copies[op.results[0]] = folded
            continue
        if op.kind is core.LEAVE:
            attributes = attributes | {"target": copies[attributes["target"]]}
        place = op.location
        if caller and place:
            place = Location(place.source, place.span, caller)
        copy = Op(op.kind, operands, attributes, place)
        new.ops.append(copy)
        for result in op.results:
            copies[result] = copy.add_result(result.type)
        if op.regions:
            copies[op] = copy
            copy.regions = [Region([Value(v.type) for v in each.arguments]) for each in op.regions]
            for inner, fresh in zip(op.regions, copy.regions, strict=True):
                copies.update(zip(inner.arguments, fresh.arguments, strict=True))
                _copy(inner, fresh, copies, caller)
