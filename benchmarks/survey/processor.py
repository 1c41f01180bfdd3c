"""The CPU: `lw.fuse` against NumPy, and `lw.kernel` against numba."""

import time
from functools import partial

import numpy as np
import torch

import lanewise as lw
from benchmarks.measuring import allow_numba, seconds
from benchmarks.survey import arrays, threads
from benchmarks.survey.cases import checker

_LEFT_OUT = ("convolution", "int8 weights")  # NumPy has no convolution, and no fast 16-bit product.
_PAUSE, _CALLS = 0.02, 3


def _programs(programs):
    """Without 16-bit floats, which the peers lack or emulate."""
    return {
        name: each._replace(dtypes=tuple(d for d in each.dtypes if "float16" not in d))
        for name, each in programs.items()
        if name not in _LEFT_OUT
    }


PROGRAMS = _programs(arrays.FUSED | {f"kernel, {k}": v for k, v in threads.KERNELS.items()})


def _numba_loops(body):
    allow_numba()
    import numba

    inner = numba.njit(inline="always")(body)

    @numba.njit(parallel=True, error_model="numpy")
    def loops(x, y, out):
        for i in numba.prange(out.shape[0]):
            for j in range(out.shape[1]):
                inner(np.int64(i), j, x, y, out)

    return loops


def runs(case, program, given):
    plain = [each.numpy() for each in given]
    if not case.program.startswith("kernel"):
        ours = partial(lw.fuse(program.ours), *plain)
        checker(case, program, given)(torch.as_tensor(ours()))
        return {"": ours}, {"NumPy": partial(program.ours, *plain)}
    out = given[0].new_empty(given[0].shape)
    ours = partial(threads.kernel_of(program.ours).over(out.shape[::-1]), *plain, out.numpy())
    theirs = partial(_numba_loops(program.ours), *plain, out.numpy())
    return threads.checked(case, program, given, out, {"": ours}, {"numba": theirs})


def _least_seconds(run, batch):
    def several():
        for _ in range(batch):
            run()

    time.sleep(_PAUSE)  # The other side's worker threads go to sleep.
    return min(seconds(several) for _ in range(_CALLS)) / batch


def timers(runs, is_small):
    return {name: partial(_least_seconds, run, 20 if is_small else 1) for name, run in runs.items()}
