"""From the language's integers to the machine's, using what the range analysis proved.

Indices get the wraps and checks that are still needed, FOR becomes LOOP, flooring division and
unbounded shifts become machine instructions, and 64-bit values that fit are kept in 32 bits.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.dialects import core, gpu
from lanewise.ir import Constant, Function, Module, Op, Parameter, Region, Value, types
from lanewise.ir.types import I32, I64, Type
from lanewise.passes.range_rules import DivisionNote, IndexNote
from lanewise.passes.ranges import Ranges
from lanewise.passes.rewriting import Rewriter

_SAME_IN_32_BITS = (
    *(core.ADD, core.SUBTRACT, core.MULTIPLY, core.NEGATE, core.ABSOLUTE),
    *(core.MINIMUM, core.MAXIMUM, core.AND, core.OR, core.XOR),
)


def lower(module: Module, ranges: Ranges) -> Module:
    return _Lowering(ranges).module(module)


class _Lowering(Rewriter):
    def __init__(self, ranges: Ranges) -> None:
        super().__init__()
        self.ranges = ranges
        self.steps: dict[Op, Any] = {}
        self.handlers = {
            **dict.fromkeys(_SAME_IN_32_BITS, self.arithmetic),
            **dict.fromkeys((core.FLOOR_DIVIDE, core.MODULO), self.divide),
            **dict.fromkeys((core.SHIFT_LEFT, core.SHIFT_RIGHT), self.shift),
            **dict.fromkeys((core.IF, core.BLOCK, core.LOOP), self.control),
            **dict.fromkeys((core.YIELD, core.LEAVE), self.jump),
            **dict.fromkeys(gpu.IDS, self.position),
            core.CAST: self.cast,
            core.COMPARE: self.compare,
            core.ELEMENT: self.element,
            core.FOR: self.count,
            core.INDEX: self.index,
            core.SELECT: self.select,
        }

    def within(self, old: Value, limit: int) -> bool:
        low, high = self.ranges.interval(old)
        return -limit <= low and high < limit

    def width(self, *olds: Value) -> Any:
        """The type to hold all of `olds` in."""
        narrow = olds[0].type is I64 and all(self.within(old, 2**31) for old in olds)
        return I32 if narrow else olds[0].type

    def use(self, old: Value, to: Type) -> Value:
        new = self.values.get(old, old)
        if new.type is to:
            return new
        roomy = new.type.integer and self.within(old, (1 << (new.type.bits - 1)) - core.HEADROOM)
        promises: dict[str, Any] = {"roomy": True} if roomy else {}
        return self.build(core.CAST, new, to=to, **promises)

    def operands(self, op: Op) -> list[Value]:
        return [self.use(old, old.type) for old in op.operands]

    def function(self, old: Function, new: Function) -> None:
        for position, value in enumerate(old.body.arguments):
            if isinstance(value, Parameter) and self.width(value) is not value.type:
                narrowed = Parameter(I32, value.word, value.name)
                new.body.arguments[position] = self.values[value] = narrowed
        self.ops(old.body.ops)

    def position(self, op: Op) -> Value:
        return self.build(op.kind, to=self.width(op.result), **op.attributes)

    def arithmetic(self, op: Op) -> Any:
        if not op.result.type.integer:
            return self.copy(op)
        to = self.width(op.result, *op.operands)
        exact = self.ranges.notes.get(op) and to.kind == "i"
        promises: dict[str, Any] = {"exact": True} if exact else {}
        return self.build(op.kind, *(self.use(old, to) for old in op.operands), **promises)

    def compare(self, op: Op) -> Value:
        if (outcome := self.ranges.outcome(op)) is not None:
            return Constant(types.BOOL, outcome)
        to = self.width(*op.operands)
        return self.build(op.kind, *(self.use(old, to) for old in op.operands), **op.attributes)

    def select(self, op: Op) -> Value:
        condition, *arms = op.operands
        to = self.width(op.result)
        return self.build(op.kind, self.get(condition), *(self.use(arm, to) for arm in arms))

    def cast(self, op: Op) -> Value:
        source, to = op.operands[0], self.width(op.result)
        if source.type.integer and to.integer:
            return self.use(source, to)
        return self.build(core.CAST, self.use(source, self.width(source)), to=to)

    def divide(self, op: Op) -> Value:
        build, note = self.build, self.ranges.notes[op]
        assert isinstance(note, DivisionNote)
        to = self.width(op.result, *op.operands)
        a, b = (self.use(old, to) for old in op.operands)
        wants_quotient = op.kind is core.FLOOR_DIVIDE
        zero, one = Constant(to, 0), Constant(to, 1)
        if isinstance(b, Constant) and b.number > 0 and b.number.bit_count() == 1:
            if wants_quotient:
                return build(core.RAW_SHIFT_RIGHT, a, Constant(to, b.number.bit_length() - 1))
            return build(core.AND, a, Constant(to, b.number - 1))
        machine = core.QUOTIENT if wants_quotient else core.REMAINDER
        if all(note):
            plain = [build(core.CAST, each, to=types.unsigned(to.bits)) for each in (a, b)]
            return build(core.CAST, build(machine, *plain), to=to)
        divisor = b
        if not note.positive_divisor:
            # Zero would trap, and so would the lowest number over -1.
            special = core.compare(build, b, "==", 0)
            if to.kind == "i":
                special = build(core.OR, special, core.compare(build, b, "==", -1))
            divisor = build(core.SELECT, special, one, b)
        result = build(machine, a, divisor)
        if to.kind == "i":
            rest = build(core.REMAINDER, a, divisor)
            opposed = core.compare(build, build(core.XOR, rest, divisor), "<", 0)
            low = build(core.AND, opposed, core.compare(build, rest, "!=", 0))
            correction = build(core.SELECT, low, one if wants_quotient else divisor, zero)
            result = build(core.SUBTRACT if wants_quotient else core.ADD, result, correction)
        if wants_quotient and not note.positive_divisor:
            result = build(core.SELECT, special, build(core.MULTIPLY, a, b), result)
        return result

    def shift(self, op: Op) -> Value:
        build, (low, high) = self.build, self.ranges.interval(op.operands[1])
        to = self.width(op.result, *op.operands) if 0 <= low <= high < 32 else op.result.type
        a, amount = (self.use(old, to) for old in op.operands)
        machine = core.RAW_SHIFT_LEFT if op.kind is core.SHIFT_LEFT else core.RAW_SHIFT_RIGHT
        if 0 <= low <= high < to.bits:
            return build(machine, a, amount)
        inside = core.compare(
            build, build(core.CAST, amount, to=types.unsigned(to.bits)), "<", to.bits
        )
        last = Constant(to, to.bits - 1)
        if machine is core.RAW_SHIFT_RIGHT and to.kind == "i":
            return build(machine, a, build(core.SELECT, inside, amount, last))
        return build(
            core.SELECT, inside, build(machine, a, build(core.AND, amount, last)), Constant(to, 0)
        )

    def index(self, op: Op) -> Value:
        build, note = self.build, self.ranges.notes[op]
        assert isinstance(note, IndexNote)
        if note.same_as is not None:
            return self.get(note.same_as)
        old, old_size = op.operands[:2]
        if not note.may_be_negative and not note.may_be_outside:
            return self.get(old)
        to = self.width(old, old_size)
        plain = types.unsigned(to.bits)
        index, size = self.use(old, to), self.use(old_size, to)
        if self.ranges.interval(old)[1] < 0:
            index = build(core.ADD, index, size)
        elif note.may_be_negative:
            # As unsigned numbers, the smaller of the two is the one in range, if either is.
            pair = (
                build(core.CAST, each, to=plain) for each in (index, build(core.ADD, index, size))
            )
            index = build(core.CAST, build(core.MINIMUM, *pair), to=to)
        if note.may_be_outside:
            position, limit = (build(core.CAST, each, to=plain) for each in (index, size))
            with core.when(build, core.compare(build, position, ">=", limit)):
                shown = [self.use(each, I64) for each in (old, *op.operands[2:])]
                build.emit(core.FAULT, shown, site=op.attributes["site"])
        return index

    def element(self, op: Op) -> Value:
        build, to = self.build, I32 if self.ranges.notes[op] else I64
        total: Value = Constant(to, 0)
        for pair in zip(op.operands[1::2], op.operands[2::2], strict=True):
            term = build(core.MULTIPLY, *(self.use(old, to) for old in pair), exact=True)
            total = build(core.ADD, total, term, exact=True)
        offset = build(core.CAST, total, to=I64, roomy=True)
        return build(core.OFFSET, self.get(op.operands[0]), offset, unit=op.attributes["unit"])

    def receivers(self, olds: Sequence[Value]) -> list[Value]:
        news = [Value(self.width(old)) for old in olds]
        self.bind(olds, news)
        return news

    def passed(self, olds: Sequence[Value], receivers: Sequence[Value]) -> list[Value]:
        return [self.use(old, to.type) for old, to in zip(olds, receivers, strict=True)]

    def control(self, op: Op) -> Sequence[Value]:
        if op.kind is core.IF and isinstance(condition := self.get(op.operands[0]), Constant):
            first = op.regions[not condition.number].ops[0]
            if first.kind is core.YIELD:
                return list(map(self.get, first.operands))
        regions = [Region(self.receivers(region.arguments)) for region in op.regions]
        operands = self.passed(op.operands, regions[0].arguments or op.operands)
        new = self.copies[op] = self.emit_like(op, operands, list(map(self.width, op.results)))
        new.regions = regions
        for old, region in zip(op.regions, regions, strict=True):
            self.inside(op, old, region)
        return new.results

    def jump(self, op: Op) -> None:
        if op.kind is core.LEAVE:
            target = self.copies[op.attributes["target"]]
            core.leave(self.build, target, self.passed(op.operands, target.results))
            return
        parent = self.parents[-1]
        new = self.copies[parent]
        counter = [self.steps[parent]()] if parent.kind is core.FOR else []
        receivers = (
            new.regions[0].arguments[len(counter) :] if new.kind is core.LOOP else new.results
        )
        self.build.emit(core.YIELD, counter + self.passed(op.operands, receivers))

    def most_trips(self, loop: Op) -> int:
        start, stop, step = map(self.ranges.interval, loop.operands[:3])
        reach = max(stop[1] - start[0], start[1] - stop[0])
        return int(-(-reach // max(step[0], -step[1], 1)))

    def count(self, op: Op) -> Sequence[Value]:
        build, sign = self.build, self.ranges.notes[op]
        to = self.width(*op.operands[:3])
        start, stop, step = (self.use(old, to) for old in op.operands[:3])
        counter, carried = Value(to), self.receivers(core.carried(op))
        self.values[op.regions[0].arguments[0]] = counter
        initial = [start, *self.passed(op.operands[3:], carried)]
        region = Region([counter, *carried])
        rising = Constant(types.BOOL, sign > 0) if sign else core.compare(build, step, ">", 0)
        loop = self.copies[op] = build.emit(core.LOOP, initial, [v.type for v in carried], [region])
        loop.attributes = {"most_trips": self.most_trips(op)}

        def advance() -> Value:
            (low, high), (least, most) = map(self.ranges.interval, op.operands[1:3])
            if to.lowest <= low + min(least + 1, 0) and high + max(most - 1, 0) <= to.highest:
                return build(core.ADD, counter, step, exact=True, rises=sign > 0)
            ahead = build(core.SUBTRACT, stop, counter)
            sizes = (
                build(core.SELECT, rising, each, build(core.NEGATE, each)) for each in (ahead, step)
            )
            left, stride = (build(core.CAST, size, to=types.unsigned(to.bits)) for size in sizes)
            return build(
                core.SELECT,
                core.compare(build, left, ">", stride),
                build(core.ADD, counter, step),
                stop,
            )

        self.steps[op] = advance
        with build.inside(region):
            tests = (core.compare(build, counter, predicate, stop) for predicate in (">=", "<="))
            with core.when(build, build(core.SELECT, rising, *tests)):
                core.leave(build, loop, carried)
        self.inside(op, op.regions[0], region)
        return loop.results
