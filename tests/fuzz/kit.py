"""What the generators of random programs share."""

import linecache
import math
import random

import numpy as np


class Unfit(Exception):
    """The program says nothing about this place, as when it needs more than the chip has."""


class Chooser:
    """A source of seeded choices."""

    def __init__(self, seed):
        self.seed, self.random = seed, random.Random(seed)
        self.pick = self.random.choice

    def chance(self, odds):
        return self.random.random() < odds

    def thread_options(self):
        """Those that change the code of a kernel, and not its meaning."""
        options = {"merge": [None, None, 1, 2, 4, 4, 8, 16], "simd": ["threads"] * 5 + ["loops"]}
        options["opt_level"] = [None] * 12 + [0, 1, 2, 3]
        return {name: self.pick(values) for name, values in options.items()}


def indented(lines):
    return ["    " + line for line in lines or ["pass"]]


def define(source, name, names):
    """The function `name` of `source`, whose text the compiler can find."""
    file = f"<random program {hash(source)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), names)
    return names[name]


# How an array may lie in memory. Atomics refuse the last.
LAYOUTS = ["dense", "fortran", "offset", "padded", "spaced", "reversed", "unaligned"]


def laid_out(values, layout):
    """A copy of `values`, amid memory that is filled with ones. Its `.base` is all that memory."""
    shape, size = list(values.shape), values.itemsize
    if shape:
        shape[-1] = {"padded": shape[-1] + 3, "spaced": shape[-1] * 2}.get(layout, shape[-1])
    memory = np.ones(math.prod(shape) * size + 192, np.uint8)
    start = 64 + -memory.ctypes.data % 64 + {"offset": size, "unaligned": 1}.get(layout, 0)
    order = "F" if layout == "fortran" else "C"
    array = np.ndarray(shape, values.dtype, memory, start, order=order)
    if shape and layout == "padded":
        array = array[..., :-3]
    elif shape and layout in ("spaced", "reversed"):
        array = array[..., ::2] if layout == "spaced" else array[::-1]
    array[...] = values
    return array


def require_surroundings_intact(array):
    """Nothing may have been written around what `laid_out` gave. This overwrites the array."""
    array[...] = np.ones(array.itemsize, np.uint8).view(array.dtype)[0]
    assert (array.base == 1).all(), "Memory outside an array was written."
