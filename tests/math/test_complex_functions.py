"""The complex functions: their error bounds, special values and branch cuts."""

import cmath
import functools

import math_samples as samples
import numpy as np
import pytest
from math_checks import (
    COMPLEX_BOUNDS,
    KINDS,
    Truth,
    assert_all,
    assert_within,
    errors_in_ulp,
    identical,
    run,
)
from mpmath import mp

from lanewise.language.math import COMPLEX

REAL_VALUED = {"absolute": [abs, np.absolute], "angle": [cmath.phase, np.angle]}
NAMES = [name for name in COMPLEX_BOUNDS if name != "pow" and name not in REAL_VALUED]
COUNTS = {np.float32: 16_000, np.float64: 400}
# C99 does not define these, and NumPy's formulas for them lose accuracy or overflow early.
BEYOND_C99 = {"exp2", "expm1", "log1p"}
MPMATH_REFERENCES = {
    "absolute": abs,
    "angle": mp.arg,
    "exp2": lambda z: mp.exp(z * mp.ln2),
    "expm1": lambda z: mp.exp(z) - 1,
    "log1p": lambda z: mp.log(1 + z),
    "log2": lambda z: mp.log(z, 2),
}
GROWS_WITH = {
    "real": {"exp", "exp2", "expm1", "sinh", "cosh", "tanh"},
    "imag": {"sin", "cos", "tan"},
}


def spellings(name):
    found = [getattr(module, name) for module in (cmath, np) if hasattr(module, name)]
    return REAL_VALUED.get(name, found)


def in_mpmath(name, z):
    """Each part of a result has long since overflowed or vanished at 5000, so that is the limit."""
    x = np.clip(z.real, -5000, 5000) if name in GROWS_WITH["real"] else z.real
    y = np.clip(z.imag, -5000, 5000) if name in GROWS_WITH["imag"] else z.imag
    # mpmath's formulas cancel for large and for small parts, and extra bits make up for that.
    with mp.workprec(120 + 2 * max(abs(int(np.frexp(part)[1])) for part in (x, y))):
        return mp.mpc((MPMATH_REFERENCES.get(name) or getattr(mp, name))(mp.mpc(x, y)))


def parts_of(values):
    with mp.workprec(160):
        real, imaginary = [value.real for value in values], [value.imag for value in values]
        return Truth.from_mpmath(real), Truth.from_mpmath(imaginary)


@functools.cache
def cases(name, kind):
    from_numpy = kind is np.float32 and name not in BEYOND_C99
    z = samples.plane(samples.generator(name), kind, COUNTS[kind if from_numpy else np.float64])
    if from_numpy:
        with np.errstate(all="ignore"):
            wanted = getattr(np, name)(z.astype(np.complex128))
        return z, (Truth(wanted.real), Truth(wanted.imag))
    # mpmath has no signed zeros, so the axes are left to the test of special values.
    z = z[(z.real != 0) & (z.imag != 0)]
    return z, parts_of([in_mpmath(name, value) for value in z.tolist()])


@np.errstate(over="ignore")
def errors_of(got, truth):
    real, imaginary = truth
    size = np.hypot(real.rounded, imaginary.rounded)
    return np.maximum(errors_in_ulp(got.real, real, size), errors_in_ulp(got.imag, imaginary, size))


def evaluate(place, name, function, z):
    return run(place, function, z, returns=[z.real.dtype if name in REAL_VALUED else z.dtype])


def test_the_manual_lists_every_function():
    assert set(COMPLEX_BOUNDS) == set(COMPLEX)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", [*NAMES, *REAL_VALUED])
def test_error_bound(place, name, kind):
    z, truth = cases(name, kind)
    # Spellings share one body, so the second need not be compiled for both types.
    for function in spellings(name)[: 2 if kind is np.float32 else 1]:
        errors = errors_of(evaluate(place, name, function, z), truth)
        assert_within(errors, COMPLEX_BOUNDS[name], function, [z])


def same_class(got, wanted, other_part):
    """Infinities, NaN and signs agree. Beside a NaN, C99 leaves most signs open."""
    finite = np.isfinite(got) & np.isfinite(wanted) & (np.signbit(got) == np.signbit(wanted))
    return finite | identical(got, wanted) | (np.isnan(other_part) & (abs(got) == abs(wanted)))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", [name for name in NAMES if name not in BEYOND_C99])
