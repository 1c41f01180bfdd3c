"""The matrix products of examples/ against cuBLAS, in bfloat16."""

from functools import partial
from statistics import geometric_mean

import torch

from benchmarks import table
from benchmarks.measuring import interleaved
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
BATCH, ROUNDS = 10, 15
ROUNDING = 2.0**-8  # Of a result to bfloat16, relative to its size.


def _graph(run):
    """Replaying a graph leaves the host's time out, for both sides."""
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(BATCH):
            run()
    return graph


def _seconds(graph):
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    graph.replay()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / BATCH


def _launches(a, b, c):
    blocks = hopper_gemm.blocks_for(hopper_gemm.gemm, a, b, c)
    return {
        "Hopper": partial(hopper_gemm.gemm[blocks, hopper_gemm.THREADS], a, b, c),
        "Ampere": partial(ampere_gemm.gemm[ampere_gemm.grid_for(c), ampere_gemm.THREADS], a, b, c),
        PEER: partial(torch.mm, a, b.T, out=c),
    }


def _times(m, n, k, name):
    a, b = (torch.randn(rows, k, device="cuda", dtype=torch.bfloat16) for rows in (m, n))
    c = torch.full((m, n), torch.nan, device="cuda", dtype=torch.bfloat16)
    launches = _launches(a, b, c)
    launches[name]()
    exact = a.double() @ b.double().T
    if not ((c - exact).abs() <= ROUNDING * (exact.abs() + 1)).all():
        raise AssertionError(f"The {name} product is wrong at {m} x {n} x {k}.")
    graphs = {each: _graph(launches[each]) for each in (name, PEER)}
    times = interleaved({each: partial(_seconds, graph) for each, graph in graphs.items()}, ROUNDS)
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
