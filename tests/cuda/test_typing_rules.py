"""numba's types and values for operators, builtins and control flow."""

import cmath
import math
import operator

import numpy as np
import pytest
from numpy import complex64 as c8
from numpy import complex128 as c16
from numpy import float16 as f2
from numpy import float32 as f4
from numpy import float64 as f8
from numpy import int8 as i1
from numpy import int16 as i2
from numpy import int32 as i4
from numpy import int64 as i8
from numpy import uint8 as u1
from numpy import uint16 as u2
from numpy import uint32 as u4
from numpy import uint64 as u8

import lanewise as lw
from lanewise import cuda

TRUE, FALSE, NAN = np.True_, np.False_, math.nan
MULTIPLIER = 6364136223846793005


@pytest.fixture(autouse=True)
def _at(place, monkeypatch):
    monkeypatch.setenv("LANEWISE_PLACE", place)


def results(cases, **options):
    """What each function gives for its run-time operands. One kernel works them all out."""
    functions = tuple(case[0] for case in cases)

    def kernel(operands, out, kinds):
        for k, (function, arrays) in enumerate(zip(functions, operands)):  # noqa: B905
            found = function(*[each[0] for each in arrays])
            out[k].view(np.dtype(type(found)))[0] = found
            kinds[k] = ord(np.dtype(type(found)).char)

    operands = tuple(tuple(np.array([each]) for each in case[1]) for case in cases)
    out, kinds = np.zeros((len(cases), 2), c16), np.zeros(len(cases), int)
    cuda.jit(kernel, **options)[1, 1](operands, out, kinds)
    return [row.view(chr(kind))[0] for row, kind in zip(out, kinds, strict=True)]


def result(function, *operands, **options):
    return results([(function, operands)], **options)[0]


def summed(x):
    total = 0
    for _ in range(cuda.blockDim.x + 2):
        total += x
    return total


def last_of(*bounds):
    for k in range(*bounds):  # noqa: B007
        pass
    return k


def assigned_if(flag):
    if flag:
        value = 2.5 * flag
    return value


def sign_if_any(x):
    if x > 0:
        return 1
    if x < 0:
        return -0.5


def pair_if_positive(x):
    if x > 0:
        return x, 2


def last_positive(x, y):
    found = None
    for k in range(cuda.blockDim.x + 1):
        if (item := y if k else x) > 0:
            found = item
    return f4(-1) if found is None else found


CASES = {
    "arithmetic": [
        (operator.add, (u1(200), f2(0.5)), f4(200.5)),
        (operator.mul, (u2(3), f4(0.1)), 3 * f8(f4(0.1))),
        (operator.sub, (i2(3), c8(1j)), c8(3 - 1j)),
        (operator.sub, (u1(1), u4(2)), u8(2**64 - 1)),
        (operator.sub, (FALSE, u4(2)), i8(-2)),
        (operator.iadd, (i1(100), i1(100)), i8(200)),
        (operator.floordiv, (u8(7), i1(-2)), i8(-4)),
        (operator.mod, (f2(-5), f2(3)), f4(1)),
        (operator.floordiv, (i4(7), i4(0)), i8(0)),
        (operator.truediv, (i4(7), i4(0)), f8(np.inf)),
        (lambda a, b: divmod(a, b)[1], (u8(7), i1(-2)), f8(-1)),
        (operator.invert, (u1(1),), u8(254)),
        (operator.neg, (u4(1),), u8(2**32 - 1)),
        (lambda: ~(cuda.blockDim.x > len((1, 2))), (), TRUE),
        (
            lambda a: (MULTIPLIER * 12345 + 1 >> 33) + a,
            (i1(0),),
            (i8([MULTIPLIER]) * 12345 + 1)[0] >> 33,
        ),
    ],
    "powers": [
        (operator.pow, (i4(3), i4(21)), i8(3**21)),
        (operator.pow, (i4(2), i4(-1)), i8(0)),
        (operator.pow, (i4(-1), i4(-3)), i8(-1)),
        (lambda a: a**-2, (i4(0),), i8(-(2**63))),
        (operator.pow, (f4(2), i8(-3)), f4(0.125)),
        (lambda a: a**5, (f4(1.1),), f4(1.1) * np.square(np.square(f4(1.1)))),
        (operator.pow, (f4(-1), i8(2**40 + 1)), f4(-1)),
        (lambda a: a**2, (f2(3),), f4(9)),
        (lambda a: a**2, (c8(1j),), c16(-1)),
        (lambda a: math.pow(a, 2), (f4(3),), f8(9)),
        (math.pow, (f4(2), i4(-2)), f4(0.25)),
    ],
    "conversions": [
        (int, (u1(3),), u1(3)),
        (float, (f4(0.1),), f4(0.1)),
        (complex, (c8(1j),), c16(1j)),
        (complex, (f4(1), f4(2)), c8(1 + 2j)),
        (lambda a: a.item(), (f4(1),), f4(1)),
        (lambda: u1(300), (), u1(44)),
        (lambda: i4(0xFFFFFFFF), (), i4(-1)),
        (u1, (f4(300.5),), u1(44)),
        (u1, (f8(-3),), u1(0)),
        (i1, (f8(-200),), i1(56)),
        (round, (f4(2.5),), i8(2)),
        (round, (f4(0.125), i4(2)), f4(0.12)),
        (round, (i4(1250), i4(-2)), f8(1200)),
        (round, (f8(1e300), i4(30)), f8(1e300)),
    ],
    "functions": [
        (math.floor, (f4(-0.5),), f4(-1)),
        (math.ceil, (i4(3),), f8(3)),
        (lambda: math.trunc(2.5), (), f8(2)),
        (math.sqrt, (i1(4),), f8(2)),
        (math.erf, (f2(0),), f4(0)),
        (math.hypot, (f4(3), i4(4)), f8(5)),
        (math.copysign, (i2(3), f4(-1)), f4(-3)),
        (lambda a: math.frexp(a)[1], (f4(8),), i4(4)),
        (math.ldexp, (f4(1), i8(3)), f4(8)),
        (cmath.sqrt, (i2(-4),), c8(2j)),
        (lambda a: np.maximum(a, 0), (f4(-1),), f4(0)),
        (np.sqrt, (i1(4),), f4(2)),
        (max, (f4(NAN), f8(1)), f8(1)),
        (lambda a: max(a, 1), (f4(NAN),), f8(NAN)),
        (min, (u8(3), i1(-1)), f8(-1)),
        (min, (u1(200), i1(5), i1(7)), i2(5)),
        (lambda a: a is True, (TRUE,), TRUE),
        (lambda a, b: a is b, (i4(1), i8(1)), FALSE),
        (lambda a: a in (0.1, 0.2), (f4(0.1),), FALSE),
        (lambda a, b: isinstance(a, float) and not isinstance(b, float), (f8(1), f4(1)), TRUE),
        (lambda a: isinstance(a, int), (i8(1),), TRUE),
    ],
    "control flow": [
        (summed, (i1(100),), i8(300)),
        (summed, (f4(0.1),), 3 * f8(f4(0.1))),
        (lambda a: a if a > 5 else 0, (u8(1),), f8(0)),
        (lambda a: ((a, a) if a > 5 else (1, a))[0], (f4(1),), f8(1)),
        (last_of, (i2(5),), i4(4)),
        (last_of, (u1(2), u4(5)), u8(4)),
        (last_of, (i4(2), i8(9), i4(3)), i8(8)),
        (lambda a: last_of(math.ceil(a / 4)), (i8(9),), i4(2)),
        (assigned_if, (FALSE,), f8(0)),
    ],
    "values that may be None": [
        (lambda a: sign_if_any(a) * 2, (i4(-3),), f8(-1)),
        (lambda a: sign_if_any(a) is None, (i4(0),), TRUE),
        (lambda a: sign_if_any(a) != None, (i4(1),), TRUE),  # noqa: E711
        (lambda a: 5 if sign_if_any(a) else 6, (i4(0),), i8(6)),
        (lambda a: max(*pair_if_positive(a)) + pair_if_positive(a)[0], (i4(1),), i8(3)),
        (last_positive, (f4(2), f4(-3)), f4(2)),
        (last_positive, (f4(-2), f4(-3)), f4(-1)),
    ],
}


