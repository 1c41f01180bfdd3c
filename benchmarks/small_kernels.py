"""One small kernel in each compiler's language, as source files that no cache has seen.

Each file's `run(a, b, c)` sets c = factor * a + b. Different factors make different kernels.
"""

import importlib.util
import sys
from pathlib import Path

SIZE = 1000

SOURCES = {
    "Lanewise": """
import lanewise as lw
from lanewise import gpu

@lw.kernel
def kernel(a, b, c):
    i = gpu.global_id(0)
    if i < len(c):
        c[i] = {factor} * a[i] + b[i]

def run(a, b, c):
    kernel[4, 256](a, b, c)
""",
    "Triton": """
import triton
import triton.language as tl

@triton.jit
def kernel(a, b, c, size):
    i = tl.program_id(0) * 256 + tl.arange(0, 256)
    inside = i < size
    tl.store(c + i, {factor} * tl.load(a + i, inside) + tl.load(b + i, inside), inside)

def run(a, b, c):
    kernel[(4,)](a, b, c, len(c))
""",
    "numba-cuda": """
from numba import cuda

@cuda.jit
def kernel(a, b, c):
    i = cuda.grid(1)
    if i < len(c):
        c[i] = {factor} * a[i] + b[i]

def run(a, b, c):
    kernel[4, 256](a, b, c)
""",
}


def write(compiler, factor, folder):
    path = Path(folder, f"small_kernel_{factor}.py")
    path.write_text(SOURCES[compiler].format(factor=float(factor)))
    return path


def load(path):
    specification = importlib.util.spec_from_file_location(path.stem, path)
    # numba looks up the module of a function by its name.
    module = sys.modules[path.stem] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module
