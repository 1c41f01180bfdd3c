"""Heat spreading over a plate: a five-point stencil, with one thread for each cell.

A launch is `kernel[grid, block](...)`. Axis 0 of the grid varies fastest among neighbouring
threads, so it goes with the arrays' last axis, where neighbouring cells are adjacent in memory.
The grid is rounded up to whole blocks, and the `if` idles the threads that are left over. The
compiler uses that same `if` to prove the indices in range, so they need no checks at run time.
"""

import numpy as np

import lanewise as lw
from lanewise import gpu

BLOCK = (32, 8)


@lw.kernel
def diffuse(old, new, rate):
    x, y = gpu.global_id(0), gpu.global_id(1)
    height, width = old.shape
    if 0 < y < height - 1 and 0 < x < width - 1:
        around = old[y - 1, x] + old[y + 1, x] + old[y, x - 1] + old[y, x + 1]
        # Python numbers are weak, as in NumPy: with a float32 plate, all of this is float32.
        new[y, x] = old[y, x] + rate * (around - 4 * old[y, x])


def geometry(height, width):
    return (lw.cdiv(width, BLOCK[0]), lw.cdiv(height, BLOCK[1])), BLOCK


def simulate(plate, steps, place, rate=0.2):
    """The temperatures after `steps`. The edges keep theirs."""
    old, new = plate.copy(), plate.copy()
    grid, block = geometry(*plate.shape)
    for _ in range(steps):
        diffuse.on(place)[grid, block](old, new, rate)
        old, new = new, old
    return old


if __name__ == "__main__":
    place = lw.available_places()[0]
    plate = np.zeros((300, 500), np.float32)
    plate[0] = 100
    result = simulate(plate, 200, place)
    print(f"On {place}, the temperatures below the hot edge are {result[:25:5, 250].round(1)}.")
