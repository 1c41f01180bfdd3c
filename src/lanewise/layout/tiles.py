"""How the threads of a block hold a tile.

A thread's number is a mixed-radix number. Each of its digits moves the thread along one axis of the
tile, or along none, so that the threads that differ in it hold copies. The positions that no digit
reaches are the thread's registers. Where threads cover more than the tile, the elements beyond it
are *phantoms*: they hold anything, and must have no effect.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

Shape = tuple[int, ...]
Position = tuple[int, ...]
COPIES = -1  # The axis of a digit that does not move the thread.
_FULL_ACCESS = 4  # Neighbouring lanes take at least this many runs of a row, if it has them.


def with_entry(entries: tuple[Any, ...], axis: int, entry: Any) -> tuple[Any, ...]:
    """A shape or a position that differs along one axis."""
    return (*entries[:axis], entry, *entries[axis + 1 :])


class Digit(NamedTuple):
    size: int
    axis: int = COPIES
    stride: int = 0


def digits(count: int, axis: int = COPIES, stride: int = 0) -> list[Digit]:
    """`count` threads along an axis, as prime digits, so that equal layouts compare equal."""
    found, factor = [], 2
    while count > 1:
        if count % factor:
            factor += 1
            continue
        found.append(Digit(factor, axis, stride * (axis != COPIES)))
        count, stride = count // factor, stride * factor
    return found


@lru_cache(1024)
def _steps(size: int, own: tuple[Digit, ...]) -> tuple[int, ...]:
    return tuple(p for p in range(size) if all(p // d.stride % d.size == 0 for d in own))


class TileLayout(NamedTuple):
    shape: Shape
    threads: tuple[Digit, ...]  # The least significant first.

    def along(self, axis: int) -> tuple[Digit, ...]:
        return tuple(digit for digit in self.threads if digit.axis == axis)

    def steps(self, axis: int) -> tuple[int, ...]:
        """Where thread 0's elements are along `axis`."""
        return _steps(self.shape[axis], self.along(axis))

    @property
    def positions(self) -> list[Position]:
        """Those of thread 0. Another thread's are `offset` further on."""
        return list(itertools.product(*map(self.steps, range(len(self.shape)))))

    @property
    def registers(self) -> int:
        return math.prod(len(self.steps(axis)) for axis in range(len(self.shape)))

    def reach(self, axis: int) -> int:
        """The largest offset of any thread."""
        return sum((digit.size - 1) * digit.stride for digit in self.along(axis))

    def cover(self, axis: int) -> int:
        """The size along `axis`, phantoms included."""
        return self.steps(axis)[-1] + self.reach(axis) + 1

    def period(self, axis: int) -> int:
        """After so many elements, the same threads come again."""
        return max((digit.size * digit.stride for digit in self.along(axis)), default=1)

    def run(self, axis: int) -> int:
        """A thread's elements come in whole, aligned runs of this length."""
        return math.gcd(self.shape[axis], *(digit.stride for digit in self.along(axis)))

    def weights(self) -> list[int]:
        """What each digit counts for in a thread's number."""
        return [math.prod(d.size for d in self.threads[:k]) for k in range(len(self.threads))]

    def offset(self, thread: Any, axis: int) -> Any:
        """How far `thread` is along `axis`. Along COPIES, it is 0 for the first of the copies."""
        fields: list[list[int]] = []  # Digits that continue each other count as one.
        for weight, digit in zip(self.weights(), self.threads, strict=True):
            if digit.axis != axis:
                continue
            last = fields[-1] if fields else [0, 0, 0]
            if (last[0] * last[1], last[2] * last[1]) == (weight, digit.stride):
                last[1] *= digit.size
            else:
                fields.append([weight, digit.size, digit.stride])
        return sum(thread // weight % size * (stride or 1) for weight, size, stride in fields)

    def holder(self, place: Any, axis: int) -> tuple[Any, Any]:
        """What a `place` along `axis` adds to its thread's number, and thread 0's like place."""
        thread, step = 0, place
        for weight, digit in zip(self.weights(), self.threads, strict=True):
            if digit.axis == axis:
                value = place // digit.stride % digit.size
                thread, step = thread + value * weight, step - value * digit.stride
        return thread, step

    def projected(self, shape: Shape) -> TileLayout:
        """For a tile that broadcasts to this one, or that is reduced from it."""
        lost = {axis for axis, size in enumerate(shape) if size != self.shape[axis]}
        return TileLayout(
            shape, tuple(Digit(d.size) if d.axis in lost else d for d in self.threads)
        )

    def transposed(self, order: Sequence[int]) -> TileLayout:
        moved = (
            d if d.axis == COPIES else d._replace(axis=order.index(d.axis)) for d in self.threads
        )
        return TileLayout(tuple(self.shape[axis] for axis in order), tuple(moved))

    def reshaped(self, shape: Shape) -> TileLayout | None:
        """The layout in which no element changes its thread, if there is one."""
        moved = [d if d.axis == COPIES else _in_shape(d, self.shape, shape) for d in self.threads]
        if None in moved:
            return None
        result = TileLayout(shape, tuple(filter(None, moved)))
        return result if result.registers == self.registers else None

    def __str__(self) -> str:
        counts = [math.prod(d.size for d in self.along(k)) for k in range(len(self.shape))]
        copies = math.prod(digit.size for digit in self.along(COPIES))
        text = f"{' x '.join(map(str, counts))} threads with {self.registers} elements each"
        return text + f", in {copies} copies" * (copies > 1)


def _in_shape(digit: Digit, old: Shape, new: Shape) -> Digit | None:
    inner, size = math.prod(old[digit.axis + 1 :]), old[digit.axis]
    inners = [math.prod(new[axis + 1 :]) for axis in range(len(new))]
    for axis, own in enumerate(inners):
        if (own, new[axis]) == (inner, size) and size > 1:
            return digit._replace(axis=axis)
    for axis, own in enumerate(inners if size % (digit.stride * digit.size) == 0 else ()):
        stride, rest = divmod(digit.stride * inner, own)
        if stride and not rest and new[axis] % (stride * digit.size) == 0:
            return Digit(digit.size, axis, stride)
    return None


def moved_position(position: Iterable[Any], old: Shape, new: Shape) -> tuple[Any, ...]:
    """The same element after a reshape. Axes that it leaves whole take no arithmetic."""
    result: list[Any] = []
    flat, count, done = 0, 1, 0
    for place, size in zip(position, old, strict=True):
        if size > 1:
            flat, count = flat * size + place if count > 1 else place, count * size
        ends = (k for k in range(done + 1, len(new) + 1) if math.prod(new[done:k]) == count)
        if count > 1 and (end := next(ends, 0)):
            for axis in range(done, end):
                inner = math.prod(new[axis + 1 : end])
                part = flat // inner if inner > 1 else flat
                first = math.prod(new[done:axis]) == 1
                result.append(0 if new[axis] == 1 else part if first else part % new[axis])
            flat, count, done = 0, 1, end
    return (*result, *[0] * (len(new) - done))


def coalesced(
    shape: Shape, threads: int, axis: int = -1, run: int = 1, enough: Mapping[int, int] = {}
) -> TileLayout:
    """Neighbouring threads take neighbouring runs along `axis`, with as few phantoms as may be.

    Once they span `enough` elements of an axis, the other axes come first.
    """
    axis %= len(shape)
    run = math.gcd(run, shape[axis])
    while run > 1 and run * threads > math.prod(shape):
        run //= 2
    order = [axis, *(each for each in reversed(range(len(shape))) if each != axis)]
    spans, chosen = {each: run if each == axis else 1 for each in order}, []

    def waste(each: int, size: int) -> float:
        before, after = (-(-shape[each] // n) * n for n in (spans[each], spans[each] * size))
        negligible = 8 * after <= 9 * shape[each] or (
            each == axis and spans[each] < _FULL_ACCESS * run
        )
        return 1 if negligible else after / before

    for size, _, _ in digits(threads):
        roomy = [each for each in order if spans[each] < shape[each]]
        roomy.sort(key=lambda each: spans[each] >= enough.get(each, math.inf))
        best = min(roomy, key=lambda each: waste(each, size), default=COPIES)
        chosen.append(Digit(size, best, spans.get(best, 0)))
        if roomy:
            spans[best] *= size
    if axis in enough:  # Lanes exchange their sums sooner than warps do.
        chosen.sort(key=lambda digit: (digit.size, digit.axis != axis))
    return TileLayout(shape, tuple(chosen))


def matrix(
    role: str, shape: Shape, lanes: Sequence[Digit], down: int, across: int, columns: int
) -> TileLayout:
    """That of an operand of the matrix units, which each warp holds in these `lanes`.

    Warps lie 16 rows apart, `down` of them, and those groups `columns` apart, `across` of them.
    """
    rows = digits(down, COPIES if role == "b" else 0, 16)
    return TileLayout(
        shape, (*lanes, *rows, *digits(across, COPIES if role == "a" else 1, columns))
    )
