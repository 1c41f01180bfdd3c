"""Runs several threads as the lanes of SIMD instructions.

LANE_ID is the only thing that tells the lanes apart. A uniform value stays scalar, one with a
stride is kept as its value in lane 0, and any other becomes a vector. Divergent control flow
becomes masks. Apart from short arms of plain arithmetic, code runs only if some lane is active, so
scalar loads, stores and divisions are safe as they are. If one lane fails, all of them end.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple, cast

from lanewise.dialects import core, gpu, simd
from lanewise.ir import Builder, Constant, Function, Op, OpKind, Value
from lanewise.ir.types import BOOL, F64, I64, LOCAL, U32, Vector, element_of
from lanewise.passes.divergence import Divergence
from lanewise.passes.rewriting import Rewriter

_SHORT_ARM = 12
_WIDEST_MASKED_STORE = 32  # Bytes.
_MAY_TRAP = (core.QUOTIENT, core.REMAINDER)


def lane_strides(function: Function, lanes: int, guessable: Container[Op] = ()) -> Divergence:
    return Divergence(function, lambda op: int(op.kind is gpu.LANE_ID), lanes, guessable)


def source_lane(build: Builder, mode: str, lane: Value, operand: Value, warp_size: int) -> Value:
    """The lane that a shuffle reads, given the thread's own."""
    if mode == "index":
        return operand
    wanted = build({"xor": core.XOR, "up": core.SUBTRACT, "down": core.ADD}[mode], lane, operand)
    return build(core.SELECT, core.compare(build, wanted, "<", warp_size), wanted, lane)


class _Landing(NamedTuple):
    """The end of a control op: where to jump, who has arrived, and with what."""

    block: Op
    arrived: Value
    results: Sequence[Value]


