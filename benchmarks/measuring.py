"""Timing and checking, as every section does them."""

import statistics
import time

import numpy as np


def seconds(action, *arguments):
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def interleaved(timers, rounds):
    """The median of each timer, by name. They take turns, so that drift touches all alike."""
    samples = [{name: timer() for name, timer in timers.items()} for _ in range(rounds)]
    return {name: statistics.median(sample[name] for sample in samples) for name in timers}


def check(name, result, expected, tolerance=1e-5):
    """Refuse a result whose relative error, in the 2-norm, is over `tolerance` or is NaN."""
    result, expected = result.astype(np.float64), expected.astype(np.float64)
    error = float(((result - expected) ** 2).sum() / (expected**2).sum()) ** 0.5
    if not error <= tolerance:
        raise AssertionError(f"{name} has a relative error of {error:.2e}, over {tolerance:.0e}.")


def allow_numba():
    """numba-cuda 0.30 refers to `np.row_stack`, which NumPy 2.5 removed."""
    vars(np).setdefault("row_stack", np.vstack)
