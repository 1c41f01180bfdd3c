"""The sum of an array, in three stages: within a thread, across a block, and across the grid.

Each stage is dearer for an element than the one before, and sees far fewer of them. Blocks finish
in any order, so the last bits of a float sum may differ from one run to the next.
"""

import numpy as np

import lanewise as lw
from lanewise import gpu

BLOCK = 256
MOST_BLOCKS = 1024


@lw.kernel
def add_up(values, result):
    own = 0  # A Python number takes the type of what is added to it.
    for i in range(gpu.global_id(0), len(values), gpu.global_size(0)):
        own += values[i]
    of_block = gpu.block_sum(own)
    if gpu.thread_id(0) == 0:
        gpu.atomic_add(result, 0, of_block)


def geometry(length):
    return min(lw.cdiv(length, BLOCK), MOST_BLOCKS), BLOCK


def total(values, place):
    result = np.zeros(1, values.dtype)
    grid, block = geometry(len(values))
    add_up.on(place)[grid, block](values, result)
    return result[0]


if __name__ == "__main__":
    place = lw.available_places()[0]
    terms = 1 / np.arange(1, 5_000_001, dtype=np.float64) ** 2
    print(f"On {place}, the sum of 1/n**2 puts pi at {np.sqrt(6 * total(terms, place)):.6f}.")
