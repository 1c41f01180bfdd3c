"""The tile matmul for AMD chips beside Triton's, by reading both compilers' ISA. No card is needed.

Triton is given the same tile, masks and alignment, and buffer operations. It is tried with each
number of warps and each size of instruction, and its shortest loop with no scratch memory counts.
"""

import itertools
import os
import re
import tempfile
from functools import partial

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import lanewise as lw
from benchmarks import table
from benchmarks.measuring import interleaved, seconds
from examples.tiles.matmul import matmul
from lanewise.kernels.ahead_of_time import compile_job, make_job
from tests.tiles.amd_isa import main_loop

CHIPS = "gfx942", "gfx1201"
TILES = (128, 256, 64), (128, 128, 64), (128, 128, 32), (64, 64, 64)
ROUNDS = 5
MATRIX = re.compile(r"v_(?:mfma|wmma)_\w+?_(\d+)x(\d+)x(\d+)")


@triton.jit
def triton_matmul(a, b, c, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    columns = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    tl.assume(K > 0)
    tl.assume(N > 0)
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        depths = k + tl.arange(0, BK)
        left = tl.load(a + rows * K + depths[None, :], (rows < M) & (depths[None, :] < K), 0)
        right = tl.load(b + depths[:, None] * N + columns, (depths[:, None] < K) & (columns < N), 0)
        acc = tl.dot(left, right, acc)
    tl.store(c + rows * N + columns, acc, (rows < M) & (columns < N))


def theirs(chip, tile, **options):
    constants = dict(zip(("BM", "BN", "BK"), tile, strict=True))
    types = dict.fromkeys("abc", "*fp16") | dict.fromkeys("MNK", "i32")
    aligned, small = ["tt.divisibility", 16], ["tt.pointer_range", 32]
    traits = {(k,): [aligned, small] if k < 3 else [aligned] for k in range(6)}
    source = ASTSource(
        triton_matmul, types | dict.fromkeys(constants, "constexpr"), constants, traits
    )
    return triton.compile(source, GPUTarget("hip", chip, lw.target(chip).warp_size), options)


def ours(chip, tile):
    return lw.compile(matmul, *[lw.Array[lw.float16, 2]] * 3, *tile, target=chip)


def as_for_a_launch(chip, tile):
    """`lanewise.compile` would also make the text, which takes a second run of LLVM."""
    arguments = *[lw.Array[lw.float16, 2]] * 3, *tile
    return compile_job(make_job(matmul, arguments, {}, lw.target(chip))).binary


def density(asm):
    """The instructions of the main loop for each matrix instruction, and for each 16 x 16 x 16."""
    loop = main_loop(asm)
    shapes = [list(map(int, found.groups())) for found in filter(None, map(MATRIX.match, loop))]
    return len(loop) / len(shapes), len(loop) * 16**3 / np.prod(shapes, axis=1).sum()


def check(chip, tile):
    random = np.random.default_rng(0)
    a, b = (random.integers(-3, 4, s).astype(np.float16) for s in ((150, 200), (200, 264)))
    c = np.empty((150, 264), np.float16)
    with lw.count_accesses() as counts:
        matmul.on(f"sim:{chip}")[lw.cdiv(150, tile[0]), lw.cdiv(264, tile[1])](a, b, c, *tile)
    compiled = ours(chip, tile)
    loads = {each for each in main_loop(compiled.asm) if re.match("(buffer|global)_load", each)}
    assert (c == a @ b).all() and counts.bank_conflicts == 0
    assert compiled.resources.local_bytes == 0
    assert loads and loads <= {"buffer_load_dwordx4", "buffer_load_b128"}
    return compiled


def cold(compile_):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRITON_CACHE_DIR"] = os.environ["LANEWISE_CACHE_DIR"] = folder
        return seconds(compile_)


def measure():
    for chip, tile in itertools.product(CHIPS, TILES):
        title = f"{chip}, {' x '.join(map(str, tile))}"
        own, sizes = density(check(chip, tile).asm), (16, 32) if chip == "gfx942" else (16,)
        with tempfile.TemporaryDirectory() as os.environ["TRITON_CACHE_DIR"]:
            texts = [
                theirs(chip, tile, num_warps=warps, matrix_instr_nonkdim=size).asm["amdgcn"]
                for warps, size in itertools.product((4, 8, 16), sizes)
            ]
        rivals = [density(text) for text in texts if "; ScratchSize: 0\n" in text]
        for k, unit in enumerate(("matrix instruction", "16 x 16 x 16 products")):
            best = min(each[k] for each in rivals)
            measured = f"{title}: per {unit}"
            wanted = (None, None) if k else (0.8, 1)
            yield table.comparison(measured, own[k], "Triton", best, *wanted, "{:.2f}".format)
    for chip in CHIPS:
        timers = {
            "a code object": partial(cold, partial(as_for_a_launch, chip, TILES[0])),
            "that and its text": partial(cold, lambda chip=chip: ours(chip, TILES[0]).binary),
            "Triton": partial(cold, partial(theirs, chip, TILES[0], num_warps=8)),
        }
        times = interleaved(timers, ROUNDS)
        peer = times.pop("Triton")
        for form, taken in times.items():
            yield table.comparison(f"{chip}: compiling to {form}", taken, "Triton", peer, goal=2)
