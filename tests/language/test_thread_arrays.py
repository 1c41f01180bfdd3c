"""Indices, slices, views and reductions within one thread."""

import itertools

import numpy as np
import pytest
from language_checks import assert_assembles, assert_like_python, define, run

import lanewise as lw
from lanewise import gpu

CUBE = np.random.default_rng(2).integers(-50, 50, (4, 5, 6)).astype(np.int32)
LAYOUTS = {
    "dense": CUBE,
    "transposed": np.asfortranarray(CUBE),
    "reversed": CUBE[::-1, :, ::-1],
    "broadcast": np.broadcast_to(CUBE[0], CUBE.shape),
}


def elements(n, x):
    narrow = np.int8(n % 4 - 4), np.uint8(n % 5), np.uint64(n % 6)
    return x[n % 8 - 4, -1, n % 6], x[narrow], x[1][n % 5][-2], x[..., 2][3, n % 5], x.T[5, 4, 3]


def views(n, x):
    part = x[n % 4 :, None, ::-2, 1:-1]
    turned = x.transpose(1, -1, 0)
    sizes = part.size, part.ndim, part.nbytes, len(part), np.shape(turned)
    return part.shape, sizes, part[0, 0, 1, 2], turned[n % 5, 2, 3], x[2, 3, ...][n % 6]


def reductions(n, x):
    part = x[n % 4 :, n % 3 :, :: n % 2 * 2 - 1]
    return (
        *(part.sum(), part.min(), np.max(part), part.argmin(), np.argmax(part), part.mean()),
        *(part.any(), part.all(), x[0, n % 5, :3].prod(), np.dot(x[0, 0], x[1, n % 5])),
        *(sum(x[1, 1]), max(x[n % 4, 2]), n in x[0, 0], x[:0].sum()),
    )


@pytest.mark.parametrize(
    ("function", "layout"),
    [*itertools.product([elements, views], LAYOUTS), (reductions, "reversed")],
)
def test_gives_what_numpy_gives(place, function, layout):
    assert_like_python(place, function, LAYOUTS[layout])


def test_every_slice(place):
    def f(n, x):
        start, stop, step = n % 15 - 7, n // 15 % 15 - 7, (-3, -2, -1, 1, 2, 7)[n // 225]
        parts = x[start:stop:step], x[start::step], x[:stop:step], x[::step], x[start:stop]
        return [(len(part), sum(v * k for k, v in enumerate(part, 1))) for part in parts]

    assert_like_python(place, f, np.arange(1, 6) ** 3, inputs=range(225 * 6))


def test_reshapes_and_retyped_views(place):
    def f(n, x, z):
        return (
            *(x.reshape(20, -1)[n % 20, 5], x.ravel()[n], x[1].reshape((2, 3, 5))[1, 2, n % 5]),
            *(x.view(np.uint8)[1, 2, n % 24], x.view(np.int64)[3, n % 5, 2] >> 20, x.strides),
            *(z.real[n % 4], z.imag[n % 4], z.view(np.float32)[n % 8], z[::2].reshape(2, 1).size),
        )

    assert_like_python(place, f, CUBE, (np.arange(4) * (1 + 3j)).astype(np.complex64))


@pytest.mark.parametrize(
    "statements",
    [
        "x[1] = 7; x[:, 2] = y[0, :5]; x[2, 1:4] = (1, 2.5, 3); x[3].fill(-1)",
        "x[:] = y",
        "x[...] = y[2]; x[0] = y[3:4]; x[1:, :1] = y[:4, 5:]",
        "x[1:] = x[:-1]; x[:, :-2] = x[:, 2:]; x[1:, :-1] = x[:-1, 1:]",
        "x[:, 0] = x[:, 1]; x[0, ::2] = x[0, 1::2]; x[3] = x[4, ::-1]",
        "x[1, :0:-1] = x[1, -2::-1]; x[::-1][1:] = x[::-1][:-1]; x[:0] = x[:0, ::-1]",
        "x[0, 0] += y[1, 1]; x[-1, -1] //= 2; x[2][3] = x[1][1] = 9; x[0, 1], x[0, 2] = y[0, :2]",
    ],
)
@pytest.mark.filterwarnings("ignore::lanewise.PromotionWarning")
def test_assignment(place, statements):
    f = define(f"def f(x, y): {statements}")
    x, y, expected = CUBE[0].copy(), CUBE[1].astype(np.float32), CUBE[0].copy()
    f(expected, y)
    run(place, f, x, y)
    np.testing.assert_array_equal(x, expected)
    assert_assembles(f, x, y)


def test_copies_between_memories(place):
    def f(x):
        small, large = gpu.local(6, np.int32), gpu.shared((30, 6), np.int32)
        small[:] = x[0]
        small[:] = small[::-1]
        large[:] = small
        large[0, 0] = 99
        large[1:] = large[:-1]
        x[:] = large[:5]

    x, expected = CUBE[0].copy(), np.tile(CUBE[0, 0, ::-1], (5, 1))
    expected[:2, 0] = 99
    run(place, f, x)
    np.testing.assert_array_equal(x, expected)
    assert_assembles(f, x)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("x[n, 0] = 1", r"index 5 is out of bounds for axis 0 of an array with shape \(5, 6\)"),
        ("x[0, 0] = x[0, -n - 2]", r"index -7 is out of bounds for axis 1 .* \(5, 6\)"),
        ("x[1:3][2, 0] = 1", r"index 2 .* \(2, 6\)"),
        ("x[0, n << 32] = 1", "index 21474836480"),
        ("x[0, ~np.uint64(n - 5)] = 1", "out of bounds for axis 1"),
        ("x[0, 0] = (1, 2, 3)[n]", r"index 5 .* \(3,\)"),
        ("x[0] = x[1, :n]", "5 items cannot be assigned to 6 elements"),
        ("a, b, c = x[0]", "6 values cannot be unpacked into 3 names"),
        ("x[0] = x[0, ::-1]", "may overlap"),
        ("x[0, 0] = x[:: n - 5].size", "step of a slice is zero"),
        ("x[0, 0] = x.reshape(n, n)[0, 0]", r"shape \(5, 6\) cannot be reshaped to \(5, 5\)"),
        ("x[0, 0] = x.T.ravel()[0]", "dense"),
        ("x[0, 0] = x[n:].max()", "empty array"),
        ("x[0, 0] = max(x[0, n:n])", "no items"),
    ],
)
def test_errors_name_the_line_and_touch_nothing(place, statement, message):
    x = CUBE[0].copy()
    with pytest.raises(lw.KernelError, match=message) as caught:
        run(place, define(f"def f(x, n):\n    {statement}"), x, 5)
    assert f"line 2, in f\n    {statement}\n" in str(caught.value)
    np.testing.assert_array_equal(x, CUBE[0])


def test_nan_in_extremes(place):
    def f(n, x):
        return x[n].argmax(), x[n].argmin(), x[n].max(), x[n].min(), np.maximum(x[n, 0], x[n, 1])

    rows = [(np.nan, np.inf), (np.inf, np.nan), (np.nan, np.nan), (1, 1), (-np.inf, 0)]
    assert_like_python(place, f, np.array(rows, np.float32), inputs=range(5))


def test_arrays_without_axes(place):
    def f(total, x):
        total[()] = x * 2 + x[()] + x.item()

    total = np.zeros(())
    run(place, f, total, np.array(3.0))
    assert total == 12
