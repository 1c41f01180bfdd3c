"""Flash attention: softmax(q @ k.T * scale) @ v, with scores that never reach memory.

Arrays are (batch, heads, length, depth). With fewer heads in `k` and `v` than in `q`, a group of
query heads shares each of them. A block takes a tile of queries and walks through the keys. It
keeps each row's largest score so far, and rescales its sums whenever that grows.

A product runs on its own until its result is used. So the loop starts the next scores and the last
weights' product together, and works out the softmax of the first while the second runs.
"""

import math

import numpy as np

import lanewise as lw
from lanewise import gpu, tile


@tile.kernel(fastmath=True)
def attend(
    q,
    k,
    v,
    out,
    scale,
    DEPTH: lw.Const[int],
    CAUSAL: lw.Const[bool] = False,
    BM: lw.Const[int] = 128,
    BN: lw.Const[int] = 128,
):
    # The last queries see the most keys, so they go first.
    m = max(gpu.grid_dim(0) - 1 - gpu.block_id(0), 0) * BM
    head, batch = gpu.block_id(1), gpu.block_id(2)
    group = head // (q.shape[1] // k.shape[1])
    keys, values, length = k[batch, group], v[batch, group], k.shape[2]
    queries = tile.load(q[batch, head], (m, 0), (BM, DEPTH))
    factor = lw.float32(scale * math.log2(math.e))

    def scores_at(n):
        return tile.dot(queries, tile.load(keys, (n, 0), (BN, DEPTH)).T)

    def weights_of(scores, n, top, total):
        """Also gives each row's new largest score and sum, and what rescales the earlier sums."""
        if n + BN > (min(m + 1, length) if CAUSAL else length):
            seen = np.minimum(m + 1 + tile.arange(BM)[:, None], length) if CAUSAL else length
            scores = np.where(tile.arange(BN) < seen - n, scores, -np.inf)
        new_top = np.maximum(top, scores.max(axis=1, keepdims=True) * factor)
        weights, decay = np.exp2(scores * factor - new_top), np.exp2(top - new_top)
        return weights, new_top, total * decay + weights.sum(axis=1, keepdims=True), decay

    def with_values(weights, n, acc):
        return tile.dot(weights, tile.load(values, (n, 0), (BN, DEPTH)), acc)

    first, top, total, _ = weights_of(scores_at(0), 0, tile.full((BM, 1), -np.inf), 0)
    weights, last, acc = first.astype(v.dtype), 0, tile.zeros((BM, DEPTH))
    for n in range(BN, min(m + BM, length) if CAUSAL else length, BN):
        scores = scores_at(n)
        acc = with_values(weights, last, acc)
        following, top, total, decay = weights_of(scores, n, top, total)
        acc, weights, last = acc * decay, following.astype(v.dtype), n
    tile.store(out[batch, head], (m, 0), with_values(weights, last, acc) * (1 / total))


SHAPES = [(128, 128), (192, 128), (192, 96), (64, 32)]  # The last is for little shared memory.
tuned = lw.autotune([{"BM": m, "BN": n} for m, n in SHAPES])(attend)


def launch(kernel, q, k, v, out, causal):
    batch, heads, length, depth = q.shape
    bound = kernel[lambda BM: (lw.cdiv(length, BM), heads, batch)]
    bound(q, k, v, out, depth**-0.5, depth, causal)


def attention(q, k, v, causal, place):
    out = np.empty_like(q)
    launch(tuned.on(place), q, k, v, out, causal)
    return out


if __name__ == "__main__":
    place, random = lw.available_places()[0], np.random.default_rng(0)
    q, k, v = (
        random.standard_normal((2, heads, 300, 64)).astype(lw.float16) for heads in (4, 2, 2)
    )
    out = attention(q, k, v, True, place)
    same = (out[:, ::2, 0] == v[:, :, 0]).all()
    print(f"On {place}, the first query takes just the first value: {same}.")
