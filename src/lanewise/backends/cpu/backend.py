"""The CPU back end. It chooses how threads form strands, and compiles them with their scheduler.

Threads run as SIMD lanes unless they must make progress independently: in a spin-wait, at a barrier
that only some of them reach, or in recursion. Then each thread is a strand of its own.
"""

from __future__ import annotations

from functools import cache
from typing import Any

from lanewise.backends.cpu import scheduler, strands
from lanewise.backends.cpu.emitter import RUN, CpuEmitter
from lanewise.backends.cpu.native import native_function
from lanewise.backends.protocols import Cached, Program, Request, Resources
from lanewise.dialects import core, gpu
from lanewise.frontend.overlays import Overlays
from lanewise.ir import Function, Module
from lanewise.language import narrow_floats
from lanewise.language.primitives import Float, Integer
from lanewise.llvm import machine
from lanewise.passes import polynomials as poly
from lanewise.passes.closures import close_functions
from lanewise.passes.dead_code import remove_dead_code
from lanewise.passes.divergence import best_axis
from lanewise.passes.masks import add_masks
from lanewise.passes.reports import lower_reports
from lanewise.passes.vectorize import lane_strides, vectorize
from lanewise.targets import Target, launch_record

OVERLAYS = Overlays()
_FEATURES = machine.host().features.split(",")
_HAS_FLOAT16 = "+f16c" in _FEATURES or machine.host().triple.startswith(("aarch64", "arm64"))
_NATIVE_LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx2" in _FEATURES else 4
_WARP_OPS = (gpu.BALLOT, gpu.SHUFFLE, gpu.SYNC_WARP)
_WARP_IDS = (gpu.LANE_ID, gpu.WARP_ID)
STRAND_STACK_BYTES = 256 * 1024
_COST_OF_A_LOOP = 1 << 12


@OVERLAYS.replace(narrow_floats.widen)
def widen(bits: Integer, name: str) -> Float:
    if name == "float16" and _HAS_FLOAT16:
        return narrow_floats.widen_in_hardware(bits, name)
    return narrow_floats.widen(bits, name)


@OVERLAYS.replace(narrow_floats.narrow)
def narrow(value: Float, name: str) -> Integer:
    if name == "float16" and _HAS_FLOAT16:
        return narrow_floats.narrow_in_hardware(value, name)
    return narrow_floats.narrow(value, name)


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


class CpuBackend:
    overlays = OVERLAYS

    def prepare(self, request: Request) -> Program:
        survey, target, module = request.survey, request.target, request.module
        has_warp_ops = not survey.kinds.isdisjoint(_WARP_OPS)
        knows_warps = has_warp_ops or not survey.kinds.isdisjoint(_WARP_IDS)
        has_loops = not survey.kinds.isdisjoint((*core.LOOPS, core.CALL))
        flat = survey.flat and not request.waits
        # Two vectors at once hide the latency of a loop whose trips depend on each other.
        lanes = _NATIVE_LANES * (1 + has_loops)
        # Blocks are often only 16 threads wide.
        lanes = target.warp_size if knows_warps else lanes if flat else min(lanes, 16)
        entry, arguments = strands.new_entry()
        vectorized: Module | None = None
        axis: int | None = best_axis(module.kernel) if flat else 0
        if not (request.waits or module.helpers or survey.local_bytes * lanes > STRAND_STACK_BYTES):
            along = None if knows_warps and not _rows_are_whole_warps(request) else axis
            placed = strands.place_threads(module, entry, lanes, along)
            strides = lane_strides(placed.kernel, lanes)
            if not any(
                op.kind is gpu.BARRIER and strides.is_guarded(op) for op in strides.enclosing
            ):
                vectorized, axis = vectorize(placed, strides, lanes), along
        if vectorized is None:
            lanes, masked = 1, add_masks(module, target.warp_size)
            final = strands.place_threads(masked, entry, lanes, axis)
        else:
            final, has_warp_ops = vectorized, False
        final = lower_reports(final, target)
        resumable = request.waits or has_warp_ops or gpu.BARRIER in survey.kinds
        if resumable:
            final = strands.suspend_at_waits(final, entry)
        final = remove_dead_code(close_functions(final))
        final.kernel.body.arguments += arguments

        def llvm() -> str:
            if flat:
                run = _scheduler(scheduler.run_flat, lanes=lanes, axis=axis)
            else:
                choices = {"in_rows": axis is not None, "resumable": resumable}
                run = _scheduler(scheduler.run_blocks, lanes=lanes, waits=request.waits, **choices)
            advance = _scheduler(scheduler.advance, warps=has_warp_ops) if resumable else None
            emitter = CpuEmitter(final, request.unaliased, resumable)
            return emitter.text(run, advance, request.shared_bytes)

        cost = len(survey.ops) + _COST_OF_A_LOOP * has_loops
        return Program(final, RUN, llvm, cost=cost)

    def identity(self, target: Target) -> object:
        return machine.VERSION, machine.host()

    def generate(self, llvm: str, target: Target) -> bytes:
        return machine.object_code(llvm, machine.host())

    def assembly(self, llvm: str, code: bytes, target: Target) -> str:
        return machine.assembly(llvm, machine.host())

    def binary(self, code: bytes, target: Target, cached: Cached) -> bytes:
        return code

    def resources(self, code: bytes, target: Target, cached: Cached, known: Resources) -> Resources:
        return known


BACKEND = CpuBackend()
