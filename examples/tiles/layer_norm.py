"""Layer normalisation of each row, and its gradients.

The forward pass keeps each row's mean and reciprocal deviation. In the backward pass, the
gradients of the weight and the bias are sums over all rows. A block adds up its own rows in tiles
that it carries through a loop, and only then adds those to the result, with atomics.
"""

import numpy as np

import lanewise as lw
from lanewise import gpu, tile

BACKWARD_BLOCKS = 1024


def rows_of(x, first, shape):
    return tile.load(x, (first, 0), shape).astype(lw.float32)


@tile.kernel
def forward(x, weight, bias, y, means, scales, epsilon, ROWS: lw.Const[int], WIDTH: lw.Const[int]):
    first, count = gpu.block_id(0) * ROWS, x.shape[1]
    rows = rows_of(x, first, (ROWS, WIDTH))
    mean = rows.sum(axis=1) / count
    centred = np.where(tile.arange(WIDTH) < count, rows - mean[:, None], 0)
    scale = gpu.rsqrt((centred * centred).sum(axis=1) / count + epsilon)
    normal = centred * scale[:, None]
    tile.store(y, (first, 0), normal * tile.load(weight, 0, WIDTH) + tile.load(bias, 0, WIDTH))
    tile.store(means, first, mean)
    tile.store(scales, first, scale)


@tile.kernel
def backward(
    x, weight, means, scales, dy, dx, dweight, dbias, ROWS: lw.Const[int], WIDTH: lw.Const[int]
):
    count, weights = x.shape[1], tile.load(weight, 0, WIDTH)
    for_weight = for_bias = tile.zeros((ROWS, WIDTH), lw.float32)
    for first in range(gpu.block_id(0) * ROWS, len(x), gpu.grid_dim(0) * ROWS):
        mean, scale = (tile.load(each, first, ROWS)[:, None] for each in (means, scales))
        normal = (rows_of(x, first, (ROWS, WIDTH)) - mean) * scale
        given = rows_of(dy, first, (ROWS, WIDTH))  # It is 0 beyond the edges, which masks the rest.
        inner = given * weights
        along = (inner * normal).sum(axis=1, keepdims=True) / count
        across = inner.sum(axis=1, keepdims=True) / count
        tile.store(dx, (first, 0), (inner - normal * along - across) * scale)
        for_weight, for_bias = for_weight + given * normal, for_bias + given
    columns = tile.arange(WIDTH)
    tile.atomic_add(dweight, columns, for_weight.sum(axis=0), mask=columns < count)
    tile.atomic_add(dbias, columns, for_bias.sum(axis=0), mask=columns < count)


def tile_for(width):
    """The rows and the columns of a tile. Short rows go together."""
    return max(2048 >> (width - 1).bit_length(), 1), lw.cdiv(width, 8) * 8


def layer_norm(x, weight, bias, place, epsilon=1e-5):
    """The result, and what the backward pass needs."""
    y, (rows, width) = np.empty_like(x), tile_for(x.shape[1])
    saved = np.empty(len(x), np.float32), np.empty(len(x), np.float32)
    forward.on(place)[lw.cdiv(len(x), rows)](x, weight, bias, y, *saved, epsilon, rows, width)
    return y, saved


def gradients(x, weight, saved, dy, place):
    """Those of `x`, the weight and the bias."""
    results = np.empty_like(x), np.zeros(x.shape[1], np.float32), np.zeros(x.shape[1], np.float32)
    rows, width = tile_for(x.shape[1])
    blocks = min(lw.cdiv(len(x), rows), BACKWARD_BLOCKS)
    backward.on(place)[blocks](x, weight, *saved, dy, *results, rows, width)
    return results


if __name__ == "__main__":
    place = lw.available_places()[0]
    x = np.random.default_rng(0).normal(5, 3, (200, 768)).astype(np.float32)
    weight, bias = np.ones(768, np.float32), np.zeros(768, np.float32)
    y, saved = layer_norm(x, weight, bias, place)
    dx, _, _ = gradients(x, weight, saved, np.ones_like(x), place)
    print(f"On {place}, the deviation is {y.std():.4f}. The sum's gradient is {abs(dx).max():.0e}.")