@pytest.mark.parametrize("subject", CASES)
def test_types_and_values(subject):
    cases = CASES[subject]
    assert list(map(repr, results(cases))) == [repr(case[2]) for case in cases]


def test_stores_wrap_and_indices_are_integers():
    @cuda.jit
    def stores(out, index):
        out[0], out[1:3], out[index] = -1, 300, 257.5

    stores[1, 1](out := np.zeros(4, u1), u8(3))
    assert out.tolist() == [255, 44, 44, 1]
    with pytest.raises(lw.CompileError, match="takes integers"):
        stores[1, 1](out, 3.0)


@pytest.mark.parametrize(
    ("function", "operands", "error", "message"),
    [
        (operator.truediv, (f4(1), f4(0)), ZeroDivisionError, "division by zero"),
        (operator.mod, (i4(1), i4(0)), ZeroDivisionError, "integer modulo by zero"),
        (operator.pow, (i4(0), i4(-1)), ZeroDivisionError, "negative power"),
        (lambda a: sign_if_any(a) + 1, (i4(0),), TypeError, "this is None"),
        (lambda a: (1, 2)[a], (i4(2),), IndexError, "tuple index out of range"),
        (assigned_if, (FALSE,), UnboundLocalError, "`value` is read before"),
    ],
)
def test_debug_mode_raises(function, operands, error, message):
    with pytest.raises(error, match=message):
        result(function, *operands, debug=True)


def test_fast_division_has_no_check_and_no_slow_path():
    def kernel(x):
        x[0] = x[1] / x[2] + x[3] / math.sqrt(x[4])

    assert result(operator.truediv, f4(1), f4(0), debug=True, fastmath=True) == np.inf
    fast, x = cuda.jit(kernel, fastmath=True), np.arange(5, dtype=f4)
    fast[1, 1](x)
    assert x[0] == pytest.approx(2, rel=1e-6)
    text = lw.compile(fast.kernel, x, target="sm_90").asm
    assert "rcp.approx.ftz" in text and "rsqrt.approx.ftz" in text and "div." not in text


def test_an_overlay_comes_before_numbas_meaning():
    table = lw.Overlays()
    table.replace(math.floor)(lambda x: 7)
    assert result(math.floor, f4(1.5), overlays=table) == 7


def test_a_type_that_nests_without_end_is_refused():
    def nested(n):
        chain = None
        for k in range(n):
            chain = k, chain
        return chain[0]

    with pytest.raises(lw.CompileError, match="on one path"):
        result(nested, i8(3))
