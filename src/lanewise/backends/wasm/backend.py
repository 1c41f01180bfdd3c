"""The WebAssembly back end: strands of 128-bit vectors, in a module that imports nothing."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.backends.wasm.emitter import WasmEmitter
from lanewise.backends.wasm.outputs import MACHINE, WasmOutputs
from lanewise.backends.wasm.overlays import OVERLAYS
from lanewise.extend import Cached, Generator, Outputs, StrandBackend, __version__, exports

# Of x86's 16 registers, an engine keeps some, and V8 fills others with all of a trip's loads.
_VECTORS = 12, 16


class WasmBackend(StrandBackend):
    emitter = WasmEmitter

    def outputs(self, write: Callable[[], str], generator: Generator, cached: Cached) -> Outputs:
        # LLVM's code generator for WebAssembly ends its process on a vector that it cannot select.
        return WasmOutputs(write, generator._replace(is_isolated=True), cached)

    def export(self, package: exports.Package) -> exports.Files:
        from lanewise.backends.wasm.export import files

        return files(package)


BACKEND = WasmBackend("wasm", __version__, MACHINE, _VECTORS, OVERLAYS)
