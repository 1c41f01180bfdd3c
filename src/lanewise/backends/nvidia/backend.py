"""The NVIDIA back end's own passes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from lanewise.backends.gpu import passes
from lanewise.backends.nvidia import tensor_maps
from lanewise.backends.nvidia.emitter import NvidiaEmitter
from lanewise.backends.nvidia.outputs import NvidiaOutputs
from lanewise.backends.nvidia.overlays import OVERLAYS
from lanewise.backends.protocols import Backend, Cached, Linkage, Program, Request
from lanewise.ir import Op
from lanewise.targets import Target
from lanewise.version import __version__


class NvidiaBackend(Backend):
    name, version = "nvidia", __version__
    overlays = OVERLAYS

    def link(self, calls: Sequence[Op], target: Target, cached: Cached) -> Linkage:
        from lanewise.backends.nvidia.linking import Linked

        return Linked(calls, target, cached)

    def prepare(self, request: Request) -> Program:
        target, linked, options = request.target, request.linkage, request.options
        geometry, final = passes.geometry_of(request), passes.final_module(request)
        # A load from an array that is taken for constant could move above the wait for its writer.
        unaliased = {} if options.dependent else request.unaliased
        emitter = NvidiaEmitter(target, unaliased, geometry, options, linked)
        brief = passes.is_unrolled(request, final)
        outputs = NvidiaOutputs(lambda: emitter.module(final), request, brief)
        program = passes.program(request, final, geometry, outputs)
        maps = tensor_maps.among(program.parameters)
        checks = [(each.spec.root, partial(tensor_maps.check, each)) for each in maps]
        return program._replace(described=checks)


BACKEND = NvidiaBackend()
