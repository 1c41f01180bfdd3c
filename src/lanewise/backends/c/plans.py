"""What one call does on one target, as the tables that `calls.c` runs from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.backends.c.interface import Entry
from lanewise.backends.c.spelling import Data, braces, string
from lanewise.backends.exports import Baked, Case, Launch, Passed, Routine, Temporary

_ALIGNMENT = 256


def _offsets(lifetimes: dict[Temporary, tuple[int, int]]) -> dict[Temporary, int]:
    """Each takes the lowest gap among those that are alive when it is first used."""
    offsets: dict[Temporary, int] = {}
    for temporary, (first, _) in lifetimes.items():
        start = 0
        for other in sorted(offsets, key=offsets.__getitem__):
            if lifetimes[other][1] >= first and offsets[other] < start + temporary.nbytes:
                start = max(start, -(-(offsets[other] + other.nbytes) // _ALIGNMENT) * _ALIGNMENT)
        offsets[temporary] = start
    return offsets


class Plan:
    """`programs` and `baked` give the export's number for each of the package's."""

    def __init__(
        self, entry: Entry, case: Case, programs: Sequence[int], baked: Sequence[int], data: Data
    ) -> None:
        self._entry, self._case, self._data = entry, case, data
        self._programs, self._baked = programs, baked
        outputs = list(entry.outputs(case))
        self._results = {item: at for item, at in outputs if isinstance(item, Temporary)}
        self._copies = [(baked[item.number], at) for item, at in outputs if isinstance(item, Baked)]
        self._lifetimes = case.lifetimes()
        self._offsets = _offsets(
            {each: span for each, span in self._lifetimes.items() if each not in self._results}
        )

    def fields(self) -> str:
        """The launches, the constants that are results, and the bytes of scratch memory."""
        launches = map(self._launch, range(len(self._case.launches)), self._case.launches)
        copies = (braces(*each) for each in self._copies)
        scratch = max((at + each.nbytes for each, at in self._offsets.items()), default=0)
        counted = self._data.counted
        return (
            f"{counted('lanewise_launch', launches)}, {counted('lanewise_copy', copies)}, {scratch}"
        )

    def _address(self, source: Any, offset: int) -> tuple[str, int, int]:
        if isinstance(source, Passed):
            return "LANEWISE_FROM_ARRAY", self._entry.positions[source.position], offset
        if isinstance(source, Baked):
            return "LANEWISE_FROM_BAKED", self._baked[source.number], offset
        if source in self._results:
            return "LANEWISE_FROM_ARRAY", self._results[source], offset
        return "LANEWISE_FROM_SCRATCH", 0, self._offsets[source] + offset

    def _launch(self, step: int, launch: Launch) -> str:
        entry, data = self._entry, self._data
        fills = [braces(word, *self._address(*each)) for word, each in launch.addresses.items()]
        for word, number in launch.numbers.items():
            fills.append(braces(word, "LANEWISE_FROM_NUMBER", entry.number(*number), 0))
        for word, passed in launch.shapes.items():
            fills.append(braces(word, "LANEWISE_FROM_SHAPE", entry.positions[passed.position], 0))
        zeros = (
            braces(self._offsets[each], each.nbytes)
            for each, (first, _) in self._lifetimes.items()
            if each.zeroed and first == step
        )
        return braces(
            data.words(launch.words),
            len(launch.words),
            data.counted("lanewise_fill", fills),
            data.counted("lanewise_span", zeros),
            self._routines(launch.by_grid),
            self._routines(launch.by_extent),
        )

    def _routines(self, first: Routine | None) -> str:
        rows = map(self._routine, first.chain() if first else ())
        return self._data.counted("lanewise_routine", rows)

    def _routine(self, routine: Routine) -> str:
        programs = self._data.words(self._programs[each] for each in routine.variants)
        needs = string(" and ".join(routine.needs))
        return braces(self._data.words(routine.table), programs, routine.shared_bytes, needs)
