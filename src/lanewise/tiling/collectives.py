"""Reductions and scans of tiles in registers: within threads, across lanes, then across warps."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from lanewise.frontend.context import current
from lanewise.frontend.values import Number, strong
from lanewise.language import indexing
from lanewise.language.conversions import convert
from lanewise.language.primitives import opaque, select
from lanewise.language.threads import lane_id
from lanewise.language.warps import shuffle, shuffle_up, shuffle_xor
from lanewise.layout.tiles import COPIES, Digit, Position, TileLayout, coalesced, with_entry
from lanewise.tiling.formulas import Combine, Item, broadcast, in_a_tree
from lanewise.tiling.transfers import Held, Mover, Places, of_array

_MOST_GATHERED = 64


def _in_threads(
    items: dict[Position, Item], shape: Sequence[int], combine: Combine
) -> dict[Position, Item]:
    groups: dict[Position, list[Item]] = {}
    for position, item in items.items():
        groups.setdefault(broadcast(position[: len(shape)], shape), []).append(item)
    return {position: in_a_tree(group, combine) for position, group in groups.items()}


def _apart(layout: TileLayout, items: dict[Position, Item]) -> list[Held]:
    columns = zip(*items.values(), strict=True)
    return [Held(layout, dict(zip(items, column, strict=True))) for column in columns]


def _together(tiles: Sequence[Held]) -> dict[Position, Item]:
    return {p: tuple(each.elements[p] for each in tiles) for p in tiles[0].layout.positions}


def reduce(
    mover: Mover,
    tiles: Sequence[Held],
    shape: tuple[int, ...],
    combine: Combine,
    identity: Sequence[Any],
) -> list[Held]:
    """Every thread that shares a result gets it."""
    layout, items, team = tiles[0].layout, _together(tiles), mover.team
    places, result = Places(layout, team.rank), layout.projected(shape)
    for position, item in items.items():
        neutral = tuple(convert(n, own.type) for n, own in zip(identity, item, strict=True))
        items[position] = select(strong(places.exists(position)), item, neutral)
    items = _in_threads(items, shape, combine)
    spread, count, warp_size = list(result.threads), 1, current().target.warp_size
    summed = [(k, w) for k, w in enumerate(layout.weights()) if layout.threads[k] != spread[k]]
    for number, weight in summed:
        if weight >= warp_size:
            size = spread[number].size
            spread[number], count = Digit(size, len(shape), count), count * size
        elif summed[-1][1] >= warp_size and (halving := _halving(TileLayout(shape, (*spread,)))):
            own = team.rank // weight % 2 > 0
            spread[number], items = halving, _halved(items, halving, own, weight, combine)
        else:
            items = {p: combine(item, shuffle_xor(item, weight)) for p, item in items.items()}
    if count == 1:
        return _apart(result, items)
    # The warps' results lie along one more axis.
    wider, own = (*shape, count), {(*position, 0): item for position, item in items.items()}
    parts = _apart(TileLayout(wider, tuple(spread)), own)
    if result.registers * count <= _MOST_GATHERED or count > warp_size or count.bit_count() > 1:
        gathered = _moved(mover, parts, result._replace(shape=wider))
        return _apart(result, _in_threads(_together(gathered), shape, combine))
    # They are too many for each thread to add them all, so each adds a few and hands those on.
    shared_out = _moved(mover, parts, coalesced(wider, team.size, -1, min(count, 4)))
    totals = reduce(mover, shared_out, (*shape, 1), combine, identity)
    gathered = _moved(mover, totals, result._replace(shape=(*shape, 1)))
    return _apart(result, _in_threads(_together(gathered), shape, combine))


def _halving(layout: TileLayout) -> Digit | None:
    """A digit that would give each of two threads half of what one has now."""
    axes = (axis for axis in range(len(layout.shape)) if layout.run(axis) % 2 == 0)
    return next((Digit(2, axis, layout.run(axis) // 2) for axis in axes), None)


def _halved(
    items: dict[Position, Item], digit: Digit, is_second: Any, weight: int, combine: Combine
) -> dict[Position, Item]:
    """Two lanes sum half of the items each, which takes half as many exchanges."""
    halved = {}
    for p in (p for p in items if p[digit.axis] // digit.stride % 2 == 0):
        first, second = items[p], items[with_entry(p, digit.axis, p[digit.axis] + digit.stride)]
        kept, given = select(is_second, (second, first), (first, second))
        halved[p] = combine(kept, shuffle_xor(given, weight))
    return halved


def _moved(mover: Mover, tiles: Sequence[Held], layout: TileLayout) -> list[Held]:
    """The same tiles in `layout`, by way of shared memory."""
    kinds = (next(iter(each.elements.values())).dtype for each in tiles)
    arrays = mover.team.scratch(*((layout.shape, kind) for kind in kinds))
    for array, each in zip(arrays, tiles, strict=True):
        mover.write(of_array(array), each)
    mover.team.barrier()
    return [mover.read(of_array(array), layout) for array in arrays]


def _from_members(
    mover: Mover, totals: Sequence[Number], digit: Digit, weight: int
) -> list[list[Number]]:
    """The `totals` of each of the threads that differ from this one only in `digit`."""
    team, own = mover.team, mover.team.rank // weight % digit.size
    if weight < current().target.warp_size:
        others = shuffle_xor(tuple(totals), weight)
        return list(map(list, select(own < 1, (tuple(totals), others), (others, tuple(totals)))))
    (array,) = team.scratch(((len(totals), team.size), totals[0].dtype))
    for row, total in enumerate(totals):
        indexing.store(indexing.subscript(array, (row, team.rank), trusted=True), total)
    team.barrier()
    members = [team.rank + (member - own) * weight for member in range(digit.size)]
    return [[indexing.read(array, (row, at), True) for row in range(len(totals))] for at in members]


def pooled(mover: Mover, held: Held, layout: TileLayout) -> Held | None:
    """The tile in `layout`, if that only has pairs of lanes both hold what either does now."""
    old = held.layout
    changes = zip(old.threads, layout.threads, old.weights(), strict=True)
    (digit, wanted, weight), *others = [each for each in changes if each[0] != each[1]]
    if others or wanted.axis != COPIES or weight >= current().target.warp_size:
        return None
    numbers, elements = [held.elements[p] for p in old.positions], {}
    words = list(map(strong, mover.words.pack(numbers)))
    for member, own in enumerate(_from_members(mover, words, digit, weight)):
        unpacked = mover.words.unpack([word.value for word in own], numbers[0].dtype, len(numbers))
        for p, number in zip(old.positions, unpacked, strict=True):
            elements[with_entry(p, digit.axis, p[digit.axis] + member * digit.stride)] = number
    return Held(layout, {p: elements[p] for p in layout.positions})


def scan(mover: Mover, held: Held, axis: int, combine: Combine) -> Held:
    """Groups of neighbours grow from one element to the whole axis, a digit at a time.

    What other threads have before a group is gathered first, and added to its members only once.
    """
    layout, running = held.layout, dict(held.elements)
    # For each group: its members in this thread, and its total.
    groups = {p: ([p], running[p]) for p in layout.positions}

    def add(first: Number, second: Number) -> Number:
        return combine((first,), (second,))[0]

    def merge_within(span: int) -> None:
        def start(position: Position) -> Position:
            return with_entry(position, axis, position[axis] // span * span)

        for first, keys in itertools.groupby(sorted(groups, key=lambda p: (start(p), p)), start):
            (members, total), *later = map(groups.pop, list(keys))
            for others, theirs in later:
                running.update({p: add(total, running[p]) for p in others})
                members, total = members + others, add(total, theirs)
            groups[first] = members, total

    for digits in _in_stretches(layout, axis):
        merge_within(digits[0][0].stride)
        earlier, has_earlier = dict[Position, Number](), None
        if (lanes := _neighbouring_lanes(digits)) > 2:
            own = mover.team.rank // digits[0][1] % lanes
            for first, (members, total) in groups.items():
                earlier[first], total = _along_lanes(total, own, lanes, digits[0][1], add)
                groups[first] = members, total
            has_earlier, digits = own > 0, digits[lanes.bit_length() - 1 :]
        for digit, weight in digits:
            own = mover.team.rank // weight % digit.size
            rows = _from_members(mover, [total for _, total in groups.values()], digit, weight)
            for first, *totals in zip(list(groups), *rows, strict=True):
                sums = list(itertools.accumulate(totals, add))
                before = sums[0]
                for member in range(2, digit.size):
                    before = select(own >= member, sums[member - 1], before)
                if has_earlier is not None:
                    both = select(has_earlier, add(before, earlier[first]), before)
                    before = select(own > 0, both, earlier[first])
                earlier[first], groups[first] = before, (groups[first][0], sums[-1])
            has_earlier = own > 0 if has_earlier is None else has_earlier | (own > 0)
        for first, (members, _) in groups.items():
            # Else LLVM moves these sums to where they are used, and their terms fill the registers.
            before = current().call(opaque, earlier[first])
            for p in members:
                running[p] = select(has_earlier, add(before, running[p]), running[p])
    merge_within(layout.shape[axis])
    return Held(layout, running)


def _neighbouring_lanes(digits: Sequence[tuple[Digit, int]]) -> int:
    """How many the first digits count, as far as they are consecutive bits of a lane's number."""
    count = 1
    for digit, weight in digits:
        if digit.size != 2 or weight != digits[0][1] * count:
            break
        count *= 2 if weight < current().target.warp_size else 1
    return count


def _along_lanes(
    total: Number, own: Any, count: int, weight: int, add: Callable[[Number, Number], Number]
) -> tuple[Number, Number]:
    """The total of the lanes before this one, and that of all `count`, which are `weight` apart."""
    for distance in (1 << k for k in range(count.bit_length() - 1)):
        total = select(own >= distance, add(shuffle_up(total, distance * weight), total), total)
    last = current().call(lane_id) + (count - 1 - own) * weight
    return shuffle_up(total, weight), shuffle(total, last)


def _in_stretches(layout: TileLayout, axis: int) -> list[list[tuple[Digit, int]]]:
    """The digits along `axis` with their weights, in runs that have no register between them."""
    stretches: list[list[tuple[Digit, int]]] = []
    reach = 0
    weighted = zip(layout.threads, layout.weights(), strict=True)
    for digit, weight in sorted(
        (p for p in weighted if p[0].axis == axis), key=lambda p: p[0].stride
    ):
        if digit.stride != reach:
            stretches.append([])
        stretches[-1].append((digit, weight))
        reach = digit.stride * digit.size
    return stretches
