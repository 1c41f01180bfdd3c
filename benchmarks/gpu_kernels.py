"""The GPU time of the examples, against the same algorithms in CUDA C++."""

from functools import partial
from pathlib import Path
from statistics import geometric_mean

import cupy
import numpy as np
from cuda.bindings import nvrtc

import lanewise as lw
from benchmarks import table, workloads
from benchmarks.measuring import check, interleaved

# Each fills an H100, and those that memory limits are several times as large as its cache.
WORKLOADS = {
    "stencil": (workloads.of_stencil, 8192),
    "histogram": (workloads.of_histogram, 2**28),
    "matmul": (workloads.of_matmul, 2048),
    "reduction": (workloads.of_reduction, 2**27),
    "scan": (workloads.of_scan, 2**26),
    "n-body": (workloads.of_nbody, 2**16),
    "sparse product": (workloads.of_sparse, 2**19),
    "Mandelbrot": (workloads.of_mandelbrot, 4096),
}
PEER = "CUDA C++"
TARGETS = {"default": (0.90, 1.0), "boundscheck=False": (0.97, None)}
BATCH = 4
ROUNDS = 11


def _cubin(source, architecture):
    """NVRTC's output with its defaults. Compiling through CuPy would flush subnormals to zero."""
    _, program = nvrtc.nvrtcCreateProgram(source.read_bytes(), source.name.encode(), 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, 1, [f"-arch={architecture}".encode()])
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
        nvrtc.nvrtcGetProgramLog(program, log)
        raise RuntimeError(log.decode())
    cubin = bytearray(nvrtc.nvrtcGetCUBINSize(program)[1])
    nvrtc.nvrtcGetCUBIN(program, cubin)
    return cubin


def load_cuda(source):
    module = cupy.cuda.Module()
    module.load(bytes(_cubin(source, f"sm_{cupy.cuda.Device().compute_capability}")))
    return module


def _as_c(argument):
    return {int: np.int32, float: np.float32}.get(type(argument), lambda array: array)(argument)


def cuda_runner(module, workload):
    calls = [
        partial(
            module.get_function(kernel.__name__),
            *(axes if isinstance(axes, tuple) else (axes,) for axes in geometry),
            tuple(map(_as_c, (*arguments, *sizes))),
        )
        for kernel, geometry, arguments, sizes in workload.launches
    ]

    def run():
        for call in calls:
            call()

    return run


def gpu_seconds(run):
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    run()  # The GPU is busy with this while the rest are queued, so no host time is counted.
    start.record()
    for _ in range(BATCH):
        run()
    end.record()
    end.synchronize()
    return cupy.cuda.get_elapsed_time(start, end) / 1e3 / BATCH


def _times(module, workload):
    runs = {
        "default": workloads.runner(workload),
        "boundscheck=False": workloads.runner(workload, boundscheck=False),
        PEER: cuda_runner(module, workload),
    }
    expected = workload.result(runs[PEER]).get()
    for options in TARGETS:
        result = workload.result(runs[options]).get()
        lw.synchronize()
        check(options, result, expected, workload.tolerance)
    return interleaved({name: partial(gpu_seconds, run) for name, run in runs.items()}, ROUNDS)


def measure():
    module = load_cuda(Path(__file__).with_name("examples.cu"))
    measured, errors = [], []
    for name, (make, size) in WORKLOADS.items():
        try:
            times = _times(module, make(size, cupy.asarray))
        except Exception as error:
            error.add_note(f"This was in the {name} example.")
            errors.append(error)
            continue
        measured.append(times)
        for options in TARGETS:
            yield table.comparison(f"GPU {name}, {options}", times[options], PEER, times[PEER])
    if errors:
        raise ExceptionGroup("Some examples failed, so there is no mean.", errors)
    means = {name: geometric_mean(times[name] for times in measured) for name in measured[0]}
    for options, targets in TARGETS.items():
        title = f"GPU examples, geometric mean, {options}"
        yield table.comparison(title, means[options], PEER, means[PEER], *targets)
