"""Control flow in which neighbouring threads part ways, and what threads report."""

from __future__ import annotations

import contextlib
import io
from collections.abc import Callable

import numpy as np

import lanewise as lw
from lanewise import gpu
from lanewise.conformance.comparing import Data, applied, equal, raises
from lanewise.conformance.running import Mismatch, case


def _as_in_python(place: str, count: int, *functions: Callable[[int], int]) -> None:
    x = np.arange(count)
    for function, row in zip(functions, applied(place, functions, [x], np.int64), strict=True):
        equal(function.__name__, row, list(map(function, range(count))), x)


def _collatz(n: int) -> int:
    steps = 0
    while n > 1:
        n, steps = (3 * n + 1 if n % 2 else n // 2), steps + 1
    return steps


def _nested_loops(n: int) -> int:
    total = 0
    for outer in range(n % 7, -3, -2):
        for inner in range(n % 5):
            if inner == outer:
                break
            if (inner + n) % 3 == 0:
                continue
            if total > 20 + n:
                return -total
            total += inner * outer + 5
        else:
            total += 10
    return total


def _choices(n: int) -> int:
    a, b = (n, 3) if n % 4 < 2 else (5, -n)
    if n > 50 and n % 2:
        a, b = b, a
    elif n < 9 or not n % 5:
        b = (2, 3, 5, 7, 11)[n % 5]
    return a * 1000 + b


@case()
def branches_and_loops(place: str) -> None:
    _as_in_python(place, 101, _collatz, _nested_loops, _choices)


def _fibonacci(n: int) -> int:
    return n if n < 2 else _fibonacci(n - 1) + _fibonacci(n - 2)


def _is_even(n: int) -> int:
    return 1 if n == 0 else _is_odd(n - 1)


def _is_odd(n: int) -> int:
    return 0 if n == 0 else _is_even(n - 1)


@case()
def recursion(place: str) -> None:
    _as_in_python(place, 11, _fibonacci, _is_even)


def _endless(n: int) -> int:
    return 0 if n < 0 else _endless(n + 1) % 7 + n


@case()
def endless_recursion(place: str) -> None:
    with raises(lw.KernelError, "(?i)recursion|stack"):
        applied(place, [_endless], [np.arange(1)], np.int64)


@lw.kernel
def _insist(x: Data) -> None:
    i = gpu.global_id(0)
    assert x[i] >= 0, f"{x[i]} at {i}"
    if x[i] > 9:
        raise ValueError("too large")
    x[i] += 1


@case()
def assert_and_raise(place: str) -> None:
    launch, x = _insist.on(place).over(70), np.zeros(70, np.float32)
    with raises(lw.KernelError, r"AssertionError: -1\.5 at 41.*assert x\[i\] >= 0"):
        launch(np.where(np.arange(70) == 41, np.float32(-1.5), x))
    with raises(lw.KernelError, "ValueError: too large"):
        launch(x + 10)
    launch(x)
    equal("a launch after a failure", x, 1)


@lw.kernel
def _say(x: Data) -> None:
    i = gpu.global_id(0)
    if i % 3:
        print(f"é {i:02}: {x[i]:7.2f}", i > 20, -i << 40, x.shape, sep=" | ")


@case()
def printing(place: str) -> None:
    x = np.arange(40, dtype=np.float32) / 8
    lines = [f"é {i:02}: {x[i]:7.2f} | {i > 20} | {-i << 40} | (40,)" for i in range(40) if i % 3]
    for _ in range(2):  # The second launch must not repeat what the first printed.
        with contextlib.redirect_stdout(io.StringIO()) as text:
            _say.on(place).over(40)(x)
        if sorted(text.getvalue().splitlines()) != lines:
            raise Mismatch(f"The kernel printed {text.getvalue()!r}, not the lines {lines}.")
