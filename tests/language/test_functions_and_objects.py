"""Calls, closures and recursion, and the tuples, records and dicts that they pass around."""

import dataclasses
import enum
import functools
import itertools
import math
import operator
from typing import ClassVar, NamedTuple

import ml_dtypes
import numpy as np
import pytest
from language_checks import assert_like_python, run

import lanewise as lw
from lanewise import gpu

VALUES = np.random.default_rng(1).integers(-9, 30, 16)
DIGITS, STEPS = b"759", range(3, 20, 5)
SETTINGS = {"scale": 3, "offsets": [1, 2]}


class Point(NamedTuple):
    x: int
    y: int = 4

    def cross(self, other):
        return self.x * other.y - self.y * other.x

    @property
    def size(self):
        return abs(self.x) + abs(self.y)


@dataclasses.dataclass(frozen=True)
class Vector:
    x: float
    y: float = 0.5
    dimensions: ClassVar[int] = 2

    def __add__(self, other):
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(factor * self.x, factor * self.y)

    def __neg__(self):
        return -1 * self

    def __abs__(self):
        return abs(self.x) + abs(self.y)

    def __getitem__(self, axis):
        return (self.x, self.y)[axis]

    def __call__(self, t):
        return self.x * t + self.y

    @classmethod
    def diagonal(cls, size):
        return cls(size, size)

    @staticmethod
    def half(size):
        return size / 2


class Mode(enum.Enum):
    ADD = 1
    SUBTRACT = 2


UNIT = Vector(1.0, 2.0)


def combine(a, b=2, /, c=3, *rest, d=4, **more):
    return a + 10 * b + 100 * c + 1000 * d + sum(rest) + more.get("e", 0)


def doubled(function):
    @functools.wraps(function)
    def wrapper(*arguments, **keywords):
        return 2 * function(*arguments, **keywords)

    return wrapper


@doubled
def successor(n, step=1):
    return n + step


PARTIAL = functools.partial(combine, 7, d=9)


def arguments(n, x):
    keywords = {"d": n, "e": 5}
    return (
        *(combine(n), combine(1, n), combine(1, c=n), combine(*(1, 2, 3, n, n), **keywords)),
        *(successor(n, step=3), PARTIAL(n), functools.reduce(operator.sub, x, n)),
    )


def adder(amount):
    return lambda value: value + amount


def closures(n, x):
    scale = 2

    def scaled(value, shift=n):
        return value * scale + shift

    first = scaled(1)
    total = 0
    for scale in range(n):  # noqa: B007
        total += scaled(3)
    twice = lambda f: lambda value: f(f(value))  # noqa: E731
    return first, total, twice(adder(n))(5), twice(scaled)(1)


def tuples(n, x):
    a, (b, *middle, c), [d] = n, (1, n + 1, n + 2, 4), (x[0],)
    items = (*middle, a) + (b, c) * 2
    return (
        *(items[n % 7], items[-1 - n % 7], items[1:6:2], len(items), d),
        *(n in items, n not in (3, 4.0), (n, 1) < (5, 2), (n, n) == (6, 6)),
        *((2, 3, 5, 7, 11, 13)[n % 6], ((1, 2.5), (3, 4))[n % 2], max((n, 1), (4, 2))),
        *(max(items), min(items, key=lambda v: -v), math.prod(items[:3]), len(max("b", "aa"))),
    )


def comprehensions(n, x):
    squares = [k * n for k in range(4)]
    table = {name: k + n for k, name in enumerate("abc")}
    pairs = [(a, b) for a in range(3) for b in range(a) if a != b + 2]
    grid = tuple(tuple(x[a * 4 + b] for b in range(2)) for a in (0, 3))
    low, high = (n + k for k in (1, 2))
    return squares, table["c"], pairs, grid, low, high


def dicts(n, x):
    table = dict(zip("ab", (n, 2), strict=True), c=3)
    total = sum(value * len(key) for key, value in table.items())
    return (
        *(total, sum(table.values()), "c" in table, table.get("z", n), len({**table, "d": 0})),
        *(SETTINGS["offsets"][n % 2], SETTINGS.get("scale"), SETTINGS.get("other", -1)),
    )


def named_tuples(n, x):
    point = Point(n)
    for k in range(n):
        point = point._replace(y=point.y + k) if k % 2 else Point(y=point.x, x=point.y)
    first, second = point
    return point.cross(Point(2, 3)), point.size, first, second, point._asdict()["y"]


def records(n, x):
    total = UNIT
    for k in range(n):
        total += k * Vector(x[k % 16]) + -Vector.diagonal(1.0)
    moved = dataclasses.replace(total, y=Vector.half(n))
    return total.x, total[n % 2], abs(moved), moved(2), UNIT(n), total == UNIT, total.dimensions


def introspection(n, x):
    return (
        *(isinstance(n, int), isinstance(x[0], np.integer | float), isinstance(x, np.ndarray)),
        *(hasattr(x, "shape"), hasattr(UNIT, "z"), getattr(UNIT, "z", n), callable(adder)),
        *(x.dtype == np.int64, np.iinfo(x.dtype).bits, x.dtype.type(n), x is None),
        Mode.SUBTRACT.value,
    )


@functools.cache
def cached_square(n):
    return n * n