class Vectorizer(Rewriter):
    def __init__(self, divergence: Divergence, lanes: int, vector_bytes: int = 0) -> None:
        super().__init__()
        self.store_bytes = min(vector_bytes, _WIDEST_MASKED_STORE)
        self.divergence = divergence
        self.stride = divergence.stride
        self.lanes = lanes
        self.everybody = Constant(Vector(BOOL, lanes), True)
        self.mask: Value = self.everybody
        self.nobody = Constant(Vector(BOOL, lanes), False)
        self.landings: dict[Op, _Landing] = {}
        self.when_idle: Op | None = None  # The block to leave once no lane is active.
        self.handlers = {
            **dict.fromkeys((core.IF, core.BLOCK, core.LOOP), self.control),
            **dict.fromkeys((core.YIELD, core.LEAVE, core.EXIT), self.jump),
            **dict.fromkeys((core.ATOMIC, core.COMPARE_EXCHANGE, core.PRINT), self.lane_by_lane),
            **dict.fromkeys((core.ATOMIC_LOAD, core.ATOMIC_STORE), self.lane_by_lane),
            core.ALLOCATE: self.allocate,
            core.FAULT: self.fault,
            core.LOAD: self.access,
            core.STORE: self.access,
            gpu.BALLOT: lambda op: self.bits(self.restricted(self.vector(op.operands[0]))),
            gpu.LANE_ID: lambda op: Constant(op.result.type, 0),
            gpu.SHUFFLE: self.shuffle,
            gpu.SYNC_WARP: lambda op: None,
        }

    def wide(self, type_: Any) -> Vector:
        return Vector(type_, self.lanes)

    def held_as(self, old: Value) -> Any:
        return self.wide(old.type) if self.stride(old) is None else old.type

    def vector(self, old: Value) -> Value:
        new, stride, to = self.get(old), self.stride(old), self.wide(old.type)
        if stride is None:
            return new
        splat = (
            Constant(to, new.number)
            if isinstance(new, Constant)
            else self.build(simd.SPLAT, new, to=to)
        )
        if not stride:
            return splat
        steps = [stride * lane for lane in range(self.lanes)]
        if old.type.kind == "p":
            return self.build(core.OFFSET, splat, Constant(self.wide(I64), tuple(steps)), unit=1)
        return self.build(core.ADD, splat, Constant(to, tuple(map(old.type.wrap, steps))))  # type: ignore[union-attr]

    def for_receiver(self, old: Value, receiver: Value) -> Value:
        return self.vector(old) if self.stride(receiver) is None else self.get(old)

    def restricted(self, condition: Value) -> Value:
        """The active lanes in which `condition` holds. An idle lane's may be undefined."""
        return self.build(core.SELECT, self.mask, condition, self.nobody)

    def bits(self, mask: Value) -> Value:
        return self.build(simd.MASK_BITS, mask, to=U32)

    def in_some_lane(self, condition: Value) -> Value:
        return core.compare(self.build, self.bits(condition), "!=", 0)

    def keeps_promises(self) -> bool:
        """Whether a sum that never wraps in a thread that runs is still marked so."""
        return False

    def copy(self, op: Op) -> Any:
        if op.kind.lowering and (op.kind.effects or any(self.stride(v) != 0 for v in op.operands)):
            return self.lane_by_lane(op)  # A package lowers its op for one thread.
        attributes = dict(op.attributes)
        if not self.keeps_promises():
            attributes.pop("exact", None)
        if op.kind is core.OFFSET and op.result.type is LOCAL:
            attributes["unit"] *= self.divergence.interleaved
        if not op.results or self.stride(op.result) is not None:
            results = [result.type for result in op.results]
            return self.build.emit(op.kind, self.operands(op), results, **attributes).results
        operands, to = list(map(self.vector, op.operands)), self.wide(op.result.type)
        if op.kind in _MAY_TRAP and not isinstance(operands[1], Constant):
            operands = [
                self.build(core.SELECT, self.mask, each, Constant(to, 1)) for each in operands
            ]
            if to.bits <= 32:
                return self.divide(op.kind, *operands)
        return self.build(op.kind, *operands, to=to, **attributes)

    def allocate(self, op: Op) -> Value:
        size = max(op.attributes["bytes"], self.stride(op.result) or 0) * self.lanes
        return self.build(core.ALLOCATE, to=LOCAL, **op.attributes | {"bytes": size})

    def either(self, condition: Value, kinds: Sequence[Any], *arms: Callable[[], Any]) -> Any:
        branch = core.branch(self.build, condition, kinds)
        for region, arm in zip(branch.regions, arms, strict=True):
            with self.build.inside(region):
                self.build.emit(core.YIELD, arm())
        return branch.results

    def in_all_lanes(self, condition: Value) -> Value:
        everybody = (1 << cast(Vector, condition.type).lanes) - 1
        return core.compare(self.build, self.bits(condition), "==", everybody)

    def last_active(self, vector: Value) -> Value:
        build = self.build
        lane = build(core.XOR, build(core.LEADING_ZEROS, self.bits(self.mask)), Constant(U32, 31))
        return build(simd.EXTRACT, vector, lane, to=element_of(vector.type))

    def filled(self, vector: Value) -> Value:
        """`vector` with its idle lanes copying an active one."""
        spare = self.build(simd.SPLAT, self.last_active(vector), to=vector.type)
        return self.build(core.SELECT, self.mask, vector, spare)

    def access(self, op: Op) -> Any:
        """A load or a store. It avoids masks where it can, since they are often slow."""
        build, (pointer, *stored) = self.build, op.operands
        if self.stride(pointer) == 0:
            if not stored or self.stride(stored[0]) == 0:
                return self.copy(op)
            last = self.last_active(self.vector(stored[0]))
            return self.emit_like(op, [self.get(pointer), last], ()).results
        data, kinds = list(map(self.vector, stored)), [self.wide(v.type) for v in op.results]
        size = (*stored, *op.results)[0].type.bits // 8

        def whole(address: Value) -> Any:
            return self.emit_like(op, [address, *data], kinds).results

        def masked(*operands: Value) -> Any:
            kind = simd.MASKED_STORE if stored else simd.MASKED_LOAD
            return build.emit(kind, operands, kinds, alignment=op.attributes["alignment"]).results

        def scattered() -> Any:
            return masked(*map(self.filled, [self.vector(pointer), *data]), self.everybody)

        if self.stride(pointer) == size:
            first = self.get(pointer)
            if stored:
                return self.store_consecutive(op, first, data[0], self.mask)
            if size >= 4:
                return masked(first, self.mask)
            arms = (lambda: whole(first), lambda: masked(first, self.mask))
            return self.either(self.in_all_lanes(self.mask), kinds, *arms)
        if (guess := self.perhaps_consecutive(pointer, size)) is None:
            return scattered()
        return self.either(guess[0], kinds, lambda: whole(guess[1]), scattered)

    def store_consecutive(self, op: Op, first: Value, data: Value, mask: Value) -> None:
        """Only the registers that hold both active and idle lanes are stored under a mask."""
        build, (element, lanes) = self.build, cast(Vector, data.type)
        size, most = element.bits // 8, max(8 * self.store_bytes // element.bits, 1)
        branch = core.branch(build, self.in_all_lanes(mask))
        with core.filling(build, branch.regions[0]):
            self.emit_like(op, [first, data], ())
        with core.filling(build, branch.regions[1]):
            if lanes <= most or mask is self.everybody:
                build.emit(simd.MASKED_STORE, [first, data, mask], **op.attributes)
                return
            for start in range(0, lanes, most):
                part, active = (
                    build(simd.SLICE, each, to=Vector(element_of(each.type), most), start=start)
                    for each in (data, mask)
                )
                address = build(core.DISPLACE, first, bytes=start * size)
                self.store_consecutive(op, address, part, active)

    def perhaps_consecutive(self, pointer: Value, size: int) -> tuple[Value, Value] | None:
        """Whether all lanes are active and at neighbouring elements, and the first one's address.

        That is nearly always so for an index that was clamped, wrapped or divided.
        """
        build, op = self.build, pointer.op
        if not (op and self.divergence.is_often_consecutive(pointer)):
            return None
        if op.attributes["unit"] != size:
            return None
        base, offset = op.operands
        if offset.op and offset.op.kind is core.CAST and "roomy" in offset.op.attributes:
            offset = offset.op.operands[0]
        to = self.wide(offset.type)
        offsets = build(core.SELECT, self.mask, self.vector(offset), Constant(to, 0))
        first = build(simd.EXTRACT, offsets, Constant(U32, 0), to=offset.type)
        steps = build(core.SUBTRACT, offsets, build(simd.SPLAT, first, to=to))
        in_step = core.compare(build, steps, "==", Constant(to, tuple(range(self.lanes))))
        address = build(core.OFFSET, self.get(base), build(core.CAST, first, to=I64), unit=size)
        return self.in_all_lanes(self.restricted(in_step)), address

    def divide(self, kind: OpKind, dividend: Value, divisor: Value) -> Value:
        """Processors cannot divide vectors of integers, but float64 is exact for up to 32 bits."""
        build, to = self.build, dividend.type
        floats = (build(core.CAST, each, to=self.wide(F64)) for each in (dividend, divisor))
        whole = build(core.TRUNCATE, build(core.DIVIDE, *floats))
        # Adding this leaves a whole number in the low bits.
        shifted = build(core.ADD, whole, Constant(whole.type, 1.5 * 2.0**52))
        quotient = build(core.CAST, build(core.BITCAST, shifted, to=self.wide(I64)), to=to)
        if kind is core.QUOTIENT:
            return quotient
        return build(core.SUBTRACT, dividend, build(core.MULTIPLY, quotient, divisor))

    def in_lane(self, op: Op, lane: Value) -> list[Value]:
        return [
            self.get(old)
            if self.stride(old) == 0
            else self.build(simd.EXTRACT, self.vector(old), lane, to=old.type)
            for old in op.operands
        ]

    def lane_by_lane(self, op: Op) -> Sequence[Value]:
        build, results = self.build, [self.wide(result.type) for result in op.results]
        loop = core.loop(
            build, [self.bits(self.mask), *(Constant(to, 0) for to in results)], results
        )
        pending, *gathered = loop.regions[0].arguments
        with build.inside(loop.regions[0]):
            with core.when(build, core.compare(build, pending, "==", 0)):
                core.leave(build, loop, gathered)
            lane = build(core.TRAILING_ZEROS, pending)
            one = self.emit_like(op, self.in_lane(op, lane), [result.type for result in op.results])
            gathered = [
                build(simd.INSERT, *pair, lane) for pair in zip(gathered, one.results, strict=True)
            ]
            rest = build(core.AND, pending, build(core.SUBTRACT, pending, Constant(U32, 1)))
            build.emit(core.YIELD, [rest, *gathered])
        return loop.results

    def fault(self, op: Op) -> None:
        self.emit_like(
            op, self.in_lane(op, self.build(core.TRAILING_ZEROS, self.bits(self.mask))), ()
        )

    def shuffle(self, op: Op) -> Value:
        value, operand = op.operands
        if self.stride(op.result) == 0:
            return self.build(simd.EXTRACT, self.vector(value), self.get(operand), to=value.type)
        own = Constant(self.wide(U32), tuple(range(self.lanes)))
        source = source_lane(
            self.build, op.attributes["mode"], own, self.vector(operand), self.lanes
        )
        return self.build(simd.PERMUTE, self.vector(value), source)

    def variable(self, type_: Any) -> Value:
        variable = self.build(simd.VARIABLE, to=LOCAL, holds=type_)
        self.build.emit(simd.SET, [variable, Constant(type_, 0)])
        return variable

    def control(self, op: Op) -> Sequence[Value]:
        build, entry, when_idle = self.build, self.mask, self.when_idle
        kinds = list(map(self.held_as, op.results))
        arrived, results = self.variable(entry.type), list(map(self.variable, kinds))
        block = self.when_idle = core.block(build)
        self.landings[op] = _Landing(block, arrived, results)
        with core.filling(build, block.regions[0]):
            if op.kind is core.BLOCK:
                self.inside(op, op.regions[0], build.region)
            elif op.kind is core.LOOP:
                self.loop(op)
            elif op in self.divergence.divergent:
                self.both_arms(op)
            else:
                branch = core.branch(build, self.get(op.operands[0]))
                for old, new in zip(op.regions, branch.regions, strict=True):
                    self.mask = entry
                    with core.filling(build, new):
                        self.inside(op, old, new)
        self.mask, self.when_idle = entry, when_idle
        if op in self.divergence.leaky:
            self.mask = build(simd.GET, arrived, to=entry.type)
            with core.when(build, core.invert(build, self.in_some_lane(self.mask))):
                self.give_up()
        return [
            build(simd.GET, variable, to=to) for variable, to in zip(results, kinds, strict=True)
        ]

    def give_up(self) -> None:
        if self.when_idle is None:
            self.build.emit(core.EXIT)
        else:
            core.leave(self.build, self.when_idle)

    def loop(self, op: Op) -> None:
        carried = op.regions[0].arguments
        initial = map(self.for_receiver, op.operands, carried)
        new = core.loop(self.build, [self.mask, *initial])
        new.attributes, region = op.attributes, new.regions[0]
        still_active, *arguments = region.arguments
        if op in self.divergence.divergent or op in self.divergence.leaky:
            self.mask = still_active
        self.bind(carried, arguments)
        self.inside(op, op.regions[0], region)

    def both_arms(self, op: Op) -> None:
        build, condition = self.build, self.vector(op.operands[0])
        masks = [self.restricted(each) for each in (condition, core.invert(build, condition))]
        for region, mask in zip(op.regions, masks, strict=True):
            self.mask = mask
            *work, end = region.ops
            harmless = self.divergence.guessed.isdisjoint(work) and all(
                not each.kind.effects and each.kind not in _MAY_TRAP for each in work
            )
            always = (
                harmless
                and len(work) <= _SHORT_ARM
                and end.kind in (core.YIELD, core.LEAVE, core.EXIT)
            )
            someone = Constant(BOOL, True) if always else self.in_some_lane(mask)
            arm = self.when_idle = core.block(build)
            with core.filling(build, arm.regions[0]), core.when(build, someone):
                self.inside(op, region, build.region)

    def jump(self, op: Op) -> None:
        build, divergence = self.build, self.divergence
        target = op.attributes.get("target") or (
            self.parents[-1] if op.kind is core.YIELD else None
        )
        direct = divergence.divergent.isdisjoint(divergence.crossed(op))
        if op.kind is core.YIELD and target and target.kind is core.LOOP:
            carried = map(self.for_receiver, op.operands, target.regions[0].arguments)
            build.emit(core.YIELD, [self.mask, *carried])
            return
        if target is None:
            build.emit(core.EXIT) if direct else self.give_up()
            return
        landing = self.landings[target]
        so_far = build(simd.GET, landing.arrived, to=self.mask.type)
        build.emit(simd.SET, [landing.arrived, build(core.OR, so_far, self.mask)])
        for old, receiver, variable in zip(
            op.operands, target.results, landing.results, strict=True
        ):
            value = self.for_receiver(old, receiver)
            if target in divergence.divergent and self.stride(receiver) is None:
                value = build(
                    core.SELECT, self.mask, value, build(simd.GET, variable, to=value.type)
                )
            build.emit(simd.SET, [variable, value])
        if op.kind is core.LEAVE and direct:
            core.leave(build, landing.block)
        else:
            self.give_up()
