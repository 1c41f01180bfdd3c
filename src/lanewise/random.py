"""Random numbers for kernels: pure functions of a seed and a counter, the same on every target.

There is no state. Give each draw its own `counter`, which is an integer or a pair of them such as
(global_id, step). The generator is Philox-4x32-10, of Salmon, Moraes, Dror and Shaw (2011).
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.language.primitives import Float, Integer, multiply_high, refuse, reproducibly

__all__ = ["bits", "integers", "normal", "uniform"]

_ROUNDS = tuple(range(10))


def _halves(number: Integer) -> tuple[Integer, Integer]:
    if not isinstance(number, (int, np.integer)):
        refuse("A seed or a counter must be an integer.")
    whole = np.uint64(np.int64(number) if isinstance(number, int) and number < 0 else number)
    return np.uint32(whole), np.uint32(whole >> 32)


def bits(seed: Integer, counter: Any) -> tuple[Integer, Integer, Integer, Integer]:
    """Four independent uint32 values."""
    first, second = counter if isinstance(counter, tuple) else (counter, 0)
    (a, b), (c, d), (low_key, high_key) = _halves(first), _halves(second), _halves(seed)
    for _ in _ROUNDS:
        a, b, c, d = (
            multiply_high(c, 0xCD9E8D57) ^ b ^ low_key,
            c * 0xCD9E8D57,
            multiply_high(a, 0xD2511F53) ^ d ^ high_key,
            a * 0xD2511F53,
        )
        low_key, high_key = low_key + 0x9E3779B9, high_key + 0xBB67AE85
    return a, b, c, d


def _joined(low: Integer, high: Integer) -> Integer:
    return np.uint64(high) << 32 | low


def _fraction(low: Integer, high: Integer, dtype: Any) -> Float:
    if np.dtype(dtype) == np.float32:
        return np.float32(low >> 8) * 2.0**-24
    if np.dtype(dtype) != np.float64:
        refuse("Random floats are float32 or float64.", "Convert the result to the type you need.")
    return np.float64(_joined(low, high) >> 11) * 2.0**-53


def uniform(seed: Integer, counter: Any, dtype: Any = np.float32) -> Float:
    """A float in [0, 1)."""
    a, b, _, _ = bits(seed, counter)
    return _fraction(a, b, dtype)


def _box_muller(radial: Float, angular: Float) -> Float:
    return math.sqrt(-2 * math.log(1 - radial)) * math.cos(math.tau * angular)


def normal(seed: Integer, counter: Any, dtype: Any = np.float32) -> Float:
    """A float from the standard normal distribution."""
    a, b, c, d = bits(seed, counter)
    return reproducibly(_box_muller, _fraction(a, b, dtype), _fraction(c, d, dtype))


def integers(seed: Integer, counter: Any, low: Integer, high: Integer) -> Integer:
    """An int in [low, high). No value's chance is off by more than 2**-64."""
    if high <= low:
        raise ValueError(f"there is no integer from {low} up to {high}")
    a, b, _, _ = bits(seed, counter)
    return int(low) + int(multiply_high(_joined(a, b), np.uint64(int(high) - int(low))))
