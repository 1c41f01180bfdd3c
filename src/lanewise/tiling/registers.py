"""Emits the ops of tiles for a GPU, where the threads hold each tile in their registers."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

from lanewise.dialects import tile
from lanewise.dialects.tile import is_tile
from lanewise.frontend import dtypes, shapes
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.values import Array, Number, Tile
from lanewise.ir import Constant, Op, Parameter, Region, Value
from lanewise.ir.types import Type
from lanewise.language import indexing, warps
from lanewise.language.nvidia.synchronisation import proxy_fence
from lanewise.language.tiles.memory import window_of
from lanewise.layout.tiles import COPIES, Position, TileLayout, coalesced, with_entry
from lanewise.tiling import arrangements, collectives, layouts
from lanewise.tiling.descriptors import reach_of
from lanewise.tiling.formulas import Formulas, broadcast, combiner, run_body, source_place
from lanewise.tiling.panels import Panels
from lanewise.tiling.plan import Plan
from lanewise.tiling.rewriting import TeamRewriter
from lanewise.tiling.team import Team, all_of, either, repeat
from lanewise.tiling.transfers import Held, Memory, Mover, Places, is_zero, of_array, of_panels

_MANY_ACCESSES, _FEW_RUNS = 8, 16


def _padding(*users: TileLayout) -> int:
    """Lanes that go along rows want aligned runs, and those that go down them an odd pitch."""
    along_rows = all(each.threads[0].axis in (COPIES, len(each.shape) - 1) for each in users)
    return layouts.VECTOR_BYTES if along_rows else 4


class RegisterRewriter(TeamRewriter):
    def __init__(self, plan: Plan, team: Team) -> None:
        super().__init__(plan.flow, plan.hazards, team)
        self.plan, self.mover = plan, Mover(team)
        self.held: dict[Value, Held] = {}
        self.panels: dict[Value, Panels] = {}
        # Tiles in other layouts than their own, for as long as the region that made them lasts.
        self._converted: ChainMap[tuple[Value, TileLayout], Held] = ChainMap()
        self._for_warpgroups = any(p.unit == "warpgroup" for p in plan.products.values())
        for value in (value for value in plan.buffers if value not in plan.staged):
            self.panels[value] = self._buffer_for(value)
        emitters: dict[Any, Callable[[Op], Any]] = {
            **dict.fromkeys((tile.MAP, tile.VISIT), self.map),
            **dict.fromkeys(tile.VIEWS, self.view),
            tile.INDICES: lambda _: None,
            tile.CONCATENATE: self.concatenate,
            tile.REDUCE: self.reduce,
            tile.SCAN: self.scan,
            tile.SORT: self.sort,
            tile.LOAD: self.load,
            tile.STORE: self.store,
        }
        self.handlers |= {kind: self._defining(emit) for kind, emit in emitters.items()}
        self.handlers[tile.ITEM] = self.item

    def _buffer_for(self, value: Value) -> Panels:
        shape = self.plan.buffers[value]
        array = shape.allocate()
        if not shape.covers(Tile(value).shape):  # Products read the padding too.
            flat = of_array(Array(array.storage, array.pointer, (math.prod(shape.sizes),), (1,)))
            count, team = math.prod(shape.sizes), self.team
            repeat(team.rank, count, team.size, lambda k: indexing.store(flat.cell((k,)), 0))
        return shape.over(array)

    def _defining(self, emit: Callable[[Op], Any]) -> Callable[[Op], None]:
        def handler(op: Op) -> None:
            if not op.results or op.result not in self.plan.free:
                for value, held in zip(op.results, emit(op) or (), strict=False):
                    self.held[value] = held
            for value in op.results:
                self.share(value)

        return handler

    def share(self, value: Value) -> None:
        """Put a tile that has just been made in shared memory, if a product reads it from there."""
        if value not in self.plan.buffers or value in self.plan.staged:
            return
        held, memory = self.any_layout(value), of_panels(self.panels[value])
        self.team.barrier()
        self.mover.write(memory, held)
        if self._for_warpgroups:
            proxy_fence()
        self.team.barrier()

    def registers(self, value: Value, layout: TileLayout) -> Held:
        """The tile `value` in `layout`."""
        if value in self.held and self.held[value].layout == layout:
            return self.held[value]
        if (value, layout) not in self._converted:
            self._converted[value, layout] = self._convert(value, layout)
        return self._converted[value, layout]

    def _convert(self, value: Value, layout: TileLayout) -> Held:
        if value in self.plan.free:
            formulas, places = Formulas(self.plan.free, self.get), Places(layout, self.team.rank)
            return Held(
                layout, {p: formulas.element(value, places.at(p)) for p in layout.positions}
            )
        if value not in self.held:
            return self.mover.read(of_panels(self.panels[value]), layout)
        if pooled := collectives.pooled(self.mover, self.held[value], layout):
            return pooled
        padding = _padding(self.held[value].layout, layout)
        return self.mover.read(of_array(self.spill([value], padding)[0]), layout)

    def any_layout(self, value: Value) -> Held:
        own = self.held[value].layout if value in self.held else None
        return self.registers(value, own or coalesced(Tile(value).shape, self.team.size, -1, 8))

    def spill(self, values: Sequence[Value], padding: int = 0) -> list[Array]:
        tiles = list(map(self.any_layout, values))
        arrays = self.team.scratch(
            *((t.shape, t.dtype) for t in map(Tile, values)), padding=padding
        )
        for array, held in zip(arrays, tiles, strict=True):
            self.mover.write(of_array(array), held)
        self.team.barrier()
        return arrays

    def inside(self, op: Op, old: Region, new: Region) -> None:
        self._converted = self._converted.new_child()
        super().inside(op, old, new)
        self._converted = self._converted.parents

    def slots(self, old: Value) -> Sequence[Type]:
        if not is_tile(old):
            return [old.type]
        return self.mover.words.types(Tile(old).dtype, self.plan.layouts[old].registers)

    def flattened(self, held: Held) -> list[Value]:
        return self.mover.words.pack([held.elements[p] for p in held.layout.positions])

    def rebuilt(self, layout: TileLayout, dtype: dtypes.DType, words: Sequence[Value]) -> Held:
        numbers = self.mover.words.unpack(words, dtype, layout.registers)
        return Held(layout, dict(zip(layout.positions, numbers, strict=True)))

    def outgoing(self, olds: Sequence[Value], receivers: Sequence[Value]) -> list[Value]:
        values: list[Value] = []
        for old, receiver in zip(olds, receivers, strict=True):
            layout = self.plan.layouts.get(receiver)
            values += self.flattened(self.registers(old, layout)) if layout else [self.get(old)]
        return values

    def incoming(self, old: Value, news: Sequence[Value]) -> None:
        if not is_tile(old):
            super().incoming(old, news)
            return
        self.held[old] = self.rebuilt(self.plan.layouts[old], Tile(old).dtype, news)
        self.share(old)

    def map(self, op: Op) -> list[Held]:
        layout, kinds = self.plan.layouts[op], [NumberType(Tile(v).dtype) for v in op.results]
        tiles = [self.registers(v, layout.projected(Tile(v).shape)) for v in tile.tiles_of(op)]
        places, harmless = Places(layout, self.team.rank), op.attributes["body"].harmless
        owner = places.is_first_copy() if op.kind is tile.VISIT else True
        zeros = [Constant(each, 0) for kind in kinds for each in shapes.ir_types(kind)]

        def results_at(position: Position) -> list[Number]:
            given = [t.elements[broadcast(position, t.layout.shape)] for t in tiles]
            if harmless:
                return run_body(op, self.get, given)

            def run() -> list[Value]:
                return [part for each in run_body(op, self.get, given) for part in each.parts]

            parts = iter(either(all_of([owner, places.exists(position)]), run, lambda: zeros))
            return [shapes.rebuild(kind, parts) for kind in kinds]

        columns = zip(*map(results_at, layout.positions), strict=True)
        results = [Held(layout, dict(zip(layout.positions, each, strict=True))) for each in columns]
        if owner is True or not results or op.result not in self.flow.users:
            return results
        self.held.update(zip(op.results, results, strict=True))  # Only the first copy has them.
        return [self.mover.read(of_array(each), layout) for each in self.spill(op.results)]

    def view(self, op: Op) -> list[Held]:
        source = op.operands[0]
        if op.result in self.plan.in_shared:
            self.panels[op.result] = self.panels[source].T
            return []
        layout = self.plan.layouts[op.result]
        wanted = layouts.through_view(op, layout, forward=False)
        if wanted and (source not in self.held or self.held[source].layout == wanted):
            elements = self.registers(source, wanted).elements
            return [Held(layout, {p: elements[source_place(op, p)] for p in layout.positions})]
        padding = _padding(self.any_layout(source).layout, wanted or layout)
        (array,) = self.spill([source], 0 if op.kind is tile.RESHAPE else padding)
        return [self.mover.read(of_array(arrangements.viewed(op, array)), layout)]

    def concatenate(self, op: Op) -> list[Held]:
        layout, axis = self.plan.layouts[op.result], op.attributes["axis"]
        if (own := layouts.of_parts(op, layout)) is None:
            tiles = list(map(self.any_layout, op.operands))
            (array,) = self.team.scratch(
                (layout.shape, Tile(op.result).dtype), padding=_padding(layout)
            )
            for part, held in zip(arrangements.parts_of(op, array), tiles, strict=True):
                self.mover.write(of_array(part), held)
            self.team.barrier()
            return [self.mover.read(of_array(array), layout)]
        elements, start = {}, 0
        for held in map(self.registers, op.operands, own):
            for p, number in held.elements.items():
                elements[with_entry(p, axis, p[axis] + start)] = number
            start += held.layout.shape[axis]
        return [Held(layout, elements)]

    def item(self, op: Op) -> Sequence[Value]:
        """Copies of a sum can differ in their last bit, and control flow must not diverge."""
        everywhere = coalesced(Tile(op.operands[0]).shape, self.team.size)
        (own,) = self.registers(op.operands[0], everywhere).elements.values()
        first: Number = warps.shuffle(own, 0)
        return first.parts

    def reduce(self, op: Op) -> list[Held]:
        tiles = [self.registers(value, self.plan.layouts[op]) for value in tile.tiles_of(op)]
        shape, identity = Tile(op.result).shape, op.attributes["identity"]
        return collectives.reduce(self.mover, tiles, shape, combiner(op, self.get), identity)

    def scan(self, op: Op) -> list[Held]:
        held = self.registers(op.operands[0], self.plan.layouts[op])
        return [collectives.scan(self.mover, held, op.attributes["axis"], combiner(op, self.get))]

    def sort(self, op: Op) -> list[Held]:
        arrays, team = self.spill(op.operands), self.team
        arrangements.sort(op, arrays, team.rank, team.size, team.barrier)
        wanted = [self.plan.layouts[value] for value in op.results]
        return list(map(self.mover.read, map(of_array, arrays), wanted))

    def _in_runs(
        self, op: Op, layout: TileLayout, move: Callable[[Memory], Sequence[Value] | None]
    ) -> Sequence[Value]:
        """Whole runs move at once. One that straddles an edge of the array moves by elements."""
        window, traced = self.window(op), window_of(op)
        memory = of_array(window.array)
        axis, run = memory.axis, self.mover.run_of(memory, layout)
        natural = [self.flow.is_natural(indexing.index_value(each)) for each in traced.start]
        if natural[axis] and layouts.dense_axis(window.array) == axis:
            memory = memory.in_rows()
        # Where the size of a descriptor bounds an axis, what lies past it reads as zero.
        may_bound, plan = is_zero(traced.fill) and all(natural), self.plan
        reach = reach_of(traced.array, layout, may_bound, plan.target, plan.facts)
        memory = memory._replace(reach=reach)
        start, size, tests = window.start[axis], window.array.shape[axis], []
        if self.flow.multiple_of(indexing.index_value(traced.start[axis])) % run:
            tests.append(start % run < 1)
        length = indexing.index_value(traced.array.shape[axis])
        if self.flow.multiple_of(length) % run and not (
            isinstance(length, Parameter) and self.plan.facts.assume_multiple(length.word, run)
        ):
            if layout.registers <= _FEW_RUNS * run:
                memory = memory._replace(ragged=True)
            else:
                tests.append((size % run < 1) | (start + layout.shape[axis] <= size))
        slowly = memory._replace(run=1, ragged=False)
        is_narrow = run == 1 and memory.dtype.itemsize < 4 and memory.reach is None
        if is_narrow and layout.registers >= _MANY_ACCESSES:
            # Testing each element for the edge would take longer than moving it.
            edges = zip(
                window.start,
                map(layout.cover, range(len(layout.shape))),
                window.array.shape,
                strict=True,
            )
            tests = [(first >= 0) & (first <= whole - count) for first, count, whole in edges]
            memory = memory._replace(has_all=True)
        return either(all_of(tests), lambda: move(memory), lambda: move(slowly), uniform=True)

    def load(self, op: Op) -> list[Held]:
        return [self.read(op, self.plan.layouts[op])]

    def read(self, op: Op, layout: TileLayout) -> Held:
        """Do the load `op`."""
        window = self.window(op)
        dtype, packs = window.array.dtype, self.mover.run_of(of_array(window.array), layout) > 1

        def read(memory: Memory) -> list[Value]:
            held = self.mover.read(memory, layout, window)
            parts = (part for p in layout.positions for part in held.elements[p].parts)
            return self.flattened(held) if packs else list(parts)

        words = iter(self._in_runs(op, layout, read))
        if packs:
            return self.rebuilt(layout, dtype, list(words))
        return Held(layout, {p: shapes.rebuild(NumberType(dtype), words) for p in layout.positions})

    def store(self, op: Op) -> None:
        layout, window = self.plan.layouts[op], self.window(op)
        held, *masks = (self.registers(value, layout) for value in tile.tiles_of(op))
        self._in_runs(op, layout, lambda memory: self.mover.write(memory, held, window, *masks))
