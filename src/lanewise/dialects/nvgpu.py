"""NVIDIA's own instructions."""

from typing import NamedTuple

from lanewise.ir import Effect, OpKind, Parameter
from lanewise.ir.types import GENERIC

# The special function unit: `function` is ex2, lg2, sin, cos, tanh, rcp or rsqrt, of a float32.
# With `flush=True`, subnormal operands and results count as zero, which saves scaling them.
APPROXIMATE = OpKind("nvgpu.approximate", "T", "T", feature="baseline")
# Of 32 bits. LLVM cannot see through it, and ptxas can.
MOVE = OpKind("nvgpu.move", "T", "T", feature="baseline")
MATCH = OpKind("nvgpu.match", "I*", "?", Effect.CONVERGENT | Effect.PER_THREAD, "baseline")
# `operation` is add, minimum or maximum, over the 32-bit integers of the lanes that take part.
REDUCE = OpKind("nvgpu.reduce", "T*", "T", Effect.CONVERGENT, feature="redux_int")
# Between float32 and the bits of `format`, where `core.NARROW_FLOAT` has no LLVM type to use.
# Narrowing saturates at the largest finite value.
NARROW_FLOAT8 = OpKind("nvgpu.narrow_float8", "A", "?", feature="cvt_fp8")
WIDEN_FLOAT8 = OpKind("nvgpu.widen_float8", "I", "?", feature="cvt_fp8")
# Two float32s as the low and the high half of a uint32, in `format`: float16 or bfloat16.
NARROW_PAIR = OpKind("nvgpu.narrow_pair", "TT", "?", feature="cvt_bf16")
# Of uint32s that each hold two floats in `format`.
SUBTRACT_PAIRS = OpKind("nvgpu.subtract_pairs", "TT", "T", feature="baseline")
HALF_FMA = OpKind("nvgpu.half_fma", "TTT", "T", feature="baseline")  # Of the bits of float16s.
# The `max` or the `min` of two float32s, by `function`, or NaN if either is. It came with bf16.
EXTREME = OpKind("nvgpu.extreme", "TT", "T", feature="cvt_bf16")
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

# The rest are PTX's instructions one for one, with the meaning that the PTX ISA gives them. Counts
# and sizes are uint32. Those marked "warp" are `.sync.aligned`: all lanes must run them together.
_ACTS = Effect.READS | Effect.WRITES | Effect.ORDERS | Effect.PER_THREAD


def _instruction(name: str, operands: str, feature: str, effects: int = 0) -> OpKind:
    return OpKind(f"nvgpu.{name}", operands, "?", _ACTS | effects, feature)


SLEEP = _instruction("sleep", "I", "baseline")  # For about that many nanoseconds.

# Warp. Lanes 8k to 8k + 7 give the 16-byte rows of matrix k, and every lane gets or gives one
# uint32 of each of the 1, 2 or 4 matrices. `transpose` is `.trans`.
LOAD_MATRICES = _instruction("ldmatrix", "P", "ldmatrix")
STORE_MATRICES = _instruction("stmatrix", "P*", "stmatrix")
# Warp. The registers of A, B and C give those of D. `shape` is (m, n, k), `types` has PTX's names
# for the elements of A, B and C, and `counts` says how many registers each takes. Elements under 32
# bits are packed in uint32s, and tf32 is a uint32 too. The op's `features` depend on these.
MMA = OpKind("nvgpu.mma", "*", "?", Effect.PER_THREAD | Effect.ORDERS, "baseline")

# (to, from, size): copies `size` bytes, and fills the rest of `bytes` with zeros.
COPY_ASYNC = _instruction("cp_async", "PPI", "cp_async", Effect.ACCESS)
COPY_ASYNC_COMMIT = _instruction("cp_async_commit", "", "cp_async")
COPY_ASYNC_WAIT = _instruction("cp_async_wait", "", "cp_async")  # All but `pending` groups.
COPY_ASYNC_ARRIVE = _instruction("cp_async_arrive", "P", "cp_async")  # The `.noinc` form.

MBARRIER_INIT = _instruction("mbarrier_init", "PI", "mbarrier_init")  # (barrier, arrivals)
# (barrier), or (barrier, bytes to expect first). The barrier may be in the cluster space.
MBARRIER_ARRIVE = _instruction("mbarrier_arrive", "P*", "mbarrier_init")
MBARRIER_EXPECT = _instruction("mbarrier_expect", "PI", "mbarrier_expect_tx")
# (barrier, parity): whether the phase of that parity has completed, or a wait until it has. With
# `suspends`, the wait is a loop of `try_wait` and not of `test_wait`. With `tries`, the test looks
# up to that many times before it says no.
MBARRIER_TEST = _instruction("mbarrier_test", "PI", "mbarrier_test_wait", Effect.AWAITED)
MBARRIER_WAIT = _instruction("mbarrier_wait", "PI", "mbarrier_test_wait", Effect.AWAITED)
MBARRIER_INIT_FENCE = _instruction("mbarrier_init_fence", "", "barrier_cluster")

