"""Appends ops to a region, giving each its result type and folding it where its kind can."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.diagnostics import Location
from lanewise.ir.nodes import Op, OpKind, Region, Value
from lanewise.ir.types import BOOL, Type, shaped_like


class Builder:
    """An insertion point, and the source location that new ops get."""

    def __init__(self, region: Region | None = None) -> None:
        self.region = region or Region()
        self.location: Location | None = None

    def __call__(
        self, kind: OpKind, *operands: Value, to: Type | None = None, **attributes: Any
    ) -> Value:
        """The one result of a new op. `to` is its type, where the kind does not determine it."""
        if to is None:
            to = result_type(kind, operands)
        if kind.fold is not None and (folded := kind.fold(operands, to, attributes)) is not None:
            return folded
        op = Op(kind, operands, attributes, self.location)
        self.region.ops.append(op)
        op.results = [result := Value(to, op)]
        return result

    def emit(
        self,
        kind: OpKind,
        operands: Sequence[Value] = (),
        results: Sequence[Type] = (),
        regions: Sequence[Region] = (),
        **attributes: Any,
    ) -> Op:
        """A new op with any number of results and regions."""
        op = Op(kind, operands, attributes, self.location)
        for type_ in results:
            op.results.append(Value(type_, op))
        op.regions = regions
        self.region.ops.append(op)
        return op

    def inside(self, region: Region) -> _Visit:
        """Append to `region` for the length of a `with` statement."""
        return _Visit(self, region)


class _Visit:
    """As a generator, this would cost more than building an op does."""

    __slots__ = ("build", "region")

    def __init__(self, build: Builder, region: Region) -> None:
        self.build = build
        self.region = region

    def __enter__(self) -> Region:
        self.region, self.build.region = self.build.region, self.region
        return self.build.region

    def __exit__(self, *_: object) -> None:
        self.build.region = self.region


def result_type(kind: OpKind, operands: Sequence[Value]) -> Type:
    """The type that the declaration of `kind` gives to its result."""
    if kind.result == "B":
        return shaped_like(operands[0].type, BOOL)
    return operands[kind.operands.index(kind.result)].type
