"""numba's random streams: Blackman and Vigna's xoroshiro128+, with a state for each thread.

States are 2**64 steps apart, so the streams of different threads do not overlap.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise import cuda, types
from lanewise.cuda.device.operands import cast
from lanewise.diagnostics import CompileError
from lanewise.frontend import elements
from lanewise.frontend.context import Macro, current
from lanewise.frontend.values import Array, describe
from lanewise.language import indexing
from lanewise.language.primitives import Float, Integer

xoroshiro128p_dtype = np.dtype([("s0", np.uint64), ("s1", np.uint64)], align=True)
xoroshiro128p_type = types.from_dtype(xoroshiro128p_dtype)
_JUMP = 0xBEAC0467EBA5FACB, 0xD86B048B86AA9922  # x**(2**64), modulo the step's polynomial.
_Words = np.ndarray[Any, Any]  # A row of two uint64 for each state.


def rotl(x: Integer, k: Integer) -> Integer:
    """The 64 bits of `x`, rotated left by `k`."""
    return np.uint64(x) << np.uint64(k) | np.uint64(x) >> np.uint64(64 - k)


def _stepped(s0: Integer, s1: Integer) -> tuple[Integer, Integer]:
    mixed = s0 ^ s1
    return rotl(s0, 55) ^ mixed ^ mixed << 14, rotl(mixed, 36)


def _split_mix(seed: Integer) -> Integer:
    z = seed + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        z = (z ^ z >> shift) * np.uint64(factor)
    return z ^ z >> 31


def uint64_to_unit_float64(x: Integer) -> Float:
    """The top 53 bits of `x`, as a fraction in [0, 1)."""
    return np.float64(np.uint64(x) >> 11) * 2.0**-53


def uint64_to_unit_float32(x: Integer) -> Float:
    """The same, rounded to float32. As in numba, that can give 1."""
    return np.float32(np.uint64(x) >> 11) * 2.0**-53


class _OnState(Macro):
    """Takes (states, index, ...), in a kernel or on the host, for a function of one state."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        def body(states: Any, index: Any, *rest: Any) -> Any:
            fits = isinstance(states, Array) and len(states.shape) == 1
            if not fits or states.dtype is not elements.parse(xoroshiro128p_dtype):
                raise CompileError(
                    f"{name}() takes an array of random states, and this is {describe(states)}.",
                    "Make one with create_xoroshiro128p_states.",
                )
            # The index is checked here, where the line is the user's.
            state = indexing.subscript(states, cast(index, np.int64))
            return current().call(function, state, *rest)

        body.__name__, body.__doc__ = name, function.__doc__
        super().__init__(body)
        self._function = function

    def __call__(self, states: Any, index: Any, *rest: Any) -> Any:
        if current(None) is not None:
            return super().__call__(states, index, *rest)
        with np.errstate(all="ignore"):
            return self._function(states[index], *rest)


def _seed(state: Any, seed: Integer) -> None:
    """Start states[index] from a 64-bit seed."""
    state["s0"] = state["s1"] = _split_mix(np.uint64(seed))


def _next(state: Any) -> Integer:
    """The next uint64 of states[index]."""
    s0, s1 = state["s0"], state["s1"]
    state["s0"], state["s1"] = _stepped(s0, s1)
    return s0 + s1


def _jump(state: Any) -> None:
    """Advance states[index] by 2**64 steps."""
    s0, s1, t0, t1 = state["s0"], state["s1"], np.uint64(0), np.uint64(0)
    for word in _JUMP:
        for bit in range(64):
            if np.uint64(word) >> np.uint64(bit) & 1:
                t0, t1 = t0 ^ s0, t1 ^ s1
            s0, s1 = _stepped(s0, s1)
    state["s0"], state["s1"] = t0, t1


def _uniform_float32(state: Any) -> Float:
    """The next float32 of states[index], uniform between 0 and 1."""
    return uint64_to_unit_float32(_next(state))


