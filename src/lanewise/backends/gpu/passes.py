"""The passes that every GPU's back end runs, and what they settle about a launch."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from lanewise.backends.protocols import Outputs, Program, Request
from lanewise.dialects import gpu
from lanewise.ir import Module
from lanewise.llvm.emitter import symbol
from lanewise.passes import merging
from lanewise.passes.closures import close_functions
from lanewise.passes.dead_code import remove_dead_code
from lanewise.passes.divergence import best_axis
from lanewise.passes.facts import Everything
from lanewise.passes.grid_barriers import lower_grid_barriers
from lanewise.passes.lockstep import lanes_must_part, take_turns
from lanewise.passes.masks import add_masks
from lanewise.passes.members import among_present
from lanewise.passes.perseverance import watch_for_faults
from lanewise.passes.reports import lower_reports
from lanewise.passes.strided_loops import unroll_strided_loops

_FRAME_ALLOWANCE = 2048  # The stack is checked on entry to a function, after its frame is made.


class Geometry(NamedTuple):
    """How the global ids of an exact launch lie on the hardware's grid. See `Program`."""

    first_axis: int = 0
    folds_rows: bool = False

    def hardware_axis(self, axis: int) -> int:
        return {0: self.first_axis, self.first_axis: 0}.get(axis, axis)


def geometry_of(request: Request) -> Geometry:
    if request.exact_axes < 2 or not request.survey.flat:
        return Geometry()
    axis = best_axis(request.module.kernel)
    return Geometry(axis if axis < request.exact_axes else 0, request.exact_axes == 2)


def with_threads_merged(
    request: Request, prepare: Callable[[Request, Geometry], Program]
) -> Program:
    """What `prepare` makes of the kernel, after merging its threads if that is legal and pays."""
    options, module, geometry = request.options, request.module, geometry_of(request)
    plain = prepare(request, geometry)
    is_special = options.tiles or options.cluster or options.dependent or request.embedded
    has_few_registers = options.max_registers or options.launch_bounds[1:]
    if is_special or options.merge == 1 or (has_few_registers and not options.merge):
        return plain
    if isinstance(request.facts.doubts, Everything) or not merging.may_merge(module):
        return plain
    axes = list(map(geometry.hardware_axis, range(3)))
    merger = merging.Merger(
        module, request.facts, axes, request.exact_axes, request.target.warp_size, options.merge
    )
    if (chosen := merger.choose()) is None:
        return plain
    # The lanes' registers must not shrink the largest block that the kernel can be launched with.
    bounds = options.launch_bounds or (request.target.block_threads,)
    request = request._replace(options=options._replace(launch_bounds=bounds))
    program = prepare(request._replace(module=merger.apply(chosen)), geometry)
    return program._replace(merging=chosen, unmerged=None if options.merge else plain)


def final_module(request: Request) -> Module:
    target = request.target
    module = among_present(request.module) if target.in_lockstep else request.module
    module = add_masks(watch_for_faults(module), target.warp_size)
    takes_turns = target.in_lockstep and lanes_must_part(module)
    module = close_functions(module if request.embedded else lower_reports(module, target))
    module = take_turns(module, target.warp_size) if takes_turns else module
    if gpu.GRID_BARRIER in request.survey.kinds:
        module = lower_grid_barriers(module, target, request.embedded)
    module = remove_dead_code(module)
    return module if request.options.tiles else unroll_strided_loops(module)


def stack_bytes(request: Request, module: Module) -> int:
    """The stack that a thread needs beyond what the code generator can work out."""
    frames = _FRAME_ALLOWANCE + 2 * request.survey.local_bytes
    return request.target.stack_bytes + frames if module.helpers else 0


def is_unrolled(request: Request, module: Module) -> bool:
    """Whether few of LLVM's passes will do. Only all of them keep a local array in registers."""
    return bool(request.options.tiles) and not request.survey.local_bytes and not module.helpers


def program(request: Request, module: Module, geometry: Geometry, outputs: Outputs) -> Program:
    options = request.options
    return Program(
        module,
        symbol(module.kernel.name),
        outputs,
        *geometry,
        stack_bytes=stack_bytes(request, module),
        block=options.block,
        cluster=options.cluster or (1, 1, 1),
        dependent=options.dependent,
        cooperative=gpu.GRID_BARRIER in request.survey.kinds
        or any(call.attributes["extern"].cooperative for call in request.survey.linked_calls),
    )
