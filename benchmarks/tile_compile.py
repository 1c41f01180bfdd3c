"""Compiling the matmul of examples/tiles with every cache empty, against Triton's like kernel."""

import os
import subprocess
import sys
import tempfile
from functools import partial

import torch
import triton
import triton.language as tl

from benchmarks import graphs, table
from benchmarks.gemm import ROUNDING
from benchmarks.measuring import interleaved, seconds
from examples.tiles import matmul

SIZE, ROUNDS = 1024, 3
PEAK = """
import lanewise as lw
from examples.tiles.matmul import matmul
lw.compile(matmul, *[lw.Array[lw.bfloat16, 2]] * 3, target="sm_90a").binary
print([line for line in open("/proc/self/status") if "VmHWM" in line][0].split()[1])
"""


@triton.jit
def triton_matmul(a, b, c, M, N, K, SALT: tl.constexpr):
    rows = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]
    columns = tl.program_id(1) * 256 + tl.arange(0, 256)[None, :]
    acc = tl.full((128, 256), SALT, tl.float32)
    for k in range(0, K, 64):
        depths = k + tl.arange(0, 64)
        left = tl.load(a + rows * K + depths[None, :], (rows < M) & (depths[None, :] < K), 0)
        right = tl.load(b + depths[:, None] * N + columns, (depths[:, None] < K) & (columns < N), 0)
        acc = tl.dot(left, right, acc)
    tl.store(c + rows * N + columns, acc, (rows < M) & (columns < N))


def measure():
    a, b, grid = graphs.normal(SIZE, SIZE), graphs.normal(SIZE, SIZE), (SIZE // 128, SIZE // 256)
    exact, numbers = a.double() @ b.double(), iter(range(2, 100))

    def ours(c):
        matmul.matmul.with_options(band=next(numbers))[grid](a, b, c)  # Each band is other code.

    def theirs(c):
        triton_matmul[grid](a, b, c, SIZE, SIZE, SIZE, next(numbers) * 1e-30, num_warps=8)

    def first_result(launch):
        c = graphs.poisoned(SIZE, SIZE)
        taken = seconds(lambda: (launch(c), torch.cuda.synchronize()))
        graphs.require_close("The product", c, exact, ROUNDING)
        return taken

    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITON_CACHE_DIR"] = folder
        timers = {"ours": partial(first_result, ours), "Triton": partial(first_result, theirs)}
        interleaved(timers, 1)  # Each imports its compiler, and Triton builds its launcher.
        times = interleaved(timers, ROUNDS)
    title = "Compiling the tile matmul"
    yield table.comparison(
        f"{title}, to its first result", times["ours"], "Triton", times["Triton"], 1.2, 2
    )
    peak = subprocess.run([sys.executable, "-c", PEAK], check=True, capture_output=True, text=True)
    yield table.footprint(f"{title}, peak memory", 1024 * int(peak.stdout), 500e6)
