"""`lw.fuse` on the CPU, against the very same functions under NumPy."""

import time
from functools import partial
from statistics import geometric_mean

import numpy as np

import lanewise as lw
from benchmarks import table
from benchmarks.measuring import check, interleaved, seconds

ROUNDS = 5
_PAUSE = 0.2  # In which the other side's worker threads go to sleep.


def softmax(x):
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


STREAMS = {
    "a * x + b * y - z": (lambda x, y, z: 2 * x + 3 * y - z, [(1 << 24,)] * 3),
    "Bias and GELU": (lambda x, bias: gelu(x + bias), [(4000, 3000), (3000,)]),
    "x.T + y": (lambda x, y: x.T + y, [(3000, 4000), (4000, 3000)]),
    "Softmax": (softmax, [(8192, 1000)]),
    "Standardised rows": (
        lambda x: (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True),
        [(4096, 4096)],
    ),
    "Sum of squared differences": (lambda x, y: ((x - y) ** 2).sum(), [(1 << 24,)] * 2),
    "Column sums": (lambda x: x.sum(0), [(8000, 2000)]),
    "Row maxima": (lambda x: x.max(1), [(100_000, 200)]),
}
PRODUCTS = [(1024, 1024, 1024), (2048, 2048, 2048), (3000, 700, 1500)]


def timed(name, function, shapes):
    random = np.random.default_rng(0)
    given = [random.standard_normal(shape, np.float32) for shape in shapes]
    fused = lw.fuse(function)
    check(name, fused(*given), function(*(each.astype(float) for each in given)))

    def warm(run):
        time.sleep(_PAUSE)
        return min(seconds(run, *given) for _ in range(3))

    times = interleaved({"ours": partial(warm, fused), "NumPy": partial(warm, function)}, ROUNDS)
    return times["ours"], times["NumPy"]


def _rows(title, cases, floor, goal):
    pairs = [timed(name, *case) for name, case in cases.items()]
    for name, (ours, theirs) in zip(cases, pairs, strict=True):
        yield table.comparison(f"CPU, {name}", ours, "NumPy", theirs)
    ours, theirs = map(geometric_mean, zip(*pairs, strict=True))
    yield table.comparison(f"CPU, {title}, geometric mean", ours, "NumPy", theirs, floor, goal)


def measure():
    yield from _rows("chains and reductions", STREAMS, 2, 5)
    products = {
        f"product, {m} x {n} x {k}": (lambda a, b: a @ b, [(m, k), (k, n)]) for m, n, k in PRODUCTS
    }
    yield from _rows("float32 products", products, 0.6, 1)
