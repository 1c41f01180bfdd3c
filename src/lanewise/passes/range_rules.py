"""What each op says about the range of its result, and the note that it leaves for lowering."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from lanewise.dialects import core, gpu
from lanewise.ir import Constant, Op, OpKind, Value
from lanewise.ir.types import I64
from lanewise.passes import polynomials as poly
from lanewise.passes.polynomials import Polynomial
from lanewise.passes.prover import FIRST_LOCAL, Bound, Case
from lanewise.passes.ranges import NARROW, Known, Ranges, name_of
from lanewise.targets import launch_record


class IndexNote(NamedTuple):
    may_be_negative: bool
    may_be_outside: bool
    same_as: Value | None = None


class DivisionNote(NamedTuple):
    natural_dividend: bool
    positive_divisor: bool


def _sum(ranges: Ranges, op: Op) -> None:
    a, b = map(ranges.of, op.operands)
    if op.kind is core.ADD:
        ranges.computed(op, poly.add(a.exact, b.exact), a.low + b.low, a.high + b.high)
    else:
        ranges.computed(op, poly.gap(a.exact, b.exact), a.low - b.high, a.high - b.low)


def _negate(ranges: Ranges, op: Op) -> None:
    a = ranges.of(op.operands[0])
    ranges.computed(op, poly.negated(a.exact), -a.high, -a.low)


def _product(ranges: Ranges, op: Op, a: Known, b: Known) -> None:
    ranges.computed(op, poly.multiply(a.exact, b.exact), *poly.interval_product(a[1:], b[1:]))


def _multiply(ranges: Ranges, op: Op) -> None:
    _product(ranges, op, *map(ranges.of, op.operands))


def _launch_quotient(ranges: Ranges, dividend: Polynomial, divisor: int) -> Known | None:
    """dividend // divisor as a word that the launcher derives, if it depends on the launch alone."""
    low, high = ranges.prover.interval(dividend)
    if poly.last_unknown(dividend) >= FIRST_LOCAL or max(-low, high, divisor) > 2**61:
        return None
    if (word := ranges.facts.quotient(dividend, divisor)) is None:
        return None
    interval = low // divisor, high // divisor
    return Known(ranges.prover.define(word, interval), *interval)