def _uniform_float64(state: Any) -> Float:
    """The next float64 of states[index], uniform in [0, 1)."""
    return uint64_to_unit_float64(_next(state))


def _box_muller(state: Any, real: Any) -> Float:
    # In numba, both draws and the logarithm are float32 for either type of result.
    radius = np.sqrt(-2 * real(np.log(_uniform_float32(state))))
    return radius * np.cos(2 * math.pi * real(_uniform_float32(state)))


def _normal_float32(state: Any) -> Float:
    """A standard normal float32, from the next two steps of states[index]."""
    return _box_muller(state, np.float32)


def _normal_float64(state: Any) -> Float:
    """A standard normal float64, from the next two steps of states[index]."""
    return _box_muller(state, np.float64)


init_xoroshiro128p_state = _OnState("init_xoroshiro128p_state", _seed)
xoroshiro128p_next = _OnState("xoroshiro128p_next", _next)
xoroshiro128p_jump = _OnState("xoroshiro128p_jump", _jump)
xoroshiro128p_uniform_float32 = _OnState("xoroshiro128p_uniform_float32", _uniform_float32)
xoroshiro128p_uniform_float64 = _OnState("xoroshiro128p_uniform_float64", _uniform_float64)
xoroshiro128p_normal_float32 = _OnState("xoroshiro128p_normal_float32", _normal_float32)
xoroshiro128p_normal_float64 = _OnState("xoroshiro128p_normal_float64", _normal_float64)


def _mapped(images: _Words, states: _Words) -> _Words:
    """A step is linear over the bits of a state, so any number of steps is given by 128 images."""
    tables = np.zeros((16, 256, 2), np.uint64)
    for bit in range(8):
        tables[:, 1 << bit : 2 << bit] = tables[:, : 1 << bit] ^ images[bit::8, None]
    result = np.zeros_like(states)
    for table, column in zip(tables, states.view(np.uint8).T, strict=True):
        result ^= table.take(column, axis=0)
    return result


@functools.cache
def _steps(power: int) -> _Words:
    """The images of 2**power steps."""
    if power:
        return _mapped(_steps(power - 1), _steps(power - 1))
    single_bits = np.packbits(np.eye(128, dtype=bool), 1, "little").view(np.uint64)
    return np.stack(_stepped(*single_bits.T), axis=1)


def init_xoroshiro128p_states_cpu(states: Any, seed: int, subsequence_start: int) -> None:
    """Fill a host array with the states of consecutive subsequences."""
    words, start = np.empty((len(states), 2), np.uint64), operator.index(subsequence_start) % 2**64
    words[:1] = _split_mix(np.array([int(seed) % 2**64], np.uint64))
    for bit in range(start.bit_length()):
        if start >> bit & 1:
            words[:1] = _mapped(_steps(64 + bit), words[:1])
    for bit in range(max(len(words) - 1, 0).bit_length()):
        later = words[1 << bit : 2 << bit]
        later[:] = _mapped(_steps(64 + bit), words[: len(later)])
    states["s0"], states["s1"] = words.T


def init_xoroshiro128p_states(
    states: Any, seed: int, subsequence_start: int = 0, stream: Any = 0
) -> None:
    """Fill a device array with the states of consecutive subsequences."""
    on_host = np.empty(states.shape, xoroshiro128p_dtype)
    init_xoroshiro128p_states_cpu(on_host, seed, subsequence_start)
    states.copy_to_device(on_host, stream=stream)


def create_xoroshiro128p_states(
    n: int, seed: int, subsequence_start: int = 0, stream: Any = 0
) -> Any:
    """A device array of `n` states. The first is that of subsequence `subsequence_start`."""
    states = cuda.device_array(n, dtype=xoroshiro128p_dtype, stream=stream)
    init_xoroshiro128p_states(states, seed, subsequence_start, stream)
    return states