def library(n, x):
    hashed = (n * 0x9E3779B97F4A7C15 + 1) & 0xFFFFFFFFFFFFFFFF
    return (
        *(hashed >> 40, cached_square(n), DIGITS[n % 3], STEPS[n % 4], x[:3] @ x[3:6], pow(n, 2)),
        sum(a * b + c for a, b, c in itertools.product(range(n), (1, 2), x[:2])),
        *(sum(filter(lambda v: v > n, x)), sum(filter(None, x)), sum(m.value for m in Mode)),
        *(math.isclose(n, 3.1, rel_tol=0.05), np.isclose(n, 4 + 1e-6), np.clip(n, 0, 3)),
        *(float(ml_dtypes.finfo(ml_dtypes.bfloat16).eps), Mode(2) is Mode.SUBTRACT),
        [late() for late in [lambda: k for k in range(3)]],  # noqa: B023
    )


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


def ackermann(m, n):
    if m == 0:
        return n + 1
    return ackermann(m - 1, 1 if n == 0 else ackermann(m, n - 1))


def recursion_on_numbers(n, x):
    n = abs(n)
    return fibonacci(n % 12), fibonacci(13), is_even(n % 15), ackermann(n % 3, 2)


def extremes(x):
    if len(x) == 1:
        return x[0], x[0]
    (a, b), (c, d) = extremes(x[: len(x) // 2]), extremes(x[len(x) // 2 :])
    return min(a, c), max(b, d)


def halving(n, value):
    return value if n <= 0 else halving(n - 1, value / 2)


def recursion_on_arrays_and_closures(n, x):
    def walk(k):
        return 0 if k < 0 else x[k] * n + walk(k - 1)

    return extremes(x[n % 15 :]), walk(n % 16), walk(n % 5), halving(n % 9, n)


def merge_sort(x, scratch):
    if len(x) < 2:
        return
    middle = len(x) // 2
    merge_sort(x[:middle], scratch)
    merge_sort(x[middle:], scratch)
    left, right = 0, middle
    for k in range(len(x)):
        if right == len(x) or (left < middle and x[left] <= x[right]):
            scratch[k] = x[left]
            left += 1
        else:
            scratch[k] = x[right]
            right += 1
    x[:] = scratch[: len(x)]


@pytest.mark.parametrize(
    "function",
    [
        *(arguments, closures, tuples, comprehensions, dicts, named_tuples, records),
        *(introspection, library, recursion_on_numbers, recursion_on_arrays_and_closures),
    ],
)
def test_gives_what_python_gives(place, function):
    assert_like_python(place, function, VALUES)


def test_recursion_that_writes(place):
    x = VALUES.copy()
    run(place, lambda x, scratch: merge_sort(x, scratch), x, np.zeros_like(x))
    np.testing.assert_array_equal(x, np.sort(VALUES))


def test_recursion_on_constants_is_compiled_once():
    def f(out):
        out[0] = fibonacci(40)

    assert lw.compile(f, np.zeros(1)).ir.count("function fibonacci") == 1


def test_a_stack_overflow_is_an_error_and_the_next_launch_works(place):
    def depth(n):
        return 0 if n == 0 else depth(n - 1) * 3 % 1001 + 1

    def f(out, n):
        out[0] = depth(n)

    out = np.zeros(1, np.int64)
    with pytest.raises(lw.KernelError, match="RecursionError"):
        run(place, f, out, 10**9)
    run(place, f, out, 10)
    assert out[0] == depth(10)


def test_records_and_functions_as_arguments(place):
    @lw.kernel
    def f(out, point, vector, mode, function=abs):
        sign = 1 if mode is Mode.ADD else -1
        out[0] = function(point.size + sign * vector(2))

    out = np.zeros(1)
    f.on(place)[1, 1](out, Point(1, -2), Vector(3.0), Mode.SUBTRACT)
    assert out[0] == 3.5
    f.on(place)[1, 1](out, Point(5), Vector(1.0, 1.0), Mode.ADD, function=successor)
    assert out[0] == 26


def test_const_arguments_are_compiled_in(place):
    @lw.kernel
    def f(out, size: lw.Const[int], name: lw.Const[str] = "sum", note: "any text" = None):  # noqa: F722
        scratch = gpu.local(size, np.int64)
        for k in range(size):
            scratch[k] = k + 1
        out[0] = getattr(scratch, name)()

    out = np.zeros(1)
    for size, name, expected in [(3, "sum", 6), (5, "sum", 15), (5, "prod", 120)]:
        f.on(place)[1, 1](out, size, name)
        assert out[0] == expected


def test_two_kernels_from_one_def(place):
    def make(amount):
        @lw.kernel
        def f(out):
            out[0] = amount

        return f

    out = np.zeros((2, 1))
    make(4).on(place)[1, 1](out[0])
    make(8).on(place)[1, 1](out[1])
    assert out.tolist() == [[4], [8]]


def test_a_launch_sees_todays_values(place, monkeypatch):
    class Holder:
        pass

    holder, table = Holder(), np.arange(3.0)

    @lw.kernel
    def f(out):
        out[0] = helper(SETTINGS["scale"]) + getattr(holder, "extra", 0) + table[2]

    out, helper = np.zeros(1), abs
    for scale in range(-1, -7, -1):
        monkeypatch.setitem(SETTINGS, "scale", scale)
        f.on(place)[1, 1](out)
        assert out[0] == 2 - scale
    holder.extra = 100
    f.on(place)[1, 1](out)
    assert out[0] == 108
    helper, table[2] = successor, 50
    f.on(place)[1, 1](out)
    assert out[0] == 140
