"""A matrix product written by hand for AMD's chips: c = a @ b.T, in float16 or bfloat16.

Buffer loads fetch the next step's tiles into registers while this step's are multiplied from shared
memory, and `lds_barrier` leaves them in flight. They read zeros beyond the arrays, so any shape
works with no masks. Each of the four waves owns a quarter of the block's tile.

Without such a GPU it runs on the simulator.
"""

import numpy as np

import lanewise as lw
from lanewise import amdgpu, gpu

TILE, DEPTH = 64, 32  # The rows and the columns of a block's tile, and the depth of one step.
RUN = 8  # The elements of one load.
WAVES = 4
SHAPE = 16, 16, 16  # Every chip has an instruction of this shape.
CORNERS = 0, 16  # Of the instructions in a wave's quarter, along each axis.


def own_runs():
    """Where this thread's loads are in a tile."""
    threads = WAVES * gpu.warp_size()
    numbers = [gpu.thread_id(0) * RUN + first for first in range(0, TILE * DEPTH, threads * RUN)]
    return [divmod(number, DEPTH) for number in numbers]


def fetch(array, row, depth):
    return [amdgpu.buffer_load(array, (row + i, depth + k), count=RUN) for i, k in own_runs()]


def deposit(tile, runs):
    for (i, k), run in zip(own_runs(), runs, strict=True):
        for step, value in enumerate(run):
            tile[i, k + step] = value


def multiply(a_tile, b_tile, row, column, depth, total):
    a = [a_tile[row + i, depth + k] for i, k in amdgpu.positions("a", SHAPE, a_tile.dtype)]
    b = [b_tile[column + j, depth + k] for k, j in amdgpu.positions("b", SHAPE, b_tile.dtype)]
    return amdgpu.mfma(a, b, total) if gpu.has("mfma") else amdgpu.wmma(a, b, total)


@lw.kernel
def gemm(a, b, c):
    # The padding spreads a column over the banks.
    a_tile = gpu.shared((TILE, DEPTH + RUN), a.dtype)
    b_tile = gpu.shared((TILE, DEPTH + RUN), b.dtype)
    row, column = gpu.block_id(0) * TILE, gpu.block_id(1) * TILE
    down, across = divmod(gpu.warp_id() % WAVES, 2)
    corners = [(32 * down + i, 32 * across + j) for i in CORNERS for j in CORNERS]
    own = amdgpu.positions("c", SHAPE, a.dtype)
    totals = [[0.0] * len(own)] * len(corners)

    a_runs, b_runs = fetch(a, row, 0), fetch(b, column, 0)
    for depth in range(0, a.shape[1], DEPTH):
        deposit(a_tile, a_runs)
        deposit(b_tile, b_runs)
        a_runs, b_runs = fetch(a, row, depth + DEPTH), fetch(b, column, depth + DEPTH)
        amdgpu.lds_barrier()
        for part in tuple(range(0, DEPTH, SHAPE[2])):  # A loop over a tuple is unrolled.
            pairs = zip(corners, totals, strict=True)
            totals = [multiply(a_tile, b_tile, i, j, part, total) for (i, j), total in pairs]
        amdgpu.lds_barrier()

    for (top, left), total in zip(corners, totals, strict=True):
        for (i, j), value in zip(own, total, strict=True):
            amdgpu.buffer_store(c, (row + top + i, column + left + j), value)


def matmul(a, b, place, lanes):
    """a @ b.T, for any shapes and strides, on a chip whose waves have so many `lanes`."""
    c = np.empty((len(a), len(b)), a.dtype)
    gemm.on(place)[(lw.cdiv(len(a), TILE), lw.cdiv(len(b), TILE)), WAVES * lanes](a, b, c)
    return c


@lw.kernel
def count_lanes(out):
    out[0] = gpu.warp_size()


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    a, b = (generator.standard_normal((rows, 200)).astype(np.float16) for rows in (150, 70))
    place = "hip" if "hip" in lw.available_places() else "sim:gfx942"
    count_lanes.on(place)[1, 1](lanes := np.zeros(1, int))
    c, exact = matmul(a, b, place, int(lanes[0])), a.astype(float) @ b.astype(float).T
    error = np.linalg.norm(c.astype(float) - exact) / np.linalg.norm(exact)
    print(f"On {place}, the product differs from NumPy's by a relative {error:.1e}.")
