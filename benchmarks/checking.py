"""Checking one kernel against every NVIDIA target, against numba-cuda's PTX for five."""

import statistics

import lanewise as lw
from benchmarks import table
from benchmarks.measuring import allow_numba, seconds
from lanewise import gpu
from lanewise.kernels.checking import check
from lanewise.targets import nvidia

KERNELS = 5
TARGETS = [lw.target(each.name) for each in nvidia.targets()]
PEER_CHIPS = [(7, 5), (8, 0), (8, 6), (8, 9), (9, 0)]
Floats = lw.Array[lw.float32, 1]


def _ours(factor):
    @lw.kernel
    def kernel(a: Floats, b: Floats, c: Floats):
        i = gpu.global_id(0)
        if i < len(c):
            c[i] = factor * a[i] + b[i]

    assert [verdict.error for verdict in check(kernel, TARGETS)] == [None] * len(TARGETS)


def _theirs(cuda, factor):
    def kernel(a, b, c):
        i = cuda.grid(1)
        if i < len(c):
            c[i] = factor * a[i] + b[i]

    for chip in PEER_CHIPS:
        ptx, _ = cuda.compile_ptx(kernel, "void(float32[::1], float32[::1], float32[::1])", cc=chip)
        assert ".entry" in ptx


def row():
    allow_numba()
    from numba import cuda

    factors = [float(factor) for factor in range(3, 4 + KERNELS)]
    _, *samples = ((seconds(_ours, each), seconds(_theirs, cuda, each)) for each in factors)
    ours, theirs = map(statistics.median, zip(*samples, strict=True))
    peer = f"numba-cuda, {len(PEER_CHIPS)} targets"
    return table.comparison(f"Checking {len(TARGETS)} targets", ours, peer, theirs, 1)
