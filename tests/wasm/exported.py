"""What test_export.py exports."""

import dataclasses
import functools

import numpy as np

import lanewise as lw
from lanewise import gpu, tile

Vector, Matrix = lw.Array[lw.float32, 1], lw.Array[lw.float32, 2]
WEIGHTS = np.random.default_rng(0).standard_normal((9, 12), np.float32)[::-2, 1:7]
SQUARES = (np.arange(20, dtype=np.int16) ** 2)[::2]


@lw.kernel
def saxpy(a: float, x: Vector, y: Vector):
    """Adds a * x to y. This */ is no end of a comment."""
    i = gpu.global_id(0)
    if i < len(y):
        y[i] += a * x[i]


@lw.kernel
def running(x: Vector, y: Vector):
    for i in range(len(y)):
        y[i] = x[i] + 1


@lw.kernel
def block_sums(x: lw.Array[lw.int64, 1], sums: lw.Array[lw.int64, 1]):
    own = gpu.dynamic_shared(lw.int64)
    own[gpu.thread_id(0)] = x[gpu.global_id(0)]
    gpu.barrier()
    if gpu.thread_id(0) == 0:
        for k in range(gpu.block_dim(0)):
            sums[gpu.block_id(0)] += own[k]


@lw.kernel(block=4)
def lookup(new: lw.Array[lw.uint8, 1], function: lw.int8, *, größe: int = 1, BIAS: lw.Const[int]):
    new[gpu.global_id(0)] = SQUARES[gpu.global_id(0) * größe] + function + BIAS


@lw.kernel
def numbers(
    out: lw.Array[lw.complex128, 1],
    wide: lw.Array[lw.uint64, 0],
    flag: bool,
    z: lw.complex64,
    w: complex,
    n: lw.uint64,
):
    out[0], out[1], wide[()] = z if flag else -z, w, n - 1


@tile.kernel
def transpose(x: Matrix, y: Matrix):
    row, column = 8 * gpu.block_id(0), 8 * gpu.block_id(1)
    tile.store(y, (column, row), tile.load(x, (row, column), (8, 8)).T)


@lw.kernel
def speak(x: float, s: lw.float32, n: int):
    print(x, s, n, n > 0, (x, n), "`${it}` \\ 'é' </script>")
    print(f"{x:.2f}|{x:+012.3e}|{x:g}|{x:.3}|{x:,.0f}|{x:*^9.1%}|{x:#.4G}|{x:z.1f}|{s}|{s!r}")
    print(f"{n:5d}|{n:<+6}|{n:#010x}|{n:09,}|{n:_b}|{n:.1f}|{n!s:>4}|{x:{n % 9 + 1}.1f}", end=" ")
    print("end")
    assert x != 7, f"x is {x:.1f}"
    if n == 7:
        raise ValueError("seven")


@dataclasses.dataclass
class Summary:
    total: object
    best: object


@lw.fuse
def layer(pixels, t: float):
    scores = np.maximum(pixels @ WEIGHTS.T, 0) * (1 / (1 - t))
    centred = scores - scores.mean(axis=0)
    return centred, {"__proto__": t * 2, "summary": Summary(scores.sum(), scores.argmax(axis=1))}


@lw.fuse
def shift(source, target, indices):
    target[...] = source[indices]
    return target


@lw.fuse
def reuse(source, target):
    target += 1
    return source * 2


def affine(offset, values, factor):
    return values * factor + offset


scaled = lw.fuse(functools.partial(affine, 10))
