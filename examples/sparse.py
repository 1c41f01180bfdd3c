"""A sparse matrix times a vector, with one warp for each row.

The matrix is in compressed sparse row form: row r has `values[starts[r]:starts[r + 1]]` in the
`columns` of the same slice. The lanes of a warp take a row's entries in turn, so that they read
adjacent memory, and `warp_sum` joins their parts. These indices come from data, and no compiler
can prove them in range. They are checked, and a bad one raises `KernelError` with its line.
"""

import numpy as np

import lanewise as lw
from lanewise import gpu

BLOCK = 256
ROWS_PER_BLOCK = 8


@lw.kernel
def multiply_rows(starts, columns, values, x, y):
    warps = gpu.global_size(0) // gpu.warp_size()
    for row in range(gpu.global_id(0) // gpu.warp_size(), len(y), warps):
        part = 0.0
        for entry in range(starts[row] + gpu.lane_id(), starts[row + 1], gpu.warp_size()):
            part += values[entry] * x[columns[entry]]
        total = gpu.warp_sum(part)
        if gpu.lane_id() == 0:
            y[row] = total


def geometry(rows):
    return lw.cdiv(rows, ROWS_PER_BLOCK), BLOCK


def compress(dense):
    """The starts, columns and values of a matrix."""
    rows, columns = dense.nonzero()
    starts = np.searchsorted(rows, np.arange(len(dense) + 1))
    return starts.astype(np.int32), columns.astype(np.int32), dense[rows, columns]


def product(starts, columns, values, x, place):
    y = np.empty(len(starts) - 1, values.dtype)
    grid, block = geometry(len(y))
    multiply_rows.on(place)[grid, block](starts, columns, values, x, y)
    return y


if __name__ == "__main__":
    place = lw.available_places()[0]
    generator = np.random.default_rng(0)
    dense = generator.random((2000, 3000), np.float32)
    dense[dense < 0.98] = 0
    x = generator.random(3000, np.float32)
    error = abs(product(*compress(dense), x, place) / (dense @ x) - 1).max()
    print(f"On {place}, the product differs from the dense one by a relative {error:.1e} at most.")
