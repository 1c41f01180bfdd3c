"""A low-pass filter in one kernel, with cuFFTDx's transforms. It needs an NVIDIA GPU.

cuFFTDx generates LTO-IR for one size, direction and chip, and says which block shape and how much
shared memory that code needs. Its C interface is in the package nvidia-libmathdx-cu13.
"""

import ctypes
import sys
from functools import cache
from typing import NamedTuple

import numpy as np
from cuda import pathfinder

import lanewise as lw
from lanewise import gpu

SIZE, THREADS = 512, 64
MISSING = "This example needs cuFFTDx: pip install nvidia-libmathdx-cu13"

# From libcufftdx.h and libcommondx.h.
OPERATORS = {
    "size": 0,
    "direction": 1,
    "type": 2,
    "precision": 3,
    "chip": 4,
    "execution": 5,
    "per_block": 6,
    "per_thread": 7,
    "interface": 10,
}
FORWARD, INVERSE = 0, 1
COMPLEX_TO_COMPLEX, FLOAT32, WHOLE_BLOCK, IN_REGISTERS = 0, 5, 1, 0
SYMBOL_OPTION, CHIP_OPTION = 0, 1
BLOCK_TRAIT, SHARED_BYTES_TRAIT = 7, 8

# The shared memory that an extern declares is what `extern __shared__` names.
WRAPPER = """
extern "C" __device__ void NAME_with_scratch(float2* held, void* scratch);
extern "C" __device__ void NAME(float2* held) {
    extern __shared__ __align__(16) char scratch[];
    NAME_with_scratch(held, scratch);
}
"""


@cache
def mathdx():
    """The library, or None if it is not installed."""
    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("mathdx").abs_path)
    except (RuntimeError, OSError):
        return None


def call(name, *arguments):
    wide = [ctypes.c_int64(each) if isinstance(each, int) else each for each in arguments]
    if status := getattr(mathdx(), name)(*wide):
        raise RuntimeError(f"{name} failed with the status {status}.")


def integers(count, name, *arguments):
    """The integers that a function writes through its last parameter."""
    results = (ctypes.c_int64 * count)()
    call(name, *arguments, results)
    return list(results)


class Build(NamedTuple):
    code: list[lw.LtoIr]
    block: list[int]
    shared_bytes: int


def describe(name, **operators):
    [descriptor] = integers(1, "cufftdxCreateDescriptor")
    call("cufftdxSetOptionStr", descriptor, SYMBOL_OPTION, name.encode())
    for operator, value in operators.items():
        call("cufftdxSetOperatorInt64", descriptor, OPERATORS[operator], value)
    return descriptor


def generate(descriptor, chip):
    [code] = integers(1, "commondxCreateCode")
    call("commondxSetCodeOptionInt64", code, CHIP_OPTION, chip)
    call("cufftdxFinalizeCode", code, descriptor)
    [count] = integers(1, "commondxGetCodeNumLTOIRs", code)
    sizes = integers(count, "commondxGetCodeLTOIRSizes", code, count)
    buffers = [ctypes.create_string_buffer(size) for size in sizes]
    addresses = (ctypes.c_void_p * count)(*map(ctypes.addressof, buffers))
    call("commondxGetCodeLTOIRs", code, count, addresses)
    call("commondxDestroyCode", code)
    return [lw.LtoIr(buffer.raw) for buffer in buffers]


def transform(name, direction):
    """An extern that transforms what the threads of a block hold in their local arrays."""

    @cache
    def build(target):
        chip = 10 * int(str(target).removeprefix("sm_").rstrip("af"))
        descriptor = describe(
            f"{name}_with_scratch",
            size=SIZE,
            direction=direction,
            type=COMPLEX_TO_COMPLEX,
            precision=FLOAT32,
            chip=chip,
            execution=WHOLE_BLOCK,
            per_block=1,
            per_thread=SIZE // THREADS,
            interface=IN_REGISTERS,
        )
        code = generate(descriptor, chip)
        block = integers(3, "cufftdxGetTraitInt64s", descriptor, BLOCK_TRAIT, 3)
        [shared_bytes] = integers(1, "cufftdxGetTraitInt64", descriptor, SHARED_BYTES_TRAIT)
        call("cufftdxDestroyDescriptor", descriptor)
        return Build(code, block, shared_bytes)

    wrapper = lw.CudaSource(WRAPPER.replace("NAME", name))
    return lw.extern(
        name,
        None,
        [lw.Pointer[lw.complex64]],
        link=[wrapper, lambda target: build(target).code],
        block=lambda target: build(target).block,
        shared_bytes=lambda target: build(target).shared_bytes,
    )


forward, inverse = transform("forward", FORWARD), transform("inverse", INVERSE)


@lw.kernel
def low_pass(signals, highest):
    signal, thread = signals[gpu.block_id(0)], gpu.thread_id(0)
    held = gpu.local(SIZE // THREADS, lw.complex64)
    for k in range(len(held)):
        held[k] = signal[thread + k * THREADS]
    forward(held)
    for k in range(len(held)):
        frequency = thread + k * THREADS
        held[k] = held[k] / SIZE if min(frequency, SIZE - frequency) <= highest else 0
    gpu.barrier()
    inverse(held)
    for k in range(len(held)):
        signal[thread + k * THREADS] = held[k]


def filtered(signals, highest):
    result = signals.astype(np.complex64)
    low_pass.on("cuda")[len(signals), THREADS](result, highest)
    return result


if __name__ == "__main__":
    if mathdx() is None:
        sys.exit(MISSING)
    angles = np.arange(SIZE) * 2 * np.pi / SIZE
    smooth = filtered((np.sin(angles) + np.sin(100 * angles))[None], 10)
    error = abs(smooth - np.sin(angles)).max()
    print(f"On cuda, the filter left only the slow wave, to within {error:.1e}.")
