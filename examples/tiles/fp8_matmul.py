"""A product of float8 matrices with a scale for each: c = (a @ b) * scale_a * scale_b.

It is the same loop as for 16 bits, with steps twice as deep, and an epilogue. `b` is best stored
with K along its rows, as `weights.T` is, since the tensor cores want 8-bit operands that way.

Hopper's tensor cores keep fewer bits of a float8 sum than float32 has, so `tile.dot` adds each
step's product to the sum separately. `precision="fast"` does without that.
"""

import numpy as np

import lanewise as lw
from lanewise import gpu, tile


@tile.kernel
def scaled_matmul(
    a,
    b,
    scale_a,
    scale_b,
    c,
    BM: lw.Const[int] = 128,
    BN: lw.Const[int] = 128,
    BK: lw.Const[int] = 128,
    precision: lw.Const[str] = None,
):
    m, n = gpu.block_id(0) * BM, gpu.block_id(1) * BN
    acc = tile.zeros((BM, BN), lw.float32)
    for k in range(0, a.shape[1], BK):
        left, right = tile.load(a, (m, k), (BM, BK)), tile.load(b, (k, n), (BK, BN))
        acc = tile.dot(left, right, acc, precision=precision)
    tile.store(c, (m, n), acc * (scale_a * scale_b))


SHAPES = [(128, 256), (256, 128), (128, 192), (128, 128), (192, 128)]
tuned = lw.autotune([{"BM": m, "BN": n} for m, n in SHAPES])(scaled_matmul)


def quantised(x):
    """`x` as float8, and the scale that restores it."""
    scale = float(abs(x).max()) / 448
    return (x / scale).astype(lw.float8_e4m3fn), scale


def product(a, b, scale_a, scale_b, place):
    c = np.empty((a.shape[0], b.shape[1]), lw.float32)
    grid = lw.cdiv(c.shape[0], 128), lw.cdiv(c.shape[1], 128)
    scaled_matmul.on(place)[grid](a, b, scale_a, scale_b, c)
    return c


if __name__ == "__main__":
    place, random = lw.available_places()[0], np.random.default_rng(0)
    x, weights = random.standard_normal((300, 512)), random.standard_normal((200, 512))
    (a, scale_a), (b, scale_b) = quantised(x), quantised(weights)
    exact = x @ weights.T
    error = np.linalg.norm(product(a, b.T, scale_a, scale_b, place) - exact) / np.linalg.norm(exact)
    print(f"On {place}, going through float8 changes the product by {error:.1%}.")
