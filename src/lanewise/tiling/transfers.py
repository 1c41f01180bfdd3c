"""Moves tiles between registers and memory, in the longest runs that alignment allows."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from lanewise.dialects import core, simd
from lanewise.frontend import dtypes, shapes
from lanewise.frontend.context import current
from lanewise.frontend.dtypes import DType, NumberType
from lanewise.frontend.values import Array, Number, strong
from lanewise.ir import Constant, Value
from lanewise.ir.types import I32, U32, Type, Vector, element_of
from lanewise.language import fragments, indexing, primitives
from lanewise.language.conversions import convert
from lanewise.language.tiles.memory import Window
from lanewise.layout.tiles import COPIES, Position, TileLayout, with_entry
from lanewise.tiling.descriptors import Descriptor, Reach
from lanewise.tiling.formulas import Place
from lanewise.tiling.layouts import dense_axis, longest_run
from lanewise.tiling.panels import Panels
from lanewise.tiling.team import Team, all_of, either

Elements = dict[Position, Number]


class Held(NamedTuple):
    """A tile in registers: this thread's elements, by the positions of thread 0's."""

    layout: TileLayout
    elements: Elements


class Places:
    """Where this thread's elements are. It emits on demand, so it serves one stretch of code."""

    def __init__(
        self,
        layout: TileLayout,
        thread: Any,
        window: Window | None = None,
        untested: Container[int | None] = (),
    ) -> None:
        """Along the `untested` axes, the edges of the window's array are of no concern."""
        self.layout, self._thread, self._window, self._untested = layout, thread, window, untested
        self.offsets = [layout.offset(thread, axis) for axis in range(len(layout.shape))]
        self._known: dict[tuple[int, int], tuple[Any, Value]] = {}
        edges = zip(window.array.shape, window.start, self.offsets, strict=True) if window else ()
        self._room = [size - start - offset for size, start, offset in edges]
        self._rows: dict[Position, Array] = {}

    def _along(self, axis: int, step: int) -> tuple[Any, Value]:
        if (axis, step) not in self._known:
            place, size = self.offsets[axis] + step, self.layout.shape[axis]
            tests = [place < size] if step + self.layout.reach(axis) >= size else []
            if window := self._window:
                place += window.start[axis]
                tests += [] if axis in self._untested else [place >= 0, self._room[axis] > step]
            self._known[axis, step] = place, all_of(tests)
        return self._known[axis, step]

    def at(self, position: Position) -> Place:
        return tuple(self._along(*each)[0] for each in enumerate(position))

    def cell(self, memory: Memory, position: Position) -> Callable[[], Array]:
        """What makes the element's cell. A row is made now, since later branches share it."""
        if not memory.folded:
            return partial(memory.cell, self.at(position))
        first, distance = memory.folded(position)
        if first not in self._rows:
            self._rows[first] = memory.cell(self.at(first))
        row = self._rows[first]
        pointer = current().build(core.DISPLACE, row.pointer, bytes=distance)
        return lambda: Array(row.storage, pointer, (), ())

    def exists(self, position: Position) -> Value:
        """Whether the element is no phantom, and is inside the window's array."""
        return all_of([self._along(*each)[1] for each in enumerate(position)])

    def is_first_copy(self) -> Any:
        return self.layout.offset(self._thread, COPIES) < 1


