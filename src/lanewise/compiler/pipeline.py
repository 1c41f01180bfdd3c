"""A compile job, and the stages that turn it into code.

The front end and the passes always run, since they take little time and are what reads the user's
program. Everything from LLVM on is made on first use, and cached under its input.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise.backends import backend_for
from lanewise.backends.protocols import Backend, Cached, Outputs, Request, Resources
from lanewise.compiler import collector, requirements
from lanewise.compiler.cache import cached, uncached
from lanewise.compiler.hooking import Hooking
from lanewise.diagnostics import CompileError, PromotionWarning
from lanewise.dialects import gpu
from lanewise.frontend import entry, limits
from lanewise.frontend.captures import Kept
from lanewise.frontend.options import Options
from lanewise.frontend.reads import ArraySignature
from lanewise.frontend.tracer import Tracer
from lanewise.ir import Module
from lanewise.ir.printer import show
from lanewise.language.definition import LANGUAGE
from lanewise.passes import forbidden, shared_memory, survey
from lanewise.passes.dead_code import remove_dead_code
from lanewise.passes.facts import Clause, Everything, Facts
from lanewise.passes.global_ids import recognise_global_ids
from lanewise.passes.lowering import lower
from lanewise.passes.perseverance import persevere
from lanewise.passes.ranges import Ranges
from lanewise.targets import Target
from lanewise.targets.launch_record import CAPACITY

if TYPE_CHECKING:
    from lanewise.tiling.placements import Layout
    from lanewise.tiling.schedule import Schedule

_TILE_MEMORY = 1 << 28  # What a block can have where its tiles are in ordinary memory.
_MOST_PARAMETERS = 500  # They take 8 bytes each, and a GPU allows 4 KiB.


class Job(NamedTuple):
    """All that decides the code of a kernel, besides what its function reads."""

    function: Any  # A plain function.
    arguments: Sequence[Any]
    signature_of: Callable[[Any], ArraySignature | None]
    target: Target
    options: Options = Options()
    keywords: tuple[str, ...] = ()  # The names of the last arguments.
    exact_axes: int = 0  # How many axes `.over` was given.
    changing: frozenset[Hashable] = frozenset()  # The reads to pass at run time, by path.
    doubts: frozenset[Clause] = frozenset()
    # Targets to try in turn if `target`, which is what the kernel sees, lacks what it needs.
    fallbacks: Sequence[Target] = ()
    embedded: bool = False  # Whether others' kernels will run the code, with no launcher of ours.
    kept: Kept | None = None  # What earlier jobs have frozen. This one adds to it.
    conform: entry.Conform | None = None
    extent: Sequence[int] = (1, 1, 1)  # How many global ids the launch at hand has.


def _cache_for(job: Job, backend: Backend) -> Cached:
    """One whose entries no job with other options, and no other back end, ever sees."""
    if not job.options.cache:
        return uncached
    own = backend.name, backend.version, job.options.signature()

    def apart(key: Sequence[object], build: Callable[[], bytes], *, counted: bool = False) -> bytes:
        return cached((*own, *key), build, counted=counted)

    return apart


class Compiled:
    """A kernel compiled for one target and one sort of arguments. It keeps no argument alive."""

    @collector.paused()
    @limits.deep_stack()
    def __init__(self, job: Job) -> None:
        backend, self.options = backend_for(job.target), job.options
        tracer = Tracer(
            LANGUAGE, job.target, job.options, backend.overlays, job.signature_of, job.changing
        )
        tracer.recorder.kept.update(job.kept or {})
        self.trace = trace = entry.trace(
            tracer, job.function, job.arguments, job.keywords, job.exact_axes, job.conform
        )
        self.schedule: Schedule | None = None  # What was chosen for a tile kernel.
        self.stages: dict[str, Module] = {}
        self._hooks = Hooking(job.options.hooks, job.target)
        try:
            module = self._stage("clean", partial(self._clean, job), trace.module)
            self.stages["traced"] = module
            module = self._stage("tiles", partial(self._tiles, job, tracer, backend), module)
            module, job = self._hooks.at("op", module), job._replace(options=tracer.options)
            cache = _cache_for(job, backend)
            module = self._stage("memory", partial(self._settle, job, cache), module)
            module = self._stage("lower", partial(self._lower, job), module)
            self.program = backend.prepare(self._request(job, cache, module))
            self._hooks.in_place("after backend", self.program.module)
        except RecursionError:
            raise limits.too_deep(trace.location) from None
        except CompileError as error:
            error.locate(trace.location if job.options.hooks else None)
            raise
        self.stages["final"] = self.program.module
        if len(self.program.parameters) > _MOST_PARAMETERS:
            raise CompileError(
                f"The kernel takes {len(self.program.parameters)} run-time values, counting the "
                f"sizes and strides of its arrays. The limit is {_MOST_PARAMETERS}.",
                "Gather many numbers, or many small arrays, into one array.",
                trace.location,
            )
        if job.kept is not None:
            job.kept.update(tracer.recorder.kept)

    def _stage(self, name: str, run: Callable[[Module], Module], module: Module) -> Module:
        return self._hooks.at(f"after {name}", run(self._hooks.at(f"before {name}", module)))

    def _clean(self, job: Job, module: Module) -> Module:
        forbid = job.options.forbid
        if forbid:
            forbidden.refuse_ops(module, forbid)
        module = remove_dead_code(module if job.options.tiles else recognise_global_ids(module))
        if "float64" in forbid:
            forbidden.refuse_float64(module)
        return module

    def _tiles(self, job: Job, tracer: Tracer, backend: Backend, module: Module) -> Module:
        words, doubts = self.trace.words, Everything() if job.embedded else job.doubts
        if not job.options.tiles:
            self.facts = Facts(words, doubts, job.extent)
            return module
        from lanewise.tiling import lowering

        self.facts = Facts(min(words + lowering.most_words(module), CAPACITY // 2), doubts)
        module, self.schedule = lowering.lower_tiles(tracer, module, self.facts, backend.vectors)
        self.stages["threads"] = module
        return module

    def _settle(self, job: Job, cache: Cached, module: Module) -> Module:
        """Choose the target, check that it can do all this, and lay out its shared memory."""
        self.survey = self._hooks.survey = found = survey.Survey(module)
        self._waits, facts = found.mark_waiting_loops(), self.facts
        implied = requirements.features_of_options(job.options, self.trace.location)
        target, self.features, self._linkage = requirements.settle(
            found, implied | self.trace.required, [job.target, *job.fallbacks], cache
        )
        self.target = self._hooks.target = target
        survey.check_limits(module, found, target)
        requirements.of_options(job.options, module.kernel.name, found, target, facts)
        linked_bytes = requirements.of_externs(found, self._linkage, target, facts)
        in_memory = job.options.tiles and not target.register_bytes
        limit = _TILE_MEMORY if in_memory else target.shared_bytes
        self.shared = shared_memory.allocate(module, found.ops, target, linked_bytes, limit)
        return module

    def _lower(self, job: Job, module: Module) -> Module:
        analyse = partial(Ranges, target=self.target, facts=self.facts, exact=job.exact_axes > 0)
        awaited = bool(self.schedule) or self.survey.is_awaited
        module = lower(*(persevere(module, analyse) if awaited else (module, analyse(module))))
        if job.options.warp_order and gpu.SHARED in self.survey.kinds:
            from lanewise.passes.warp_order import order_within_warps

            order_within_warps(module, self.survey)
        return module

    def _request(self, job: Job, cache: Cached, module: Module) -> Request:
        module = self._hooks.at("before backend", module)
        return Request(
            module,
            self.target,
            self.survey,
            self.facts,
            self.survey.unaliased(self.facts),
            job.exact_axes,
            self.shared.static_bytes,
            self._waits,
            self._linkage,
            cache,
            job.embedded,
            job.options._replace(dependent=requirements.starts_early(job.options, self.target)),
        )

    def warn(self, already: set[Hashable]) -> None:
        """Give the warnings of this compilation, except those in `already`."""
        for message, location in self.trace.warnings:
            place = location.source.file, location.line
            if (message, place) not in already:
                warnings.warn_explicit(message, PromotionWarning, *place)
                already.add((message, place))

    @property
    def ir(self) -> str:
        """Our IR, as the front end made it."""
        with limits.deep_stack():
            return show(self.stages["traced"])

    @contextmanager
    def _outputs(self) -> Iterator[Outputs]:
        try:
            with limits.deep_stack():
                yield self.program.outputs
        except CompileError as error:
            # What the compiler cannot see into is the likeliest cause of a tool's failure.
            error.locate(next((op.location for op in self.survey.opaque), self.trace.location))
            raise

    def generate(self) -> None:
        """Run LLVM now, and not on first use."""
        with self._outputs() as outputs:
            outputs.generate()

    @property
    def llvm(self) -> str:
        """The text that LLVM is given."""
        with self._outputs() as outputs:
            return outputs.llvm

    @property
    def code(self) -> bytes:
        """What a device loads."""
        with self._outputs() as outputs:
            return outputs.code

    @property
    def asm(self) -> str:
        """The target's assembly language, which for NVIDIA is PTX."""
        with self._outputs() as outputs:
            return outputs.asm

    @property
    def binary(self) -> bytes:
        """A cubin, an AMD code object, or an object file."""
        with self._outputs() as outputs:
            return outputs.binary

    @property
    def disassembly(self) -> str:
        """The machine code of `binary` as text, which for NVIDIA is SASS."""
        with self._outputs() as outputs:
            return outputs.disassembly

    @property
    def resources(self) -> Resources:
        """The registers, spills, and shared and local memory that the kernel takes."""
        with self._outputs() as outputs:
            return outputs.resources(Resources(self.shared.static_bytes, self.survey.local_bytes))

    @property
    def layouts(self) -> list[Layout]:
        """How threads hold each tile that is in registers. On a processor, none is."""
        return self.schedule.layouts if self.schedule else []

    def _repr_html_(self) -> str:
        from lanewise.display import cards

        return cards.compiled(self.trace.module.kernel.name, self)

    def __repr__(self) -> str:
        return f"<{self.trace.module.kernel.name} compiled for {self.target}>"
