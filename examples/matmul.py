"""A matrix product through shared memory.

A block computes one square tile of the result. It walks along the inner dimension, staging a tile
of each operand in shared memory, so that an element fetched once serves a whole row or column of
threads. Threads outside the matrices stay, and stage zeros: the others need their part of the tile.
"""

import numpy as np

import lanewise as lw
from lanewise import gpu

TILE = 16


@lw.kernel
def multiply(a, b, c):
    a_tile = gpu.shared((TILE, TILE), a.dtype)
    b_tile = gpu.shared((TILE, TILE), b.dtype)
    x, y = gpu.thread_id(0), gpu.thread_id(1)
    column, row = gpu.global_id(0), gpu.global_id(1)
    (rows, inner), columns = a.shape, b.shape[1]
    total = 0.0
    for start in range(0, inner, TILE):
        a_tile[y, x] = a[row, start + x] if row < rows and start + x < inner else 0
        b_tile[y, x] = b[start + y, column] if start + y < inner and column < columns else 0
        gpu.barrier()  # The tiles are complete.
        for k in range(TILE):
            total += a_tile[y, k] * b_tile[k, x]
        gpu.barrier()  # Everyone has read them, so they may be overwritten.
    if row < rows and column < columns:
        c[row, column] = total


def geometry(rows, columns):
    return (lw.cdiv(columns, TILE), lw.cdiv(rows, TILE)), (TILE, TILE)


def matmul(a, b, place):
    c = np.empty((a.shape[0], b.shape[1]), a.dtype)
    grid, block = geometry(*c.shape)
    multiply.on(place)[grid, block](a, b, c)
    return c


if __name__ == "__main__":
    place = lw.available_places()[0]
    generator = np.random.default_rng(0)
    a, b = generator.random((500, 300), np.float32), generator.random((300, 700), np.float32)
    error = abs(matmul(a, b, place) / (a @ b) - 1).max()
    print(f"On {place}, the product differs from NumPy's by a relative {error:.1e} at most.")
