"""From source to a cubin with no GPU, against ptxas alone on the same PTX."""

import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from cuda.pathfinder import find_nvidia_binary_utility

import lanewise as lw
from benchmarks import small_kernels, table

TARGET = "sm_90a"
KERNELS = 15
PTXAS = find_nvidia_binary_utility("ptxas") or shutil.which("ptxas")  # The one that Lanewise uses.


def compile_file(path):
    arrays = [np.ones(small_kernels.SIZE, np.float32) for _ in range(3)]
    compiled = lw.compile(small_kernels.load(path).kernel, *arrays, target=TARGET)
    assert compiled.binary.startswith(b"\x7fELF")
    return compiled


def _sample(factor, folder):
    path = small_kernels.write("Lanewise", factor, folder)
    start = time.perf_counter()
    compiled = compile_file(path)
    ours = time.perf_counter() - start

    source, output = Path(folder, "kernel.ptx"), Path(folder, "kernel.cubin")
    source.write_text(compiled.asm)
    start = time.perf_counter()
    subprocess.run([PTXAS, f"-arch={TARGET}", source, "-o", output], check=True)
    return ours, time.perf_counter() - start


def measure():
    with tempfile.TemporaryDirectory() as folder:
        _, *samples = (_sample(factor, folder) for factor in range(3, 4 + KERNELS))
    assert lw.cache_info().loaded == 0
    ours, theirs = map(statistics.median, zip(*samples, strict=True))
    yield table.comparison("Source to cubin, no GPU", ours, "ptxas alone", theirs, 1 / 2.5, 1 / 1.3)
