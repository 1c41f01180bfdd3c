"""The ranges of a loop's counter and of the integers that it carries.

A guess that fails once stays dropped, also when an outer loop is walked again. So the number of
walks grows with the number of guesses, and not with a power of the depth.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from lanewise.dialects import core
from lanewise.ir import Constant, Op, Region, Value
from lanewise.ir.types import I64
from lanewise.passes import polynomials as poly
from lanewise.passes.knowledge import NARROW, Knowledge, Known, name_of
from lanewise.passes.polynomials import Polynomial
from lanewise.passes.range_rules import launch_quotient

Disproved = set[tuple[Value, int]]
# Along a chain of variables, each walk breaks the guesses of one more. After this many, those of
# plain copies are dropped at once, and after twice as many all are.
_PATIENCE = 5


def _counter(ranges: Knowledge, op: Op) -> Polynomial | None:
    """Describe the counter of a FOR. Gives how many trips came before, if that is simple."""
    counter = op.regions[0].arguments[0]
    start, stop, step = map(ranges.of, op.operands[:3])
    sign = -1 if step.high < 0 else 1
    forward = poly.multiply(poly.constant(sign), step.exact)
    if not ranges.prover.proves(poly.shifted(forward, -1), with_facts=True):
        ranges.notes[op] = 0
        ranges.fresh(counter, (min(start.low, stop.low), max(start.high, stop.high)))
        return None
    ranges.notes[op] = sign
    last = poly.shifted(stop.exact, -sign)
    low, high = (start.low, stop.high - 1) if sign > 0 else (stop.low + 1, start.high)
    interval = min(low, high), high
    if step.low != step.high or sign * step.low <= 1:
        bottom, top = (start.exact, last)[::sign]
        own = ranges.fresh(counter, interval, least=[bottom], most=[top]).exact
        return poly.multiply(poly.constant(sign), poly.gap(own, start.exact))
    # Counting trips keeps the counter's remainder, which decides whether a last tile is whole.
    distance = poly.multiply(poly.constant(sign), poly.gap(last, start.exact))
    whole = launch_quotient(ranges, distance, abs(step.low))
    within = poly.gap(distance, poly.multiply(forward, poly.unknown(name_of(counter))))
    most = [whole.exact] if whole else []
    trips = ranges.fresh(
        counter, (0, (high - low) // abs(step.low)), most=most, also=[within]
    ).exact
    ranges.values[counter] = Known(poly.add(start.exact, trips, step.low), *interval)
    return trips


_RISES, _FALLS, _NATURAL, _ABOVE_NARROW_FLOOR, _BELOW_NARROW_CEILING, _COUNTS = range(6)


def _invariants(value: Polynomial, initial: Polynomial, trips: Polynomial | None) -> list[Any]:
    """The guesses about a carried integer, each a polynomial that would never be negative."""
    return [
        poly.gap(value, initial),
        poly.gap(initial, value),
        value,
        poly.shifted(value, NARROW),
        poly.gap(poly.constant(NARROW), value),
        None if trips is None else poly.gap(poly.add(initial, trips), value),
    ]


def analyse_loop(
    ranges: Knowledge, op: Op, walk: Callable[[Region, Op], None], disproved: Disproved
) -> None:
    """Guess invariants, and drop those that a trip breaks until the rest hold (Houdini)."""
    prover, region, depth = ranges.prover, op.regions[0], len(ranges.prover.path)
    trips = _counter(ranges, op) if op.kind is core.FOR else None
    initials = op.operands[3 * (op.kind is core.FOR) :]
    carried = [
        (position, value, ranges.of(initials[position]))
        for position, value in enumerate(core.carried(op))
        if value.type is I64 or value in ranges.steering
    ]

    def test(value: Value, goals: list[Any]) -> bool:
        """Whether no guess had to be dropped."""
        before = len(disproved)
        for guess, goal in enumerate(goals):
            if (value, guess) not in disproved:
                with_facts = value in ranges.steering and guess not in (_FALLS, _COUNTS)
                if goal is None or not prover.proves(goal, with_facts=with_facts):
                    disproved.add((value, guess))
        return len(disproved) == before

    def describe(value: Value, model: Value, initial: Known, trips: Polynomial | None) -> None:
        holds = [(model, guess) not in disproved for guess in range(6)]
        lows = (initial.low, None, 0, -NARROW, None, None)
        highs = (None, initial.high, None, None, NARROW, None)
        low = max(
            [I64.lowest, *(b for b, h in zip(lows, holds, strict=True) if h and b is not None)]
        )
        high = min([2**64, *(b for b, h in zip(highs, holds, strict=True) if h and b is not None)])
        guesses = _invariants(poly.unknown(name_of(value)), initial.exact, trips)
        kept = [
            guesses[k] for k in (_RISES, _FALLS, _COUNTS) if holds[k] and guesses[k] is not None
        ]
        ranges.fresh(value, (low, high), also=kept)

    for _, value, initial in carried:
        test(value, _invariants(initial.exact, initial.exact, None if trips is None else {}))
    arguments = set(core.carried(op))
    for walks in itertools.count(1):
        clauses = set(ranges.facts.clauses)
        for _, value, initial in carried:
            describe(value, value, initial, trips)
        for condition in _loop_conditions(ranges, op):
            prover.assume(condition)
        walk(region, op)
        end, later = region.ops[-1], None if trips is None else poly.shifted(trips, 1)
        settled = [
            test(value, _invariants(ranges.of(end.operands[position]).exact, initial.exact, later))
            for position, value, initial in carried
            if end.kind is core.YIELD
        ]
        prover.forget(depth)
        if all(settled):
            break
        ranges.facts.withdraw(clauses)
        for position, value, _ in carried if walks >= _PATIENCE else ():
            source = end.operands[position]
            if walks >= 2 * _PATIENCE or (source is not value and source in arguments):
                disproved.update((value, guess) for guess in range(6))
    for position, value, initial in carried if op.kind is core.FOR else ():
        describe(op.results[position], value, initial, None)


def _loop_conditions(ranges: Knowledge, op: Op) -> list[Polynomial]:
    """Inside a FOR, its range is not empty."""
    if (
        op.kind is not core.FOR
        or not ranges.notes[op]
        or all(isinstance(v, Constant) for v in op.operands[:2])
    ):
        return []
    start, stop = (ranges.of(bound).exact for bound in op.operands[:2])
    return [poly.gap(stop, start, 1) if ranges.notes[op] > 0 else poly.gap(start, stop, 1)]
