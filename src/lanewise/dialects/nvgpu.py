"""NVIDIA's own instructions."""

from lanewise.ir import Effect, OpKind

# The special function unit: `function` is ex2, lg2, sin, cos, tanh, rcp or rsqrt, of a float32.
# With `flush=True`, subnormal operands and results count as zero, which saves scaling them.
APPROXIMATE = OpKind("nvgpu.approximate", "T", "T")
MATCH = OpKind("nvgpu.match", "I*", "?", Effect.CONVERGENT | Effect.PER_THREAD)
# `operation` is add, minimum or maximum, over the 32-bit integers of the lanes that take part.
REDUCE = OpKind("nvgpu.reduce", "T*", "T", Effect.CONVERGENT, feature="redux_int")
# Between float32 and the bits of `format`, where `core.NARROW_FLOAT` has no LLVM type to use.
# Narrowing saturates at the largest finite value.
NARROW_FLOAT8 = OpKind("nvgpu.narrow_float8", "A", "?", feature="cvt_fp8")
WIDEN_FLOAT8 = OpKind("nvgpu.widen_float8", "I", "?", feature="cvt_fp8")
CLUSTER_ID = OpKind("nvgpu.cluster_id", "", "?", feature="clusterid")  # It takes an `axis`.

# PTX that a user wrote: `text` refers to the results and then the operands as %0, %1 and so on.
ASM = OpKind(
    "nvgpu.asm",
    "*",
    "?",
    Effect.READS | Effect.WRITES | Effect.ORDERS | Effect.PER_THREAD,
    "baseline",
)
PURE_ASM = OpKind("nvgpu.asm", "*", "?", Effect.PER_THREAD, "baseline")