def _quotient(ranges: Ranges, result: Value, a: Known, b: Known, natural: bool) -> None:
    """a // b, where b >= 1."""
    key = "quotient", poly.frozen(a.exact), poly.frozen(b.exact)
    known = ranges.seen.get(key) or (b.low == b.high and _launch_quotient(ranges, a.exact, b.low))
    if not known:
        corners = [x // y for x in (a.low, a.high) for y in (max(b.low, 1), max(b.high, 1))]
        interval = max(min(corners), 0) if natural else min(corners), max(corners)
        known = ranges.fresh(result, interval, most=[a.exact] * natural)
        ranges.prover.add_bound(name_of(result), Bound(-1, b.exact, a.exact))
        ranges.prover.add_bound(name_of(result), Bound(1, b.exact, poly.gap(b.exact, a.exact, 1)))
    ranges.values[result] = ranges.seen[key] = known


def _divide(ranges: Ranges, op: Op) -> None:
    a, b = map(ranges.of, op.operands)
    result = op.result
    positive = b.low >= 1 or ranges.proves(result, poly.shifted(b.exact, -1))
    natural = a.low >= 0 or ranges.proves(result, a.exact)
    ranges.notes[op] = DivisionNote(natural, positive)
    if not positive:
        size = max(-a.low, a.high) if op.kind is core.FLOOR_DIVIDE else max(-b.low, b.high)
        ranges.fresh(result, (0 if natural and b.low >= 0 else -size, size))
    elif op.kind is core.FLOOR_DIVIDE:
        _quotient(ranges, result, a, b, natural)
    else:
        most = [poly.shifted(b.exact, -1), *[a.exact] * natural]
        ranges.fresh(result, (0, max(b.high - 1, 0)), most=most)


def _shift(ranges: Ranges, op: Op) -> None:
    a, amount = map(ranges.of, op.operands)
    if amount.low < 0 or amount.high >= op.result.type.bits - 1:
        right = op.kind is core.SHIFT_RIGHT
        ranges.fresh(op.result, (min(a.low, 0), max(a.high, 0)) if right else None)
        return
    scale = Known(poly.constant(1 << amount.low), 1 << amount.low, 1 << amount.high)
    if op.kind is core.SHIFT_RIGHT and amount.low == amount.high:
        _quotient(ranges, op.result, a, scale, a.low >= 0)
    elif op.kind is core.SHIFT_RIGHT:
        ranges.fresh(op.result, (min(a.low, 0), max(a.high, 0)), most=[a.exact] * (a.low >= 0))
    elif amount.low == amount.high:
        _product(ranges, op, a, scale)
    else:
        low, high = poly.interval_product(a[1:], scale[1:])
        type_: Any = op.result.type
        ranges.fresh(
            op.result, (low, high) if type_.lowest <= low <= high <= type_.highest else None
        )


def _bitwise(ranges: Ranges, op: Op) -> None:
    a, b = map(ranges.of, op.operands)
    naturals = [known for known in (a, b) if known.low >= 0]
    if op.kind is core.AND and not naturals and op.result in ranges.steering:
        naturals = [known for known in (b, a) if ranges.proves(op.result, known.exact)][:1]
    if op.kind is core.AND and naturals:
        ranges.fresh(
            op.result, (0, min(k.high for k in naturals)), most=[k.exact for k in naturals]
        )
        return
    size = 1 << max(a.high, b.high, -a.low, -b.low).bit_length()
    if len(naturals) == 2:
        ranges.fresh(op.result, (0, size - 1), most=[poly.add(a.exact, b.exact)])
    else:
        ranges.fresh(op.result, (-size, size - 1))


def _extreme(ranges: Ranges, op: Op) -> None:
    a = ranges.of(op.operands[0])
    if op.kind is core.ABSOLUTE and a.low == op.result.type.lowest:  # type: ignore[union-attr]
        ranges.fresh(op.result)
        return
    absolute = op.kind is core.ABSOLUTE
    b = Known(poly.negated(a.exact), -a.high, -a.low) if absolute else ranges.of(op.operands[1])
    lesser = op.kind is core.MINIMUM
    pick = min if lesser else max
    cases = [
        Case(x.exact, [poly.gap(y.exact, x.exact) if lesser else poly.gap(x.exact, y.exact)])
        for x, y in ((a, b), (b, a))
    ]
    low = max(a.low, b.low, 0) if absolute else pick(a.low, b.low)
    both = [a.exact, b.exact]
    least, most = ([], both) if lesser else (both, [])
    ranges.fresh(op.result, (low, pick(a.high, b.high)), least=least, most=most, cases=cases)


def _select(ranges: Ranges, op: Op) -> None:
    condition, first, second = op.operands
    arms = ((first, True), (second, False))
    ranges.one_of(op.result, [(arm, ranges.conditions_of(condition, truth)) for arm, truth in arms])


def _cast(ranges: Ranges, op: Op) -> None:
    source = op.operands[0]
    if source.type.integer:
        ranges.computed(op, *ranges.of(source))
    else:
        ranges.fresh(op.result, (0, 1) if source.type.kind == "b" else None)


def _count_bits(ranges: Ranges, op: Op) -> None:
    ranges.fresh(op.result, (0, op.result.type.bits))


def _load(ranges: Ranges, op: Op) -> None:
    ranges.fresh(op.result, op.attributes.get("bounds"))


def _position(ranges: Ranges, op: Op) -> None:
    target = ranges.target
    if op.kind is gpu.LANE_ID:
        ranges.fresh(op.result, (0, target.warp_size - 1))
    elif op.kind is gpu.WARP_ID:
        x, y, z = (ranges.word(launch_record.BLOCK + axis).exact for axis in range(3))
        first = poly.multiply(poly.constant(target.warp_size), poly.unknown(name_of(op.result)))
        inside = poly.gap(poly.multiply(x, poly.multiply(y, z)), first, 1)
        ranges.fresh(op.result, (0, target.block_threads // target.warp_size - 1), also=[inside])
    else:
        words = {gpu.THREAD_ID: launch_record.BLOCK, gpu.BLOCK_ID: launch_record.GRID}
        count = ranges.word(words.get(op.kind, launch_record.EXTENT) + op.attributes["axis"])
        # An exact launch rounds its extent up to whole blocks, and its first act is to compare.
        surplus = 2**26 if op.kind is gpu.GLOBAL_ID and ranges.exact else 0
        most = [] if surplus else [poly.shifted(count.exact, -1)]
        ranges.fresh(op.result, (0, count.high - 1 + surplus), most=most)


def _index(ranges: Ranges, op: Op) -> None:
    index, size = map(ranges.of, op.operands[:2])
    key = "index", poly.frozen(index.exact), poly.frozen(size.exact)
    if (earlier := ranges.seen.get(key)) is not None:
        ranges.notes[op] = IndexNote(False, False, earlier)
        ranges.values[op.result] = ranges.values[earlier]
        return
    ranges.seen[key] = op.result
    prover, checked = ranges.prover, op.attributes["site"] is not None
    below, wrapped = poly.gap(size.exact, index.exact, 1), poly.add(index.exact, size.exact)
    natural = index.low >= 0 or prover.proves(index.exact, with_facts=True)
    goals = [below] if natural else [below, wrapped]
    outside = checked and not prover.proves(*goals, with_facts=True)
    ranges.notes[op] = IndexNote(not natural, outside)
    last = max(size.high - 1, 0)
    if natural:
        ranges.values[op.result] = Known(index.exact, max(index.low, 0), min(index.high, last))
        if outside:
            prover.assume(below)
    else:
        ranges.fresh(op.result, (0, last), most=[poly.shifted(size.exact, -1)])


def _element(ranges: Ranges, op: Op) -> None:
    def is_small(root: int) -> bool:
        lowest, beyond = (
            poly.unknown(root + w) for w in (launch_record.LOWEST, launch_record.BEYOND)
        )
        limit = poly.constant(NARROW * op.attributes["unit"])
        return root >= 0 and ranges.facts.assume(poly.add(limit, poly.gap(lowest, beyond)))

    ranges.notes[op] = all(map(is_small, sorted(op.attributes["roots"])))


def _counter(ranges: Ranges, op: Op) -> Polynomial | None:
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
    if step.low != step.high or abs(step.low) == 1:
        least, most = (start.exact, last)[::sign]
        own = ranges.fresh(counter, interval, least=[least], most=[most]).exact
        return poly.multiply(poly.constant(sign), poly.gap(own, start.exact))
    # Counting trips keeps the counter's remainder, which decides whether a last tile is whole.
    distance = poly.multiply(poly.constant(sign), poly.gap(last, start.exact))
    whole = _launch_quotient(ranges, distance, abs(step.low))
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


def _loop(ranges: Ranges, op: Op) -> None:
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
        before = len(ranges.disproved)
        for guess, goal in enumerate(goals):
            if (value, guess) not in ranges.disproved:
                with_facts = value in ranges.steering and guess in (_RISES, _NATURAL)
                if goal is None or not prover.proves(goal, with_facts=with_facts):
                    ranges.disproved.add((value, guess))
        return len(ranges.disproved) == before

    def describe(value: Value, model: Value, initial: Known, trips: Polynomial | None) -> None:
        holds = [(model, guess) not in ranges.disproved for guess in range(6)]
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
    while True:
        clauses = dict(ranges.facts.clauses)
        for _, value, initial in carried:
            describe(value, value, initial, trips)
        for condition in _loop_conditions(ranges, op):
            prover.assume(condition)
        ranges.region(region, op)
        end, later = region.ops[-1], None if trips is None else poly.shifted(trips, 1)
        settled = [
            test(value, _invariants(ranges.of(end.operands[position]).exact, initial.exact, later))
            for position, value, initial in carried
            if end.kind is core.YIELD
        ]
        prover.forget(depth)
        if all(settled):
            break
        ranges.facts.clauses = clauses
    for position, value, initial in carried if op.kind is core.FOR else ():
        describe(op.results[position], value, initial, None)


def _loop_conditions(ranges: Ranges, op: Op) -> list[Polynomial]:
    """Inside a FOR, its range is not empty."""
    if (
        op.kind is not core.FOR
        or not ranges.notes[op]
        or all(isinstance(v, Constant) for v in op.operands[:2])
    ):
        return []
    start, stop = (ranges.of(bound).exact for bound in op.operands[:2])
    return [poly.gap(*(stop, start)[:: ranges.notes[op]], 1)]


RULES: dict[OpKind, Callable[[Ranges, Op], None]] = {
    **dict.fromkeys((core.ADD, core.SUBTRACT), _sum),
    **dict.fromkeys((core.FLOOR_DIVIDE, core.MODULO), _divide),
    **dict.fromkeys((core.SHIFT_LEFT, core.SHIFT_RIGHT), _shift),
    **dict.fromkeys((core.AND, core.OR, core.XOR), _bitwise),
    **dict.fromkeys((core.MINIMUM, core.MAXIMUM, core.ABSOLUTE), _extreme),
    **dict.fromkeys((core.LEADING_ZEROS, core.TRAILING_ZEROS, core.POPULATION), _count_bits),
    **dict.fromkeys(gpu.IDS, _position),
    **dict.fromkeys(core.LOOPS, _loop),
    core.CAST: _cast,
    core.ELEMENT: _element,
    core.INDEX: _index,
    core.LOAD: _load,
    core.MULTIPLY: _multiply,
    core.NEGATE: _negate,
    core.SELECT: _select,
}
