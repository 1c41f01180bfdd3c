"""What a target with SIMD registers needs to run several threads as the lanes of one."""

from lanewise.ir import Effect, OpKind

SPLAT = OpKind("splat", "A", "?")
EXTRACT = OpKind("extract", "AI", "?")
INSERT = OpKind("insert", "TAI", "T")
PERMUTE = OpKind("permute", "TI", "T")  # Lane k of the result is lane indices[k] of the operand.
SLICE = OpKind("slice", "A", "?")  # As many lanes as the result has, from `start` on.
MASK_BITS = OpKind("mask_bits", "B", "?")  # Lane k gives bit k of an unsigned integer.

# With a scalar pointer these access consecutive elements, and with a vector one element each.
MASKED_LOAD = OpKind("masked_load", "PB", "?", Effect.READS)
MASKED_STORE = OpKind("masked_store", "PAB", "-", Effect.WRITES)

# A mutable register of type `holds`, which saves threading a value through every enclosing op.
VARIABLE = OpKind("variable", "", "?", Effect.PER_THREAD)
GET = OpKind("get", "P", "?", Effect.READS)
SET = OpKind("set", "PA", "-", Effect.WRITES)

SUSPEND = OpKind("suspend", "", "-", Effect.ORDERS)  # Back to the scheduler, until resumed.
