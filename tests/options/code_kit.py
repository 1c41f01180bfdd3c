"""Kernels and readers of code that the tests of code generation share."""

import ctypes
import inspect
import math
import re

import numpy as np

import lanewise as lw
from lanewise import gpu

FLOATS = lw.Array[lw.float32, 1]
HALVES = [np.zeros((512, 512), np.float16) for _ in range(3)]
LIVE = 80


def wave(value):
    return math.sin(value)


def crowded(x, out):
    """It keeps `LIVE` numbers at once."""
    i = gpu.global_id(0)
    live = [x[k] + i for k in range(LIVE)]
    for _ in range(len(x) // LIVE):
        live = [live[k] * 3 + live[(k + 7) % LIVE] for k in range(LIVE)]
    out[i] = sum(live)


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    (found,) = (first + k for k, line in enumerate(lines) if text in line)
    return found


def instructions(asm):
    """Without directives, labels and comments."""
    lines = re.findall(r"(?m)^\t([a-z@].*)", asm)
    return [re.sub(r"\s*(; |//|# ).*", "", line) for line in lines]


def sass(compiled):
    return re.findall(
        r"/\*[0-9a-f]{4,}\*/\s+(.*?);", re.sub(r"\.L_x_\d+", "", compiled.disassembly)
    )


def jit_options(fake):
    """A list that gains the driver's options, by number, for each module that is loaded."""
    seen = []

    def load(result, code, count, names, values):
        names = (ctypes.c_int * (count & 0xFFFFFFFF)).from_address(names)
        seen.append(
            dict(zip(names, (ctypes.c_uint64 * len(names)).from_address(values), strict=True))
        )
        return fake._cuModuleLoadData(result, code)

    fake._cuModuleLoadDataEx = load
    return seen
