"""The examples' own kernels and launch geometry, on random inputs of a given size.

Each function takes a size and `put`, which moves a NumPy array to where the kernels will run.
"""

from typing import Any, NamedTuple

import numpy as np

import lanewise as lw
from examples import histogram, mandelbrot, matmul, nbody, reduction, scan, sparse, stencil

_random = np.random.default_rng(0)


class Launch(NamedTuple):
    kernel: lw.Kernel
    geometry: tuple
    arguments: tuple
    sizes: tuple  # What a C function needs besides, since its pointers have no shapes.


class Workload(NamedTuple):
    launches: list[Launch]
    output: Any
    blank: float = np.nan  # What the output starts as: poison, unless the kernel adds to it.
    tolerance: float = 1e-5

    def result(self, run):
        self.output[...] = self.blank
        run()
        return self.output.copy()


def runner(workload, boundscheck=True):
    """A function that runs the workload's launches with Lanewise."""
    kernels = {
        kernel: kernel if boundscheck else lw.kernel(boundscheck=False)(kernel.function)
        for kernel, *_ in workload.launches
    }

    def run():
        for kernel, geometry, arguments, _ in workload.launches:
            kernels[kernel][geometry](*arguments)

    return run


def _floats(*shape):
    return _random.random(shape, np.float32)


def of_stencil(side, put):
    old = put(_floats(side, side))
    new = old.copy()
    launch = Launch(stencil.diffuse, stencil.geometry(side, side), (old, new, 0.2), old.shape)
    return Workload([launch], new[1:-1, 1:-1])


def of_histogram(length, put):
    data = put(_random.integers(0, histogram.BINS, length, np.uint8))
    counts = put(np.empty(histogram.BINS, np.int32))
    launch = Launch(histogram.count_bytes, histogram.geometry(length), (data, counts), (length,))
    return Workload([launch], counts, blank=0, tolerance=0)


def of_matmul(side, put):
    arrays = tuple(put(_floats(side, side)) for _ in range(3))
    launch = Launch(matmul.multiply, matmul.geometry(side, side), arrays, (side, side, side))
    return Workload([launch], arrays[2])


def of_reduction(length, put):
    values, result = put(_floats(length)), put(_floats(1))
    launch = Launch(reduction.add_up, reduction.geometry(length), (values, result), (length,))
    return Workload([launch], result, blank=0)


def _scan_launches(values, sums, put):
    geometry, sizes = scan.geometry(len(values)), (len(values),)
    totals, running_totals = (put(np.empty(geometry[0], values.dtype)) for _ in range(2))
    yield Launch(scan.scan_blocks, geometry, (values, sums, totals), sizes)
    if len(totals) > 1:
        yield from _scan_launches(totals, running_totals, put)
        yield Launch(scan.add_earlier_blocks, geometry, (sums, running_totals), sizes)


def of_scan(length, put):
    values = put(_random.integers(0, 10, length, np.int32))
    sums = values.copy()
    return Workload(list(_scan_launches(values, sums, put)), sums, blank=-1, tolerance=0)


def of_nbody(count, put):
    bodies, result = put(_floats(count, 4)), put(_floats(count, 3))
    launch = Launch(nbody.attract, nbody.geometry(count), (bodies, result), (count,))
    return Workload([launch], result, tolerance=1e-4)


def of_sparse(rows, put):
    """Rows have 0 to 127 entries, in random columns."""
    starts = np.append(0, _random.integers(0, 128, rows).cumsum()).astype(np.int32)
    columns = _random.integers(0, rows, starts[-1], np.int32)
    arrays = tuple(map(put, (starts, columns, _floats(len(columns)), *_floats(2, rows))))
    launch = Launch(sparse.multiply_rows, sparse.geometry(rows), arrays, (rows,))
    return Workload([launch], arrays[-1])


def of_mandelbrot(side, put):
    counts = put(np.empty((side, side), np.int32))
    arguments = counts, *mandelbrot.view(side, side), 256
    launch = Launch(mandelbrot.escape, mandelbrot.geometry(side, side), arguments, counts.shape)
    # Points at the set's edge are chaotic, so any difference in rounding changes their counts.
    return Workload([launch], counts, blank=-1000, tolerance=3e-2)
