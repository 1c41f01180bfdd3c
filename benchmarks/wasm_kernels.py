"""The kernels that `benchmarks/wasm.py` exports. None of them knows a size."""

import numpy as np

import lanewise as lw
from lanewise import gpu, tile

Vector, Matrix = lw.Array[lw.float32, 1], lw.Array[lw.float32, 2]
TILE = 128, 128, 64


@lw.kernel
def saxpy(a: float, x: Vector, y: Vector):
    i = gpu.global_id(0)
    if i < len(y):
        y[i] += a * x[i]


@lw.kernel
def stencil(old: Matrix, new: Matrix, rate: float):
    x, y = gpu.global_id(0), gpu.global_id(1)
    height, width = old.shape
    if 0 < y < height - 1 and 0 < x < width - 1:
        around = old[y - 1, x] + old[y + 1, x] + old[y, x - 1] + old[y, x + 1]
        new[y, x] = old[y, x] + rate * (around - 4 * old[y, x])


@lw.fuse
def softmax(scores):
    powers = np.exp(scores - scores.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


@tile.kernel
def matmul(a: Matrix, b: Matrix, c: Matrix):
    rows, columns, depth = TILE
    m, n = gpu.block_id(0) * rows, gpu.block_id(1) * columns
    total = tile.zeros((rows, columns), lw.float32)
    for k in range(0, a.shape[1], depth):
        left, right = tile.load(a, (m, k), (rows, depth)), tile.load(b, (k, n), (depth, columns))
        total = tile.dot(left, right, total)
    tile.store(c, (m, n), total)