def test_special_values_and_branch_cuts(place, name, kind):
    # Python's own exp differs from NumPy's in the sign of a zero.
    function, values = np.exp if name == "exp" else spellings(name)[0], samples.special_values(kind)
    z = samples.as_complex(*samples.grid(values, values))
    got = run(place, function, z)
    with np.errstate(all="ignore"):
        wide = getattr(np, name)(z.astype(np.complex128))
        wanted = wide.astype(z.dtype)
    passed = same_class(got.real, wanted.real, wanted.imag)
    passed &= same_class(got.imag, wanted.imag, wanted.real)
    assert_all(passed, function, [z], got, wanted)
    if kind is np.float32:
        # An infinite part would make the modulus, and so the tolerance, infinite.
        size = abs(np.nan_to_num(wanted, posinf=0, neginf=0).astype(np.complex128))
        for part, true_part in ((got.real, wide.real), (got.imag, wide.imag)):
            errors = np.where(np.isfinite(part), errors_in_ulp(part, Truth(true_part), size), 0)
            assert_within(errors, COMPLEX_BOUNDS[name], function, [z])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("function", "z", "wanted"),
    [
        (np.exp2, complex(3, -0.0), complex(8, -0.0)),
        (np.exp2, complex(np.inf, 0), complex(np.inf, 0)),
        (np.exp2, complex(-np.inf, 1), complex(0, 0)),
        (np.expm1, complex(-0.0, 0), complex(-0.0, 0)),
        (np.expm1, complex(-np.inf, 1), complex(-1, 0)),
        (np.expm1, complex(1e4, 0), complex(np.inf, 0)),
        (np.log1p, complex(-1, 0), complex(-np.inf, 0)),
        (np.log1p, complex(-2, 0), complex(0, np.pi)),
        (np.log1p, complex(-2, -0.0), complex(0, -np.pi)),
    ],
)
def test_special_values_beyond_c99(place, function, z, wanted, kind):
    z, wanted = (np.array([value], np.result_type(kind, np.complex64)) for value in (z, wanted))
    got = run(place, function, z)
    assert_all(identical(got.view(kind), wanted.view(kind)).all(), function, [z], got, wanted)


def test_cmath_at_infinities(place):
    pairs = [(0.0, np.inf), (-0.0, np.nan), (-np.inf, 0.0), (np.inf, -0.0), (-np.inf, np.nan)]
    sizes, angles = np.array([*pairs, (np.nan, 0.0), (-2.0, 0.0)]).T.copy()
    got = run(place, lambda z: cmath.rect(z.real, z.imag), samples.as_complex(sizes, angles))
    assert identical(got.view(float), np.array([*map(cmath.rect, sizes, angles)]).view(float)).all()
    z = complex(-np.inf, -np.inf)
    got = run(place, cmath.exp, np.array([z]))
    assert identical(got.view(float), np.array([cmath.exp(z)]).view(float)).all()


@pytest.mark.parametrize("kind", KINDS)
def test_power_error_bound(place, kind):
    rng, count = samples.generator("pow"), 800
    z = np.exp(rng.uniform(-1, 1, count) * rng.choice([1e-3, 0.5, 8], count))
    z = z * np.exp(1j * rng.uniform(-np.pi, np.pi, count) * rng.choice([1e-3, 1], count))
    w = rng.uniform(-4, 4, count) + 1j * rng.uniform(-4, 4, count)
    whole = np.rint(rng.uniform(-1, 1, count) * np.minimum(120, 60 / abs(np.log(abs(z)))))
    w = np.where(rng.random(count) < 0.3, whole, w)
    z, w = (values.astype(np.result_type(kind, np.complex64)) for values in (z, w))
    with mp.workprec(160):
        truth = parts_of(list(map(mp.power, z.tolist(), w.tolist())))
    errors = errors_of(run(place, np.power, z, w), truth) / (1 + abs(w) + abs(w * np.log(z)))
    assert_within(errors, COMPLEX_BOUNDS["pow"], np.power, [z, w])


@pytest.mark.parametrize("kind", KINDS)
def test_small_powers_and_zero_bases_match_numpy(place, kind):
    z, w = samples.grid([0, 1j, -2, 1 + 1j, 2 - 2j], [-2, -1, 0, 1, 2, 3, 7])
    z, w = (values.astype(np.result_type(kind, np.complex64)) for values in (z, w))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run(place, np.power, z, w), np.power(z, w))
