"""Decides which tiles pass through shared memory, and which loads run ahead in rings."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from lanewise.dialects import core, gpu, tile
from lanewise.frontend.values import Array, Storage, Tile
from lanewise.ir import Op, Parameter, Value, types
from lanewise.language import indexing
from lanewise.language.arrays import transpose
from lanewise.language.nvidia import copies
from lanewise.language.tiles.memory import Window, window_of
from lanewise.layout import swizzles
from lanewise.passes import polynomials as poly
from lanewise.passes.facts import Facts
from lanewise.targets import Target, launch_record
from lanewise.tiling.flow import LATE, THREAD, Flow, is_opaque, uses_global_ids
from lanewise.tiling.hazards import Hazards
from lanewise.tiling.layouts import dense_axis
from lanewise.tiling.panels import PanelShape, panel_shape
from lanewise.tiling.schedule import Schedule
from lanewise.tiling.units import GROUP_ROWS, Product

BOX_ROWS = 256  # The most that one TMA copy takes.
LONGEST_AXIS = 2**31 - 2**16  # A coordinate anywhere in a tile that starts there fits an int32.


class Group(NamedTuple):
    """Loads of one region that fill a slot of a ring together."""

    loads: list[Op]
    first_use: Op  # These two are in the region of the loads.
    last_use: Op
    by_tma: bool


class Ring(NamedTuple):
    groups: list[Group]  # They take turns with it.
    shapes: list[PanelShape]  # The tiles of a slot.
    by_tma: bool
    in_loop: bool

    @property
    def loads(self) -> list[Op]:
        return [op for group in self.groups for op in group.loads]


def operand_buffers(products: Mapping[Op, Product]) -> dict[Value, PanelShape]:
    """The tiles that products read from shared memory. A warp reads all loaded ones from there."""
    covers: dict[Value, list[int]] = {}
    pieces: dict[Value, list[int]] = {}
    required: dict[Value, int] = {}
    for op, product in products.items():
        for side, (source, transposed, layout) in enumerate(product.operands):
            if layout is not None and source.op is not None and source.op.kind is tile.TRANSPOSE:
                source, transposed = source.op.operands[0], True
            if layout is not None and not (source.op and source.op.kind is tile.LOAD):
                continue
            shape, outer = Tile(source).shape, side ^ transposed
            cover = covers.setdefault(source, list(shape))
            cover[outer] = max(cover[outer], product.extent(side))
            if product.unit == "warpgroup":
                piece = pieces.setdefault(source, [0, 0])
                piece[outer] = math.gcd(piece[outer], product.chunk if side else GROUP_ROWS)
                piece[1 - outer] = math.gcd(piece[1 - outer], shape[1 - outer])
                if Tile(op.operands[0]).dtype.itemsize != 2:
                    required[source] = 1 - outer
    dense = {value: required.get(value, _natural_axis(value)) for value in covers}
    return {
        value: panel_shape(Tile(value).dtype, axis, covers[value], pieces.get(value, [0, 0])[axis])
        for value, axis in dense.items()
    }


def _natural_axis(value: Value) -> int:
    is_load = value.op is not None and value.op.kind is tile.LOAD
    return 0 if is_load and value.op and dense_axis(window_of(value.op).array) == 0 else 1


def oriented(window: Window, dense: int) -> Window:
    """The same window with its dense axis last."""
    if dense == 1:
        return window
    count, whole = len(window.outer), window.whole
    whole = whole and transpose(whole, *range(count), count + 1, count)
    return window._replace(array=transpose(window.array), start=window.start[::-1], whole=whole)


def box_rows(rows: int) -> int:
    return max(n for n in range(8, BOX_ROWS + 1, 8) if rows % n == 0)


def tma_obstacle(op: Op, shape: PanelShape, flow: Flow, target: Target, facts: Facts) -> str:
    """Why TMA cannot move the window of `op`, or nothing if it can."""
    window, size = oriented(window_of(op), shape.dense), shape.dtype.itemsize
    if not target.has("cp_async_bulk_tensor"):
        return f"{target} has no TMA"
    if window.whole is None:
        return "TMA cannot address a slice of an argument"
    storage = Storage(shape.dtype, size, swizzle=shape.sizes[2] * size)
    pointer = Parameter(types.SHARED, 0, "", alignment=swizzles.ALIGNMENT)
    if not copies.can_use_tma(
        window.whole, Array(storage, pointer, (8, shape.sizes[2]), (shape.sizes[2], 1))
    ):
        return "TMA needs at most 5 axes, and dense rows that are aligned to 16 bytes"
    if flow.multiple_of(indexing.index_value(window.start[1])) * size % 16:
        return "TMA needs a start that is known to be a multiple of 16 bytes"
    assert isinstance(window.whole.pointer, Parameter)
    first, rank = window.whole.pointer.word + launch_record.SHAPE, len(window.whole.shape)
    for axis in range(rank):
        length, stride = poly.unknown(first + axis), poly.unknown(first + rank + axis)
        limits = (LONGEST_AXIS, length), (2**40 // size - 1, stride)
        wanted = [stride, *(poly.gap(poly.constant(most), each) for most, each in limits)]
        if not all(map(facts.assume, wanted)):
            return "TMA takes no negative strides, and no axis of 2**31 elements"
    return ""


def _why_no_producers(flow: Flow, target: Target, schedule: Schedule) -> str:
    if schedule.overrides.copy == "plain":
        return "it was asked for"
    if not target.has("cp_async"):
        return f"{target} has no asynchronous copies"
    if schedule.threads >= target.block_threads - 96:
        return "the block has no room for more warps"
    for op in flow.ops:
        divergent = op.kind is gpu.BARRIER and flow.control[op] & THREAD
        if is_opaque(op) or divergent or uses_global_ids(op):
            return "the kernel's thread code must have the whole block to itself"
    return ""


def _uses(value: Value, flow: Flow) -> list[Op]:
    """A transpose stays in shared memory too."""
    uses = []
    for op in flow.users.get(value, ()):
        uses += _uses(op.result, flow) if op.kind is tile.TRANSPOSE else [op]
    return uses


def _why_not_ahead(op: Op, span: list[Op], flow: Flow, hazards: Hazards) -> str:
    fill = window_of(op).fill.parts
    if flow.varies(op) & LATE:
        return "where it loads from, or whether it does, depends on what the kernel works out"
    if not hazards.is_stable(op):
        return "the kernel may change what it loads"
    if any(repr(getattr(part, "number", None)) not in ("0", "0.0") for part in fill):
        return "asynchronous copies can fill only with zeros"
    if any(flow.jumps_out(each) for each in span if each.regions):
        return "a jump may skip some of its uses"
    return ""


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
    busy = {loop for op in flow.tile_ops if op.kind is tile.DOT for loop in flow.loops(op)}
    for op in (op for op in flow.tile_ops if op.kind is tile.LOAD):
        loaded, region = Tile(op.result), flow.region[op]
        shape = buffers.get(op.result)
        if shape is None and len(loaded.shape) == 2 and not busy.isdisjoint(flow.loops(op)[:1]):
            axis = _natural_axis(op.result)
            if loaded.shape[axis] * loaded.dtype.itemsize % 32 == 0 and loaded.dtype.kind in "iuf":
                shape = panel_shape(loaded.dtype, axis, loaded.shape)
        if shape is None:
            schedule.note("copy", "plain", "the tile goes straight to registers", op)
            continue
        places = [region.ops.index(flow.within(use, region)) for use in _uses(op.result, flow)]
        span = region.ops[region.ops.index(op) : max(places) + 1]
        if reason := refusal or _why_not_ahead(op, span, flow, hazards):
            schedule.note("copy", "plain", reason, op)
            continue
        buffers[op.result] = shape
        reason = "it was asked for" * (schedule.overrides.copy == "async")
        reason = reason or tma_obstacle(op, shape, flow, target, facts)
        schedule.note("copy", "async" if reason else "tma", reason or "TMA is the fastest", op)
        group = Group([op], region.ops[min(places)], span[-1], by_tma=not reason)
        last = groups[-1] if groups else None
        if last and last[2:] == group[2:] and not _control_between(last.loads[-1], op, flow):
            first = min(last.first_use, group.first_use, key=flow.order.__getitem__)
            groups[-1] = last._replace(loads=[*last.loads, op], first_use=first)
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
            over = flow.order[list(last.last_use.walk())[-1]] < flow.order[start]
            apart = flow.loops(start)[:1] != flow.loops(last.last_use)[:1]
            if over and apart and (ring.shapes, ring.by_tma) == (shapes, group.by_tma):
                rings[number] = Ring([*ring.groups, group], shapes, group.by_tma, in_loop=True)
                break
        else:
            rings.append(Ring([group], shapes, group.by_tma, in_loop))
    return rings


def _control_between(first: Op, second: Op, flow: Flow) -> bool:
    between = flow.ops[flow.order[first] : flow.order[second]]
    return any(op.kind in core.LOOPS or op.kind is tile.DOT for op in between)
