"""Tells each warp operation which lanes reach it together, and each barrier whether they all do.

This is for targets whose lanes run independently. Under uniform control the mask is the whole warp.
Elsewhere a ballot narrows it at each branch. Lanes that jump out of a statement first come to its
end, so that a ballot there can tell the others who is left.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.dialects import core, gpu, simd
from lanewise.ir import Constant, Effect, Function, Module, Op, Region, Value, types
from lanewise.ir.types import I32, LOCAL
from lanewise.passes.divergence import Divergence, all_ids_vary
from lanewise.passes.rewriting import Rewriter


def _is_warp_op(op: Op) -> bool:
    return bool(op.kind.effects & Effect.CONVERGENT) and op.kind not in gpu.BARRIERS + gpu.AMONG


def add_masks(module: Module, warp_size: int) -> Module:
    convergent = [op for op in module.kernel.body.walk() if op.kind.effects & Effect.CONVERGENT]
    if not convergent:
        return module
    divergence = Divergence(module.kernel, all_ids_vary)
    for op in convergent:
        if op.kind is gpu.BARRIER:
            op.attributes = {**op.attributes, "aligned": not divergence.is_guarded(op)}
    warp_ops = list(filter(_is_warp_op, convergent))
    return _Masks(divergence, warp_ops, warp_size).module(module) if warp_ops else module


class _Masks(Rewriter):
    def __init__(self, divergence: Divergence, warp_ops: Sequence[Op], warp_size: int) -> None:
        super().__init__()
        self.divergence = divergence
        self.tracked = {outer for op in warp_ops for outer in divergence.enclosing[op]}
        lanes = types.unsigned(warp_size)
        self.mask: Value = Constant(lanes, lanes.highest)
        # The blocks at whose ends lanes gather, each with how many ops enclose it.
        self.gatherings: list[tuple[Op, int]] = []
        self.payloads: dict[Op, list[Value]] = {}  # Variables for the results of a target.
        self.bound_for: Value
        self.handlers = {
            **{op.kind: self.warp_op for op in warp_ops},
            **dict.fromkeys((core.IF, core.BLOCK, core.LOOP), self.control),
            core.LEAVE: self.leave,
            core.YIELD: self.next_trip,
        }

    def function(self, old: Function, new: Function) -> None:
        self.bound_for = self.build(simd.VARIABLE, to=LOCAL, holds=I32)
        self.set_bound(0)
        self.ops(old.body.ops)

    def set_bound(self, depth: int) -> None:
        self.build.emit(simd.SET, [self.bound_for, Constant(I32, depth)])

    def ballot(self, condition: Value) -> Value:
        return self.build(gpu.BALLOT, condition, self.mask, to=self.mask.type)

    def warp_op(self, op: Op) -> Sequence[Value]:
        return self.emit_like(
            op, [*self.operands(op), self.mask], [v.type for v in op.results]
        ).results

    def control(self, op: Op) -> Sequence[Value]:
        build = self.build
        jumps = [inner for inner in op.walk() if inner.kind is core.LEAVE]
        targets = [
            t
            for t in self.parents
            if t in self.payloads and any(j.attributes["target"] is t for j in jumps)
        ]
        # Lanes on their way out wait inside it, so even a jump that all the rest take must stop by.
        if op in self.tracked and (targets or op in self.divergence.divergent):
            self.payloads[op] = [build(simd.VARIABLE, to=LOCAL, holds=v.type) for v in op.results]
        if not targets or self.parents[-1] not in self.tracked:
            return self.regions(op)
        gathering = core.block(build, [value.type for value in op.results])
        self.gatherings.append((gathering, len(self.parents)))
        with build.inside(gathering.regions[0]):
            build.emit(core.YIELD, self.regions(op))
        self.gatherings.pop()
        bound = build(simd.GET, self.bound_for, to=I32)
        self.mask = self.ballot(core.compare(build, bound, "==", 0))
        for target in targets:
            with core.when(build, core.compare(build, bound, "==", self.parents.index(target) + 1)):
                self.head_for(target)
        return gathering.results

    def regions(self, op: Op) -> Sequence[Value]:
        build, entry = self.build, self.mask
        masks, operands, carried = [entry, entry], self.operands(op), []
        if op in self.tracked and op.kind is core.LOOP:
            masks[0] = Value(entry.type)
            operands, carried = [*operands, entry], masks[:1]
        elif op in self.tracked and op.kind is core.IF and op in self.divergence.divergent:
            taken = self.ballot(operands[0])
            masks = [taken, build(core.XOR, entry, taken)]
        new = self.copies[op] = self.emit_like(op, operands, [value.type for value in op.results])
        new.regions = [Region([*region.arguments, *carried]) for region in op.regions]
        for old, region, self.mask in zip(op.regions, new.regions, masks, strict=False):
            self.inside(op, old, region)
        self.mask = entry
        return new.results

    def next_trip(self, op: Op) -> None:
        carries = self.parents[-1].kind is core.LOOP and self.parents[-1] in self.tracked
        self.build.emit(core.YIELD, self.operands(op) + [self.mask] * carries)

    def leave(self, op: Op) -> None:
        target = op.attributes["target"]
        if target not in self.payloads:
            self.copy(op)
            return
        for pair in zip(self.payloads[target], self.operands(op), strict=True):
            self.build.emit(simd.SET, pair)
        self.head_for(target)

    def head_for(self, target: Op) -> None:
        """Go to the end of `target`, or to the next gathering on the way."""
        build, depth = self.build, self.parents.index(target) + 1
        if self.gatherings and self.gatherings[-1][1] >= depth:
            gathering = self.gatherings[-1][0]
            self.set_bound(depth)
            core.leave(build, gathering, [Constant(value.type, 0) for value in gathering.results])
            return
        self.set_bound(0)
        pairs = zip(self.payloads[target], target.results, strict=True)
        core.leave(build, self.copies[target], [build(simd.GET, v, to=r.type) for v, r in pairs])
