"""The target "wasm", and the place where wasmtime runs its code."""

from lanewise.extend import Place, Plugin, Target

WASM = Target(name="wasm", vendor="wasm", generation="WebAssembly with 128-bit SIMD")

PLUGIN = Plugin(
    targets=[WASM],
    backend="lanewise.backends.wasm.backend:BACKEND",
    places=[Place("wasm", WASM, "lanewise.backends.wasm.device:WasmDevice")],
)
