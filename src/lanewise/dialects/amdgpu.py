"""AMD's own instructions."""

from lanewise.ir import Effect, OpKind

# (*A, *B, *C) gives D, for the MatrixInstruction `instruction`, which all lanes run together.
# `types` names the elements of A and of B. Those under 32 bits are packed in uint32s, the first in
# the low bits. The op's `features` has that of its instruction.
MFMA = OpKind("amdgpu.mfma", "*", "?", Effect.PER_THREAD | Effect.ORDERS, "mfma")
WMMA = OpKind("amdgpu.wmma", "*", "?", Effect.PER_THREAD | Effect.ORDERS, "wmma")

# (base, size, offset, ...): an access at `offset` bytes into the `size` bytes at `base`, in global
# memory. Both are uint32s. Beyond the size, a load gives 0 and nothing is written. `alignment` and
# `roots` are as for `core.LOAD`. A value takes 1, 2, 4, 8 or 16 bytes, and may be a vector.
BUFFER_LOAD = OpKind("amdgpu.buffer_load", "PII", "?", Effect.READS, "buffer_access")
BUFFER_STORE = OpKind("amdgpu.buffer_store", "PIIA", "-", Effect.WRITES, "buffer_access")
BUFFER_BYTES = 2**31 - 1  # The most that a size may be.
OUTSIDE = 2**31  # An offset beyond any size, which does not wrap when the hardware adds to it.
