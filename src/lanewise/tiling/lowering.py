"""From a traced tile kernel to thread code."""

from __future__ import annotations

from lanewise.diagnostics import CompileError
from lanewise.dialects import core, gpu, nvgpu, tile
from lanewise.frontend import entry
from lanewise.frontend.tracer import Tracer
from lanewise.ir import Constant, Module, Parameter, types
from lanewise.passes.dead_code import remove_dead_code
from lanewise.passes.facts import Facts
from lanewise.targets import launch_record
from lanewise.tiling import roles
from lanewise.tiling.blocked_product import Vectors
from lanewise.tiling.budget import BARRIER_BYTES
from lanewise.tiling.flow import Flow
from lanewise.tiling.hazards import Hazards
from lanewise.tiling.memory import MemoryRewriter
from lanewise.tiling.plan import Plan
from lanewise.tiling.rewriting import BlockRewriter
from lanewise.tiling.schedule import Schedule
from lanewise.tiling.shortening import shorten_products
from lanewise.tiling.team import Team
from lanewise.tiling.units import has_producers


def most_words(module: Module) -> int:
    """How many more words of the launch record lowering may take, for its tensor maps."""
    return nvgpu.TENSOR_MAP_WORDS * sum(op.kind in (tile.LOAD, tile.STORE) for op in module.walk())


def lower_tiles(
    tracer: Tracer, module: Module, facts: Facts, vectors: tuple[int, int]
) -> tuple[Module, Schedule]:
    """It sets the block and the cluster in the tracer's options. `vectors` are a processor's."""
    for op in (op for helper in module.helpers for op in helper.body.walk() if op.kind in tile.ALL):
        raise CompileError(
            "A function that calls itself cannot use tiles.", "Use a loop.", op.location
        )
    hazards, reserved, overrides = Hazards(module.kernel, facts), 0, tracer.options.tiles
    assert overrides is not None
    options = tracer.options
    with entry.active(tracer):
        flow = Flow(module.kernel, hazards.is_stable)
        room = tracer.target.shared_bytes - BARRIER_BYTES * has_producers(tracer.target)
        while True:
            if tracer.target.register_bytes:
                shorter = shorten_products(module, flow, hazards.is_stable, room - reserved)
                if shorter is not module:
                    tracer.options = options
                    return lower_tiles(tracer, remove_dead_code(shorter), facts, vectors)
            tracer.start_over()
            schedule = Schedule(overrides, options.cluster, options.max_registers)
            if tracer.target.register_bytes:
                _in_registers(
                    tracer, module, Plan(flow, hazards, tracer.target, facts, schedule, reserved)
                )
            else:
                _in_memory(tracer, module, flow, hazards, schedule, Vectors(*vectors))
            tracer.build.emit(core.EXIT)
            lowered = remove_dead_code(entry.emitted(tracer, module.kernel.name))
            # What exchanges take is known only now. It comes out of the stages, if there are any.
            sizes = (op.attributes["bytes"] or 0 for op in lowered.walk() if op.kind is gpu.SHARED)
            needed = sum(size + -size % 128 for size in sizes)
            if needed <= tracer.target.shared_bytes or reserved or not tracer.target.register_bytes:
                return lowered, schedule
            reserved = needed - schedule.planned_bytes


def _set_block(tracer: Tracer, schedule: Schedule, dependent: bool = False) -> None:
    block, cluster = (schedule.block, 1, 1), schedule.own_cluster or (schedule.cluster, 1, 1)
    tracer.options = tracer.options._replace(block=block, cluster=cluster, dependent=dependent)


def _fix_block_size(out: BlockRewriter, module: Module, schedule: Schedule) -> None:
    """The kernel's own code sees only the threads that run it."""
    for value in module.kernel.body.arguments:
        if isinstance(value, Parameter) and 0 <= (axis := value.word - launch_record.BLOCK) < 3:
            out.values[value] = Constant(types.I64, 1 if axis else schedule.threads)


def _in_registers(tracer: Tracer, module: Module, plan: Plan) -> None:
    early = (
        tracer.target.has(nvgpu.WAIT_FOR_PREVIOUS_GRID.feature) and not plan.flow.has_thread_code
    )
    _set_block(tracer, plan.schedule, early)
    roles.emit(plan, module, lambda out: _fix_block_size(out, module, plan.schedule))


def _in_memory(
    tracer: Tracer,
    module: Module,
    flow: Flow,
    hazards: Hazards,
    schedule: Schedule,
    vectors: Vectors,
) -> None:
    if flow.has_thread_code:
        warps = schedule.choose(
            "warps", 4, "they run the thread code, and one thread does the rest"
        )
        schedule.threads = tracer.target.warp_size * warps
    else:
        schedule.note("threads", 1, "it works through the block's tiles with vector instructions")
    _set_block(tracer, schedule)
    out = MemoryRewriter(flow, hazards, Team(schedule), vectors)
    _fix_block_size(out, module, schedule)
    out.run(module)
