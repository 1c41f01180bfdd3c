"""The product of two matrices, in ten lines that run on every target.

A block computes one tile of the result. It walks along K, and adds the product of a tile of `a`
and a tile of `b` at each step. Tiles that pass an edge read zeros there, so any shape works, and
so do any strides. On Hopper the compiler turns this into TMA loads in a ring, wgmma, and a
persistent grid of clusters. The schedule that this script prints says what it chose, and why.
"""

import numpy as np

import lanewise as lw
from lanewise import gpu, tile


@tile.kernel
def matmul(a, b, c, BM: lw.Const[int] = 128, BN: lw.Const[int] = 256, BK: lw.Const[int] = 64):
    m, n = gpu.block_id(0) * BM, gpu.block_id(1) * BN
    acc = tile.zeros((BM, BN), lw.float32)
    for k in range(0, a.shape[1], BK):
        acc = tile.dot(tile.load(a, (m, k), (BM, BK)), tile.load(b, (k, n), (BK, BN)), acc)
    tile.store(c, (m, n), acc)


# Small products need small tiles to fill the chip, and others a shape that divides them evenly.
SHAPES = [(128, 256), (256, 128), (256, 192), (256, 160), (192, 192), (128, 192), (192, 128)]
SHAPES += [(128, 160), (192, 96), (128, 128), (128, 64), (64, 128)]
tuned = lw.autotune([{"BM": m, "BN": n} for m, n in SHAPES], multicast=[True, False])(matmul)


def grid_for(c):
    """The subscript of `tuned`, which depends on the tile that is being tried."""
    return lambda BM, BN: (lw.cdiv(c.shape[0], BM), lw.cdiv(c.shape[1], BN))


def product(a, b, place):
    c = np.empty((a.shape[0], b.shape[1]), a.dtype)
    matmul.on(place)[lw.cdiv(c.shape[0], 128), lw.cdiv(c.shape[1], 256)](a, b, c)
    return c


if __name__ == "__main__":
    place, random = lw.available_places()[0], np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(lw.float16) for shape in ((500, 200), (200, 520)))
    c = product(a, b, place)
    error = abs(c - a.astype(float) @ b.astype(float)).max()
    print(f"On {place}, the product is within {error:.3f} of NumPy's. For Hopper, the schedule is:")
    print(lw.compile(matmul, a, b, c, target="sm_90a").schedule)
