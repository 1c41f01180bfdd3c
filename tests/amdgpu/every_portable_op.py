"""Sends every portable op, on every type, through LLVM and lld for the chip that is named.

LLVM ends the process on what a chip lacks, so this is a script. It prints the ops that it covered.
"""

import math
import sys
import warnings

import ml_dtypes
import numpy as np

import lanewise as lw
from lanewise import gpu
from lanewise.kernels.ahead_of_time import compile_job, make_job

INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOAT8 = [getattr(ml_dtypes, f"float8_{name}") for name in "e4m3fn e5m2 e4m3fnuz e5m2fnuz".split()]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
SQUARES = (0, 1, 4, 9, 16)


def integer_ops(x, a, b):
    x[0], x[1], x[2], x[3] = a + b * a - b, a // b, a % b, (a << b) ^ (a >> b)
    x[4], x[5], x[6] = (-a & b) | abs(a), min(a, b), max(a, b)
    x[7], x[8] = gpu.multiply_high(a, b), gpu.popcount(a) + gpu.reverse_bits(b)
    x[9] = gpu.leading_zeros(a) + gpu.trailing_zeros(b)


def float_ops(x, a, b):
    x[0], x[1], x[2], x[3] = -a + b * a - b, a / b, np.sqrt(abs(a)), gpu.fma(a, b, a)
    x[4], x[5], x[6], x[7] = np.floor(a), np.ceil(a), np.trunc(a), np.rint(a)
    x[8], x[9], x[10] = np.copysign(a, b), np.fmin(a, b), np.fmax(a, b)


def atomics(x, i, a):
    a = gpu.atomic_cas(x, i, gpu.atomic_load(x, i), gpu.atomic_exchange(x, i, a))
    gpu.atomic_store(x, i, gpu.atomic_add(x, i, a))
    if x.dtype.kind in "iu":
        gpu.atomic_and(x, i, gpu.atomic_or(x, i, gpu.atomic_xor(x, i, a)))
        gpu.atomic_min(x, i, gpu.atomic_max(x, i, a))


def on_one_type(x, singles, doubles):
    i, staged = gpu.thread_id(0), gpu.dynamic_shared(x.dtype)
    a, b = x[i], x[i + 1]
    (integer_ops if x.dtype.kind in "iu" else float_ops)(x, a, b)
    singles[i], doubles[i], x[11], x[12] = a, b, singles[0], doubles[0]
    atomics(x, i, a)
    atomics(staged, i, b)


def on_types(arrays, singles, doubles):
    for x in arrays:
        on_one_type(x, singles, doubles)


def depth(n, leaves):
    return leaves[n] if n < 2 else depth(n // 2, leaves) + depth(n // 3, leaves) + 1


def threads(x, bytes_):
    i, own = (
        gpu.global_id(0) + gpu.block_id(1) + gpu.warp_id() + gpu.lane_id(),
        gpu.local(99, x.dtype),
    )
    own[i] = SQUARES[i] + depth(i, gpu.shared(2, np.int32))
    a = gpu.shuffle_up(own[x.shape[0]], i) + gpu.shuffle_down(x[i], 1) + gpu.warp_sum(x[i])
    gpu.sync_warp()
    gpu.sync_warp(members=3)
    a += gpu.shuffle(a, 1, members=3) + gpu.barrier_count(a > 0)
    for scope in ("block", "device", "system"):
        x[i] += math.exp(a) + gpu.rsqrt(a) + math.log(a)
        gpu.fence(scope)
    while gpu.atomic_load(x, 0) == 0:
        gpu.barrier()
    gpu.grid_barrier()
    for each in bytes_:
        each[i] *= each[0]
    print(i, a, gpu.match(i))


def main(chip):
    singles, doubles = np.zeros(16, np.float32), np.zeros(16)
    typed = tuple(np.zeros(16, dtype) for dtype in (*INTEGERS, *FLOATS))
    bytes_ = tuple(np.zeros(16, dtype) for dtype in FLOAT8)
    jobs = [
        (lw.kernel(on_types, boundscheck=False), typed, singles, doubles),
        (lw.kernel(threads, fastmath=True), singles, bytes_),
    ]
    for job in jobs:
        compiled = compile_job(make_job(job[0], job[1:], {}, lw.target(chip)))
        assert compiled.binary
        print(*{op.kind.name for op in compiled.program.module.walk()})


if __name__ == "__main__":
    warnings.simplefilter("ignore", lw.PromotionWarning)
    main(sys.argv[1])
