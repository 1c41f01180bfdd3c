"""What one thread does with all the elements of an array. The oracle is NumPy."""

import numpy as np
import pytest
from language_checks import assert_assembles, assert_like_python, define, run

import lanewise as lw
from lanewise import gpu

GRID = np.arange(30.0).reshape(5, 6) % 7 - 2


@pytest.mark.parametrize(
    "lines",
    [
        "np.add(x, y[0], x); np.negative(y[:, :1], out=y[:, 1:2]); np.subtract(3, 2, x[4])",
        "np.divmod(y, 4, x, y); np.logical_not(x[0], x[1])[2] = 5",
        "x[1] += y[2]; x[:, 0] *= x[:, 3]; y[2:] -= 1; y[0, ::2] //= y[1, 0, ...]",
        "x.flat[7] = y.T.flat[-3]; x[0, 0] = len(x.flat) + sum(y[:, ::2].flat)",
        "k = int(x[0, 1]); x[0, :5] = *x.reshape(k, 10).shape, *x.reshape(3, k, -5 * k).shape",
        "x[:] = np.expand_dims(np.asarray(y), -2).swapaxes(0, 1)[0]",
        "x[:] = np.broadcast_to(y[:, 2:3], (2, 5, 6))[1]",
        "\n for k, v in np.ndenumerate(y.T): x[k[::-1]] = v + k[0]"
        "\n for i, j in np.ndindex(2, 3): y[i, j] = i - j",
        "x[0, :4] = x.flags.c_contiguous, x.T.flags['F_CONTIGUOUS'], y.flags.contiguous, "
        "y[:1, :1].flags.f_contiguous",
    ],
)
def test_changes_what_numpy_changes(place, lines):
    function = define(f"def f(x, y): {lines}")
    actual, expected = ((GRID.copy(), (GRID + 3)[::-1]) for _ in range(2))
    run(place, function, *actual)
    assert_assembles(function, *actual)
    function(*expected)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    "line, words",
    [
        ("np.add(x[0], x[:, 0], x[1])", r"shape \(5,\) cannot be broadcast to \(6,\)"),
        ("np.negative(x[0, :-1], x[0, 1:])", "overlaps"),
        ("x[:] += x[0]", "overlaps"),
        ("x.flat[30] = 1", "index 30 is out of bounds"),
    ],
)
def test_failures(place, line, words):
    with pytest.raises(lw.KernelError, match=words):
        run(place, define(f"def f(x): {line}"), GRID.copy())


def test_statistics(place):
    def describe(x, out):
        out[:5] = np.nansum(x), np.nanprod(x), np.nanmean(x), np.nanmin(x), np.nanmax(x)
        out[5:] = np.count_nonzero(x), np.ptp(x[1:]), x[1:].var(), np.std(x[1:], ddof=1), x.std()

    x, actual, expected = GRID[:, 1:] + 0.5, np.zeros(10), np.zeros(10)
    x[0, :2] = np.nan
    for each in (x, GRID.astype(np.int8)):
        run(place, describe, each, actual)
        describe(each, expected)
        np.testing.assert_allclose(actual, expected, rtol=1e-14)


def test_copies_and_views_of_local_arrays(place):
    def work(n, make):
        words = make((2, 3), np.int32)
        for k in range(6):
            words.flat[k] = n * 70_001 + k
        kept = words.copy()
        kept[:] += kept[::-1]
        words.view(np.int16)[n % 2, n % 5] = -1
        return words[n % 2, n % 3], kept[n % 2, n % 3], kept.ravel().view(np.int64)[n % 3] >> 20

    out = np.zeros((40, 3), np.int64)

    @lw.kernel
    def each(out):
        out[gpu.global_id(0)] = work(gpu.global_id(0), gpu.local)

    each.on(place).over(40)(out)
    np.testing.assert_array_equal(out, [work(n, np.empty) for n in range(40)])


def test_search_sorted(place):
    def find(n, x):
        wanted = np.nan if n == 9 else n / 2
        return np.searchsorted(x, wanted), x.searchsorted(wanted, "right"), x[:0].searchsorted(n)

    assert_like_python(place, find, np.array([-1, 0, 2, 2, 2, 3.25, 7, np.nan, np.nan]))


@pytest.mark.filterwarnings("ignore:invalid value")
def test_ufuncs_order_complex_numbers(place):
    def order(x, y, out):
        ufuncs = np.less, np.less_equal, np.greater, np.greater_equal
        for k, ufunc in enumerate((*ufuncs, np.minimum, np.maximum, np.fmin, np.fmax)):
            ufunc(x, y, out=out[k])

    x = np.array([complex(a, b) for a in (1, 2, np.nan) for b in (0, 3, np.nan)], np.complex64)
    actual, expected = np.zeros((2, 8, 9, 9), np.complex64)
    run(place, order, x, x[:, None], actual)
    order(x, x[:, None], expected)
    np.testing.assert_array_equal(actual.view(np.float32), expected.view(np.float32))


def test_local_complex_numbers_as_floats(place):
    @lw.kernel
    def split(out):
        i, own = gpu.global_id(0), gpu.local(3, np.complex64)
        for k in range(3):
            own[k] = complex(6 * i + 2 * k, 6 * i + 2 * k + 1)
        out[i] = own.view(np.float32)[i % 6]

    split.on(place).over(40)(out := np.zeros(40))
    np.testing.assert_array_equal(out, 6 * np.arange(40) + np.arange(40) % 6)
