"""Turns each vector into one scalar for each of its lanes, for a target with no SIMD registers.

It takes what the vectoriser makes, except for accesses of whole vectors.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.dialects import core, simd
from lanewise.ir import Constant, Module, Op, Region, Value
from lanewise.ir.types import BOOL, Type, Vector, element_of
from lanewise.passes.rewriting import Rewriter


def scalarize(module: Module) -> Module:
    return _Scalarizer().module(module)


def _parts(type_: Type) -> list[Type]:
    return [type_.element] * type_.lanes if isinstance(type_, Vector) else [type_]


class _Scalarizer(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.lanes: dict[Value, Sequence[Value]] = {}  # Of each vector, and of each variable.
        self.handlers = {
            **dict.fromkeys((core.IF, core.BLOCK, core.LOOP, core.YIELD, core.LEAVE), self.control),
            simd.EXTRACT: self.extract,
            simd.GET: self.get_variable,
            simd.INSERT: self.insert,
            simd.MASK_BITS: self.mask_bits,
            simd.SET: self.set_variable,
            simd.SPLAT: self.splat,
            simd.VARIABLE: self.variable,
        }

    def split(self, *olds: Value) -> list[Value]:
        found: list[Value] = []
        for old in olds:
            if isinstance(old, Constant) and isinstance(old.type, Vector):
                numbers = old.number
                numbers = numbers if isinstance(numbers, tuple) else [numbers] * old.type.lanes
                found += [Constant(old.type.element, number) for number in numbers]
            else:
                found += self.lanes.get(old) or [self.get(old)]
        return found

    def receive(self, olds: Sequence[Value], news: Sequence[Value]) -> None:
        remaining = iter(news)
        for old in olds:
            if isinstance(old.type, Vector):
                self.lanes[old] = [next(remaining) for _ in range(old.type.lanes)]
            else:
                self.values[old] = next(remaining)

    def copy(self, op: Op) -> Any:
        if not op.results or not isinstance(op.result.type, Vector):
            return super().copy(op)
        each_lane, to = zip(*map(self.split, op.operands), strict=True), op.result.type.element
        self.lanes[op.result] = [
            self.build(op.kind, *operands, to=to, **op.attributes) for operands in each_lane
        ]
        return None

    def control(self, op: Op) -> None:
        kinds = [part for result in op.results for part in _parts(result.type)]
        new = self.copies[op] = self.emit_like(op, self.split(*op.operands), kinds)
        new.regions = [
            Region([Value(part) for old in region.arguments for part in _parts(old.type)])
            for region in op.regions
        ]
        for old_region, region in zip(op.regions, new.regions, strict=True):
            self.receive(old_region.arguments, region.arguments)
            self.inside(op, old_region, region)
        self.receive(op.results, new.results)

    def splat(self, op: Op) -> None:
        self.lanes[op.result] = self.operands(op) * len(_parts(op.result.type))

    def extract(self, op: Op) -> Value:
        build, lane = self.build, self.get(op.operands[1])
        result, *others = items = self.split(op.operands[0])
        if isinstance(lane, Constant):
            return items[int(lane.number)]
        for number, item in enumerate(others, 1):
            result = build(core.SELECT, core.compare(build, lane, "==", number), item, result)
        return result

    def insert(self, op: Op) -> None:
        vector, item, lane = op.operands
        assert isinstance(lane, Constant)
        self.lanes[op.result] = items = self.split(vector)
        items[lane.number] = self.get(item)

    def mask_bits(self, op: Op) -> Value:
        build, to = self.build, op.result.type
        bits: Value = Constant(to, 0)
        for lane, flag in enumerate(self.split(*op.operands)):
            assert flag.type is BOOL
            bit = build(core.SELECT, flag, Constant(to, 1 << lane), Constant(to, 0))
            bits = build(core.OR, bits, bit)
        return bits

    def variable(self, op: Op) -> None:
        self.lanes[op.result] = [
            self.build(simd.VARIABLE, to=op.result.type, holds=part)
            for part in _parts(op.attributes["holds"])
        ]

    def get_variable(self, op: Op) -> None:
        to = element_of(op.result.type)
        variables = self.split(*op.operands)
        self.receive(op.results, [self.build(simd.GET, each, to=to) for each in variables])

    def set_variable(self, op: Op) -> None:
        for pair in zip(*map(self.split, op.operands), strict=True):
            self.build.emit(simd.SET, pair)
