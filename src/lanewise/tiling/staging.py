"""Decides which loads run ahead of their uses, and which of those share a ring."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from lanewise.dialects import core, gpu, tile
from lanewise.frontend.values import Tile
from lanewise.ir import Op, Value
from lanewise.language.tiles.memory import window_of
from lanewise.passes.facts import Facts
from lanewise.targets import Target
from lanewise.tiling import tma
from lanewise.tiling.buffers import natural_axis
from lanewise.tiling.filling import moves_by_elements
from lanewise.tiling.flow import LATE, THREAD, Flow, is_opaque, uses_global_ids
from lanewise.tiling.hazards import Hazards
from lanewise.tiling.layouts import VECTOR_BYTES, longest_run
from lanewise.tiling.lookahead import Lookahead
from lanewise.tiling.panels import PanelShape, panel_shape
from lanewise.tiling.schedule import Schedule
from lanewise.tiling.transfers import is_zero


class Group(NamedTuple):
    """Loads of one region that fill a slot of a ring together."""

    loads: list[Op]
    first_use: Op  # These two are in the region of the loads.
    last_use: Op
    by_tma: bool
    lookahead: Lookahead | None = None  # If the warps that use the tiles also load them.

    def end(self, flow: Flow) -> int:
        """Where in the order of the program its slot is free again."""
        return flow.order[list(self.last_use.walk())[-1]]

    def may_skip_uses(self, flow: Flow) -> bool:
        ops = flow.region[self.last_use].ops
        span = ops[ops.index(self.loads[0]) : ops.index(self.last_use) + 1]
        return any(flow.jumps_out(each) for each in span if each.regions)

    def joined(self, later: Group, flow: Flow) -> Group | None:
        """Both as one, if they can share a slot."""
        between = flow.ops[flow.order[self.loads[-1]] : flow.order[later.loads[0]]]
        if (self.last_use, self.by_tma) != (later.last_use, later.by_tma) or any(
            op.kind in (*core.LOOPS, tile.DOT) or flow.ends_thread(op) for op in between
        ):
            return None
        first = min(self.first_use, later.first_use, key=flow.order.__getitem__)
        return self._replace(loads=[*self.loads, *later.loads], first_use=first)


class Ring(NamedTuple):
    groups: list[Group]  # They take turns with it.
    shapes: list[PanelShape]  # The tiles of a slot.
    by_tma: bool
    in_loop: bool
    offset: int = 0  # In the memory that rings with no producers share.

    @property
    def bytes(self) -> int:
        """Those of a slot."""
        return sum(shape.bytes for shape in self.shapes)

    @property
    def loads(self) -> list[Op]:
        return [op for group in self.groups for op in group.loads]


def _why_no_producers(flow: Flow, target: Target, schedule: Schedule) -> str:
    if schedule.overrides.copy == "plain":
        return "it was asked for"
    if schedule.threads >= target.block_threads - 96:
        return "the block has no room for more warps"
    for op in flow.ops:
        divergent = op.kind is gpu.BARRIER and flow.control[op] & THREAD
        if is_opaque(op) or divergent or uses_global_ids(op):
            return "the kernel's thread code must have the whole block to itself"
    return ""


def uses_of(value: Value, flow: Flow) -> list[Op]:
    """A transpose stays in shared memory too."""
    uses = []
    for op in flow.users.get(value, ()):
        uses += uses_of(op.result, flow) if op.kind is tile.TRANSPOSE else [op]
    return uses


def why_not_ahead(group: Group, flow: Flow, hazards: Hazards, by_elements: bool = False) -> str:
    (op,) = group.loads
    array, fill = window_of(op).array, window_of(op).fill
    if flow.varies(op) & LATE:
        return "where it loads from, or whether it does, depends on what the kernel works out"
    if not hazards.is_stable(op):
        return "the kernel may change what it loads"
    if not is_zero(fill):
        return "asynchronous copies can fill only with zeros"
    if longest_run(array) * array.dtype.itemsize < VECTOR_BYTES and not by_elements:
        return "its rows are not dense and aligned to 16 bytes, so it takes all threads to load it"
    if group.may_skip_uses(flow):
        return "a jump may skip some of its uses"
    return ""


def candidates(
    flow: Flow, buffers: dict[Value, PanelShape], schedule: Schedule
) -> Iterator[tuple[Op, PanelShape, Group]]:
    """The loads that products read from shared memory, and the others in their loops."""
    busy = {loop for op in flow.tile_ops if op.kind is tile.DOT for loop in flow.loops(op)}
    for op in (op for op in flow.tile_ops if op.kind is tile.LOAD):
        loaded, region = Tile(op.result), flow.region[op]
        shape = buffers.get(op.result)
        if shape is None and len(loaded.shape) == 2 and not busy.isdisjoint(flow.loops(op)[:1]):
            axis = natural_axis(op.result)
            if loaded.shape[axis] * loaded.dtype.itemsize % 32 == 0 and loaded.dtype.kind in "iuf":
                shape = panel_shape(loaded.dtype, axis, loaded.shape)
        if shape is None:
            schedule.note("copy", "plain", "the tile goes straight to registers", op)
            continue
        places = [region.ops.index(flow.within(use, region)) for use in uses_of(op.result, flow)]
        yield op, shape, Group([op], region.ops[min(places)], region.ops[max(places)], False)


def plan_rings(
    flow: Flow,
    hazards: Hazards,
    buffers: dict[Value, PanelShape],
    target: Target,
    facts: Facts,
    schedule: Schedule,
) -> list[Ring]:
    """Loads in the loop of a product run ahead too, and so are added to `buffers`."""
    refusal, groups = _why_no_producers(flow, target, schedule), list[Group]()
    for op, shape, group in candidates(flow, buffers, schedule):
        by_elements = moves_by_elements(window_of(op).array, shape.dense)
        if reason := refusal or why_not_ahead(group, flow, hazards, by_elements):
            schedule.note("copy", "plain", reason, op)
            continue
        buffers[op.result] = shape
        reason = "it was asked for" * (schedule.overrides.copy == "async")
        reason = reason or tma.obstacle(op, shape, flow, target, facts)
        schedule.note("copy", "async" if reason else "tma", reason or "TMA is the fastest", op)
        group = group._replace(by_tma=not reason)
        if groups and (joined := groups[-1].joined(group, flow)):
            groups[-1] = joined
        else:
            groups.append(group)
    return _rings_for(groups, buffers, flow)


def _rings_for(groups: list[Group], buffers: dict[Value, PanelShape], flow: Flow) -> list[Ring]:
    """A loop shares a ring with like loads before and after it, such as those of a peeled trip."""
    rings: list[Ring] = []
    for group in groups:
        start = group.loads[0]
        shapes, in_loop = [buffers[op.result] for op in group.loads], bool(flow.loops(start))
        for number, ring in reversed(list(enumerate(rings))):
            last = ring.groups[-1]
            over = last.end(flow) < flow.order[start]
            apart = flow.loops(start)[:1] != flow.loops(last.last_use)[:1]
            if over and apart and (ring.shapes, ring.by_tma) == (shapes, group.by_tma):
                rings[number] = Ring([*ring.groups, group], shapes, group.by_tma, in_loop=True)
                break
        else:
            rings.append(Ring([group], shapes, group.by_tma, in_loop))
    return rings
