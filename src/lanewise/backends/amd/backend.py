"""The AMD back end's own passes."""

from __future__ import annotations

from lanewise.backends.amd.emitter import AmdEmitter, launch_words
from lanewise.backends.amd.outputs import AmdOutputs
from lanewise.backends.amd.overlays import OVERLAYS
from lanewise.backends.gpu import passes
from lanewise.backends.protocols import Backend, Program, Request
from lanewise.llvm import isolated
from lanewise.passes.bundling import bundle_exits
from lanewise.version import __version__


class AmdBackend(Backend):
    name, version = "amd", __version__
    overlays = OVERLAYS

    def __init__(self) -> None:
        isolated.start_early()

    def prepare(self, request: Request) -> Program:
        target, options = request.target, request.options
        geometry, final = passes.geometry_of(request), bundle_exits(passes.final_module(request))
        words = launch_words(final, geometry, options)
        final.kernel.body.arguments += words.values()
        emitter = AmdEmitter(target, request.unaliased, geometry, options, words)
        unrolled = passes.is_unrolled(request, final)
        outputs = AmdOutputs(lambda: emitter.module(final), request, unrolled)
        return passes.program(request, final, geometry, outputs)


BACKEND = AmdBackend()
