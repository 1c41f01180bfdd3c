"""Every value of each float under 32 bits, and every point at which rounding to it changes."""

import ml_dtypes
import numpy as np
import pytest
from language_checks import assert_assembles, assert_same_bits, define, run

import lanewise as lw
from lanewise import gpu

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
FLOAT8 = [getattr(ml_dtypes, f"float8_{n}") for n in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")]
narrow_types = pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, *FLOAT8])


@lw.kernel
def copy(source, out):
    i = gpu.global_id(0)
    out[i] = source[i]


def converted(place, source, dtype):
    out = np.zeros(len(source), dtype)
    copy.on(place).over(len(source))(source, out)
    assert_assembles(copy, source, out)
    return out


def every_value(dtype):
    size = np.dtype(dtype).itemsize
    return np.arange(256**size).astype(f"u{size}").view(dtype)


def ladder(dtype):
    """The finite values in order, as float64."""
    values = every_value(dtype).astype(np.float64)
    return np.unique(values[np.isfinite(values)])


@narrow_types
def test_widening(place, dtype):
    x = every_value(dtype)
    assert_same_bits(converted(place, x, np.float32), x.astype(np.float32))


@narrow_types
def test_narrowing_float32(place, dtype):
    steps = ladder(dtype)
    overflow = steps[-1] + (steps[-1] - steps[-2]) / 2
    ties = np.array([*(steps[1:] + steps[:-1]) / 2, overflow, -overflow], np.float32)
    special = np.array([np.nan, np.inf, -np.inf, -0.0, 3e38, 1e-45, -1e-45], np.float32)
    near = [np.nextafter(ties, np.float32(toward)) for toward in (np.inf, -np.inf)]
    x = np.concatenate([steps.astype(np.float32), ties, *near, special])
    assert_same_bits(converted(place, x, dtype), x.astype(dtype))


@narrow_types
def test_float64_is_rounded_once(place, dtype):
    steps = ladder(dtype)
    ties = (steps[1:] + steps[:-1]) / 2
    x = np.concatenate([np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf)])
    expected = np.concatenate([steps[:-1], steps[1:]])
    np.testing.assert_array_equal(converted(place, x, dtype).astype(np.float64), expected)


@narrow_types
def test_constants_convert_as_values_do(place, dtype):
    steps = ladder(dtype)
    tie = float(steps[-9] + steps[-10]) / 2
    numbers = (0.1, -0.0, 3, 1e300, np.nan, -np.inf, 1e-300, tie * (1 + 1e-12), tie * (1 - 1e-12))
    out = np.zeros(len(numbers), dtype)
    text = "def f(out):\n    for k, number in enumerate(numbers):\n        out[k] = number"
    run(place, define(text, numbers=numbers), out)
    assert_same_bits(out, converted(place, np.array(numbers), dtype))


@narrow_types
def test_each_operation_rounds(place, dtype):
    @lw.kernel
    def f(x, y, out):
        i = gpu.global_id(0)
        a, b = x[i], y[i]
        out[i] = a + b, a * b, a / b, (a + b) - b, -a, abs(a), a * 0.3, a < b

    x, y = np.random.default_rng(0).choice(every_value(dtype), (2, 4096))
    out = np.zeros((len(x), 8), dtype)
    f.on(place).over(len(x))(x, y, out)

    def rounded(value):
        return np.asarray(value, np.float32).astype(dtype).astype(np.float32)

    a, b = rounded(x), rounded(y)
    results = a + b, a * b, a / b, rounded(a + b) - b, -a, abs(a), a * rounded(0.3), a < b
    assert_same_bits(out.ravel(), np.stack(results, 1).astype(dtype).ravel())
    assert_assembles(f, x, y, out)


@narrow_types
@pytest.mark.parametrize("chip", ["gfx942", "gfx950"])
def test_chips_that_each_have_their_own_float8(chip, dtype):
    test_widening(f"sim:{chip}", dtype)
    test_narrowing_float32(f"sim:{chip}", dtype)