class Words:
    """Packs elements of under 32 bits. What was unpacked from a word goes back for nothing."""

    def __init__(self) -> None:
        self._origins: dict[tuple[Value, ...], Value] = {}

    def types(self, dtype: DType, count: int) -> list[Any]:
        if _per_word(dtype, count) > 1:
            return [U32] * (count // _per_word(dtype, count))
        return shapes.ir_types(NumberType(dtype)) * count

    def pack(self, numbers: Sequence[Number]) -> list[Value]:
        if (length := _per_word(numbers[0].dtype, len(numbers))) == 1:
            return [part for number in numbers for part in number.parts]
        runs = (tuple(numbers[k : k + length]) for k in range(0, len(numbers), length))
        return [
            self._origins.get(tuple(number.value for number in run))
            or current().call(fragments.pack, run).value
            for run in runs
        ]

    def unpack(self, words: Sequence[Value], dtype: DType, count: int) -> list[Number]:
        type_, build = NumberType(dtype), current().build
        if _per_word(dtype, count) == 1:
            parts = iter(words)
            return [shapes.rebuild(type_, parts) for _ in range(count)]
        numbers = []
        for word in words:
            shifts = (Constant(U32, bits) for bits in range(0, 32, 8 * dtype.itemsize))
            run = tuple(
                build(core.CAST, build(core.RAW_SHIFT_RIGHT, word, n), to=dtype.part)
                for n in shifts
            )
            self._origins[run] = word
            numbers += [Number(type_, value) for value in run]
        return numbers


def is_zero(number: Number) -> bool:
    """Whether all its bits are known to be."""
    return all(repr(getattr(part, "number", None)) in ("0", "0.0") for part in number.parts)


def _per_word(dtype: DType, count: int) -> int:
    length = max(4 // dtype.itemsize, 1)
    return 1 if dtype is dtypes.BOOL or count % length else length


class Memory(NamedTuple):
    """Where elements are. Along `axis`, each aligned `run` of them can move in one access."""

    cell: Callable[[Place], Array]
    dtype: DType
    axis: int = 0
    run: int = 1
    # If one address serves several positions: the first of those, and the bytes from there.
    folded: Callable[[Position], tuple[Position, int]] | None = None
    ragged: bool = False  # Whether the end of a window's array may fall inside a run.
    has_all: bool = False  # Whether a window is known to lie wholly inside it.
    reach: Reach | None = None  # If a window of it goes through a descriptor.

    def in_rows(self) -> Memory:
        """For when `axis` is dense, and no place along it is negative."""
        axis, size = self.axis, self.dtype.itemsize
        return self._replace(folded=lambda at: (with_entry(at, axis, 0), at[axis] * size))


def of_array(array: Array) -> Memory:
    def cell(place: Place) -> Array:
        return indexing.subscript(array, place, trusted=True)

    return Memory(cell, array.dtype, dense_axis(array) or 0, longest_run(array))


def of_panels(panels: Panels) -> Memory:
    dtype, run = panels.array.dtype, longest_run(panels.array)
    if panels.swizzle is None:
        return Memory(panels.cell, dtype, panels.dense, run)
    run = min(run, panels.swizzle.grain // dtype.itemsize)
    return Memory(panels.cell, dtype, panels.dense, run, panels.folded)


def _access(cell: Array, count: int) -> dict[str, Any]:
    return {"alignment": count * cell.dtype.itemsize, "roots": cell.storage.roots}


def _apart(run: Value) -> list[Value]:
    if not isinstance(vector := run.type, Vector):
        return [run]
    build, lanes = current().build, range(vector.lanes)
    return [build(simd.EXTRACT, run, Constant(I32, k), to=vector.element) for k in lanes]


def _together(words: Sequence[Value]) -> Value:
    (run, *others), build = words, current().build
    if others:
        run = build(simd.SPLAT, run, to=Vector(element_of(run.type), len(words)))
    for position, word in enumerate(others, 1):
        run = build(simd.INSERT, run, word, Constant(I32, position))
    return run


class Mover:
    def __init__(self, team: Team) -> None:
        self.team, self.words = team, Words()

    def run_of(self, memory: Memory, layout: TileLayout) -> int:
        run = math.gcd(memory.run, layout.run(memory.axis))
        return run if run * memory.dtype.itemsize >= 4 else 1

    def _runs(self, memory: Memory, layout: TileLayout) -> Iterator[list[Position]]:
        axis, run = memory.axis, self.run_of(memory, layout)
        for first in layout.positions:
            if first[axis] % run == 0:
                yield [with_entry(first, axis, first[axis] + k) for k in range(run)]

    def _type_of(self, dtype: DType, count: int) -> Type:
        kind, *others = self.words.types(dtype, count)
        return Vector(kind, 1 + len(others)) if others else kind

    def _load(self, make_cell: Callable[[], Array], count: int) -> Sequence[Value]:
        cell = make_cell()
        if count == 1:
            number: Number = indexing.load(cell)
            return number.parts
        pointer, to = indexing.unswizzled(cell).pointer, self._type_of(cell.dtype, count)
        return _apart(current().build(core.LOAD, pointer, to=to, **_access(cell, count)))

    def _store(self, make_cell: Callable[[], Array], numbers: Sequence[Number]) -> None:
        cell = make_cell()
        if len(numbers) == 1:
            indexing.store(cell, numbers[0])
            return
        run = _together(self.words.pack(numbers))
        pointer = indexing.unswizzled(cell).pointer
        current().build.emit(core.STORE, [pointer, run], **_access(cell, len(numbers)))

    def _places(
        self, memory: Memory, layout: TileLayout, window: Window | None
    ) -> tuple[Places, Descriptor | None]:
        if window is None or (reach := memory.reach) is None:
            untested = range(len(layout.shape)) if memory.has_all else ()
            return Places(layout, self.team.rank, window, untested), None
        places = Places(layout, self.team.rank, window, (reach.bounded,))
        return places, Descriptor(window, reach, layout, places.offsets)

    def read(self, memory: Memory, layout: TileLayout, window: Window | None = None) -> Held:
        (places, descriptor), elements = self._places(memory, layout, window), Elements()
        count = self.run_of(memory, layout)
        outside = window.fill if window else convert(0, NumberType(memory.dtype))
        fill = self.words.pack([outside] * count)
        size = memory.dtype.itemsize
        if window and not (memory.has_all or descriptor) and count == 1 and size < 4:
            # LLVM would move each widening into its load's branch, where it waits for that load.
            fill = [current().call(primitives.opaque, strong(each)).value for each in fill]

        def load(run: list[Position], otherwise: Sequence[Value]) -> Sequence[Value]:
            whole = places.exists(run[-1 if memory.ragged else 0])
            if descriptor:
                to = self._type_of(memory.dtype, len(run))
                words = _apart(descriptor.load(run[0], whole, to, len(run) * size))
                choose = partial(current().build, core.SELECT, whole)
                return words if is_zero(outside) else list(map(choose, words, otherwise))
            return either(
                whole, partial(self._load, places.cell(memory, run[0]), len(run)), lambda: otherwise
            )

        def load_singly(run: list[Position]) -> Sequence[Value]:
            return self.words.pack([Number(outside.type, *load([p], outside.parts)) for p in run])

        # All whole runs are asked for before any thread waits for the one at the edge.
        for run, words in [(run, load(run, fill)) for run in self._runs(memory, layout)]:
            if memory.ragged:
                first, *_, last = map(places.exists, run)
                is_cut = all_of([first, core.invert(current().build, last)])
                words = either(is_cut, partial(load_singly, run), partial(list, words))
            elements.update(zip(run, self.words.unpack(words, memory.dtype, count), strict=True))
        return Held(layout, elements)

    def write(
        self, memory: Memory, held: Held, window: Window | None = None, mask: Held | None = None
    ) -> None:
        places, descriptor = self._places(memory, held.layout, window)

        def write_run(run: list[Position]) -> None:
            # Later runs use these tests too, so none may be made in a branch.
            inside = list(map(places.exists, run if mask or memory.ragged else run[:1]))
            wanted = [mask.elements[position] for position in run] if mask else []
            numbers = [held.elements[position] for position in run]
            singly = partial(write_all, [[position] for position in run])
            if descriptor:
                whole, words = all_of([inside[-1], *wanted]), _together(self.words.pack(numbers))
                descriptor.store(run[0], whole, words, len(run) * memory.dtype.itemsize)
                if len(inside) > 1:
                    either(all_of([inside[0], core.invert(current().build, whole)]), singly)
                return
            store = partial(self._store, places.cell(memory, run[0]), numbers)
            otherwise = [lambda: either(inside[0], singly)] * (len(inside) > 1)
            either(all_of([inside[-1], *wanted]), store, *otherwise)

        def write_all(runs: Iterable[list[Position]]) -> None:
            for run in runs:
                write_run(run)

        either(places.is_first_copy(), partial(write_all, self._runs(memory, held.layout)))
