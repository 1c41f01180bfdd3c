"""Sorts each row of a matrix with CUB's block radix sort. It needs an NVIDIA GPU.

CUB is a library of C++ templates, so a few lines of C++ give one instance of it a C name. Lanewise
compiles them for the GPU at hand, and finds CUB's headers itself.
"""

import numpy as np

import lanewise as lw
from lanewise import gpu

THREADS, KEYS = 128, 4
ROW = THREADS * KEYS

SOURCE = """
#include <cub/block/block_radix_sort.cuh>

extern "C" __device__ void block_sort(int (&keys)[KEYS]) {
    using Sort = cub::BlockRadixSort<int, THREADS, KEYS>;
    __shared__ Sort::TempStorage scratch;
    Sort(scratch).Sort(keys);
}
"""

block_sort = lw.extern(
    "block_sort",
    None,
    [lw.Pointer[lw.int32]],
    link=[lw.CudaSource(f"constexpr int THREADS = {THREADS}, KEYS = {KEYS};{SOURCE}")],
    block=THREADS,
)


@lw.kernel
def sort_rows(rows):
    row, first = rows[gpu.block_id(0)], gpu.thread_id(0) * KEYS
    keys = gpu.local(KEYS, lw.int32)
    for k in range(KEYS):
        keys[k] = row[first + k]
    block_sort(keys)
    for k in range(KEYS):
        row[first + k] = keys[k]


def sorted_rows(rows):
    result = rows.copy()
    sort_rows.on("cuda")[len(rows), THREADS](result)
    return result


if __name__ == "__main__":
    keys = np.random.default_rng(0).integers(-1000, 1000, (3, ROW), np.int32)
    print(f"On cuda, CUB sorted each row:\n{sorted_rows(keys)}")
