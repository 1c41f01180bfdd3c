"""Tile kernels: windows over the edges of arrays, products, reductions and scans."""

from __future__ import annotations

from typing import Any

import ml_dtypes
import numpy as np

import lanewise as lw
from lanewise import gpu, tile
from lanewise.conformance.comparing import Data, equal, small_integers
from lanewise.conformance.running import case


@tile.kernel
def _shift(x: Data, out: Data) -> None:
    row, column = gpu.block_id(0) * 16, gpu.block_id(1) * 32
    window = tile.load(x, (row - 3, column - 2), (16, 32), fill=7)
    rows = row + tile.arange(16, np.int32)[:, None]
    tile.store(out, (column, row), np.where(rows % 2 == 0, window, rows).T)


@case()
def windows(place: str) -> None:
    x, (whole, wanted) = small_integers((37, 45), np.int32), np.zeros((2, 52, 44), np.float32)
    _shift.on(place)[3, 2](x, whole[:50, :42])
    rows = np.arange(42)[:, None]
    wanted[:50, :42] = np.where(rows % 2, rows, np.pad(x, ((3, 2), (2, 3)), constant_values=7)).T
    equal("a shifted window", whole, wanted)


@tile.kernel
def _index(x: Data, order: Data, out: Data, totals: Data) -> None:
    positions = gpu.block_id(0) * 64 + tile.arange(64, np.int32)
    inside = positions < len(order)
    chosen = tile.gather(order, (positions,), mask=inside)
    values = tile.gather(x, (chosen,), mask=inside)
    tile.scatter(out, (len(order) - 1 - positions,), values, mask=inside)
    tile.atomic_add(totals, (chosen % 3,), values, mask=inside)


@case()
def gather_and_scatter(place: str) -> None:
    x, order = small_integers(100, np.float32), np.random.default_rng(1).permutation(100)
    out, totals = np.zeros(100, np.float32), np.zeros(3, np.float32)
    _index.on(place)[2](x, order, out, totals)
    equal("gather and scatter", out, x[order][::-1])
    equal("atomic_add", totals, np.bincount(order % 3, x[order]))


@tile.kernel
def _matmul(a: Data, b: Data, c: Data) -> None:
    m, n = gpu.block_id(0) * 64, gpu.block_id(1) * 32
    total = tile.zeros((64, 32), c.dtype)
    for k in range(0, a.shape[1], 32):
        total = tile.dot(tile.load(a, (m, k), (64, 32)), tile.load(b, (k, n), (32, 32)), total)
    tile.store(c, (m, n), total)


@case(np.float32, np.float64, np.float16, ml_dtypes.bfloat16, np.int8)
def dot(place: str, dtype: Any) -> None:
    a, b = small_integers((70, 80), dtype), small_integers((80, 48), dtype, 1)
    c = np.zeros((70, 48), {np.int8: np.int32, np.float64: np.float64}.get(dtype, np.float32))
    if dtype is np.float32:
        a += 2**-12  # A product in less than float32 would lose this.
    _matmul.on(place)[2, 2](a, b, c)
    equal("dot", c, a.astype(np.float64) @ b.astype(np.float64))


def _summaries(t: Data) -> tuple[Data, ...]:
    along_rows = t.sum(1, keepdims=True), t.argmax(1)[:, None], t.cumsum(1)
    return *along_rows, t.min(0, keepdims=True), t.cumsum(0), t.max()


@tile.kernel
def _summarise(x: Data, out: Data) -> None:
    for row, summary in enumerate(_summaries(tile.load(x, (0, 0), (8, 48)))):
        tile.store(out[row], (0, 0), tile.zeros((8, 48), x.dtype) + summary.astype(x.dtype))


@case(np.int32, np.float32)
def reductions_and_scans(place: str, dtype: Any) -> None:
    x, out = small_integers((8, 48), dtype), np.zeros((6, 8, 48), dtype)
    if dtype is np.float32:
        x[5, [9, 30]], x[5, 4] = np.nan, np.inf
    _summarise.on(place)[1](x, out)
    equal("a reduction or a scan", out, np.broadcast_arrays(*_summaries(x)))


@tile.kernel
def _draw(out: Data) -> None:
    tile.store(out, (0,), lw.random.uniform(5, tile.arange(96, np.int32)))


@lw.kernel
def _draw_in_threads(out: Data) -> None:
    out[gpu.global_id(0)] = lw.random.uniform(5, gpu.global_id(0))


@case()
def random_numbers(place: str) -> None:
    """Those of threads, which another case compares with Philox in Python."""
    of_tile, of_threads = np.zeros((2, 96), np.float32)
    _draw.on(place)[1](of_tile)
    _draw_in_threads.on(place).over(96)(of_threads)
    equal("uniform", of_tile, of_threads)
