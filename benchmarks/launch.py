"""The host time of launching a kernel with three arrays, or with three tensor maps."""

import ctypes
import timeit
from functools import partial

import cupy
import numpy as np
import torch
import triton
import triton.language as tl

import lanewise as lw
from benchmarks import table
from benchmarks.measuring import allow_numba, check, interleaved, seconds
from lanewise import gpu, nvgpu

THREADS = 256
TILE = 16, 16
BATCH = 200  # Too few to fill the driver's queue, so that no launch waits for the GPU.
ROUNDS = 101

CUDA_SOURCE = """
extern "C" __global__ void add(const float* a, const float* b, float* c) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  c[i] = a[i] + b[i];
}
"""


@lw.kernel
def add(a, b, c):
    i = gpu.global_id(0)
    if i < len(c):
        c[i] = a[i] + b[i]


@lw.kernel
def add_tiles(a, b, c):
    tiles, landed = gpu.shared((2, *TILE), lw.float32), nvgpu.mbarriers(1)[0]
    row, column = divmod(gpu.thread_id(0), TILE[1])
    if gpu.thread_id(0) == 0:
        landed.arrive(expect=2 * 4 * THREADS)
        nvgpu.tma_load(tiles[0], a, (0, 0), landed)
        nvgpu.tma_load(tiles[1], b, (0, 0), landed)
    landed.wait(0)
    tiles[0, row, column] += tiles[1, row, column]
    nvgpu.proxy_fence()
    gpu.barrier()
    if gpu.thread_id(0) == 0:
        nvgpu.tma_store(c, (0, 0), tiles[0])
        nvgpu.tma_commit()
        nvgpu.tma_wait()


@triton.jit
def triton_add(a, b, c):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    tl.store(c + i, tl.load(a + i) + tl.load(b + i))


def _python_loop(statement, kernel, arrays):
    """A function from a number of launches to the seconds that they take."""
    names = {"kernel": kernel, **dict(zip("abc", arrays, strict=True))}
    return timeit.Timer(statement, globals=names).timeit


def _native_loop(kernel, arrays):
    """The same for cuLaunchKernel, called from machine code with its parameters already packed."""
    allow_numba()
    import numba

    launch_kernel = ctypes.CDLL("libcuda.so.1").cuLaunchKernel
    launch_kernel.argtypes, launch_kernel.restype = [ctypes.c_int64] * 11, ctypes.c_int

    @numba.njit
    def repeat(function, parameters, count):
        for _ in range(count):
            if launch_kernel(function, 1, 1, 1, THREADS, 1, 1, 0, 0, parameters, 0):
                raise RuntimeError("cuLaunchKernel failed.")

    # The arrays' addresses, and then the table of pointers to those that the driver takes.
    packed = np.array([array.data.ptr for array in arrays] + [0] * len(arrays), np.int64)
    parameters = packed[len(arrays) :]
    parameters[:] = packed.ctypes.data + 8 * np.arange(len(arrays))
    function = kernel.kernel.ptr
    return lambda count: seconds(repeat, function, parameters.ctypes.data, count)


def _per_launch(loop):
    torch.cuda.synchronize()
    return loop(BATCH) / BATCH


def measure():
    tensors = [torch.rand(THREADS, device="cuda") for _ in range(3)]
    arrays = [cupy.from_dlpack(tensor) for tensor in tensors]
    raw = cupy.RawKernel(CUDA_SOURCE, "add")
    loops = {
        "torch": _python_loop(f"kernel[1, {THREADS}](a, b, c)", add, tensors),
        "CuPy": _python_loop(f"kernel[1, {THREADS}](a, b, c)", add, arrays),
        "Triton": _python_loop("kernel[(1,)](a, b, c)", triton_add, tensors),
        "RawKernel": _python_loop(f"kernel((1,), ({THREADS},), (a, b, c))", raw, arrays),
        "cuLaunchKernel in a native loop": _native_loop(raw, arrays),
    }
    rows = [
        ("torch", "Triton", 3, None),
        ("torch", "cuLaunchKernel in a native loop", None, 1 / 1.1),
        ("CuPy", "Triton", 2, None),
        ("CuPy", "RawKernel", None, 1),
    ]
    titles = {"torch": "torch arrays", "CuPy": "CuPy arrays", "maps": "three tensor maps"}
    if torch.cuda.get_device_capability() >= (9, 0):
        tiles = [tensor.view(TILE) for tensor in tensors]
        loops["maps"] = _python_loop(f"kernel[1, {THREADS}](a, b, c)", add_tiles, tiles)
        rows.append(("maps", "Triton", 2, None))
    for name, loop in loops.items():
        loop(BATCH)
        tensors[2].fill_(np.nan)
        loop(1)
        a, b, c = (tensor.cpu().numpy() for tensor in tensors)
        check(name, c, a + b)
    times = interleaved({name: partial(_per_launch, loop) for name, loop in loops.items()}, ROUNDS)
    for kind, peer, floor, goal in rows:
        yield table.comparison(
            f"Launch, {titles[kind]}", times[kind], peer, times[peer], floor, goal
        )
