"""Functions that the tests of tuning share."""

import numpy as np

import lanewise as lw
from lanewise import gpu


def tuned(function, *candidates, **values):
    return lw.autotune(*candidates, **values)(lw.kernel(function))


def total(x, out, EACH: lw.Const[int] = 1):
    first = gpu.global_id(0) * EACH
    for i in range(first, min(first + EACH, len(x))):
        gpu.atomic_add(out, 0, x[i])


def grid_of_total(n):
    return lambda EACH: (lw.cdiv(n, 32 * EACH), 32)


def add(x, STEP: lw.Const[int] = 1, SCALE: lw.Const[int] = 1):
    x[gpu.global_id(0)] += STEP * SCALE


def stage(x, SIZE: lw.Const[int]):
    spare, i = gpu.shared(SIZE, np.int32), gpu.thread_id(0)
    spare[i] = x[i] + SIZE
    gpu.barrier()
    x[i] = spare[len(x) - 1 - i]
