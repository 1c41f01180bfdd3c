"""What `web` exports. web.mjs has the same in JavaScript."""

import lanewise as lw
from benchmarks import array_code
from benchmarks.survey import threads
from lanewise import gpu

BLOCK = 64

add = threads.kernel_of(threads.add)
add_transposed = threads.kernel_of(threads.add_transposed)
stencil = threads.kernel_of(threads.stencil)
window = threads.kernel_of(threads.window)
softmax = lw.fuse(lambda x: array_code.softmax(x))
column_maxima = lw.fuse(lambda x: x.max(0))
product = lw.fuse(lambda x, y: x @ y)


@lw.kernel
def row_maxima(x, out):
    """As it is written for a GPU: a block has a row, and its threads meet at a barrier."""
    row, most = gpu.block_id(0), x[gpu.block_id(0), 0]
    for j in range(gpu.thread_id(0), x.shape[1], BLOCK):
        most = max(most, x[row, j])
    most = gpu.block_max(most)
    if gpu.thread_id(0) == 0:
        out[row] = most
