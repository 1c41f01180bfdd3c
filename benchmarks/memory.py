"""The peak resident memory of a process that imports Lanewise and compiles a small kernel."""

import resource
import sys
import tempfile

from benchmarks import cubin, small_kernels, table


def measure():
    with tempfile.TemporaryDirectory() as folder:
        cubin.compile_file(small_kernels.write("Lanewise", 3, folder))
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    yield table.footprint("Peak memory, compiling a small kernel", peak, 300e6)
