"""The softmax of each row, which reads and writes every element once.

A block holds a few whole rows in its registers. The tile is wider than the rows, and minus
infinity fills the rest, which then changes neither the maximum nor the sum. Reductions follow
NumPy.
"""

import numpy as np

import lanewise as lw
from lanewise import gpu, tile


@tile.kernel
def softmax_rows(x, y, ROWS: lw.Const[int], WIDTH: lw.Const[int]):
    first = gpu.block_id(0) * ROWS
    rows = tile.load(x, (first, 0), (ROWS, WIDTH), fill=-np.inf).astype(lw.float32)
    powers = np.exp(rows - rows.max(axis=1, keepdims=True))
    tile.store(y, (first, 0), powers * (1 / powers.sum(axis=1, keepdims=True)))


def launch(kernel, x, y):
    rows = max(2048 >> (x.shape[1] - 1).bit_length(), 1)  # Short rows go together.
    kernel[lw.cdiv(x.shape[0], rows)](x, y, rows, lw.cdiv(x.shape[1], 8) * 8)


def softmax(x, place):
    y = np.empty_like(x)
    launch(softmax_rows.on(place), x, y)
    return y


if __name__ == "__main__":
    place = lw.available_places()[0]
    y = softmax(np.random.default_rng(0).standard_normal((300, 1000), np.float32), place)
    print(f"On {place}, the rows add up to between {y.sum(1).min():.6f} and {y.sum(1).max():.6f}.")
