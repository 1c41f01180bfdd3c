"""From LLVM text to a WebAssembly module."""

from __future__ import annotations

from typing import Any

from lanewise.backends.wasm import emitter, linking
from lanewise.extend import Cached, Generator, Machine, ObjectOutputs, concurrent_property, machine

# All of these are in WebAssembly 2.0, which browsers have had since 2023, and node since 16.
_FEATURES = "+simd128,+bulk-memory,+nontrapping-fptoint,+sign-ext,+mutable-globals"
MACHINE = Machine("wasm32-unknown-unknown", "mvp", _FEATURES)


def _module(text: str, generator: Generator, cached: Cached, counted: bool = False) -> bytes:
    def build() -> bytes:
        code = generator.object_code(text)
        if "__multi3" in linking.missing_functions(code):
            code = generator.object_code(text + emitter.WIDE_PRODUCT)
        return code

    key = "wasm object", machine.VERSION, generator.chip, text, emitter.WIDE_PRODUCT
    return linking.link(cached(key, build, counted=counted))


class WasmOutputs(ObjectOutputs):
    @concurrent_property
    def binary(self) -> bytes:
        return _module(self.llvm, self.generator, self.cached, counted=True)

    @concurrent_property
    def code(self) -> bytes:
        return linking.with_imported_memory(self.binary)


def native_module(cached: Cached, *codes: Any) -> bytes:
    """A module that imports its memory, and exports each of `codes` under its name.

    They are in the kernel language, and take and give 64-bit integers.
    """
    generator = Generator(MACHINE._replace(level=2, unroll=False), is_isolated=True)
    return linking.with_imported_memory(_module(emitter.native_text(codes), generator, cached))
