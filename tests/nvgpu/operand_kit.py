"""Operands whose products are exact in every type, so that results can be compared for equality."""

import numpy as np

import lanewise as lw
from lanewise import gpu


def small_integers(shape, dtype, seed=0):
    low = 0 if np.dtype(dtype).kind == "u" else -3
    return np.random.default_rng([seed, *shape]).integers(low, 4, shape).astype(dtype)


def sum_type(dtype):
    return {"int8": np.int32, "uint8": np.int32, "float64": np.float64}.get(
        np.dtype(dtype).name, np.float32
    )


def product(a, b):
    return a.astype(np.float64) @ b.astype(np.float64)


def copy_by_hand(to, source):
    """All threads of the block copy a 2-D array, element by element."""
    for number in range(gpu.thread_id(0), to.size, gpu.block_dim(0)):
        row, column = divmod(number, to.shape[1])
        to[row, column] = source[row, column]


MATRIX_TYPES = [
    lw.float16,
    lw.bfloat16,
    lw.float32,
    lw.int8,
    lw.uint8,
    lw.float8_e4m3fn,
    lw.float8_e5m2,
]
