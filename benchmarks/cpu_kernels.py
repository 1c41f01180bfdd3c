"""Three of the examples on all of the CPU's cores, against the same loops in numba."""

import time
from functools import partial

import numpy as np

from benchmarks import table, workloads
from benchmarks.measuring import allow_numba, check, interleaved, seconds
from examples.nbody import SOFTENING

allow_numba()
import numba  # noqa: E402

ROUNDS = 7
BATCH = 3

# numba's literals are float64, so these spell out float32 to do the same work as the examples.
# NumPy's error model spares it the test for a division by zero.
parallel = numba.njit(parallel=True, error_model="numpy")


@parallel
def diffuse(old, new, rate):
    height, width = old.shape
    for y in numba.prange(1, height - 1):
        for x in range(1, width - 1):
            around = old[y - 1, x] + old[y + 1, x] + old[y, x - 1] + old[y, x + 1]
            new[y, x] = old[y, x] + np.float32(rate) * (around - np.float32(4) * old[y, x])


@parallel
def attract(bodies, result):
    for i in numba.prange(len(bodies)):
        x, y, z = bodies[i, 0], bodies[i, 1], bodies[i, 2]
        ax = ay = az = np.float32(0)
        for j in range(len(bodies)):
            dx, dy, dz = bodies[j, 0] - x, bodies[j, 1] - y, bodies[j, 2] - z
            inverse = np.float32(1) / np.sqrt(dx * dx + dy * dy + dz * dz + np.float32(SOFTENING))
            strength = bodies[j, 3] * inverse * inverse * inverse
            ax += strength * dx
            ay += strength * dy
            az += strength * dz
        result[i, 0], result[i, 1], result[i, 2] = ax, ay, az


@parallel
def escape(counts, left, top, spacing, limit):
    for y in numba.prange(counts.shape[0]):
        for x in range(counts.shape[1]):
            z = c = np.complex64(complex(left + x * spacing, top - y * spacing))
            count = 0
            while count < limit and z.real * z.real + z.imag * z.imag <= np.float32(4):
                z = z * z + c
                count += 1
            counts[y, x] = count


WORKLOADS = {
    "stencil": (workloads.of_stencil, 4096, diffuse),
    "n-body": (workloads.of_nbody, 4096, attract),
    "Mandelbrot": (workloads.of_mandelbrot, 1024, escape),
}


def _steady_seconds(run):
    time.sleep(0.05)  # Idle workers spin for a while, and the other side's would take our cores.
    run()
    return sum(seconds(run) for _ in range(BATCH)) / BATCH


def measure():
    for name, (make, size, peer) in WORKLOADS.items():
        workload = make(size, np.asarray)
        ours, theirs = workloads.runner(workload), partial(peer, *workload.launches[0].arguments)
        check(name, workload.result(ours), workload.result(theirs), workload.tolerance)
        timers = {run: partial(_steady_seconds, run) for run in (ours, theirs)}
        times = interleaved(timers, ROUNDS)
        yield table.comparison(f"CPU {name}", times[ours], "numba", times[theirs], 1, 2)
