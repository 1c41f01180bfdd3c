"""The WebAssembly back end: strands of 128-bit vectors, in a module that imports nothing."""

from __future__ import annotations

from collections.abc import Callable

from lanewise.backends.wasm.emitter import WasmEmitter
from lanewise.backends.wasm.outputs import MACHINE, WasmOutputs
from lanewise.backends.wasm.overlays import OVERLAYS
from lanewise.extend import Cached, Generator, Outputs, StrandBackend, __version__

_VECTORS = 16, 16  # Engines map them to the host's registers, of which x86 has the fewest.


class WasmBackend(StrandBackend):
    emitter = WasmEmitter

    def outputs(self, write: Callable[[], str], generator: Generator, cached: Cached) -> Outputs:
        # LLVM's code generator for WebAssembly ends its process on a vector that it cannot select.
        return WasmOutputs(write, generator._replace(is_isolated=True), cached)


BACKEND = WasmBackend("wasm", __version__, MACHINE, _VECTORS, OVERLAYS)
