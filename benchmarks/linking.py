"""Kernels that link CUDA C++: their GPU time and their first call. Also checking targets."""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import cupy
import numpy as np

import lanewise as lw
from benchmarks import checking, gpu_kernels, table
from benchmarks.linked_loop import PEER_SOURCE, SIZE, STEPS, THREADS, iterate
from benchmarks.measuring import allow_numba, check, interleaved, seconds
from lanewise import gpu

KERNELS = 6
# numba-cuda's own convention returns through a pointer, and the peer has to follow it.
OURS = 'extern "C" __device__ float scale(float x) {{ return {factor} * x; }}'
THEIRS = 'extern "C" __device__ int scale(float* y, float x) {{ *y = {factor} * x; return 0; }}'


def _loop():
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "loop.cu")
        source.write_text(PEER_SOURCE)
        module = gpu_kernels.load_cuda(source)
    peer = module.get_function("iterate")
    start = cupy.linspace(0, 1, SIZE, dtype=np.float32)
    ours, theirs, grid = cupy.zeros_like(start), cupy.zeros_like(start), SIZE // THREADS
    runs = {
        "Lanewise": partial(iterate[grid, THREADS], start, ours, STEPS),
        "CUDA C++": partial(
            peer, (grid,), (THREADS,), (start, theirs, np.int32(STEPS), np.int32(SIZE))
        ),
    }
    timers = {name: partial(gpu_kernels.gpu_seconds, run) for name, run in runs.items()}
    times = interleaved(timers, gpu_kernels.ROUNDS)
    check("The linked loop", ours.get(), theirs.get(), 1e-4)
    title = "GPU loop over a linked function"
    return table.comparison(title, times["Lanewise"], "CUDA C++", times["CUDA C++"], 1 / 1.05)


def _our_call(factor, values):
    source = lw.CudaSource(OURS.format(factor=factor))
    scale = lw.extern("scale", lw.float32, [lw.float32], link=[source])

    @lw.kernel
    def kernel(values):
        i = gpu.global_id(0)
        values[i] = scale(values[i])

    kernel[1, len(values)](values)
    cupy.cuda.Device().synchronize()


def _their_call(cuda, factor, values):
    source = cuda.CUSource(THEIRS.format(factor=factor))
    scale = cuda.declare_device("scale", "float32(float32)", link=[source])

    @cuda.jit
    def kernel(values):
        i = cuda.grid(1)
        values[i] = scale(values[i])

    kernel[1, len(values)](values)
    cupy.cuda.Device().synchronize()


def _first_call():
    allow_numba()
    from numba import cuda

    def sample(call, factor):
        values = cupy.ones(256, np.float32)
        time = seconds(call, factor, values)
        check("A linked kernel", values.get(), np.full(256, factor))
        return time

    # Each factor is new to every cache. The first also loads the compilers, and is left out.
    calls = _our_call, partial(_their_call, cuda)
    _, *samples = ([sample(call, factor) for call in calls] for factor in range(3, 4 + KERNELS))
    ours, theirs = map(statistics.median, zip(*samples, strict=True))
    return table.comparison("First call of a linked kernel", ours, "numba-cuda", theirs, goal=2)


def measure():
    yield _loop()
    yield _first_call()
    yield checking.row()
