"""The tile products of examples/tiles against cuBLAS, in bfloat16 and in float8."""

from functools import partial
from statistics import geometric_mean

import torch

import lanewise as lw
from benchmarks import graphs, table
from benchmarks.gemm import PEER, ROUNDING
from examples.tiles import fp8_matmul, matmul

# M, N, K, and whether each operand is stored as its transpose.
SHAPES = [
    (1024, 1024, 1024, "NT"),
    (1536, 1536, 1536, "NN"),
    (2048, 2048, 2048, "TN"),
    (3072, 3072, 3072, "TT"),
    (4096, 4096, 4096, "NN"),
    (4096, 4096, 4096, "TT"),
    (8192, 8192, 8192, "NT"),
    (4096, 14336, 4096, "NT"),
    (16384, 4096, 1024, "NN"),
    (2048, 2048, 8192, "TN"),
    (3000, 5000, 1000, "NT"),
    (1800, 2200, 2600, "NN"),
    (5000, 3000, 7000, "TN"),
]
CUBES = (4096, 6144, 8192)
FLOAT8_SHAPES = [(2048, 2048, 2048), (4096, 4096, 4096), (8192, 8192, 8192), (4096, 14336, 4096)]


def _operand(rows, columns, order):
    return graphs.normal(columns, rows).T if order == "T" else graphs.normal(rows, columns)


def _product(m, n, k, orders, launcher):
    a, b, c = _operand(m, k, orders[0]), _operand(k, n, orders[1]), graphs.poisoned(m, n)
    ours = partial(launcher(c), a, b, c)
    ours()
    graphs.require_close(f"The product of {m} x {n} x {k}", c, a.double() @ b.double(), ROUNDING)
    return tuple(graphs.times({"ours": ours, PEER: partial(torch.mm, a, b, out=c)}).values())


def _float8_product(m, n, k):
    a, b = (graphs.normal(rows, k, dtype=torch.float8_e4m3fn) for rows in (m, n))
    c, scale = graphs.poisoned(m, n), torch.tensor(0.5, device="cuda")
    ours = partial(fp8_matmul.tuned[matmul.grid_for(c)], a, b.T, 0.5, 0.5, c)
    ours()
    exact = a.double() @ b.double().T / 4
    graphs.require_close(f"The float8 product of {m} x {n} x {k}", c, exact, 2 * ROUNDING)
    theirs = partial(torch._scaled_mm, a, b.T, scale, scale, out_dtype=torch.bfloat16)
    return tuple(graphs.times({"ours": ours, "theirs": theirs}).values())


def _rows(title, cases, peer, least, floor, goal):
    """Each case is a shape, a label and a function that measures it."""
    measured = []
    for (m, n, k), label, run in cases:
        measured.append(pair := run())
        name = f"{title}, {m} x {n} x {k}{label} ({2e-12 * m * n * k / pair[0]:.0f} TFLOP/s)"
        yield table.comparison(name, pair[0], peer, pair[1], least)
    ours, theirs = map(geometric_mean, zip(*measured, strict=True))
    yield table.comparison(f"{title}, geometric mean", ours, peer, theirs, floor, goal)


def measure():
    def tuned(c):
        return matmul.tuned[matmul.grid_for(c)]

    def as_written(c):
        return matmul.matmul[lw.cdiv(c.shape[0], 128), lw.cdiv(c.shape[1], 256)]

    cases = ((each[:3], f" {each[3]}", partial(_product, *each, tuned)) for each in SHAPES)
    yield from _rows("Tuned tile matmul", cases, PEER, 0.85, 0.97, 1.05)
    cases = (((n, n, n), "", partial(_product, n, n, n, "NN", as_written)) for n in CUBES)
    yield from _rows("Tile matmul with its defaults", cases, PEER, None, 0.90, 1.0)
    cases = ((shape, "", partial(_float8_product, *shape)) for shape in FLOAT8_SHAPES)
    yield from _rows("float8 tile matmul", cases, "torch._scaled_mm", None, 0.90, 1.05)
