"""A running sum, as `np.cumsum` gives, for an array of any length.

A block can scan its own elements, but cannot wait for other blocks. So the work takes several
launches: scan each block and note its total, scan those totals in the same way, and add to each
block the sum of all the blocks before it.
"""

import numpy as np

import lanewise as lw
from lanewise import gpu

BLOCK = 256


@lw.kernel
def scan_blocks(values, sums, totals):
    i = gpu.global_id(0)
    running = gpu.block_cumsum(values[i] if i < len(values) else 0)
    if i < len(values):
        sums[i] = running
    if gpu.thread_id(0) == gpu.block_dim(0) - 1:
        totals[gpu.block_id(0)] = running


@lw.kernel
def add_earlier_blocks(sums, running_totals):
    i, block = gpu.global_id(0), gpu.block_id(0)
    if block > 0 and i < len(sums):
        sums[i] += running_totals[block - 1]


def geometry(length):
    return lw.cdiv(length, BLOCK), BLOCK


def cumsum(values, place):
    grid, block = geometry(len(values))
    sums, totals = np.empty_like(values), np.empty(grid, values.dtype)
    scan_blocks.on(place)[grid, block](values, sums, totals)
    if grid > 1:
        add_earlier_blocks.on(place)[grid, block](sums, cumsum(totals, place))
    return sums


if __name__ == "__main__":
    place = lw.available_places()[0]
    squares = cumsum(np.arange(1, 2_000_000, 2), place)
    print(f"On {place}, the odd numbers add up to the squares: {squares}")
