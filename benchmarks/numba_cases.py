"""Loads the programs of `numba_kernels` for either compiler, and has their inputs and answers."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import small_kernels
from benchmarks.measuring import allow_numba, check

OURS, PEER = "Lanewise", "numba-cuda"


class Case(NamedTuple):
    inputs: Callable  # From a size to the program's arguments.
    expected: Callable  # From those to the answer.
    small: int  # For checking against NumPy, and for first calls.
    large: int  # It fills an H100, and keeps it busy for longer than numba-cuda takes to launch.
    tolerance: float = 1e-5
    summary: Callable = np.asarray  # From the program's result to the answer.


def load(compiler, folder):
    text = Path(__file__).with_name("numba_kernels.py").read_text()
    if compiler == PEER:
        allow_numba()
        text = re.sub(r"(?m)^from lanewise\b", "from numba", text)
    path = Path(folder, f"programs_{compiler.replace('-', '_')}.py")
    path.write_text(text)
    return small_kernels.load(path)


def require_right(title, case, inputs, output):
    result = case.summary(output.copy_to_host())
    check(title, result, np.asarray(case.expected(*inputs)), case.tolerance)


def _floats(count, shape=lambda size: (size,), least=0):
    def inputs(size):
        arrays = np.random.default_rng(0).random((count, *shape(size)), np.float32)
        arrays += least
        return tuple(arrays)

    return inputs


def _square(size):
    return size, size


def _smoothed(old):
    new = old.copy()
    new[1:-1, 1:-1] = (old[:-2, 1:-1] + old[2:, 1:-1] + old[1:-1, :-2] + old[1:-1, 2:]) / 4
    return new


def _escapes(counts):
    y, x = np.indices(counts.shape) / len(counts)
    c, z, counts = 3 * x - 2 + 1j * (2 * y - 1), 0j, np.zeros_like(counts)
    for _ in range(100):
        z = np.where(abs(z) < 2, z * z + c, z)
        counts += abs(z) < 2
    return counts


def _calls(*arrays):
    price, strike, years = (each.astype(float) for each in arrays)
    share = np.vectorize(lambda d: math.erfc(-d / math.sqrt(2)) / 2)
    spread = 0.3 * np.sqrt(years)
    d = (np.log(price / strike) + 0.02 * years) / spread + spread / 2
    return price * share(d) - strike * np.exp(-0.02 * years) * share(d - spread)


def _distances(north, east):
    city = np.arange(16)[:, None]
    up, across = np.sin((north - 0.1 * city) / 2), np.sin((east + city) / 2)
    return np.arcsin(np.sqrt(up**2 + 0.5 * np.cos(north) * across**2)).sum(0)


def _likelihoods(x, scale):
    x = x + np.arange(16)[:, None] / 8
    return (np.log(x) - np.exp(-x) + np.vectorize(math.erf)(x - scale) + x**scale).sum(0)


def _tones(x, gamma):
    x = x + np.arange(16)[:, None] / 8
    return (x**gamma + np.log(x) * np.exp(-x) + np.arctan(x) + np.vectorize(math.erfc)(x)).sum(0)


def _pulls(bodies):
    offsets = bodies[None, :, :3].astype(float) - bodies[:, None, :3]
    weights = bodies[:, 3] / ((offsets**2).sum(2) + 0.01) ** 1.5
    return (weights[..., None] * offsets).sum(1)


def _bins(x):
    return np.bincount((x * 256).astype(int), minlength=256)


CASES = {
    "saxpy": Case(_floats(2), lambda x, y: 3 * x + y, 1000, 2**26),
    "stencil": Case(_floats(1, _square), _smoothed, 100, 8192),
    "matmul": Case(_floats(2, _square), np.matmul, 64, 2048),
    "reduction": Case(_floats(1), np.sum, 10_000, 2**27, summary=np.sum),
    "histogram": Case(_floats(1), _bins, 10_000, 2**27, 0),
    # Points at the set's edge are chaotic, so any difference in rounding changes their counts.
    "mandelbrot": Case(lambda size: (np.zeros((size, size), np.int32),), _escapes, 100, 4096, 1e-2),
    "black_scholes": Case(_floats(3, least=1), _calls, 1000, 2**25),
    "great_circle": Case(_floats(2), _distances, 1000, 2**22),
    "likelihood": Case(_floats(2, least=1), _likelihoods, 1000, 2**22),
    "tone_curve": Case(_floats(2, least=1), _tones, 1000, 2**22),
    # The small case makes a million draws, so this is six standard deviations.
    "monte_carlo": Case(_floats(1), lambda _: math.pi, 1024, 2**18, 3e-3, np.mean),
    "n_body": Case(_floats(1, lambda size: (size, 4)), _pulls, 300, 2**15, 1e-4),
    "ufunc": Case(_floats(2), np.hypot, 1000, 2**26),
    "gufunc": Case(
        _floats(1, lambda size: (size, 8)), lambda rows: np.linalg.norm(rows, axis=1), 1000, 2**24
    ),
    "reduce": Case(_floats(1), np.sum, 10_000, 2**27),
}
