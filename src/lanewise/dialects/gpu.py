"""The thread model: ids, shared memory, barriers and warp operations.

A warp operation acts among the lanes that reach it together, in the structured sense: lanes part at
a branch or a loop exit and meet again at the end of that statement. A target that cannot tell by
itself which lanes those are has the mask pass append them as a last operand.
"""

from lanewise.ir import Effect, Op, OpKind

THREAD_ID = OpKind("thread_id", "", "?", Effect.PER_THREAD)  # These three take an `axis`.
BLOCK_ID = OpKind("block_id", "", "?")
GLOBAL_ID = OpKind("global_id", "", "?", Effect.PER_THREAD)
LANE_ID = OpKind("lane_id", "", "?", Effect.PER_THREAD)
WARP_ID = OpKind("warp_id", "", "?")
IDS = (THREAD_ID, BLOCK_ID, GLOBAL_ID, LANE_ID, WARP_ID)

# An array of `bytes` bytes, or the dynamic part if that is None. `label` names it in errors, and
# `alignment` may ask for more than the usual.
SHARED = OpKind("shared", "", "?")
SHARED_BASE = OpKind("shared_base", "", "?")  # What SHARED becomes once all arrays have a place.

# `aligned=True` promises that the lanes of a warp that have not ended reach it together. With
# `shared_only=True`, it need order only the accesses to shared memory. On a target that can count
# there, it may take a bool, and then gives a uint32: for how many threads that is true.
BARRIER = OpKind("barrier", "*", "?", Effect.ORDERS | Effect.CONVERGENT)
# A barrier among all the threads of the launch that have not ended. The operand is the same
# GRID_BARRIER_BYTES of shared memory for all those of a kernel, for the back end to use.
GRID_BARRIER = OpKind("grid_barrier", "P", "-", Effect.ORDERS | Effect.CONVERGENT)
GRID_BARRIER_BYTES = 8
# The address of a uint32 in global memory that is lent to a cooperative launch, and to no other
# that is running. Its low 31 bits start at zero, and must be zero again when the launch ends.
GRID_STATE = OpKind("grid_state", "", "?")
BARRIERS = (BARRIER, GRID_BARRIER)

_WARP = Effect.CONVERGENT | Effect.PER_THREAD
# (32 bits, lane): `mode` says how the lane is given: index, xor, up or down. A lane outside the
# warp gives the thread's own value, and one that does not take part gives an unspecified value.
SHUFFLE = OpKind("shuffle", "TI*", "T", _WARP)
BALLOT = OpKind("ballot", "B*", "?", Effect.CONVERGENT)
SYNC_WARP = OpKind("sync_warp", "*", "-", Effect.ORDERS | Effect.CONVERGENT)

# These name their members in a last operand. Each lane waits until all members that have not ended
# are at an op with the same `mode` and members, which need not be the same op.
# (value, lane, members): `mode` is one of SHUFFLE's, or ballot, or match where a target has that.
EXCHANGE_AMONG = OpKind("exchange_among", "AII", "?", _WARP)
SYNC_AMONG = OpKind("sync_among", "I", "-", Effect.ORDERS | Effect.CONVERGENT)  # `mode` is sync.
AMONG = (EXCHANGE_AMONG, SYNC_AMONG)
_MODES = ("index", "xor", "up", "down", "ballot", "match", "sync")


def meeting_tag(op: Op) -> int:
    """Bits above those of a 32-bit mask, which are equal for warp operations that can meet."""
    return _MODES.index(op.attributes["mode"]) + 1 << 32 if op.kind in AMONG else 0
