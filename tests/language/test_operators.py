"""Every operator on every pair of types, against NumPy: its result, its type, or its refusal."""

import itertools
import operator

import ml_dtypes
import numpy as np
import pytest
from language_checks import assert_assembles, assert_same_bits, define, refusal, run

import lanewise as lw
from lanewise import gpu

pytestmark = pytest.mark.filterwarnings("ignore::lanewise.PromotionWarning")

INTEGERS = [np.dtype(f"{kind}{size}").type for kind in "iu" for size in (1, 2, 4, 8)]
REALS = [np.bool_, *INTEGERS, np.float16, np.float32, np.float64]
TYPES = [*REALS, np.complex64, np.complex128]
EXACT = "+ - * / // % << >> & | ^ < <= > >= == !=".split()


def samples(dtype):
    if dtype is np.bool_:
        return np.array([False, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        numbers = [0, 1, 2, 7, -1, -2, -7, info.bits - 1, info.bits, 100, info.min, info.max]
        return np.array([each for each in numbers if each >= info.min], dtype)
    if issubclass(dtype, np.complexfloating):
        return np.array([1, -2j, 4 + 4j, -0.5 + 0.5j], dtype)
    return np.array([0.0, -0.0, 1, -1, 0.1, -5, 3, 2.5, 1000.5, np.inf, -np.inf, np.nan], dtype)


def pairs(first, second):
    return [each.ravel().copy() for each in np.meshgrid(samples(first), samples(second))]


def numpy_result(expression, **operands):
    """None where NumPy refuses."""
    try:
        with np.errstate(all="ignore"):
            return np.asarray(eval(expression, {"np": np}, operands))
    except (TypeError, OverflowError, ValueError):
        return None


def check(place, expressions, *operands, compare=assert_same_bits, assemble=False):
    """Each expression of `a` and `b` has NumPy's type and value. They share one kernel."""
    named = dict(zip("ab", operands, strict=False))
    expected = {text: numpy_result(text, **named) for text in expressions}
    loads = "".join(
        f"    {name} = {name}{'[i]' * isinstance(item, np.ndarray)}\n"
        for name, item in named.items()
    )
    header = f"def f(outs, {', '.join(named)}):\n    i = gpu.global_id(0)\n{loads}"
    for text in [text for text, result in expected.items() if result is None]:
        refusal(define(f"{header}    {text}"), (), *operands)
        del expected[text]
    body = "".join(
        f"    outs[{k}][i] = result = {text}\n"
        f"    assert result.dtype == outs[{k}].dtype, (result.dtype, {text!r})\n"
        for k, text in enumerate(expected)
    )
    outs = tuple(np.zeros(len(operands[0]), each.dtype) for each in expected.values())
    kernel = lw.kernel(define(header + body))
    kernel.on(place).over(len(operands[0]))(outs, *operands)
    for out, (text, result) in zip(outs, expected.items(), strict=True):
        compare(out, np.broadcast_to(result, out.shape), text)
    if assemble:
        assert_assembles(kernel, outs, *operands)


def assert_close(actual, expected, label):
    if actual.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected, label)
    else:
        tolerance = 8 * np.finfo(actual.dtype).eps
        np.testing.assert_allclose(actual, expected, tolerance, err_msg=label)


@pytest.mark.parametrize(("first", "second"), [*itertools.combinations_with_replacement(REALS, 2)])
def test_pairs_of_real_types(place, first, second):
    # Flooring division of floats is slow to compile, and converts its operands as `/` does.
    skipped = ("//", "%") if np.result_type(first, second).kind == "f" and first != second else ()
    expressions = [f"a {symbol} b" for symbol in EXACT if symbol not in skipped]
    expressions += ["b - a", "b < a", "b >> a"]
    check(place, expressions, *pairs(first, second), assemble=first is second)


@pytest.mark.parametrize("first", [np.complex64, np.complex128])
@pytest.mark.parametrize("second", [np.int16, np.float64, np.complex64])
def test_complex_with_other_types(place, first, second):
    a, b = pairs(first, second)
    keep = np.isfinite(b)
    symbols = ["+", "-", "*", "==", "!=", "//", "%", "&", "<<"]
    expressions = [*(f"a {symbol} b" for symbol in symbols), "b / a", "a ** 2", "a.conjugate()"]
    check(place, expressions, a[keep], b[keep], compare=assert_close, assemble=True)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint8, np.int64, np.uint64, *REALS[-3:]])
def test_python_constants_are_weak(place, dtype):
    expressions = [
        *(f"a {symbol} {constant}" for symbol in EXACT[:10] for constant in (3, 0.1)),
        *("a + 300", "a * -1", "a + True", "7 - a", "100 // a", "1 << a", "a // 0", "a % -4"),
        *("a < 300", "a == -1", "a >= 2**40", "a > 0.1", "a / 300", "a >> 64", "a & 0xFF"),
        *("-a", "~a", "abs(a)", "a + 2j"),
    ]
    check(place, expressions, samples(dtype))


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint64, np.float16, np.float32])
@pytest.mark.parametrize("scalar", [3, 0.1, True, np.int16(-3), np.float32(0.1)], ids=repr)
def test_scalar_arguments(place, dtype, scalar):
    check(place, ["a + b", "b * a", "a / b", "a < b", "a & b"], samples(dtype), scalar)


@pytest.mark.parametrize("dtype", [np.int8, np.uint32, np.int64, np.float32, np.float64])
def test_powers(place, dtype):
    a, b = pairs(dtype, np.uint8)
    expressions = ["a ** b", "a ** 0", "a ** 2", "a ** 5", "a ** -1", "2 ** b", "a ** 1.5"]
    check(place, expressions, a, b % 9, compare=assert_close)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint16, np.int64, np.float16, np.float32])
