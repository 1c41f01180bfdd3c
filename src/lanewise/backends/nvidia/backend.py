"""The NVIDIA back end's own passes."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.backends.nvidia.emitter import NvidiaEmitter
from lanewise.backends.nvidia.grid_barriers import lower_grid_barriers
from lanewise.backends.nvidia.outputs import NvidiaOutputs
from lanewise.backends.nvidia.overlays import OVERLAYS
from lanewise.backends.protocols import Cached, Linkage, Program, Request
from lanewise.dialects import gpu, nvgpu
from lanewise.ir import Op
from lanewise.llvm.emitter import symbol
from lanewise.passes.closures import close_functions
from lanewise.passes.dead_code import remove_dead_code
from lanewise.passes.divergence import best_axis
from lanewise.passes.masks import add_masks
from lanewise.passes.perseverance import watch_for_faults
from lanewise.passes.reports import lower_reports
from lanewise.targets import Target

_FRAME_ALLOWANCE = 2048  # The stack is checked on entry to a function, after its frame is made.


class NvidiaBackend:
    overlays = OVERLAYS
    vectors = 0, 0

    def link(self, calls: Sequence[Op], target: Target, cached: Cached) -> Linkage:
        from lanewise.backends.nvidia.linking import Linked

        return Linked(calls, target, cached)

    def prepare(self, request: Request) -> Program:
        target, module, linked = request.target, request.module, request.linkage
        regroups = request.exact_axes > 1 and request.survey.flat
        first_axis = best_axis(module.kernel) if regroups else 0
        first_axis *= first_axis < request.exact_axes
        folds_rows = regroups and request.exact_axes == 2
        final = add_masks(watch_for_faults(module), target.warp_size)
        final = final if request.embedded else lower_reports(final, target)
        cooperative = gpu.GRID_BARRIER in request.survey.kinds
        final = lower_grid_barriers(final, request.embedded) if cooperative else final
        final = remove_dead_code(close_functions(final))
        options = request.options
        # A load from an array that is taken for constant could move above the wait for its writer.
        unaliased = {} if options.dependent else request.unaliased
        emitter = NvidiaEmitter(unaliased, linked, first_axis, folds_rows, options)
        has_asm = not request.survey.kinds.isdisjoint((nvgpu.ASM, nvgpu.PURE_ASM))
        # Only all of LLVM's passes can keep a local array in registers.
        brief = bool(options.tiles) and not request.survey.local_bytes and not final.helpers
        outputs = NvidiaOutputs(
            lambda: emitter.module(final), target, linked, request.cached, has_asm, brief
        )
        stack = target.stack_bytes + _FRAME_ALLOWANCE + 2 * request.survey.local_bytes
        name = symbol(final.kernel.name)
        return Program(
            final,
            name,
            outputs,
            first_axis,
            folds_rows,
            stack_bytes=stack if final.helpers else 0,
            block=options.block,
            cluster=options.cluster or (1, 1, 1),
            dependent=options.dependent,
            cooperative=cooperative,
        )


BACKEND = NvidiaBackend()
