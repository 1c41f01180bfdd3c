"""The kernels and fused functions that the tests of C exports ship."""

import numpy as np

import lanewise as lw
from lanewise import gpu, tile

Floats, Halves = lw.Array[lw.float32, 1], lw.Array[lw.float16, 2]
WEIGHTS = np.arange(24 * 16, dtype=np.float32).reshape(24, 16) % 7 / 8 - 0.25
TABLE = np.array([3, 1, 4, 1, 5], np.int32)


@lw.kernel
def saxpy(a: float, x: Floats, y: Floats):
    """Adds a * x to y. None of /* these */ ends a comment??/"""
    i = gpu.global_id(0)
    y[i] += a * x[i]


@lw.kernel
def grid_of(out: lw.Array[lw.int64, 2], scale: lw.int32, turn: complex, flag: bool):
    i, j = gpu.global_id(0), gpu.global_id(1)
    out[i, j] = scale * i + TABLE[j % 5] + int(turn.imag) + flag


@lw.kernel(block=64)
def reverse(x: Floats):
    staged = gpu.shared(64, lw.float32)
    staged[gpu.thread_id(0)] = x[gpu.global_id(0)]
    gpu.barrier()
    x[gpu.global_id(0)] = staged[63 - gpu.thread_id(0)]


@lw.kernel
def rotate(x: Floats):
    i = gpu.global_id(0)
    following = x[(i + 1) % len(x)]
    gpu.grid_barrier()
    x[i] = following


@lw.kernel
def show(n: int, v: float, small: lw.int8):
    print(f'"{n}" {n:+06d} {n:<5x}| {v} {v:.3f} {v:>12.2e} 100%s é??/', small, n > 0)


@tile.kernel
def matmul(a: Halves, b: Halves, c: Halves):
    m, n = gpu.block_id(0) * 128, gpu.block_id(1) * 128
    total = tile.zeros((128, 128), lw.float32)
    for k in range(0, a.shape[1], 64):
        total = tile.dot(tile.load(a, (m, k), (128, 64)), tile.load(b, (k, n), (64, 128)), total)
    tile.store(c, (m, n), total)


@lw.fuse
def layer(x, t):
    hidden = np.maximum(x @ WEIGHTS, 0) * (1 / t)
    return {"centred": hidden - hidden.mean(axis=0), "total": hidden.sum(), "half": t / 2}


@lw.fuse
def shift(source, target):
    target[...] = source[::-1] + 1


@lw.fuse
def parts(v):
    doubled = 2 * v
    return v, doubled, TABLE, len(v), doubled, v[::2]


@lw.fuse
def namesakes(w):
    return {"a_0": w + 1, "a": [w + 2]}


@lw.fuse
def twin_keys(w):
    return {1: w + 1, "1": w + 2}


@lw.kernel
def größe(register: int, NULL: Floats, double: float, λ: lw.float32):
    NULL[gpu.global_id(0)] = register + double + λ
