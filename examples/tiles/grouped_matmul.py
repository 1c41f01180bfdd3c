"""The products of a mixture of experts, in one launch: out[rows] = x[rows] @ weights[expert].

The rows of `x` are sorted by expert, and expert `e` has those from `starts[e]` to `starts[e + 1]`.
The host never sees those counts. It launches as many blocks as there could be tiles, and each
block finds its own with ordinary scalar code.

A load may read rows of the next expert, which does no harm. The store goes to a slice that ends
with this expert's rows, and so leaves those alone.
"""

import numpy as np

import lanewise as lw
from lanewise import gpu, tile


def find_tile(starts, number, height):
    """The expert and the first row of a tile. Past the last tile, the expert is -1."""
    for expert in range(len(starts) - 1):
        first = int(starts[expert])
        count = lw.cdiv(int(starts[expert + 1]) - first, height)
        if number < count:
            return expert, first + number * height
        number -= count
    return -1, 0


@tile.kernel
def experts(
    x,
    weights,
    starts,
    out,
    BM: lw.Const[int] = 128,
    BN: lw.Const[int] = 128,
    BK: lw.Const[int] = 64,
):
    n, (expert, m) = gpu.block_id(0) * BN, find_tile(starts, gpu.block_id(1), BM)
    if expert < 0:
        return
    acc = tile.zeros((BM, BN), lw.float32)
    for k in range(0, x.shape[1], BK):
        acc = tile.dot(
            tile.load(x, (m, k), (BM, BK)), tile.load(weights[expert], (k, n), (BK, BN)), acc
        )
    tile.store(out[: starts[expert + 1]], (m, n), acc)


def grouped_product(x, weights, starts, place):
    out = np.empty((len(x), weights.shape[2]), x.dtype)
    grid = lw.cdiv(out.shape[1], 128), len(x) // 128 + len(weights)
    experts.on(place)[grid](x, weights, starts, out)
    return out


if __name__ == "__main__":
    place, random = lw.available_places()[0], np.random.default_rng(0)
    x, weights = (random.standard_normal(s).astype(lw.float16) for s in ((500, 96), (4, 96, 200)))
    starts = np.array([0, 10, 10, 330, 500])
    exact = np.concatenate(
        [x[a:b].astype(float) @ w for a, b, w in zip(starts, starts[1:], weights, strict=False)]
    )
    error = abs(grouped_product(x, weights, starts, place) - exact).max()
    print(f"On {place}, the products of four experts are within {error:.3f} of NumPy's.")
