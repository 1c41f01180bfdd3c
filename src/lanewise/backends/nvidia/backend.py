"""The NVIDIA back end's own passes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from lanewise.backends.gpu import passes
from lanewise.backends.nvidia import tensor_maps
from lanewise.backends.nvidia.emitter import NvidiaEmitter
from lanewise.backends.nvidia.outputs import NvidiaOutputs
from lanewise.backends.nvidia.overlays import OVERLAYS
from lanewise.backends.nvidia.unlocking import with_prompt_stores
from lanewise.backends.protocols import Backend, Cached, Linkage, Program, Request
from lanewise.ir import Op
from lanewise.passes.survey import is_mostly_polynomials
from lanewise.targets import Target, nvidia, target
from lanewise.version import __version__

if TYPE_CHECKING:
    from lanewise.backends.exports import Files, Package


class NvidiaBackend(Backend):
    name, version = "nvidia", __version__
    overlays = OVERLAYS
    exports_aligned = True

    def link(self, calls: Sequence[Op], target: Target, cached: Cached) -> Linkage:
        from lanewise.backends.nvidia.linking import Linked

        return Linked(calls, target, cached)

    def prepare(self, request: Request) -> Program:
        return passes.with_threads_merged(request, self._program)

    def _program(self, request: Request, geometry: passes.Geometry) -> Program:
        target, linked, options = request.target, request.linkage, request.options
        final = passes.final_module(request._replace(module=with_prompt_stores(request.module)))
        # A load from an array that is taken for constant could move above the wait for its writer.
        unaliased = {} if options.dependent else request.unaliased
        emitter = NvidiaEmitter(target, unaliased, geometry, options, linked)
        # LLVM can do little with strict floats, and takes as long as ptxas to find that out.
        brief = passes.is_unrolled(request, final) or is_mostly_polynomials(final)
        outputs = NvidiaOutputs(lambda: emitter.module(final), request, brief)
        program = passes.program(request, final, geometry, outputs)
        maps = tensor_maps.among(program.parameters)
        checks = [(each.spec.root, partial(tensor_maps.check, each)) for each in maps]
        return program._replace(described=checks)

    def export(self, package: Package) -> Files:
        return self.export_together([package], None)

    def export_together(self, packages: Sequence[Package], fallback: Package | None) -> Files:
        from lanewise.backends.nvidia.export import files

        return files(packages, fallback)

    def fallback_for(self, targets: Sequence[Target]) -> Target | None:
        """The portable target of the oldest chip, whose PTX runs on all later ones."""
        oldest = min(nvidia.Architecture.parse(each.name).number for each in targets)
        portable = target(nvidia.targets_of_chip(oldest)[0])
        return None if portable in targets else portable


BACKEND = NvidiaBackend()
