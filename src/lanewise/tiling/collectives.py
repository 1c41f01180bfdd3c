"""Reductions and scans of tiles in registers: within threads, across lanes, then across warps."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from lanewise.frontend.context import current
from lanewise.frontend.values import Number, strong
from lanewise.language import indexing
from lanewise.language.conversions import convert
from lanewise.language.primitives import opaque, select
from lanewise.language.warps import shuffle_xor
from lanewise.layout.tiles import COPIES, Digit, Position, TileLayout, with_entry
from lanewise.tiling.formulas import Combine, Item, broadcast, in_a_tree
from lanewise.tiling.transfers import Held, Mover, Places, of_array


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
    spread, count = list(result.threads), 1
    for number, (weight, digit) in enumerate(zip(layout.weights(), layout.threads, strict=True)):
        if digit != spread[number] and weight < current().target.warp_size:
            items = {p: combine(item, shuffle_xor(item, weight)) for p, item in items.items()}
        elif digit != spread[number]:
            spread[number], count = Digit(digit.size, len(shape), count), count * digit.size
    if count > 1:
        # The warps' results lie along one more axis, and then each thread takes them all.
        wider = (*shape, count)
        own = {(*position, 0): item for position, item in items.items()}
        parts = _apart(TileLayout(wider, tuple(spread)), own)
        arrays = team.scratch(*((wider, item.dtype) for item in next(iter(items.values()))))
        for array, part in zip(arrays, parts, strict=True):
            mover.write(of_array(array), part)
        team.barrier()
        gathered = [mover.read(of_array(array), result._replace(shape=wider)) for array in arrays]
        items = _in_threads(_together(gathered), shape, combine)
    return _apart(result, items)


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
