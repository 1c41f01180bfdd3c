"""How much resident memory grows over a million launches, on each place."""

import mmap
import tempfile
from pathlib import Path

import numpy as np

import lanewise as lw
from benchmarks import small_kernels, table
from benchmarks.measuring import check

LAUNCHES = 1_000_000
WARM_UP = 20_000  # Enough to fill the driver's queue, which it allocates as it goes.


def _resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def _growth(run, arrays):
    readings = []
    for count in (WARM_UP, LAUNCHES):
        for _ in range(count):
            run(*arrays)
        lw.synchronize()
        readings.append(_resident_bytes())
    return readings[1] - readings[0]


def measure():
    with tempfile.TemporaryDirectory() as folder:
        run = small_kernels.load(small_kernels.write("Lanewise", 3, folder)).run
        for place in lw.available_places():
            arrays = list(np.random.default_rng(0).random((3, small_kernels.SIZE), np.float32))
            if place == "cuda":
                import cupy

                arrays = [cupy.asarray(array) for array in arrays]
            growth = _growth(run, arrays)
            check(place, arrays[2], 3 * arrays[0] + arrays[1])
            # One byte for each launch: less than any object that a launch could leak.
            yield table.footprint(f"Growth over a million launches, {place}", growth, LAUNCHES)
