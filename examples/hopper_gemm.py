"""A warp-specialised, persistent matrix product for Hopper: c = a @ b.T, in bfloat16 or float16.

A block has three warpgroups. One thread of the first fills a ring of shared tiles, through TMA.
The other two each multiply 64 rows with wgmma, and send their results out through TMA too. The two
blocks of a cluster work on tiles one above the other, and so share the loads of `b`.

Without a Hopper GPU it runs on the simulator, which also checks its waits, fences and barriers.
"""

import numpy as np

import lanewise as lw
from lanewise import gpu, nvgpu

M, N, K = 128, 256, 64  # The tile of one block, and the depth of one step.
STAGES = 4
CLUSTER = 2
THREADS = 384
BAND = 8  # Clusters sweep bands of this many rows of tiles, which keeps their operands in L2.


def corners(c):
    """Where each of this block's tiles starts."""
    rows, columns = lw.cdiv(c.shape[0], CLUSTER * M), lw.cdiv(c.shape[1], N)

    def corner(tile):
        band, place = divmod(lw.uint32(tile), lw.uint32(BAND * columns))
        column, row = divmod(place, min(lw.uint32(rows) - band * BAND, BAND))
        return int(CLUSTER * (band * BAND + row) + nvgpu.cluster_rank()) * M, int(column) * N

    clusters = max(gpu.grid_dim(0) // CLUSTER, 1)
    return map(corner, range(nvgpu.cluster_id(0), rows * columns, clusters))


def produce(ring, a, b, c):
    step = 0
    for row, column in corners(c):
        for depth in range(lw.cdiv(a.shape[1], K)):
            a_tile, b_tile = ring.acquire(step)
            ring.load(step, a_tile, a, (row, depth * K))
            ring.load(step, b_tile, b, (column, depth * K), multicast=True)
            ring.commit(step)
            step += 1


def store(c, row, column, result, buffers, group):
    """Send 64 rows out, 64 columns at a time, filling one buffer while TMA reads the other."""
    leader, warp = gpu.thread_id(0) % 128 == 0, gpu.warp_id() % 4
    for part in range(N // 64):
        buffer = buffers[part % 2]
        if leader:
            nvgpu.tma_wait(pending=1, reads_only=True)
        nvgpu.named_barrier(1 + group, 128)  # The buffer is free.
        nvgpu.stmatrix(buffer.reshape(4, 16, 64)[warp], result[:, 64 * part : 64 * part + 64])
        nvgpu.proxy_fence()
        nvgpu.named_barrier(1 + group, 128)  # The buffer is full.
        if leader:
            nvgpu.tma_store(c, (row, column + 64 * part), buffer)
            nvgpu.tma_commit()


def consume(ring, buffers, group, a, c):
    step, steps = 0, lw.cdiv(a.shape[1], K)
    for row, column in corners(c):
        total = nvgpu.accumulator(N)
        for depth in range(steps):
            a_tile, b_tile = ring.wait(step)
            total = nvgpu.wgmma(a_tile.reshape(2, 64, K)[group], b_tile.T, total)
            nvgpu.wgmma_wait(pending=1)  # The product before this one has read its tiles.
            if depth > 0:
                ring.release(step - 1, only_wgmma=True)
            step += 1
        result = nvgpu.wgmma_wait(total)
        if steps > 0:
            ring.release(step - 1, only_wgmma=True)
        store(c, row + 64 * group, column, result, buffers, group)
    nvgpu.tma_wait()


@lw.kernel(block=THREADS, cluster=CLUSTER, dependent=True)
def gemm(a, b, c):
    a_tiles = gpu.shared((STAGES, M, K), a.dtype, swizzle=True)
    b_tiles = gpu.shared((STAGES, N, K), b.dtype, swizzle=True)
    buffers = gpu.shared((2, 2, 64, 64), c.dtype, swizzle=True)
    ring = gpu.ring(a_tiles, b_tiles, producers=1, consumers=256, multicast=True)
    nvgpu.launch_dependents()  # All of the above can overlap the end of the kernel before.
    nvgpu.wait_for_previous()
    role = nvgpu.warpgroup_id()
    if role == 0:
        nvgpu.setmaxnreg(40)
        if gpu.thread_id(0) == 0:
            produce(ring, a, b, c)
    else:
        nvgpu.setmaxnreg(232)
        consume(ring, buffers[role - 1], role - 1, a, c)
    nvgpu.cluster_barrier()  # The other block may still be signalling this one.


def blocks_for(kernel, a, b, c):
    """One block for each tile, but no more than can run at once."""
    tiles = lw.cdiv(c.shape[0], CLUSTER * M) * lw.cdiv(c.shape[1], N)
    return min(CLUSTER * tiles, kernel.max_grid(THREADS, a, b, c))


def matmul(a, b, place):
    """a @ b.T. The rows of `a`, `b` and the result must each take a multiple of 16 bytes."""
    c, kernel = np.empty((len(a), len(b)), a.dtype), gemm.on(place)
    kernel[blocks_for(kernel, a, b, c), THREADS](a, b, c)
    return c


if __name__ == "__main__":
    generator = np.random.default_rng(0)
    a, b = (generator.standard_normal((rows, 200)).astype(lw.bfloat16) for rows in (300, 264))
    try:
        place, c = "cuda", matmul(a, b, "cuda")
    except (lw.LaunchError, lw.UnsupportedFeature):
        place, c = "sim:sm_90a", matmul(a, b, "sim:sm_90a")
    exact = a.astype(float) @ b.astype(float).T
    error = np.linalg.norm(c.astype(float) - exact) / np.linalg.norm(exact)
    print(f"On {place}, the product differs from NumPy's by a relative {error:.1e}.")
