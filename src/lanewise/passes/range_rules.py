"""What each op says about the range of its result, and the note that it leaves for lowering."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from lanewise.dialects import core, gpu
from lanewise.ir import Op, OpKind, Value
from lanewise.passes import polynomials as poly
from lanewise.passes.knowledge import NARROW, Knowledge, Known, name_of
from lanewise.passes.polynomials import Polynomial
from lanewise.passes.prover import FIRST_LOCAL, Bound, Case
from lanewise.targets import launch_record


class IndexNote(NamedTuple):
    may_be_negative: bool
    may_be_outside: bool
    same_as: Value | None = None


class DivisionNote(NamedTuple):
    natural_dividend: bool
    positive_divisor: bool


def _sum(ranges: Knowledge, op: Op) -> None:
    a, b = map(ranges.of, op.operands)
    if op.kind is core.ADD:
        ranges.computed(op, poly.add(a.exact, b.exact), a.low + b.low, a.high + b.high)
    else:
        ranges.computed(op, poly.gap(a.exact, b.exact), a.low - b.high, a.high - b.low)


def _negate(ranges: Knowledge, op: Op) -> None:
    a = ranges.of(op.operands[0])
    ranges.computed(op, poly.negated(a.exact), -a.high, -a.low)


def _product(ranges: Knowledge, op: Op, a: Known, b: Known) -> None:
    ranges.computed(op, poly.multiply(a.exact, b.exact), *poly.interval_product(a[1:], b[1:]))


def _multiply(ranges: Knowledge, op: Op) -> None:
    _product(ranges, op, *map(ranges.of, op.operands))


def launch_quotient(ranges: Knowledge, dividend: Polynomial, divisor: int) -> Known | None:
    """dividend // divisor as a word that the launcher derives, if the launch alone decides it."""
    low, high = ranges.prover.interval(dividend)
    if poly.last_unknown(dividend) >= FIRST_LOCAL or max(-low, high, divisor) > 2**61:
        return None
    interval = low // divisor, high // divisor
    if interval[0] == interval[1]:
        return Known(poly.constant(interval[0]), *interval)
    if (word := ranges.facts.quotient(dividend, divisor)) is None:
        return None
    return Known(ranges.prover.define(word, interval), *interval)


def _quotient(ranges: Knowledge, result: Value, a: Known, b: Known, natural: bool) -> None:
    """a // b, where b >= 1."""
    key = "quotient", poly.frozen(a.exact), poly.frozen(b.exact)
    known = ranges.seen.get(key) or (
        b.low == b.high >= 1 and launch_quotient(ranges, a.exact, b.low)
    )
    if not known:
        corners = [x // y for x in (a.low, a.high) for y in (max(b.low, 1), max(b.high, 1))]
        interval = max(min(corners), 0) if natural else min(corners), max(corners)
        known = ranges.fresh(result, interval, most=[a.exact] * natural)
        ranges.prover.add_bound(name_of(result), Bound(-1, b.exact, a.exact))
        ranges.prover.add_bound(name_of(result), Bound(1, b.exact, poly.gap(b.exact, a.exact, 1)))
    ranges.values[result] = ranges.seen[key] = known


def _divide(ranges: Knowledge, op: Op) -> None:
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


def _shift(ranges: Knowledge, op: Op) -> None:
    a, amount = map(ranges.of, op.operands)
    if not 0 <= amount.low <= amount.high < op.result.type.bits - 1:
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


def _bitwise(ranges: Knowledge, op: Op) -> None:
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


def _extreme(ranges: Knowledge, op: Op) -> None:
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


def _select(ranges: Knowledge, op: Op) -> None:
    condition, first, second = op.operands
    arms = ((first, True), (second, False))
    ranges.one_of(op.result, [(arm, ranges.conditions_of(condition, truth)) for arm, truth in arms])


def _cast(ranges: Knowledge, op: Op) -> None:
    source = op.operands[0]
    if source.type.integer:
        ranges.computed(op, *ranges.of(source))
    else:
        ranges.fresh(op.result, (0, 1) if source.type.kind == "b" else None)


def _count_bits(ranges: Knowledge, op: Op) -> None:
    ranges.fresh(op.result, (0, op.result.type.bits))


def _load(ranges: Knowledge, op: Op) -> None:
    ranges.fresh(op.result, op.attributes.get("bounds"))


def _position(ranges: Knowledge, op: Op) -> None:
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


def _index(ranges: Knowledge, op: Op) -> None:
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


def _element(ranges: Knowledge, op: Op) -> None:
    def is_small(root: int) -> bool:
        lowest, beyond = (
            poly.unknown(root + w) for w in (launch_record.LOWEST, launch_record.BEYOND)
        )
        limit = poly.constant(NARROW * op.attributes["unit"])
        return root >= 0 and ranges.facts.assume(poly.add(limit, poly.gap(lowest, beyond)))

    ranges.notes[op] = all(map(is_small, sorted(op.attributes["roots"])))


RULES: dict[OpKind, Callable[[Knowledge, Op], None]] = {
    **dict.fromkeys((core.ADD, core.SUBTRACT), _sum),
    **dict.fromkeys((core.FLOOR_DIVIDE, core.MODULO), _divide),
    **dict.fromkeys((core.SHIFT_LEFT, core.SHIFT_RIGHT), _shift),
    **dict.fromkeys((core.AND, core.OR, core.XOR), _bitwise),
    **dict.fromkeys((core.MINIMUM, core.MAXIMUM, core.ABSOLUTE), _extreme),
    **dict.fromkeys((core.LEADING_ZEROS, core.TRAILING_ZEROS, core.POPULATION), _count_bits),
    **dict.fromkeys(gpu.IDS, _position),
    core.CAST: _cast,
    core.ELEMENT: _element,
    core.INDEX: _index,
    core.LOAD: _load,
    core.MULTIPLY: _multiply,
    core.NEGATE: _negate,
    core.SELECT: _select,
}
