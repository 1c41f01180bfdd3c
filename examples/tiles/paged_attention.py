"""Attention for decoding: one new token of each sequence, against a cache that is kept in pages.

The caches are (pages, tokens, heads, depth), and `table` lists each sequence's pages. A block
takes one head of one sequence, with all the query heads that share it. Which page comes next, and
how many there are, is data. The loads still run ahead, since the warps that make them read the
table too.

The last page is cut to the tokens that it has, so what lies after them reads as zero.
"""

import math

import numpy as np

import lanewise as lw
from lanewise import gpu, tile


@tile.kernel(fastmath=True)
def decode(q, keys, values, table, lengths, out, scale, SHAPE: lw.Const[tuple]):
    group, page_size, depth = SHAPE
    head, sequence = gpu.block_id(0), gpu.block_id(1)
    queries = tile.load(q[sequence], (head * group, 0), (group, depth))
    factor, length = lw.float32(scale * math.log2(math.e)), int(lengths[sequence])
    top, total = tile.full((group, 1), -np.inf), tile.zeros((group, 1))
    acc = tile.zeros((group, depth))
    for number in range(lw.cdiv(length, page_size)):
        page, count = table[sequence, number], length - number * page_size
        k = tile.load(keys[page, :count, head], (0, 0), (page_size, depth))
        v = tile.load(values[page, :count, head], (0, 0), (page_size, depth))
        scores = np.where(tile.arange(page_size) < count, tile.dot(queries, k.T) * factor, -np.inf)
        new_top = np.maximum(top, scores.max(axis=1, keepdims=True))
        weights, decay = np.exp2(scores - new_top), np.exp2(top - new_top)
        top, total = new_top, total * decay + weights.sum(axis=1, keepdims=True)
        acc = tile.dot(weights.astype(v.dtype), v, acc * decay)
    tile.store(out[sequence], (head * group, 0), np.where(total > 0, acc / total, 0))


def launch(kernel, q, keys, values, table, lengths, out):
    (sequences, query_heads, depth), (_, page_size, heads, _) = q.shape, keys.shape
    shape = query_heads // heads, page_size, depth
    kernel[heads, sequences](q, keys, values, table, lengths, out, depth**-0.5, shape)


def decode_step(q, keys, values, table, lengths, place):
    """`q` is (sequences, query heads, depth), and so is the result."""
    out = np.empty_like(q)
    launch(decode.on(place), q, keys, values, table, lengths, out)
    return out


if __name__ == "__main__":
    place, random = lw.available_places()[0], np.random.default_rng(0)
    keys, values = random.standard_normal((2, 12, 64, 2, 64)).astype(lw.float16)
    q, table = random.standard_normal((3, 8, 64)).astype(lw.float16), random.permutation(12)
    out = decode_step(q, keys, values, table.reshape(3, 4), np.array([1, 200, 256]), place)
    first = values[table[0], 0].repeat(4, axis=0)
    print(
        f"On {place}, a sequence of one token gets that token's value: {(out[0] == first).all()}."
    )
