"""Unchanged kernels of one element a thread, against the same kernels in CUDA C++."""

from functools import partial
from pathlib import Path
from statistics import geometric_mean

import cupy
import numpy as np

import lanewise as lw
from benchmarks import merging_kernels as kernels
from benchmarks import table
from benchmarks.gpu_kernels import PEER, ROUNDS, cuda_runner, gpu_seconds, load_cuda
from benchmarks.measuring import check, interleaved
from benchmarks.workloads import Launch, Workload, runner

LENGTH, IMAGE, VOLUME = 60_000_001, (6000, 10_000), (384, 400, 416)


def _random(*shape, dtype=np.float32, scale=1):
    return (cupy.random.random(shape, np.float32) * scale).astype(dtype)


def _workload(kernel, extent, block, inputs, output, sizes):
    grid = tuple(map(lw.cdiv, extent, block))
    return Workload([Launch(kernel, (grid, block), (*inputs, output), sizes)], output, blank=1)


def _line(kernel, *inputs, dtype=np.float32):
    return _workload(kernel, (LENGTH,), (256,), inputs, cupy.empty(LENGTH, dtype), (LENGTH,))


def _image(kernel, x, *others, block=(32, 8), shape=None):
    output = cupy.empty(shape or x.shape, x.dtype)
    return _workload(kernel, x.shape[::-1], block, (x, *others), output, x.shape)


def _scale_rows(rows=200_000, columns=256):
    x, extent = _random(rows, columns), (rows * columns,)
    inputs = x, _random(rows)
    return _workload(kernels.scale_rows, extent, (columns,), inputs, x.copy(), x.shape)


def _sum_frames(count=6, length=LENGTH // 3):
    x = _random(count, length)
    return _workload(kernels.sum_frames, (length,), (256,), (x,), _random(length), x.shape)


def _bytes(*shape):
    return _random(*shape, dtype=np.uint8, scale=255)


def _adam():
    gradient = _random(LENGTH)  # The moments are at rest, so that every run gives the same step.
    return _line(kernels.adam, 0.25, gradient, gradient.copy(), gradient**2)


CASES = {
    "saxpy": lambda: _line(kernels.saxpy, 2.0, _random(LENGTH)),
    "sum of vectors, lanewise.cuda": lambda: _line(
        kernels.vector_add, _random(LENGTH), _random(LENGTH)
    ),
    "triad, float64": lambda: _line(
        kernels.triad, 3.0, *(_random(LENGTH, dtype=float) for _ in "xy"), dtype=float
    ),
    "grid-stride loop, lanewise.cuda": lambda: _line(
        kernels.scale_by_strides, 2.0, _random(LENGTH)
    ),
    "float32 to float16": lambda: _line(kernels.to_half, _random(LENGTH), dtype=np.float16),
    "threshold of bytes": lambda: _line(kernels.threshold, 99, _bytes(LENGTH), dtype=np.uint8),
    "SiLU": lambda: _line(kernels.silu, _random(LENGTH)),
    "Adam step": _adam,
    "differences, misaligned": lambda: _line(kernels.differences, _random(LENGTH)),
    "masked update": lambda: _line(kernels.masked_update, _random(LENGTH) < 0.5, _random(LENGTH)),
    "table look-up": lambda: _line(
        kernels.look_up, _random(4096), _random(LENGTH, dtype=np.int32, scale=4095)
    ),
    "RGB to grey": lambda: _line(kernels.grey, _bytes(LENGTH, 3), dtype=np.uint8),
    "bias and ReLU": lambda: _image(
        kernels.add_bias, _random(*IMAGE), _random(IMAGE[1]) - 0.5, block=(16, 16)
    ),
    "a row for each block": _scale_rows,
    "transpose": lambda: _image(kernels.transpose, _random(*IMAGE), shape=IMAGE[::-1]),
    "five-point stencil, lanewise.cuda": lambda: _image(kernels.five_points, _random(*IMAGE)),
    "blur with clamped edges": lambda: _image(kernels.blur, _random(*IMAGE)),
    "seven-point stencil": lambda: _image(kernels.seven_points, _random(*VOLUME), block=(32, 4, 2)),
    "sum of six frames": _sum_frames,
}


def _times(name, module, workload):
    runs = {"ours": runner(workload), PEER: cuda_runner(module, workload)}
    check(name, workload.result(runs["ours"]), workload.result(runs[PEER]), workload.tolerance)
    lw.synchronize()
    return interleaved({name: partial(gpu_seconds, run) for name, run in runs.items()}, ROUNDS)


def measure():
    module, measured = load_cuda(Path(__file__).with_name("merging.cu")), []
    for name, make in CASES.items():
        measured.append(times := _times(name, module, make()))
        yield table.comparison(f"Unchanged, {name}", times["ours"], PEER, times[PEER], 0.97)
    ours, theirs = (geometric_mean(times[name] for times in measured) for name in ("ours", PEER))
    title = f"Unchanged kernels, geometric mean of {len(measured)}"
    yield table.comparison(title, ours, PEER, theirs, 1.2, 1.5)
