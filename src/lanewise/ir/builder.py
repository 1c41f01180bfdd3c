"""Appends ops to a region, giving each its result type and folding it where its kind can."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
        return op.add_result(to)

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
        op.results = [Value(type_, op) for type_ in results]
        op.regions = regions
        self.region.ops.append(op)
        return op

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        """Append to `region` for a while."""
        outer, self.region = self.region, region
        try:
            yield region
        finally:
            self.region = outer


def result_type(kind: OpKind, operands: Sequence[Value]) -> Type:
    """The type that the declaration of `kind` gives to its result."""
    if kind.result == "B":
        return shaped_like(operands[0].type, BOOL)
    return operands[kind.operands.index(kind.result)].type
