"""All that is decided about a tile kernel for a GPU before any code is emitted, in order."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.dialects import tile
from lanewise.frontend.values import Tile
from lanewise.ir import Op
from lanewise.layout.tiles import TileLayout
from lanewise.passes.facts import Facts
from lanewise.targets import Target
from lanewise.tiling import budget, buffers, layouts, limits, order, overlap, staging, turns, units
from lanewise.tiling.coalescing import Coalescer
from lanewise.tiling.flow import Flow
from lanewise.tiling.formulas import free_tiles
from lanewise.tiling.hazards import Hazards
from lanewise.tiling.placements import Layout
from lanewise.tiling.schedule import Schedule

_MOST_REGISTERS = 232
_FOR_TMA, _FOR_COPIES = 24, 56  # The least registers of a producer.


class Registers(NamedTuple):
    """What each thread has, once the two roles have traded them."""

    producer: int
    consumer: int


class Plan:
    """`reserved` bytes of shared memory are known to be needed for other things."""

    def __init__(
        self,
        flow: Flow,
        hazards: Hazards,
        target: Target,
        facts: Facts,
        schedule: Schedule,
        reserved: int,
    ) -> None:
        self.flow, self.hazards, self.schedule = flow, hazards, schedule
        self.target, self.facts = target, facts
        self.free = free_tiles(flow)
        limits.require_room_in_block(flow, self.free, target, schedule.overrides.warps)
        self.products = units.plan_products(flow, target, schedule, self.free)
        self.buffers = buffers.operand_buffers(self.products, flow)
        self.in_turns = not units.has_producers(target)  # All warps then fill the rings.
        if self.in_turns:
            self.rings = turns.plan_rings(flow, hazards, self.buffers, schedule)
        else:
            self.rings = staging.plan_rings(flow, hazards, self.buffers, target, facts, schedule)
        self.only_tma = all(ring.by_tma for ring in self.rings)  # One thread then loads.
        self.staged = {op.result for ring in self.rings for op in ring.loads}
        # These are read from shared memory, in whatever layout is wanted.
        self.in_shared = set(self.staged)
        for op in flow.tile_ops:
            if op.kind is tile.TRANSPOSE and op.operands[0] in self.in_shared | self.buffers.keys():
                self.in_shared.add(op.result)
        self._assign_layouts()
        self.registers = self._choose_roles() if self.rings and not self.in_turns else None
        self.order = order.choose_order(self)
        self.stages, self.stores = budget.share_out(self, reserved)
        self.overlapped = overlap.overlapped_loops(self)
        self.late = {op for op in self.stores if overlap.is_late(op, self)}

    def filling(self, load: Op) -> TileLayout:
        """The layout in which all threads move a tile to its buffer."""
        return buffers.filling_layout(load, self.buffers[load.result], self.schedule.threads)

    def _assign_layouts(self) -> None:
        seeds = {op.result: product.result for op, product in self.products.items()}
        operands = (each for product in self.products.values() for each in product.operands)
        wanted = {o.source: o.layout for o in operands if o.layout and o.source not in self.buffers}
        for value, shape in self.buffers.items():
            if shape.swizzle and value.op:
                wanted[value] = self.filling(value.op)
        threads, unheld = self.schedule.threads, self.free | self.in_shared
        preferred: dict[layouts.Node, TileLayout] = {
            value: layouts.for_panels(Tile(value).shape, shape.dtype.itemsize, shape.dense, threads)
            for value, shape in self.buffers.items()
        }
        coalescer = Coalescer(self.flow, threads, self.target.warp_size)
        self.layouts = layouts.assign(
            self.flow, (seeds, wanted), preferred, unheld, coalescer.for_all_uses, coalescer.rank
        )
        room = self.target.shared_bytes // (16 if self.products else 2)
        least = layouts.VECTOR_BYTES if self.products else layouts.SECTOR_BYTES
        coalescer.mend_scattering(self.layouts, room, least)
        limits.require_room_in_threads(self.flow, self.layouts, threads)
        for op in self.flow.tile_ops:
            for held in filter(None, map(self.layouts.get, op.results)):
                name = op.kind.name.rpartition(".")[2]
                self.schedule.layouts.append(Layout(name, op.location, held, self.target.warp_size))
            if op.kind in (tile.LOAD, tile.DOT) and op.result in self.layouts:
                layout = self.layouts[op.result]
                self.schedule.note("layout", str(layout), "it follows from warps= and matrix=", op)

    def _choose_roles(self) -> Registers | None:
        schedule, alone = self.schedule, self.only_tma
        groups, rest = divmod(schedule.threads, units.WARPGROUP)
        # A block that starts with fewer than all the registers would wait for them forever.
        has_all = (schedule.overrides.occupancy or 1) == 1 and schedule.register_cap is None
        trades = self.target.has("setmaxnreg") and 1 < groups <= 4 and not rest and has_all
        schedule.producers = units.WARP if alone and not trades else units.WARPGROUP
        schedule.note("producers", schedule.producers, "so many more threads do nothing but load")
        if not trades:
            return None
        total = self.target.register_bytes // 4 // schedule.block // 8 * 8 * (groups + 1)
        own = min(
            (total - (_FOR_TMA if alone else _FOR_COPIES)) // groups // 8 * 8, _MOST_REGISTERS
        )
        return Registers(total - own * groups, own)