# (map, tile, barrier, *coordinates), the innermost coordinate first, each an int32. With
# `multicast`, a last uint16 has a bit for each block that gets the tile and the signal.
TMA_LOAD = _instruction("tma_load", "PPP*", "cp_async_bulk_tensor")
# (map, tile, *coordinates). `reduce` is None, add, min, max, and, or or xor.
TMA_STORE = _instruction("tma_store", "PP*", "cp_async_bulk_tensor")
TMA_COMMIT = _instruction("tma_commit", "", "cp_async_bulk")
# All but `pending` groups. With `reads_only`, it waits only until their tiles have been read.
TMA_WAIT = _instruction("tma_wait", "", "cp_async_bulk")
PROXY_FENCE = _instruction("fence_proxy_async", "", "fence_proxy_async")  # `space`: shared or all.

# (map in shared memory, value). `field` is global_address, global_dim or global_stride, and `axis`
# counts from the innermost. The first stride, in bytes, is that of the second axis.
TENSOR_MAP_REPLACE = _instruction("tensormap_replace", "PI", "tensormap_replace")
# Warp. (global, shared): `tensormap.cp_fenceproxy`, which copies a map and releases it.
TENSOR_MAP_PUBLISH = _instruction("tensormap_publish", "PP", "tensormap_replace")
TENSOR_MAP_ACQUIRE = _instruction("tensormap_acquire", "P", "tensormap_replace")

CLUSTER_RANK = OpKind("nvgpu.cluster_rank", "", "?", feature="clusterid")
# It releases. With `relaxed`, it releases only what MBARRIER_INIT_FENCE has covered.
CLUSTER_ARRIVE = _instruction("cluster_arrive", "", "barrier_cluster")
CLUSTER_WAIT = _instruction("cluster_wait", "", "barrier_cluster", Effect.AWAITED)  # It acquires.
MAP_SHARED = OpKind("nvgpu.remote", "PI", "?", feature="mapa")  # (address, rank), to CLUSTER.

# Warp, and the four warps of a warpgroup must all run each.
WGMMA_FENCE = _instruction("wgmma_fence", "", "wgmma_f16")
# (whether to add to D, B's descriptor, A's descriptor or else its four registers, *D) gives D, of
# 64 x `n`. `types` are those of A, B and D, and `transposed` says if A and B are MN-major.
# With `continues`, the next WGMMA follows at once, and is the only use of D.
WGMMA = _instruction("wgmma", "B*", "wgmma_f16", Effect.AWAITED)
WGMMA_COMMIT = _instruction("wgmma_commit", "", "wgmma_f16")
# All but `pending` groups. It gives back its operands, which may be read only after it.
WGMMA_WAIT = _instruction("wgmma_wait", "*", "wgmma_f16")

SET_REGISTERS = _instruction("setmaxnreg", "", "setmaxnreg")  # Warpgroup. `count`, `increases`.
ELECT = OpKind("nvgpu.elect", "*", "?", Effect.CONVERGENT | Effect.PER_THREAD, "elect")
# Warp. (number, threads). Without `waits_for_others` it is `bar.arrive`.
NAMED_BARRIER = _instruction("named_barrier", "II", "baseline", Effect.AWAITED)
WAIT_FOR_PREVIOUS_GRID = _instruction("wait_for_previous", "", "griddepcontrol")
LAUNCH_DEPENDENTS = _instruction("launch_dependents", "", "griddepcontrol")

TENSOR_MAP_WORDS = 16


class TensorMapSpec(NamedTuple):
    """A tensor map that the runtime builds from an array of the launch record."""

    root: int  # The array's first word.
    dtype: str
    itemsize: int
    axes: tuple[int, ...]  # The array's axes, the innermost first.
    box: tuple[int, ...]  # The tile's size along each of those.
    swizzle: int  # In bytes, or 0.
    written: bool


class TensorMapParameter(Parameter):
    """The address of a map that is passed by value, in `TENSOR_MAP_WORDS` words from `word`."""

    __slots__ = ("spec",)

    def __init__(self, word: int, name: str, spec: TensorMapSpec) -> None:
        super().__init__(GENERIC, word, name, alignment=64)
        self.spec = spec
