"""The simulator, with all its checks: the Hopper GEMM, and saxpy against numba's simulator."""

import os
import resource
import sys

import numpy as np

import lanewise as lw
from benchmarks import table
from benchmarks.measuring import allow_numba, check, interleaved, seconds
from examples import hopper_gemm
from lanewise import gpu

PLACE = "sim:sm_90a"
SIZE = 256
BLOCK = 256
THREADS, NUMBA_THREADS = 1 << 20, 1 << 13
ROUNDS = 5


def gemm_rows():
    """The first launch of the process, so its time and memory include compiling."""
    a, b = np.random.default_rng(0).integers(-1, 2, (2, SIZE, SIZE)).astype(lw.bfloat16)
    results = []
    taken = seconds(lambda: results.append(hopper_gemm.matmul(a, b, PLACE)))
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    check("The simulated GEMM", results[0], a.astype(float) @ b.astype(float).T, tolerance=0)
    name = f"Simulating the Hopper GEMM at {SIZE} cubed"
    yield table.deadline(f"{name}, with compiling", taken, 10)
    yield table.footprint(f"{name}, peak memory", peak, 1e9)


@lw.kernel
def saxpy(a, x, y):
    i = gpu.global_id(0)
    if i < len(y):
        y[i] = a * x[i] + y[i]


def numba_saxpy():
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    allow_numba()
    global cuda  # numba's simulator gives a kernel its ids by replacing this global.
    from numba import cuda

    @cuda.jit
    def saxpy(a, x, y):
        i = cuda.grid(1)
        if i < len(y):
            y[i] = a * x[i] + y[i]

    return saxpy


def timer(name, kernel, threads):
    """Check `kernel`, and give a function that times it and scales the time to `THREADS`."""
    x, y = np.random.default_rng(0).random((2, threads), np.float32)
    launch, a = kernel[threads // BLOCK, BLOCK], np.float32(3)
    expected = a * x + y
    launch(a, x, y)
    check(name, y, expected)
    return lambda: seconds(launch, a, x, y) * THREADS / threads


def measure():
    yield from gemm_rows()
    timers = {
        "Lanewise": timer("Lanewise", saxpy.on(PLACE), THREADS),
        "numba": timer("numba", numba_saxpy(), NUMBA_THREADS),
    }
    times = interleaved(timers, ROUNDS)
    yield table.comparison(
        f"Simulating saxpy on {THREADS:,} threads",
        times["Lanewise"],
        f"numba's simulator, scaled from {NUMBA_THREADS:,}",
        times["numba"],
        floor=100,
    )
