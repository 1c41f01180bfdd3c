"""What written attention calls, in the kernel language."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise import tile
from lanewise.fusion.writing.library import roughly


def _base_for(top: Any) -> Any:
    return np.where(top == -np.inf, 0, top)  # A row may have seen nothing so far.


def attend(
    products_at: Any,
    scores_of: Any,
    with_values: Any,
    seen: Any,
    clear: Any,
    begin: Any,
    end: Any,
    factor: Any,
    shape: Any,
    step: int,
    dtype: str,
    modest: bool,
) -> Any:
    """softmax(scores * factor / log2(e)) @ values, `step` keys at a time, from `begin` to `end`.

    It gives each row's highest score, the total of its weights, and the sums to divide by that.
    Each row has `seen` keys, and all rows have the first `clear`.
    `modest` scores are not so large that rounding their product with `factor` matters.
    """
    is_narrow = dtype not in ("float32", "float64")

    def power(exponent: Any) -> Any:
        return roughly(np.exp2, exponent) if is_narrow else np.exp2(exponent)

    def weights_of(products: Any, start: Any, top: Any, total: Any) -> Any:
        scores = scores_of(start, *products)
        if start + step > clear:
            scores = np.where(tile.arange(step) < seen - start, scores, -np.inf)
        new_top = np.maximum(top, scores.max(axis=1, keepdims=True))
        base = _base_for(new_top)
        if modest and is_narrow:
            weights = power(scores * factor - base * factor)
        else:
            weights = power((scores - base) * factor)
        decay = power((top - base) * factor)
        return weights, new_top, total * decay + weights.sum(axis=1, keepdims=True), decay

    lowest = tile.full((shape[0], 1), -np.inf, factor.dtype)
    first, top, total, _ = weights_of(products_at(begin), begin, lowest, 0)
    weights, last, sums = first.astype(dtype), begin, tile.zeros(shape, factor.dtype)
    # The softmax of the next scores is worked out while the last weights are being multiplied.
    for start in range(begin + step, end, step):
        products = products_at(start)
        sums = with_values(last, weights, sums)
        following, top, total, decay = weights_of(products, start, top, total)
        sums, weights, last = sums * decay, following.astype(dtype), start
    return top, total, with_values(last, weights, sums)


def store_part(arrays: Any, found: Any, part: Any) -> None:
    for array, each in zip(arrays, found):  # noqa: B905
        tile.store(array[part], (0, 0), each)


def join_parts(arrays: Any, factor: Any, shape: Any) -> Any:
    """What `attend` gives for all the keys, from what it gave for each part of them."""
    tops, totals, sums = arrays
    top = tile.full((shape[0], 1), -np.inf, factor.dtype)
    for part in range(len(tops)):
        top = np.maximum(top, tile.load(tops[part], (0, 0), top.shape))
    base = _base_for(top)
    total, joined = tile.zeros(top.shape, factor.dtype), tile.zeros(shape, factor.dtype)
    for part in range(len(tops)):
        decay = np.exp2((tile.load(tops[part], (0, 0), top.shape) - base) * factor)
        total += decay * tile.load(totals[part], (0, 0), top.shape)
        joined += decay * tile.load(sums[part], (0, 0), shape)
    return top, total, joined
