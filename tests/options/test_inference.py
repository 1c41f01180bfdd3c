"""How literals and integers are typed, and the limits on inlining, unrolling and recursion."""

import math

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu

F32, I8, U8, U32 = np.float32(0.1), np.int8(100), np.uint8(200), np.uint32(4_000_000_000)


def result(function, *operands, **options):
    """What `function` gives in a kernel for run-time operands, as a NumPy scalar."""

    def kernel(arrays, out, kind):
        found = function(*[each[0] for each in arrays])
        out.view(np.dtype(type(found)))[0] = found
        kind[0] = ord(np.dtype(type(found)).char)

    out, kind = np.zeros(16, np.uint8), np.zeros(1, int)
    lw.kernel(kernel, **options)[1, 1](tuple(np.array([each]) for each in operands), out, kind)
    return out.view(chr(kind[0]))[0]


def same(found, expected):
    return found.dtype == expected.dtype and found == expected


def summed(x):
    total = 0.0
    for _ in range(gpu.block_dim(0) + 2):
        total += x
    return total


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x * 0.1, np.float64(F32) * 0.1),
        (lambda x: x * 6.6e-34 * 6.6e-34, np.float64(F32) * 6.6e-34 * 6.6e-34),
        (lambda x: x + 1, np.float64(F32) + 1),
        (lambda x: x == 0.1, np.False_),
        (lambda x: max(x, 0.3), np.float64(0.3)),
        (lambda x: x if x > 1 else 0.3, np.float64(0.3)),
        (summed, 3 * np.float64(F32)),
        (lambda x: x * x, F32 * F32),
        (lambda x: x**2, F32 * F32),
        (lambda x: math.sqrt(x), np.sqrt(F32)),
    ],
)
def test_wide_literals(function, expected):
    assert same(result(function, F32, literals="wide", integers="wide"), expected)


@pytest.mark.parametrize(
    ("function", "operands", "expected"),
    [
        (lambda a, b: a + b, (I8, I8), np.int64(200)),
        (lambda a, b: a * b, (U8, U8), np.uint64(40_000)),
        (lambda a, b: a - b, (I8, U32), np.int64(100 - 4_000_000_000)),
        (lambda a, b: a ^ b, (np.uint64(5), np.int64(-1)), np.int64(-6)),
        (lambda a: a + 300, (U8,), np.int64(500)),
        (lambda a: a << 30, (U32,), np.uint64(4_000_000_000 << 30)),
        (lambda a: ~a, (I8,), np.int64(-101)),
        (lambda a, b: a + b, (np.True_, np.True_), np.int64(2)),
        (lambda a, b: a & b, (np.True_, np.True_), np.True_),
        (lambda a: np.int8(a + a), (I8,), np.int8(-56)),
        (lambda a: a * 0x9E3779B97F4A7C15, (np.uint64(2),), np.uint64(0x3C6EF372FE94F82A)),
    ],
)
def test_wide_integers(function, operands, expected):
    assert same(result(function, *operands, integers="wide"), expected)


def test_the_library_keeps_its_own_types():
    wide = result(lambda x: math.exp(x) + lw.bfloat16(x), F32, literals="wide", integers="wide")
    assert same(wide, result(lambda x: math.exp(x) + lw.bfloat16(x), F32))


def test_narrow_literals_leave_no_float64(place):
    def kernel(scale, out):
        i, total = gpu.global_id(0), 0.0
        for k in range(i):
            total += 0.1 * k
        out[i] = total + i / 3 + math.sqrt(i) + float(i) * scale + (0.25 if i % 2 else 1.5)

    out, i = np.zeros(5, np.float32), np.arange(5)
    lw.kernel(kernel, literals="narrow", forbid={"float64"}).on(place).over(5)(0.5, out)
    expected = 0.05 * i * (i - 1) + i / 3 + np.sqrt(i) + i * 0.5 + np.where(i % 2, 0.25, 1.5)
    np.testing.assert_allclose(out, expected, rtol=3e-7)
    with pytest.raises(lw.CompileError, match="float64"):
        lw.compile(lw.kernel(kernel, forbid={"float64"}), 0.5, out)


def third(x):
    return math.sin(x)


def second(x):
    return third(x)


def test_the_inline_limit_counts_the_users_functions():
    assert result(second, 0.0, inline_limit=2) == 0
    with pytest.raises(lw.CompileError, match=r"(?s)inline_limit is 1.*return third\(x\)"):
        result(second, 0.0, inline_limit=1)


def over_a_tuple(x):
    for each in (1, 2, 3, 4):
        x += each
    return x


def for_a_constant(x):
    for k in range(4):
        x += len(gpu.local(k + 1, np.int8))
    return x


@pytest.mark.parametrize(
    "function", [over_a_tuple, for_a_constant, lambda x: x + sum([k + 1 for k in range(4)])]
)
def test_the_unroll_limit(function):
    assert result(function, 0, unroll_limit=4) == 10
    with pytest.raises(lw.CompileError, match=r"(?s)more than 3 times.*for "):
        result(function, 0, unroll_limit=3)


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


def test_the_recursion_limit(place):
    @lw.kernel(recursion_limit=21)
    def kernel(n, out):
        out[0] = is_even(n)

    kernel.on(place)[1, 1](20, out := np.zeros(1, bool))
    assert out[0]
    with pytest.raises(lw.KernelError, match="RecursionError: calls went over 21 deep"):
        kernel.on(place)[1, 1](21, out)


@pytest.mark.parametrize(
    "options",
    [{"literals": "huge"}, {"literals": None}, {"inline_limit": -1}, {"recursion_limit": 1.5}],
    ids=str,
)
def test_bad_values(options):
    with pytest.raises(lw.CompileError, match=f"{next(iter(options))}= takes"):
        lw.kernel(**options)
