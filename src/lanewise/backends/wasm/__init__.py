"""WebAssembly with 128-bit SIMD. It uses only `lanewise.extend`, as any other package would."""
