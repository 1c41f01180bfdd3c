"""Counting bytes, with atomics and shared memory.

If every thread added straight to the result, all of them would contend for 256 counters. Instead
each block counts into its own shared array, and adds that to the result once. The loop strides by
the size of the whole grid, so that a fixed number of blocks covers an input of any length.
"""

import numpy as np

import lanewise as lw
from lanewise import gpu

BINS = 256
BLOCK = 256
MOST_BLOCKS = 1024


@lw.kernel
def count_bytes(data, counts):
    block_counts = gpu.shared(BINS, np.int32)
    for value in range(gpu.thread_id(0), BINS, gpu.block_dim(0)):
        block_counts[value] = 0
    gpu.barrier()  # No thread counts until all the counters are zero.
    for i in range(gpu.global_id(0), len(data), gpu.global_size(0)):
        gpu.atomic_add(block_counts, data[i], 1)
    gpu.barrier()
    for value in range(gpu.thread_id(0), BINS, gpu.block_dim(0)):
        gpu.atomic_add(counts, value, block_counts[value])


def geometry(length):
    return min(lw.cdiv(length, BLOCK), MOST_BLOCKS), BLOCK


def histogram(data, place):
    """How often each value occurs in an array of uint8."""
    counts = np.zeros(BINS, np.int32)
    grid, block = geometry(len(data))
    count_bytes.on(place)[grid, block](data, counts)
    return counts


if __name__ == "__main__":
    place = lw.available_places()[0]
    heads = np.random.default_rng(0).binomial(12, 0.5, 1_000_000).astype(np.uint8)
    print(f"Heads in 12 tosses, a million times, counted on {place}:")
    for value, count in enumerate(histogram(heads, place)[:13]):
        print(f"{value:3} {count:7} {'#' * (count // 4000)}")