def test_numpy_functions_have_numpys_types(place, dtype):
    unary = "sign square isnan isinf isfinite signbit logical_not conjugate rint sqrt fabs exp"
    binary = "minimum maximum fmin fmax fmod gcd lcm logical_and logical_xor copysign add"
    expressions = [
        *(f"np.{name}(a)" for name in f"{unary} bitwise_count real imag".split()),
        *(f"np.{name}(a, b)" for name in binary.split()),
        *("np.where(a > 1, a, 0)", "np.clip(a, 1, 5)", "divmod(a, b)[1]", "np.maximum(a, 0.5)"),
    ]
    a, b = pairs(dtype, dtype)
    if dtype in INTEGERS:
        a, b = a % 11 - 4 * (dtype is not np.uint16), b % 7
    check(place, expressions, a, b, compare=assert_close)


def test_math_keeps_its_arguments_type():
    text = """
    def f(x):
        assert isinstance(math.sqrt(x[0] * 0.5), np.float32)
        assert isinstance(math.sin(np.float16(x[0])), np.float16)
        assert type(math.sqrt(len(x))) is float and type(math.floor(x[0])) is int
        x[0] = math.sqrt(x[0] * 0.5) + np.float16(x[1]) * 0.1
    """
    compiled = lw.compile(define(text), np.ones(2, np.float32), target="sm_90a")
    assert "AssertionError" not in compiled.ir
    assert "f64" not in compiled.ir
    assert "f64" not in compiled.asm


@pytest.mark.parametrize(
    ("expression", "a", "b", "expected"),
    [
        *[("a // b", -7, 2, -4), ("a % b", 7, -2, -1), ("a % b", -5.0, 3.0, 1.0)],
        *[("a // b", 5, 0, 0), ("a % b", 5, 0, 0), ("a / b", 1, 0, np.inf)],
        *[("a // b", -1.0, 0.0, -np.inf), ("a % b", 1.0, 0.0, np.nan), ("a >> b", -5, 70, -1)],
        *[("a << b", 1, -1, 0), ("a ** b", -8.0, 0.5, np.nan), ("a ** b", 10.0, 400, np.inf)],
        *[("int(a) + b", 1e300, 0, 2**63 - 1), ("int(a * b)", np.inf, 0, 0)],
        *[("math.floor(a) + b", -1e30, 0, -(2**63)), ("round(a) + round(b)", 2.5, 3.5, 6)],
        *[("math.sqrt(a) + b", -1.0, 0, np.nan), ("math.log(a) + b", 0.0, 0, -np.inf)],
        *[("np.int8(a) + np.int8(b)", 100, 100, -56), ("np.uint8(a) - b", 1, 2, 255)],
        *[("np.int32(a) // b", -(2**31), -1, -(2**31)), ("np.uint8(a) + b", -3.5, 0, 0)],
        *[("np.float16(a) + b", 1 + 2**-11 + 2**-40, 0, 1 + 2**-10), ("a + b", True, True, 2)],
        *[("a + b", 1, 5e-8, 1 + 5e-8), ("a * b", np.pi, 1, np.pi), ("max(a, b)", 1, 2.5, 2.5)],
    ],
)
def test_folding_gives_what_running_gives(place, expression, a, b, expected):
    text = f"""
    def f(out, a, b):
        out[0] = {expression}
        a, b = constants
        out[1] = {expression}
    """
    out = np.zeros(2, type(expected))
    run(place, define(text, constants=(a, b)), out, a, b)
    np.testing.assert_array_equal(out, [expected, expected])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_float_to_integer_saturates(place, dtype):
    @lw.kernel
    def f(x, outs):
        i = gpu.global_id(0)
        for out in outs:
            out[i] = x[i]

    edges = [sign * 2.0**bits for bits in (7, 8, 15, 16, 31, 32, 63, 64) for sign in (1, -1)]
    with np.errstate(over="ignore"):
        x = np.array([np.nan, np.inf, -np.inf, -0.9, 126.9, -1.5, *edges], dtype)
    outs = tuple(np.ones(len(x), each) for each in INTEGERS)
    f.on(place).over(len(x))(x, outs)
    for out in outs:
        info = np.iinfo(out.dtype)
        clamped = [0 if v != v else int(min(max(v, info.min), info.max)) for v in x.tolist()]
        assert out.tolist() == clamped
    assert_assembles(f, x, outs)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.uint32, np.int64, np.uint64])
def test_casts_of_integers(place, dtype):
    check(place, [f"a.astype(np.{np.dtype(to).name})" for to in TYPES], samples(dtype))


def test_bit_casts(place):
    bits = np.random.default_rng(0).integers(0, 2**62, 32, np.uint64) & ~np.uint64(1 << 30)
    casts = ["a.view(np.float64)", "a.view(np.complex64)", "a.view(np.complex64).view(np.int64)"]
    check(place, [*casts, "np.uint16(a).view(np.float16)"], bits, assemble=True)


@pytest.mark.parametrize("narrow", [ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_other_narrow_floats_promote_as_float16_does(narrow):
    def f(x, others):
        for other, wanted in zip(others, expected, strict=True):
            assert isinstance(operator.mul(x, other), wanted)

    others = (2, 0.5, np.int8(1), np.int16(1), np.int32(1), np.float16(1), np.float32(1), 1j)
    expected = (narrow,) * 3 + (np.float32, np.float64, np.float32, np.float32, np.complex64)
    assert "AssertionError" not in lw.compile(f, narrow(1), others).ir
