"""Thread kernels: `lw.kernel` against CUDA C++, and `lanewise.cuda` against numba-cuda.

A program is what one thread does for the element (i, j) of `out`. threads.cu has the same.
"""

from functools import cache, partial
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

import lanewise as lw
from benchmarks.measuring import allow_numba
from benchmarks.survey import shapes
from benchmarks.survey.cases import HALVES, NUMBERS, Program, checker
from lanewise import gpu

THREADS, WINDOW = 256, 8
_C_TYPES = {
    "float16": "__half",
    "bfloat16": "__nv_bfloat16",
    "float32": "float",
    "float64": "double",
    "int8": "signed char",
    "uint8": "unsigned char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
}


def add(i, j, x, y, out):
    out[i, j] = x[i, j] + y[i, j]


def add_transposed(i, j, x, y, out):
    out[i, j] = x[i, j] + y[j, i]


def stencil(i, j, x, y, out):
    if 0 < i < out.shape[0] - 1 and 0 < j < out.shape[1] - 1:
        out[i, j] = x[i - 1, j] + x[i + 1, j] + x[i, j - 1] + x[i, j + 1] + y[i, j]
    else:
        out[i, j] = y[i, j]


def window(i, j, x, y, out):
    most = y[i, j]
    for k in range(i, min(i + WINDOW, out.shape[0])):
        if x[k, j] > most:
            most = x[k, j]
    out[i, j] = most


def _stencil(x, y):
    around = x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]
    return y + functional.pad(around, (1, 1, 1, 1))


def _window(x, y):
    most = y.clone()
    for k in range(min(WINDOW, len(x))):
        most[: len(x) - k] = torch.maximum(most[: len(x) - k], x[k:])
    return most


def _programs(dtypes):
    sizes = partial(shapes.matrix, rows=500_000)  # A grid has at most 65,535 blocks along axis 1.
    return {
        "x + y": Program(sizes, "rc rc", add, torch.add, dtypes),
        "x + y.T": Program(sizes, "rc cr", add_transposed, lambda x, y: x + y.T, dtypes),
        "stencil": Program(sizes, "rc rc", stencil, _stencil, dtypes),
        "running maximum": Program(sizes, "rc rc", window, _window, dtypes),
    }


KERNELS = _programs(NUMBERS)
NUMBA_KERNELS = _programs(tuple(each for each in NUMBERS if each not in HALVES))


def geometry(rows, columns):
    width = min(1 << (columns - 1).bit_length(), 32)
    return (lw.cdiv(columns, width), lw.cdiv(rows, THREADS // width)), (width, THREADS // width)


@cache
def kernel_of(body):
    @lw.kernel
    def kernel(x, y, out):
        j, i = gpu.global_id(0), gpu.global_id(1)
        if i < out.shape[0] and j < out.shape[1]:
            body(i, j, x, y, out)

    return kernel


def _stream():
    return torch.cuda.current_stream().cuda_stream


def _cuda_launch(case, body, arrays):
    import cupy

    steps = (f"#define DENSE_{k} {each.stride(1) == 1:d}\n" for k, each in enumerate(arrays))
    text = f"#define T {_C_TYPES[case.dtype]}\n#define BODY {body.__name__}\n{''.join(steps)}"
    text += f"#define HALVES {case.dtype in HALVES:d}\n"
    kernel = cupy.RawKernel(text + Path(__file__).with_suffix(".cu").read_text(), "kernel")
    numbers = [*(step for each in arrays for step in each.stride()), *arrays[-1].shape]
    given = *(np.uint64(each.data_ptr()) for each in arrays), *map(np.int32, numbers)

    def launch():
        with cupy.cuda.ExternalStream(_stream()):
            kernel(*geometry(*arrays[-1].shape), given)

    return launch


def _numba_launch(cuda, body, arrays):
    inner = cuda.jit(device=True)(body)

    @cuda.jit
    def kernel(x, y, out):
        j, i = cuda.grid(2)
        if i < out.shape[0] and j < out.shape[1]:
            inner(i, j, x, y, out)

    given, shape = [cuda.as_cuda_array(each, sync=False) for each in arrays], arrays[-1].shape
    return lambda: kernel[(*geometry(*shape), cuda.external_stream(_stream()))](*given)


def checked(case, program, given, out, ours, peers):
    """Both sides, once each of their launches has filled `out` rightly."""
    require_right = checker(case, program, given)
    for launch in (*ours.values(), *peers.values()):
        out.fill_(torch.nan if out.is_floating_point() else 127)
        launch()
        require_right(out)
    return ours, peers


def kernels(case, program, given):
    out = given[0].new_empty(given[0].shape)
    arrays = *given, out
    ours = partial(kernel_of(program.ours)[geometry(*out.shape)], *arrays)
    peers = {"CUDA C++": _cuda_launch(case, program.ours, arrays)}
    return checked(case, program, given, out, {"": ours}, peers)


def numba_kernels(case, program, given):
    allow_numba()
    from numba import cuda as peer

    from lanewise import cuda

    out = given[0].new_empty(given[0].shape)
    ours, theirs = (_numba_launch(each, program.ours, (*given, out)) for each in (cuda, peer))
    return checked(case, program, given, out, {"": ours}, {"numba-cuda": theirs})
