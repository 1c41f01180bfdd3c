"""A software-pipelined matrix product for Ampere and later: c = a @ b.T, in bfloat16 or float16.

All threads of a block both fill and read a ring of shared tiles, which loads through cp.async and
runs two steps ahead. Each of the four warps multiplies a quarter of the block's tile with ldmatrix
and mma.sync. The swizzle keeps ldmatrix free of bank conflicts.

Without such a GPU it runs on the simulator.
"""

import numpy as np

import lanewise as lw
from lanewise import gpu, nvgpu

M, N, K = 128, 128, 64  # The tile of one block, and the depth of one step.
STAGES = 3
THREADS = 128


@lw.kernel(block=THREADS)
def gemm(a, b, c):
    a_tiles = gpu.shared((STAGES, M, K), a.dtype, swizzle=True)
    b_tiles = gpu.shared((STAGES, N, K), b.dtype, swizzle=True)
    ring = gpu.ring(a_tiles, b_tiles, producers=THREADS, consumers=THREADS)
    row, column = gpu.block_id(0) * M, gpu.block_id(1) * N
    down, across = divmod(gpu.warp_id(), 2)
    steps = lw.cdiv(a.shape[1], K)

    def fill(step):
        a_tile, b_tile = ring.acquire(step)
        ring.load(step, a_tile, a, (row, step * K))
        ring.load(step, b_tile, b, (column, step * K))
        ring.commit(step)

    for step in range(min(STAGES - 1, steps)):
        fill(step)
    total = gpu.zero_fragment((M // 2, N // 2), lw.float32)
    for step in range(steps):
        a_tile, b_tile = ring.wait(step)
        for part in tuple(range(K // 16)):  # A loop over a tuple is unrolled.
            left = nvgpu.ldmatrix("a", a_tile.reshape(2, M // 2, K // 16, 16)[down, :, part])
            right = nvgpu.ldmatrix("b", b_tile.reshape(2, N // 2, K // 16, 16)[across, :, part].T)
            total = nvgpu.mma(left, right, total)
        ring.release(step)
        if step + STAGES - 1 < steps:
            fill(step + STAGES - 1)
    gpu.store_fragment(c, (row + down * (M // 2), column + across * (N // 2)), total)


def grid_for(c):
    return lw.cdiv(c.shape[0], M), lw.cdiv(c.shape[1], N)


def matmul(a, b, place):
    """a @ b.T, for any shapes and strides."""
    c = np.empty((len(a), len(b)), a.dtype)
    gemm.on(place)[grid_for(c), THREADS](a, b, c)
    return c


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    a, b = (generator.standard_normal((rows, 200)).astype(lw.bfloat16) for rows in (300, 170))
    try:
        place, c = "cuda", matmul(a, b, "cuda")
    except (lw.LaunchError, lw.UnsupportedFeature):
        place, c = "sim:sm_80", matmul(a, b, "sim:sm_80")
    exact = a.astype(float) @ b.astype(float).T
    error = np.linalg.norm(c.astype(float) - exact) / np.linalg.norm(exact)
    print(f"On {place}, the product differs from NumPy's by a relative {error:.1e}.")
