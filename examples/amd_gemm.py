"""A matrix product written by hand for AMD's chips: c = a @ b.T, in float16 or bfloat16.

Buffer loads fetch the next step's tiles into registers while this step's are multiplied from shared
memory, and `lds_barrier` leaves them in flight. They read zeros beyond the arrays, so any shape
works with no masks. The block is four waves on CDNA, and eight on RDNA.

Without such a GPU it runs on the simulator.
"""

import numpy as np

import lanewise as lw
from lanewise import amdgpu, gpu

TILE, DEPTH = 64, 32  # The rows and the columns of a block's tile, and the depth of one step.
THREADS = 256
RUN = TILE * DEPTH // THREADS  # Each thread moves 16 bytes of each tile.
SHAPE = 16, 16, 16  # Every chip has an instruction of this shape.


def fetch(array, row, depth):
    i, k = divmod(gpu.thread_id(0) * RUN, DEPTH)
    return amdgpu.buffer_load(array, (row + i, depth + k), count=RUN)


def deposit(tile, run):
    i, k = divmod(gpu.thread_id(0) * RUN, DEPTH)
    for step, value in enumerate(run):
        tile[i, k + step] = value


def multiply(a_tile, b_tile, row, column, depth, total):
    a = [a_tile[row + i, depth + k] for i, k in amdgpu.positions("a", SHAPE, a_tile.dtype)]
    b = [b_tile[column + j, depth + k] for k, j in amdgpu.positions("b", SHAPE, b_tile.dtype)]
    return amdgpu.mfma(a, b, total) if gpu.has("mfma") else amdgpu.wmma(a, b, total)


@lw.kernel(block=THREADS)
def gemm(a, b, c):
    # The padding spreads a column over the banks.
    a_tile = gpu.shared((TILE, DEPTH + RUN), a.dtype)
    b_tile = gpu.shared((TILE, DEPTH + RUN), b.dtype)
    row, column = gpu.block_id(0) * TILE, gpu.block_id(1) * TILE
    across, down = divmod(gpu.warp_id(), 2)
    width = gpu.warp_size() // 2  # Of a wave's part of the tile, which has 32 rows.
    corners = [(32 * down + i, width * across + j) for i in (0, 16) for j in range(0, width, 16)]
    own = amdgpu.positions("c", SHAPE, a.dtype)
    totals = [[0.0] * len(own)] * len(corners)

    a_run, b_run = fetch(a, row, 0), fetch(b, column, 0)
    for depth in range(0, a.shape[1], DEPTH):
        deposit(a_tile, a_run)
        deposit(b_tile, b_run)
        a_run, b_run = fetch(a, row, depth + DEPTH), fetch(b, column, depth + DEPTH)
        amdgpu.lds_barrier()
        for part in tuple(range(0, DEPTH, SHAPE[2])):  # A loop over a tuple is unrolled.
            pairs = zip(corners, totals, strict=True)
            totals = [multiply(a_tile, b_tile, i, j, part, total) for (i, j), total in pairs]
        amdgpu.lds_barrier()

    for (top, left), total in zip(corners, totals, strict=True):
        for (i, j), value in zip(own, total, strict=True):
            amdgpu.buffer_store(c, (row + top + i, column + left + j), value)


def matmul(a, b, place):
    """a @ b.T, for any shapes and strides."""
    c = np.empty((len(a), len(b)), a.dtype)
    gemm.on(place)[(lw.cdiv(len(a), TILE), lw.cdiv(len(b), TILE)), THREADS](a, b, c)
    return c


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    a, b = (generator.standard_normal((rows, 200)).astype(np.float16) for rows in (150, 70))
    place = "hip" if "hip" in lw.available_places() else "sim:gfx942"
    c, exact = matmul(a, b, place), a.astype(float) @ b.astype(float).T
    error = np.linalg.norm(c.astype(float) - exact) / np.linalg.norm(exact)
    print(f"On {place}, the product differs from NumPy's by a relative {error:.1e}.")
