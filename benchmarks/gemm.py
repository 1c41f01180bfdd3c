"""The matrix products of examples/ against cuBLAS, in bfloat16."""

from functools import partial
from statistics import geometric_mean

import torch

from benchmarks import graphs, table
from examples import ampere_gemm, hopper_gemm

SHAPES = [
    (2048, 2048, 2048),
    (4096, 4096, 4096),
    (8192, 8192, 8192),
    (4096, 14336, 4096),
    (16384, 4096, 1024),
    (3000, 5000, 1000),
]
PEER = "cuBLAS"
ROUNDING = 2.0**-8  # Of a result to bfloat16, relative to its size.


def _launches(a, b, c):
    blocks = hopper_gemm.blocks_for(hopper_gemm.gemm, a, b, c)
    return {
        "Hopper": partial(hopper_gemm.gemm[blocks, hopper_gemm.THREADS], a, b, c),
        "Ampere": partial(ampere_gemm.gemm[ampere_gemm.grid_for(c), ampere_gemm.THREADS], a, b, c),
        PEER: partial(torch.mm, a, b.T, out=c),
    }


def _times(m, n, k, name):
    a, b, c = graphs.normal(m, k), graphs.normal(n, k), graphs.poisoned(m, n)
    launches = _launches(a, b, c)
    launches[name]()
    graphs.require_close(f"The {name} product", c, a.double() @ b.double().T, ROUNDING, typical=1)
    times = graphs.times({each: launches[each] for each in (name, PEER)})
    return times[name], times[PEER]


def measure():
    measured = []
    for m, n, k in SHAPES:
        measured.append(pair := _times(m, n, k, "Hopper"))
        title = f"Hopper GEMM, {m} x {n} x {k} ({2e-12 * m * n * k / pair[0]:.0f} TFLOP/s)"
        yield table.comparison(title, pair[0], PEER, pair[1])
    ours, theirs = map(geometric_mean, zip(*measured, strict=True))
    yield table.comparison("Hopper GEMM, geometric mean", ours, PEER, theirs, 0.97, 1.05)
    ours, theirs = _times(4096, 4096, 4096, "Ampere")
    yield table.comparison("Ampere GEMM, 4096 x 4096 x 4096", ours, PEER, theirs)
