"""Emits the ops of tiles for a processor, where one thread works through tiles in memory.

Each op is a nest of loops that LLVM vectorises. A map runs in the loops of its uses, if it can.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lanewise.dialects import core, tile
from lanewise.dialects.tile import is_tile
from lanewise.frontend.context import current
from lanewise.frontend.dtypes import DType
from lanewise.frontend.values import Array, Number, Tile, weak_int
from lanewise.ir import Op, Value, types
from lanewise.ir.types import Type, tile_type
from lanewise.language import indexing, threads
from lanewise.language.arrays import dense_strides, transpose
from lanewise.language.native import ANYWHERE
from lanewise.layout.tiles import with_entry
from lanewise.tiling import arrangements
from lanewise.tiling.blocked_product import Vectors, multiply
from lanewise.tiling.flow import Flow
from lanewise.tiling.formulas import (
    Formulas,
    Place,
    combiner,
    free_tiles,
    in_a_tree,
    run_body,
)
from lanewise.tiling.fusing import READ_EACH_ONCE, fused_maps, held_sources
from lanewise.tiling.hazards import Hazards
from lanewise.tiling.layouts import dense_axis, shape_of
from lanewise.tiling.rewriting import TeamRewriter
from lanewise.tiling.team import Team, all_of, either, in_prologue, repeat

_SMALL_TILE, _STACK_BYTES = 4096, 1 << 16
_FOLDS = 8  # How many parts of an axis a reduction combines in one nest of loops.


def for_each(shape: Sequence[Any], visit: Callable[[Place], Any], outer: Place = ()) -> None:
    if len(outer) == len(shape):
        visit(outer)
    else:
        repeat(0, shape[len(outer)], 1, lambda k: for_each(shape, visit, (*outer, k)))


def _read(array: Array, place: Place) -> Number:
    number: Number = indexing.load(indexing.subscript(array, place, trusted=True))
    return number


def _write(array: Array, place: Place, number: Number) -> None:
    indexing.store(indexing.subscript(array, place, trusted=True), number)


def _is_turned(array: Array) -> bool:
    return len(array.shape) > 1 and dense_axis(array) == 0


def _place_of(first: Array, strides: Sequence[Any]) -> list[Value]:
    """The address of an array with dense rows, and its other strides."""
    address = current().build(core.BITCAST, first.pointer, to=types.I64)
    return [address, *map(indexing.index_value, strides[:-1])]


class MemoryRewriter(TeamRewriter):
    def __init__(self, flow: Flow, hazards: Hazards, team: Team, vectors: Vectors) -> None:
        super().__init__(flow, hazards, team)
        self._vectors, self._unheld = vectors, free_tiles(flow)
        self._unheld |= fused_maps(flow)
        self._is_stable = hazards.is_stable
        self._stack = _STACK_BYTES  # What is left of it.
        self._arrays: dict[Value, Array] = {}
        self._homes: dict[Value, Array] = {}  # The memory that each array is a view of.
        emitters: dict[Any, Callable[[Op], None]] = {
            **dict.fromkeys((tile.MAP, tile.VISIT, tile.INDICES), self.map),
            tile.CONCATENATE: self.concatenate,
            tile.REDUCE: self.reduce,
            tile.SCAN: self.scan,
            tile.SORT: self.sort,
            tile.DOT: self.dot,
            tile.LOAD: self.load,
            tile.STORE: self.store,
        }
        self.handlers |= {kind: self._by_one_thread(emit) for kind, emit in emitters.items()}
        self.handlers |= {**dict.fromkeys(tile.VIEWS, self.view), tile.ITEM: self.item}
        for op in (op for op in flow.ops if op.kind is core.FOR):
            for carried, result in zip(core.carried(op), op.results, strict=True):
                if is_tile(result):
                    self._arrays[result] = self._homes[result] = self.array(carried)

    def _by_one_thread(self, emit: Callable[[Op], None]) -> Callable[[Op], None]:
        def handler(op: Op) -> None:
            if not op.results or op.result not in self._unheld:
                self.team.once(lambda: emit(op))

        return handler

    def _new(self, shape: tuple[int, ...], dtype: DType) -> Array:
        """Small tiles go on the stack, where LLVM can see that a loop does not change them."""
        size = math.prod(shape) * dtype.itemsize
        own = self.team.size == 1 and size <= min(_SMALL_TILE, self._stack)
        self._stack -= size * own
        with in_prologue():
            array: Array = (threads.local if own else threads.shared)(shape, dtype)
        return array

    def array(self, value: Value) -> Array:
        """Where a tile that is held is, or will be."""
        if value not in self._arrays:
            self._arrays[value] = self._homes[value] = self._new(
                Tile(value).shape, Tile(value).dtype
            )
        return self._arrays[value]

    def _formulas(self) -> Formulas:
        return Formulas(
            self._unheld, self.get, lambda value, place: _read(self.array(value), place)
        )

    def _copy(self, value: Value, to: Array) -> Array:
        for_each(to.shape, lambda place: _write(to, place, self._formulas().element(value, place)))
        return to

    def _dense(self, value: Value) -> Array:
        shape = Tile(value).shape
        if value not in self._unheld and self.array(value).strides == dense_strides(shape):
            return self.array(value)
        copy = self._new(shape, Tile(value).dtype)
        self.team.once(lambda: self._copy(value, copy))
        return copy

    def slots(self, old: Value) -> Sequence[Type]:
        return [] if is_tile(old) else [old.type]

    def outgoing(self, olds: Sequence[Value], receivers: Sequence[Value]) -> list[Value]:
        pairs = zip(olds, receivers, strict=True)
        moves = [(old, self.array(new)) for old, new in pairs if is_tile(old)]
        moves = [(old, to) for old, to in moves if self._arrays.get(old) is not to]
        changed = {to for _, to in moves}

        def is_overwritten_first(old: Value) -> bool:
            """An element may be read from the very place that the same nest of loops writes."""
            return any(
                self._arrays[each] not in changed or Tile(each).shape != Tile(old).shape
                for each in held_sources(old, self._unheld)
                if self._homes.get(each) in changed
            )

        def move_all(nest: Sequence[tuple[Value, Array]], place: Place) -> None:
            formulas = self._formulas()
            for to, number in [(to, formulas.element(old, place)) for old, to in nest]:
                _write(to, place, number)

        def move() -> None:
            nests: dict[tuple[int, ...], list[tuple[Value, Array]]] = {}
            for old, to in moves:
                if is_overwritten_first(old):
                    stand_in = Value(old.type)
                    self._copy(old, self.array(stand_in))
                    old = stand_in
                nests.setdefault(Tile(old).shape, []).append((old, to))
            for shape, nest in nests.items():
                for_each(shape, partial(move_all, nest))

        if moves:
            self.team.once(move)
        return [self.get(old) for old in olds if not is_tile(old)]

    def view(self, op: Op) -> None:
        if op.result not in self._unheld:
            source = op.operands[0]
            array = self._dense(source) if op.kind is tile.RESHAPE else self.array(source)
            self._arrays[op.result] = arrangements.viewed(op, array)
            self._homes[op.result] = self._homes.get(source, array)

    def item(self, op: Op) -> Sequence[Value]:
        self.team.barrier()
        number = self._formulas().element(op.operands[0], (0,) * len(shape_of(op)))
        self.team.barrier()
        return number.parts

    def map(self, op: Op) -> None:
        def visit(place: Place) -> None:
            for value, number in zip(op.results, self._formulas().results(op, place), strict=True):
                _write(self.array(value), place, number)

        for_each(shape_of(op), visit)

    def concatenate(self, op: Op) -> None:
        parts = arrangements.parts_of(op, self.array(op.result))
        for value, part in zip(op.operands, parts, strict=True):
            self._copy(value, part)

    def reduce(self, op: Op) -> None:
        """An axis is folded onto itself, again and again. That is accurate, and vectorises."""
        values = tile.tiles_of(op)
        for axis in op.attributes["axes"]:
            while Tile(values[0]).shape[axis] > 1:
                values = self._folded(op, values, axis)
        for value, result in zip(values, op.results, strict=True):
            self._copy(value, self.array(result))

    def _folded(self, op: Op, values: Sequence[Value], axis: int) -> list[Value]:
        """Each of `values` with its equal parts combined, followed by the elements left over."""
        shape = Tile(values[0]).shape
        parts = min(shape[axis], _FOLDS)
        length, rest = divmod(shape[axis], parts)
        shorter = with_entry(shape, axis, length + rest)
        folded = [Value(tile_type(Tile(value).dtype, shorter)) for value in values]

        def combine(distances: Sequence[int], first: int, place: Place) -> None:
            formulas = self._formulas()
            sources = (with_entry(place, axis, place[axis] + each) for each in distances)
            items = [tuple(formulas.element(value, at) for value in values) for at in sources]
            for value, number in zip(folded, in_a_tree(items, combiner(op, self.get)), strict=True):
                _write(self.array(value), with_entry(place, axis, place[axis] + first), number)

        whole = parts * length
        for_each(with_entry(shape, axis, length), partial(combine, range(0, whole, length), 0))
        for_each(with_entry(shape, axis, rest), partial(combine, [whole], length))
        return folded

    def scan(self, op: Op) -> None:
        axis, array = op.attributes["axis"], self._copy(op.operands[0], self.array(op.result))

        def add(place: Place) -> None:
            following = with_entry(place, axis, place[axis] + 1)
            (total,) = run_body(op, self.get, [_read(array, place), _read(array, following)])
            _write(array, following, total)

        for_each(with_entry(array.shape, axis, array.shape[axis] - 1), add)

    def sort(self, op: Op) -> None:
        arrays = tuple(map(self._copy, op.operands, map(self.array, op.results)))
        arrangements.sort(op, arrays, 0, 1, lambda: None)

    def dot(self, op: Op) -> None:
        left = op.operands[0]
        a = self._dense(left) if left in self._unheld else self.array(left)
        b, *addend = map(self._dense, op.operands[1:])
        multiply(a, b, next(iter(addend), None), self.array(op.result), self._vectors)

    def _is_whole(self, op: Op) -> Value:
        """Whether the array has all of the tile."""
        window = self.window(op)
        edges = zip(window.start, shape_of(op), window.array.shape, strict=True)
        return all_of([(start >= 0) & (start <= size - count) for start, count, size in edges])

    def _walk(self, op: Op, move: Callable[[Place, Place], None], whole: bool) -> None:
        """`move` takes a place in the tile and that in the array, for each that the array has."""
        window, counts, call = self.window(op), shape_of(op), current().call
        order, firsts = slice(None, None, -1 if _is_turned(window.array) else 1), [0] * len(counts)
        if not whole:
            edges = list(zip(window.start, counts, window.array.shape, strict=True))
            firsts = [call(min, call(max, -start, 0), count) for start, count, _ in edges]
            lasts = [call(min, size - start, count) for start, count, size in edges]
            counts = tuple(map(operator.sub, lasts, firsts))

        def visit(steps: Place) -> None:
            place = tuple(map(operator.add, firsts, steps[order]))
            move(place, tuple(map(operator.add, window.start, place)))

        for_each(counts[order], visit)

    def _stays_in_place(self, op: Op) -> bool:
        """Whether the tile can be read from its array. A product is quicker with a compact copy."""
        array, users = self.window(op).array, self.flow.users[op.result]
        is_plain = (
            dense_axis(array) == len(array.shape) - 1 and array.storage.unit == array.dtype.itemsize
        )
        only_read = all(use.kind in (*READ_EACH_ONCE, tile.RESHAPE) for use in users)
        return is_plain and only_read and self.team.size == 1 and self._is_stable(op)

    def load(self, op: Op) -> None:
        window, build = self.window(op), current().build
        if _is_turned(window.array):  # The tile lies as the array does, so that this is a copy.
            home = self._homes[op.result] = self._new(shape_of(op)[::-1], window.array.dtype)
            self._arrays[op.result] = transpose(home)
        array, home = self.array(op.result), self._homes[op.result]

        def copy(whole: bool) -> list[Value]:
            if not whole:
                flat = Array(home.storage, home.pointer, (math.prod(home.shape),), (1,))
                for_each(flat.shape, lambda place: _write(flat, place, window.fill))
            self._walk(op, lambda at, far: _write(array, at, _read(window.array, far)), whole)
            return _place_of(array, array.strides)

        def in_place() -> list[Value]:
            return _place_of(
                indexing.subscript(window.array, window.start, True), window.array.strides
            )

        stays = self._stays_in_place(op)
        address, *strides = either(
            self._is_whole(op), in_place if stays else partial(copy, True), partial(copy, False)
        )
        if stays:
            storage = array.storage._replace(roots=ANYWHERE)
            pointer = build(core.BITCAST, address, to=types.GLOBAL)
            self._arrays[op.result] = Array(
                storage, pointer, array.shape, (*map(weak_int, strides), 1)
            )

    def store(self, op: Op) -> None:
        array = self.window(op).array

        def move(place: Place, far: Place) -> None:
            number, *mask = (self._formulas().element(value, place) for value in tile.tiles_of(op))
            either(all_of(mask), lambda: _write(array, far, number))

        either(
            self._is_whole(op), *(partial(self._walk, op, move, whole) for whole in (True, False))
        )
