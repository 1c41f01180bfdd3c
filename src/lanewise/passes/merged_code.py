"""The code of a GPU thread that runs several of the kernel's threads.

They are the lanes of the vectoriser, so each op is done for all of them before the next. That puts
their loads together, and keeps each one's effects in its own order whatever the addresses are.
Every access says how it is aligned, from which LLVM joins neighbours into vector accesses.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from lanewise.dialects import core, gpu, simd
from lanewise.ir import Constant, Function, Module, Op, OpKind, Parameter, Value
from lanewise.ir.types import BOOL, I32, U32, Type
from lanewise.passes.divergence import Divergence
from lanewise.passes.interior import Interior, hopeful_strides, with_interior
from lanewise.passes.residues import Residues
from lanewise.passes.rewriting import Rewriter
from lanewise.passes.scalarize import scalarize
from lanewise.passes.vectorize import Vectorizer, lane_strides
from lanewise.targets import launch_record
from lanewise.targets.launch_record import Merging


def placed_in_lanes(module: Module, merging: Merging, axis: int, exact: bool) -> Module:
    """The kernel with its ids along `axis` in terms of the hardware's and of LANE_ID."""
    return _Placing(merging, axis, exact).module(module)


def merged(placed: Module, lanes: int) -> Module:
    kernel = placed.kernel
    interior = _MergedInterior(kernel, hopeful_strides(kernel, lanes), lanes)
    general = _Merged(kernel, lane_strides(kernel, lanes), lanes)
    return scalarize(with_interior(placed, general, interior))


class _Placing(Rewriter):
    def __init__(self, merging: Merging, axis: int, exact: bool) -> None:
        super().__init__()
        self.merging, self.axis, self.exact = merging, axis, exact
        self.ids: dict[OpKind, Value] = {}
        self.handlers = dict.fromkeys((gpu.GLOBAL_ID, gpu.BLOCK_ID), self.position)

    def word(self, function: Function, first: int, to: Type, name: str) -> Value:
        function.body.arguments.append(Parameter(to, first + self.axis, name))
        return function.body.arguments[-1]

    def function(self, old: Function, new: Function) -> None:
        build, (_, lanes, step) = self.build, self.merging
        own = [op for op in old.body.walk() if op.kind is gpu.GLOBAL_ID and self.moves(op)]
        wide = min((op.result.type for op in own), key=lambda each: each.bits, default=I32)

        def exactly(kind: OpKind, left: Value, right: Value | int) -> Value:
            right = Constant(left.type, right) if isinstance(right, int) else right
            return build(kind, left, right, exact=True)

        kind, to = (gpu.GLOBAL_ID, wide) if step else (gpu.BLOCK_ID, I32)
        hardware, lane = build(kind, to=to, axis=self.axis), build(gpu.LANE_ID, to=to)
        first = exactly(core.MULTIPLY, hardware, lanes)
        if step > 1:
            within = build(core.AND, hardware, Constant(to, step - 1))
            first = exactly(core.SUBTRACT, first, exactly(core.MULTIPLY, within, lanes - 1))
        self.ids[kind] = exactly(core.ADD, first, exactly(core.MULTIPLY, lane, step or 1))
        if not (step and self.exact):  # An exact launch begins with this test already.
            count = self.word(new, launch_record.EXTENT if step else launch_record.GRID, to, "ids")
            with core.when(build, core.compare(build, self.ids[kind], ">=", count)):
                build.emit(core.EXIT)
        if own and not step:
            size = self.word(new, launch_record.BLOCK, wide, "threads")
            start = exactly(core.MULTIPLY, build(core.CAST, self.ids[kind], to=wide), size)
            thread = build(gpu.THREAD_ID, to=wide, axis=self.axis)
            self.ids[gpu.GLOBAL_ID] = exactly(core.ADD, start, thread)
        self.ops(old.body.ops)

    def moves(self, op: Op) -> bool:
        return bool(op.attributes["axis"] == self.axis)

    def position(self, op: Op) -> Any:
        if not self.moves(op):
            return self.copy(op)
        return self.build(core.CAST, self.ids[op.kind], to=op.result.type)


class _Merged(Vectorizer):
    """A GPU can put a condition on any instruction, and has no masks or vectors to do it with."""

    def __init__(self, kernel: Function, divergence: Divergence, lanes: int) -> None:
        super().__init__(divergence, lanes)
        self.residues = Residues(kernel, divergence)

    def each_of(self, vector: Value, to: Type) -> list[Value]:
        lanes = (Constant(U32, lane) for lane in range(self.lanes))
        return [self.build(simd.EXTRACT, vector, lane, to=to) for lane in lanes]

    def in_some_lane(self, condition: Value) -> Value:
        return reduce(lambda a, b: self.build(core.OR, a, b), self.each_of(condition, BOOL))

    def keeps_promises(self) -> bool:
        return self.mask is self.everybody

    def divide(self, kind: OpKind, dividend: Value, divisor: Value) -> Value:
        return self.build(kind, dividend, divisor)

    def access(self, op: Op) -> Any:
        if all(self.stride(old) == 0 for old in op.operands):
            return self.copy(op)
        return self.lane_by_lane(op)

    def lane_by_lane(self, op: Op) -> Sequence[Value]:
        build, kinds = self.build, [result.type for result in op.results]
        gathered: list[Value] = [Constant(self.wide(to), 0) for to in kinds]
        operands = [self.each_of(self.vector(old), old.type) for old in op.operands]
        flags = self.each_of(self.mask, BOOL)
        for lane, own in enumerate(zip(*operands, strict=True)):

            def act(lane: int = lane, own: Sequence[Value] = own) -> Sequence[Value]:
                new = self.emit_like(op, own, kinds)
                if op.kind in (core.LOAD, core.STORE):
                    aligned = self.residues.alignment(op, lane)
                    new.attributes = op.attributes | {"alignment": aligned}
                return new.results

            if self.mask is self.everybody:
                results = act()
            else:
                results = self.either(
                    flags[lane], kinds, act, lambda: [Constant(k, 0) for k in kinds]
                )
            pairs = zip(gathered, results, strict=True)
            gathered = [build(simd.INSERT, *pair, Constant(U32, lane)) for pair in pairs]
        return gathered


class _MergedInterior(Interior, _Merged):
    pass
