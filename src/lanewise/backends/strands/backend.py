"""A back end for a processor. It forms strands of threads, and compiles them with a scheduler.

Threads run as SIMD lanes unless they must make progress independently: in a spin-wait, at a barrier
that only some of them reach, or in recursion. Then each thread is a strand of its own.
That is so in a tile kernel too, whose loops LLVM vectorises.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from lanewise.backends.protocols import Backend, Cached, Outputs, Program, Request
from lanewise.backends.strands import placement, polling, scheduler, signals
from lanewise.backends.strands.emitter import StrandEmitter
from lanewise.backends.strands.native import native_function
from lanewise.backends.strands.outputs import ObjectOutputs
from lanewise.backends.strands.scheduler import Entry
from lanewise.dialects import core, gpu
from lanewise.frontend.overlays import Overlays
from lanewise.ir import Function, Module, Region
from lanewise.llvm.generators import Generator, generator_for
from lanewise.llvm.machine import Machine
from lanewise.passes import polynomials as poly
from lanewise.passes.closures import close_functions
from lanewise.passes.dead_code import remove_dead_code
from lanewise.passes.divergence import best_axis
from lanewise.passes.interior import Interior, hopeful_strides, mostly_streams, with_interior
from lanewise.passes.masks import add_masks
from lanewise.passes.members import among_present, may_meet_apart
from lanewise.passes.reports import lower_reports
from lanewise.passes.vectorize import Vectorizer, lane_strides
from lanewise.targets import launch_record

_WARP_OPS = (gpu.BALLOT, gpu.SHUFFLE, gpu.SYNC_WARP, *gpu.AMONG)
_WARP_IDS = (gpu.LANE_ID, gpu.WARP_ID)
STRAND_STACK_BYTES = 256 * 1024
_NARROW_BLOCK = 16  # Blocks are often only this wide, and a strand stays within a row.
_COST_OF_A_LOOP, _USUAL_TRIPS, _MOST_COST = 1 << 12, 8, 1 << 40


@cache
def _scheduler(code: Any, **choices: Any) -> Function:
    return native_function(code, **choices)


def _rows_are_whole_warps(request: Request) -> bool:
    """Whether it can be assumed that no warp spans two rows of a block."""
    x, y, z = (poly.unknown(launch_record.BLOCK + axis) for axis in range(3))
    size = request.target.warp_size
    if (warps := request.facts.quotient(x, size)) is None:
        return False
    one_row = poly.gap(poly.ONE, poly.multiply(y, z))
    return request.facts.assume(one_row, poly.add(poly.negated(x), poly.unknown(warps), size))


def _loops_take_the_lanes(request: Request) -> bool:
    return bool(request.options.tiles) or request.options.simd == "loops"


def _vectorized(
    request: Request, entry: Entry, axis: int, vector_bytes: int
) -> tuple[Module, int, int | None] | None:
    """The strand, its lanes, and the axis that they lie along. None if threads must be apart."""
    survey, target = request.survey, request.target
    if request.waits or request.module.helpers or _loops_take_the_lanes(request):
        return None
    knows_warps = not survey.kinds.isdisjoint(_WARP_OPS + _WARP_IDS)
    along = None if knows_warps and not _rows_are_whole_warps(request) else axis
    trimmed = survey.flat and request.exact_axes
    module = placement.without_extent_guards(request.module) if trimmed else request.module
    placed = placement.place_threads(module, entry, along, in_lanes=True)
    streams = mostly_streams(placed.kernel)
    # Several vectors at once spread the cost of a strand, and hide the latency of a loop's trips.
    vectors = 2 if not survey.kinds.isdisjoint(core.LOOPS) else 4 if streams else 1
    most = target.warp_size if survey.flat else _NARROW_BLOCK
    lanes = target.warp_size if knows_warps else min(max(vector_bytes // 4, 1) * vectors, most)
    strides = lane_strides(placed.kernel, lanes)
    if survey.local_bytes * lanes > STRAND_STACK_BYTES or any(
        op.kind in gpu.BARRIERS and strides.is_guarded(op) for op in strides.enclosing
    ):
        return None
    if not survey.kinds.isdisjoint(gpu.AMONG):
        if may_meet_apart(placed, strides):
            return None
        placed = among_present(placed)
        strides = lane_strides(placed.kernel, lanes)
    general = Vectorizer(strides, lanes, vector_bytes)
    if streams:
        interior = Interior(hopeful_strides(placed.kernel, lanes), lanes, vector_bytes)
        return with_interior(placed, general, interior), lanes, along
    return general.module(placed), lanes, along


def _cost(region: Region, tiles: bool) -> int:
    """Roughly the instructions that a thread runs."""
    total = 0
    for op in region.ops:
        inner = max((_cost(each, tiles) for each in op.regions), default=1)
        bounds = [getattr(each, "number", None) for each in op.operands[:3]]
        if tiles and op.kind is core.FOR:
            inner *= _USUAL_TRIPS if None in bounds else len(range(*bounds))  # type: ignore[arg-type]
        elif op.kind in (*core.LOOPS, core.CALL):
            inner += _COST_OF_A_LOOP
        total += inner
    return total


class StrandBackend(Backend):
    """Compiles for `machine`, whose `vectors` are how many such registers it has, and their bytes.

    The object that it makes exports `i64 lanewise_run(i64 record, i64 part, i64 parts)`, which runs
    one share of a launch and gives an outcome. It calls `malloc` and `free`. A subclass may have
    another `emitter`, for instructions that the processor lacks, and other `outputs`.
    """

    emitter = StrandEmitter

    def __init__(
        self,
        name: str,
        version: str,
        machine: Machine,
        vectors: tuple[int, int],
        overlays: Overlays | None = None,
    ) -> None:
        self.name, self.version = name, version
        self.machine, self.vectors = machine, vectors
        self.overlays = Overlays() if overlays is None else overlays

    def outputs(self, write: Callable[[], str], generator: Generator, cached: Cached) -> Outputs:
        """The forms of the kernel whose LLVM text `write` gives."""
        return ObjectOutputs(write, generator, cached)

    def prepare(self, request: Request) -> Program:
        survey, target, module = request.survey, request.target, request.module
        flat = survey.flat and not request.waits
        entry, arguments = placement.new_entry()
        first_axis = best_axis(module.kernel) if flat else 0
        vectorized = _vectorized(request, entry, first_axis, self.vectors[1])
        has_warp_ops = not vectorized and not survey.kinds.isdisjoint(_WARP_OPS)
        final, lanes, axis = vectorized or (
            placement.place_threads(add_masks(module, target.warp_size), entry, first_axis),
            1,
            first_axis,
        )
        polled = (
            polling.add_polls(final, _loops_take_the_lanes(request))
            if self.emitter.polls
            else final
        )
        looks, final = polled is not final, lower_reports(polled, target)
        cooperative = gpu.GRID_BARRIER in survey.kinds
        resumable = request.waits or has_warp_ops or not survey.kinds.isdisjoint(gpu.BARRIERS)
        if resumable:
            final = placement.suspend_at_waits(final, entry)
        final = remove_dead_code(close_functions(final))
        final.kernel.body.arguments += arguments

        def llvm() -> str:
            if flat:
                run = _scheduler(scheduler.run_flat, lanes=lanes, axis=axis)
            else:
                choices = {"in_rows": axis is not None, "resumable": resumable}
                choices |= {"cooperative": cooperative, "looks": looks}
                run = _scheduler(scheduler.run_blocks, lanes=lanes, waits=request.waits, **choices)
            advance = _scheduler(scheduler.advance, warps=has_warp_ops) if resumable else None
            look = _scheduler(signals.look) if looks else None
            emitter = self.emitter(final, request.unaliased, resumable, request.options.lineinfo)
            return emitter.text(run, advance, look, request.shared_bytes)

        tiles = bool(request.options.tiles)
        cost = min(_cost(survey.kernel.body, tiles), _MOST_COST)
        machine = self.machine._replace(vectorize=_loops_take_the_lanes(request), unroll=not tiles)
        outputs = self.outputs(
            llvm, generator_for(machine, request.options, survey.kinds), request.cached
        )
        return Program(final, self.emitter.run_symbol, outputs, cost=cost, cooperative=cooperative)
