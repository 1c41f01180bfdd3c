"""Proves that a polynomial is not negative, given what is known at a point of the program.

Unknowns are eliminated from the latest to the earliest, each through one of its bounds, as in
Fourier and Motzkin's method. The earliest unknowns are words of the launch record. A goal in those
alone need not be proved: it can become a launch fact.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise.passes import polynomials as poly
from lanewise.passes.facts import Facts, clause
from lanewise.passes.polynomials import Interval, Polynomial
from lanewise.targets import launch_record

FIRST_LOCAL = launch_record.CAPACITY  # Unknowns from here on are not launch words.
_STEPS = 120  # For one goal. Giving up costs a check at run time, and nothing else.
_PATIENCE = 10  # After giving up this often, a kernel gets a quarter of those steps for each goal.
_LAUNCH_CONDITIONS = 4

# What a proof needs of the launch: in each inner list, some polynomial must not be negative.
Needs = list[list[Polynomial]]


class Bound(NamedTuple):
    """sign * size * unknown + rest >= 0, where size >= 1."""

    sign: int
    size: Polynomial
    rest: Polynomial


class Case(NamedTuple):
    """One value that an unknown may have, and what holds if it does."""

    value: Polynomial
    conditions: Sequence[Polynomial]


class Prover:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.intervals: dict[int, Interval] = {}
        self.path: list[Polynomial] = []  # Each is known not to be negative here.
        self._defined: dict[int, list[Bound]] = {}
        self._cases: dict[int, Sequence[Case]] = {}
        # Bounds that hold only on this path. Under -1 are the conditions on the launch alone.
        self._assumed: dict[int, list[Bound]] = {}
        self._trail: list[list[int]] = []
        self._steps = self._given_up = 0
        self._use_facts = False

    def define(
        self,
        name: int,
        interval: Interval,
        constraints: Sequence[Polynomial] = (),
        cases: Sequence[Case] = (),
    ) -> Polynomial:
        """Introduce an unknown, with polynomials in it that are never negative."""
        self.intervals[name] = interval
        self._cases[name] = cases
        bounds = (self._as_bound(constraint, name) for constraint in constraints)
        self._defined[name] = [bound for bound in bounds if bound]
        return poly.unknown(name)

    def add_bound(self, name: int, bound: Bound) -> None:
        """Add to a definition a bound whose size the caller knows to be positive."""
        self._defined[name].insert(0, bound)

    def interval(self, polynomial: Polynomial) -> Interval:
        return poly.interval(polynomial, self.intervals)

    def _as_bound(self, constraint: Polynomial, name: int) -> Bound | None:
        if poly.last_unknown(constraint) == name and (parts := poly.isolate(constraint, name)):
            low, high = self.interval(parts[0])
            if low >= 1:
                return Bound(1, *parts)
            if high <= -1:
                return Bound(-1, poly.negated(parts[0]), parts[1])
        return None

    def assume(self, constraint: Polynomial) -> None:
        """Know that `constraint` is not negative, until `forget`."""
        self.path.append(constraint)
        self._trail.append([])
        self._learn(constraint, 2)

    def forget(self, depth: int) -> None:
        """Drop all but the first `depth` assumptions."""
        while len(self.path) > depth:
            self.path.pop()
            for name in self._trail.pop():
                self._assumed[name].pop()

    def _learn(self, constraint: Polynomial, depth: int) -> None:
        if self.interval(constraint)[0] >= 0:
            return
        name = poly.last_unknown(constraint)
        bound = Bound(0, {}, constraint) if name < FIRST_LOCAL else self._as_bound(constraint, name)
        if bound is None:
            return
        opposite = self._bounds(name, -bound.sign)[:3] if bound.sign and depth else []
        self._assumed.setdefault(name if bound.sign else -1, []).append(bound)
        self._trail[-1].append(name if bound.sign else -1)
        # Eliminating `name` through its other side would lose what the two sides say together.
        for other in opposite:
            crossed = poly.multiply(other.size, bound.rest), poly.multiply(bound.size, other.rest)
            self._learn(poly.add(*crossed), depth - 1)

    def _bounds(self, name: int, sign: int) -> list[Bound]:
        known = (*reversed(self._assumed.get(name, ())), *self._defined[name])
        end = poly.constant(-sign * self.intervals[name][sign < 0])
        return [*(bound for bound in known if bound.sign == sign), Bound(sign, poly.ONE, end)]

    def proves(self, *goals: Polynomial, with_facts: bool) -> bool:
        """Whether no goal can be negative. If that takes launch facts, they are recorded."""
        self._use_facts = with_facts
        needs: Needs = []
        for goal in goals:
            self._steps = _STEPS if self._given_up < _PATIENCE else _STEPS // 4
            more = self._prove(goal)
            self._given_up += self._steps < 0
            if more is None:
                return False
            needs += more
        # A fact need not hold for a launch that never gets here.
        conditions = self._assumed.get(-1, [])[-_LAUNCH_CONDITIONS:]
        unreached = [poly.gap({}, bound.rest, 1) for bound in conditions]
        if any(clause(need + unreached) in self.facts.doubts for need in needs):
            return False
        return all(self.facts.assume(*need, *unreached, specialise=False) for need in needs)

    def _prove(self, goal: Polynomial) -> Needs | None:
        low, high = self.interval(goal)
        if low >= 0:
            return []
        self._steps -= 1
        if high < 0 or self._steps < 0:
            return None
        name = poly.last_unknown(goal)
        if name < FIRST_LOCAL:
            for condition in self._assumed.get(-1, [])[-3 * _LAUNCH_CONDITIONS :]:
                if self.interval(poly.gap(goal, condition.rest))[0] >= 0:
                    return []
            return [[goal]] if self._use_facts else None
        if (parts := poly.isolate(goal, name)) is None:
            return None
        factor, rest = parts
        best = self._eliminate(name, factor, rest)
        if best != [] and self._cases[name] and self._steps > 0:
            best = _either(best, self._split(self._cases[name], factor, rest))
        return best

    def _eliminate(self, name: int, factor: Polynomial, rest: Polynomial) -> Needs | None:
        """Prove factor * name + rest >= 0 through a bound on `name`."""
        sign = -1 if self.interval(factor)[1] <= 0 or max(factor.values()) < 0 else 1
        size = factor if sign > 0 else poly.negated(factor)
        if (for_sign := self._prove(size)) is None:
            return None
        best = None
        for bound in self._bounds(name, sign):
            # Over the integers, k * goal > -k is as good as goal >= 0.
            scaled = poly.multiply(bound.size, poly.shifted(rest, 1))
            best = _either(best, self._prove(poly.gap(scaled, poly.multiply(size, bound.rest), 1)))
            if best == [] or self._steps < 0:
                break
        return None if best is None else for_sign + best

    def _split(self, cases: Sequence[Case], factor: Polynomial, rest: Polynomial) -> Needs | None:
        needs: Needs = []
        depth = len(self.path)
        for case in cases:
            outside = len(self._assumed.get(-1, ()))
            for condition in case.conditions:
                self.assume(condition)
            unreached = [poly.gap({}, b.rest, 1) for b in self._assumed.get(-1, [])[outside:][:2]]
            more = self._prove(poly.add(poly.multiply(factor, case.value), rest))
            self.forget(depth)
            if more is None:
                return None
            needs += [need + unreached for need in more]
        return needs


def _either(first: Needs | None, second: Needs | None) -> Needs | None:
    """What is needed for at least one of two proofs."""
    if first is None or second is None:
        return second if first is None else first
    if len(first) == len(second) == 1:
        return [(first[0] + second[0])[:4]]
    return min(first, second, key=len)
