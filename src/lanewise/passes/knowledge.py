"""What is known about each integer at a point of the program: a polynomial and an interval.

The polynomial is its exact value. An op that might wrap gives a new unknown instead.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from lanewise.dialects import core
from lanewise.ir import Constant, Module, Op, Parameter, Value
from lanewise.ir.types import I64, U64, Vector
from lanewise.passes import polynomials as poly
from lanewise.passes.facts import Facts
from lanewise.passes.polynomials import Interval, Polynomial
from lanewise.passes.prover import FIRST_LOCAL, Case, Prover
from lanewise.targets import Target, launch_record

NARROW = 2**31 - 4 * core.HEADROOM
SMALL = NARROW // 2  # The sum of two small numbers is narrow without further proof.
_WIDE = 2**62
_MOST_TERMS = 12
_MOST_CASES = 4


class Known(NamedTuple):
    exact: Polynomial
    low: int
    high: int


def name_of(value: Value) -> int:
    return FIRST_LOCAL + value.serial


def _steering_values(module: Module) -> set[Value]:
    """The integers that indices, loop bounds and comparisons depend on. They may use facts."""
    flows: dict[Value, list[Value]] = {}
    for function in module.functions:
        flows |= core.sources(function.body)
    pending: list[Value] = []
    for op in module.walk():
        if op.kind is core.INDEX or (op.kind is core.COMPARE and op.operands[0].type is I64):
            pending += op.operands[:2]
        elif op.kind is core.FOR:
            pending.append(op.regions[0].arguments[0])
    found: set[Value] = set()
    while pending:
        value = pending.pop()
        if value.type.integer and not isinstance(value.type, Vector) and value not in found:
            found.add(value)
            pending += flows.get(value) or (value.op.operands if value.op else ())
    return found


class Knowledge:
    def __init__(self, module: Module, target: Target, facts: Facts, exact: bool) -> None:
        self.target = target
        self.facts = facts
        self.exact = exact
        self.prover = Prover(facts)
        self.notes: dict[Op, Any] = {}
        self.steering = _steering_values(module)
        self.values: dict[Value, Known] = {}
        self.seen: dict[Hashable, Any] = {}  # Results of earlier ops that are visible here.
        # For a bool that a control op gives: each value that it may have, and what then holds.
        self.choices: dict[Value, list[tuple[Value, Sequence[Polynomial]]]] = {}

    def interval(self, value: Value) -> Interval:
        if isinstance(value, Constant):
            return value.number, value.number
        if known := self.values.get(value):
            return known.low, known.high
        return value.type.lowest, value.type.highest  # type: ignore[union-attr]

    def outcome(self, comparison: Op) -> bool | None:
        """The result of a COMPARE, if the intervals of its operands decide it."""
        if not comparison.operands[0].type.integer:
            return None
        (low, high), (least, most) = map(self.interval, comparison.operands)
        possible = {"<": low < most, "=": low <= most and least <= high, ">": high > least}
        holds = comparison.attributes["predicate"].replace("!=", "<>")
        outcomes = {order in holds for order, may in possible.items() if may}
        return outcomes.pop() if len(outcomes) == 1 else None

    def of(self, value: Value) -> Known:
        if known := self.values.get(value):
            return known
        if isinstance(value, Constant):
            return Known(poly.constant(value.number), value.number, value.number)
        if isinstance(value, Parameter) and value.type is not U64:
            self.values[value] = self.word(value.word, value)
            return self.values[value]
        return self.fresh(value)

    def word(self, word: int, parameter: Parameter | None = None) -> Known:
        """A word of the launch record. Its size is limited by a fact, if that is not doubted."""
        name = poly.unknown(word)
        if word not in self.prover.intervals:
            low, high = self.interval(parameter) if parameter else (1, I64.highest)
            if word < launch_record.DYNAMIC_SHARED:
                low = 1  # An empty grid is never launched.
            elif parameter and parameter.natural:
                low = 0
            if launch_record.BLOCK <= word < launch_record.EXTENT:
                high = self.target.block_limits[word - launch_record.BLOCK]
            elif word == launch_record.DYNAMIC_SHARED:
                high = self.target.shared_bytes
            elif low >= 0 or parameter in self.steering:
                if high > SMALL and self.facts.assume(poly.gap(poly.constant(SMALL), name)):
                    high = SMALL
                if low < -SMALL and self.facts.assume(poly.shifted(name, SMALL)):
                    low = -SMALL
            self.prover.define(word, (low, high))
        return Known(name, *self.prover.intervals[word])

    def fresh(
        self,
        value: Value,
        interval: Interval | None = None,
        *,
        least: Sequence[Polynomial] = (),
        most: Sequence[Polynomial] = (),
        also: Sequence[Polynomial] = (),
        cases: Sequence[Case] = (),
    ) -> Known:
        """Make `value` a new unknown, bounded by each of `least` and each of `most`."""
        type_: Any = value.type
        low, high = interval or (type_.lowest, type_.highest)
        low, high = max(low, type_.lowest), min(high, type_.highest)
        own = poly.unknown(name_of(value))
        constraints = [*(poly.gap(own, b) for b in least), *(poly.gap(b, own) for b in most), *also]
        self.prover.define(name_of(value), (low, high), constraints, cases)
        self.values[value] = Known(own, low, high)
        return self.values[value]

    def proves(self, value: Value, *goals: Polynomial) -> bool:
        """Whether the goals hold, with the help of facts if `value` is worth them."""
        return self.prover.proves(*goals, with_facts=value in self.steering)

    def computed(self, op: Op, exact: Polynomial, low: int, high: int) -> None:
        """The result of `op` is `exact` unless it wraps."""
        value = op.result
        type_: Any = value.type
        self.notes[op] = False
        if len(exact) <= _MOST_TERMS and max(map(len, exact), default=0) <= 4:
            for limit in (NARROW, _WIDE) if type_ is I64 else (min(type_.highest, _WIDE),):
                floor = max(-limit, type_.lowest)
                fits = type_.lowest <= low and high <= type_.highest
                if fits and (limit != NARROW or (low >= -(2**31) and high < 2**31)):
                    break
                goals = [poly.shifted(exact, -floor)] * (low < floor)
                goals += [poly.gap(poly.constant(limit), exact)] * (high > limit)
                if self.proves(value, *goals):
                    low, high = max(low, floor), min(high, limit)
                    break
            if type_.lowest <= low and high <= type_.highest:
                self.notes[op] = True
                self.values[value] = Known(exact, low, high)
                return
        self.fresh(value, (low, high) if type_.lowest <= low and high <= type_.highest else None)

    def assume(self, condition: Value, truth: bool) -> None:
        pending, done = [(condition, truth)], set()
        while pending:
            if (claim := pending.pop()) not in done:
                done.add(claim)
                pending += reversed(self._consequences(*claim))

    def _consequences(self, condition: Value, truth: bool) -> list[tuple[Value, bool]]:
        """Assume what it says about integers, and give what it says about other bools."""
        op = condition.op
        if op is None:
            return []
        operands = op.operands
        if op.kind is core.COMPARE and operands[0].type.integer:
            self._assume_comparison(op.attributes["predicate"], *operands, truth=truth)
        elif op.kind is core.XOR and isinstance(operands[1], Constant):
            return [(operands[0], truth != operands[1].number)]
        elif op.kind is (core.AND if truth else core.OR):
            return [(operand, truth) for operand in operands]
        elif op.kind is core.SELECT:
            possible = [arm for arm in (1, 2) if _may_be(operands[arm], truth)]
            if len(possible) == 1:
                return [(operands[0], possible[0] == 1), (operands[possible[0]], truth)]
        elif condition in self.choices:
            paths = [choice for choice in self.choices[condition] if _may_be(choice[0], truth)]
            if len(paths) == 1:
                for constraint in paths[0][1]:
                    self.prover.assume(constraint)
                return [(paths[0][0], truth)]
        return []

    def _assume_comparison(self, predicate: str, *pair: Value, truth: bool) -> None:
        if not truth:
            predicate = _OPPOSITE[predicate]
        left, right = (self.of(value).exact for value in pair)
        for high, low, strict in ((right, left, "<"), (left, right, ">")):
            if predicate in (strict, strict + "=", "=="):
                self.prover.assume(poly.gap(high, low, predicate == strict))
            elif predicate == "!=" and self.prover.proves(poly.gap(high, low), with_facts=False):
                self.prover.assume(poly.gap(high, low, 1))
                return

    def conditions_of(self, condition: Value, truth: bool) -> list[Polynomial]:
        depth = len(self.prover.path)
        self.assume(condition, truth)
        learnt = self.prover.path[depth:]
        self.prover.forget(depth)
        return learnt

    def one_of(self, value: Value, choices: Sequence[tuple[Value, Sequence[Polynomial]]]) -> None:
        knowns = [self.of(choice) for choice, _ in choices]
        hull = min(known.low for known in knowns), max(known.high for known in knowns)
        if all(known.exact == knowns[0].exact for known in knowns):
            self.values[value] = Known(knowns[0].exact, *hull)
            return
        cases = [
            Case(k.exact, conditions) for k, (_, conditions) in zip(knowns, choices, strict=True)
        ]
        self.fresh(value, hull, cases=cases if len(cases) <= _MOST_CASES else ())


def _may_be(value: Value, truth: bool) -> bool:
    return not isinstance(value, Constant) or bool(value.number) == truth


_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
