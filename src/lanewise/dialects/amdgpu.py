"""AMD's own instructions."""

from collections.abc import Sequence
from typing import TypeVar

from lanewise.ir import Effect, OpKind

Item = TypeVar("Item")

# (*A, *B, *C) gives D, for the MatrixInstruction `instruction`, which all lanes run together.
# `types` names the elements of A and of B. Those under 32 bits are packed in uint32s, the first in
# the low bits. The op's `features` has that of its instruction.
_WHOLE_WAVE = Effect.PER_THREAD | Effect.ORDERS | Effect.AWAITED
MFMA = OpKind("amdgpu.mfma", "*", "?", _WHOLE_WAVE, "mfma")
WMMA = OpKind("amdgpu.wmma", "*", "?", _WHOLE_WAVE, "wmma")

# (base, size, offset, ...): an access at `offset` bytes into the `size` bytes at `base`, in global
# memory. Both are uint32s. Beyond the size, a load gives 0 and nothing is written. `alignment` and
# `roots` are as for `core.LOAD`. A value takes 1, 2, 4, 8 or 16 bytes, and may be a vector.
# No access may lie partly beyond the size. Lanes that differ in base or size take turns, and
# `uniform=True` promises that those of a wave never do.
BUFFER_LOAD = OpKind(
    "amdgpu.buffer_load", "PII", "?", Effect.READS | Effect.ACCESS, "buffer_access"
)
BUFFER_STORE = OpKind(
    "amdgpu.buffer_store", "PIIA", "-", Effect.WRITES | Effect.ACCESS, "buffer_access"
)
# As `core.ATOMIC` and `core.COMPARE_EXCHANGE`, on 4 or 8 bytes. Beyond the size they change nothing
# and give 0. Floats are only added, and float64 needs the feature buffer_add_float64.
_ATOMIC = Effect.READS | Effect.WRITES | Effect.ORDERS | Effect.PER_THREAD | Effect.ACCESS
BUFFER_ATOMIC = OpKind("amdgpu.buffer_atomic", "PIIT", "T", _ATOMIC, "buffer_access")
BUFFER_COMPARE_EXCHANGE = OpKind("amdgpu.buffer_atomic_cas", "PIITT", "T", _ATOMIC, "buffer_access")
# 1 if a launch fact says that each array in `roots` takes at most BUFFER_BYTES, and otherwise 0. It
# may only be compared with a constant, which the range analysis folds.
KNOWN_TO_FIT = OpKind("amdgpu.known_to_fit", "", "?")
BUFFER_BYTES = 2**31 - 1  # The most that a size may be.
OUTSIDE = 2**31  # An offset beyond any size, which does not wrap when the hardware adds to it.

# Moves of 32 bits among the lanes of EXEC. They ignore the mask that the mask pass appends.
_MOVE = Effect.CONVERGENT | Effect.PER_THREAD
# (old, value), with the instruction's own fields: `control`, `row_mask`, `bank_mask` and
# `bound_control`. Some controls need further `features`.
DPP = OpKind("amdgpu.dpp", "TT*", "T", _MOVE, "amdgpu")
SWIZZLE = OpKind("amdgpu.swizzle", "T*", "T", _MOVE, "amdgpu")  # `masks` are and, or and xor.
READ_FIRST_LANE = OpKind("amdgpu.read_first_lane", "T*", "T", _MOVE, "amdgpu")

# Byte k of the result is byte `picks[k]` of two uint32s, in which the second has bytes 4 to 7.
PERMUTE_BYTES = OpKind("amdgpu.permute_bytes", "TT", "T", feature="amdgpu")

# It changes only the order or the time in which instructions run. `hint` is sched_barrier,
# sched_group_barrier, iglp_opt or s_setprio, and `fields` are its numbers.
HINT = OpKind("amdgpu.hint", "", "-", Effect.WRITES | Effect.PER_THREAD, "amdgpu")

# The transcendental unit, within 1 ulp: `function` is exp2, log2, rcp, rsq or sqrt, of a float32.
# Subnormal operands and results count as zero. Or it is sin or cos of a number of whole turns,
# which keep subnormals and have only a small absolute error.
APPROXIMATE = OpKind("amdgpu.approximate", "T", "T", feature="amdgpu")
# Between float32 and the uint8 bits of `format`. A chip converts only its own kind of float8, so
# the op's `features` must have `float8_feature(format)`. Narrowing rounds to even and does not
# saturate: what is too large becomes infinity if the format has one, and otherwise NaN.
NARROW_FLOAT8 = OpKind("amdgpu.narrow_float8", "A", "?", feature="amdgpu")
WIDEN_FLOAT8 = OpKind("amdgpu.widen_float8", "I", "?", feature="amdgpu")


def float8_feature(format_: str) -> str:
    return "convert_fp8_fnuz" if format_.endswith("fnuz") else "convert_fp8"


def matrix_operands(operands: Sequence[Item], sums: int) -> list[Sequence[Item]]:
    """Those of A, B and C, for an MFMA or a WMMA with `sums` results."""
    each = (len(operands) - sums) // 2
    return [operands[:each], operands[each:-sums], operands[-sums:]]
