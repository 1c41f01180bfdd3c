"""The real functions that round: their error bounds, special values and exact cases."""

import functools
import math

import math_samples as samples
import numpy as np
import pytest
from math_checks import (
    HARDWARE_BOUND,
    KINDS,
    REAL_BOUNDS,
    Truth,
    assert_all,
    assert_within,
    errors_in_ulp,
    identical,
    run,
)
from mpmath import mp

from lanewise.language.math import REAL
from lanewise.language.math.exponential import exp10
from lanewise.language.math.trigonometric import sincos

NAMES = [name for name, bound in REAL_BOUNDS.items() if bound and name != "sincos"]
COUNTS = {np.float32: 80_000, np.float64: 2_400}
PAIRED = {"atan2", "hypot", "logaddexp", "logaddexp2", "pow"}


def without_exceptions(function, at_pole):
    def scalar(x):
        try:
            return function(x)
        except OverflowError:
            return math.copysign(math.inf, x) if function is math.gamma else math.inf
        except ValueError:
            return at_pole(x)

    return np.vectorize(scalar, otypes=[np.float64])


FLOAT64_REFERENCES = {
    "exp10": lambda x: 10.0**x,
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "gamma": without_exceptions(math.gamma, lambda x: np.nan if x else math.copysign(np.inf, x)),
    "lgamma": without_exceptions(math.lgamma, lambda x: np.inf),
}
MPMATH_REFERENCES = {
    "exp2": lambda x: 2**x,
    "exp10": lambda x: 10**x,
    "log2": lambda x: mp.log(x, 2),
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "pow": mp.power,
    "lgamma": lambda x: mp.loggamma(x).real,
    "logaddexp": lambda x, y: max(x, y) + mp.log1p(mp.exp(-abs(x - y))),
    "logaddexp2": lambda x, y: max(x, y) + mp.log1p(2 ** -abs(x - y)) / mp.ln2,
}


def spellings(name):
    found = [getattr(module, name) for module in (math, np) if hasattr(module, name)]
    return found or [{"exp10": exp10}[name]]


@np.errstate(all="ignore")
def in_float64(name, arguments):
    reference = FLOAT64_REFERENCES.get(name) or getattr(np, name)
    return reference(*(argument.astype(np.float64) for argument in arguments))


def truth_of(name, arguments):
    rough = in_float64(name, arguments)
    if arguments[0].dtype == np.float32:
        return Truth(rough)
    reference = MPMATH_REFERENCES.get(name) or getattr(mp, name)
    rows = zip(rough.tolist(), *(argument.tolist() for argument in arguments), strict=True)
    with mp.workprec(160):
        # Out of the domain or of the range, mpmath would go complex or take very long.
        return Truth.from_mpmath(
            [
                reference(*map(mp.mpf, row)) if 0 < abs(value) < np.inf else mp.mpf(value)
                for value, *row in rows
            ]
        )


@functools.cache
def cases(name, kind):
    rng, count = samples.generator(name), COUNTS[kind]
    if name in PAIRED:
        arguments = (samples.power_pairs if name == "pow" else samples.pairs)(rng, kind, count)
    else:
        arguments = (samples.spread(rng, kind, count),)
    return arguments, truth_of(name, arguments)


def check(place, name, function, arguments, truth):
    size = None
    if name.startswith("logaddexp"):
        size = np.maximum(abs(truth.rounded), abs(np.maximum(*arguments)))
    errors = errors_in_ulp(run(place, function, *arguments), truth, size)
    in_hardware = place != "cpu" and name in ("exp", "exp2") and arguments[0].dtype == np.float32
    assert_within(errors, HARDWARE_BOUND if in_hardware else REAL_BOUNDS[name], function, arguments)


def test_the_manual_lists_every_function():
    assert set(REAL_BOUNDS) == set(REAL)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", NAMES)
def test_error_bound(place, name, kind):
    # Spellings share one body, so the second need not be compiled for both types.
    for function in spellings(name)[: 2 if kind is np.float32 else 1]:
        check(place, name, function, *cases(name, kind))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", NAMES)
def test_special_values(place, name, kind):
    function = spellings(name)[0]
    arguments = samples.grid(*[samples.special_values(kind)] * (2 if name in PAIRED else 1))
    with np.errstate(over="ignore"):
        wanted = in_float64(name, arguments).astype(kind)
    got = run(place, function, *arguments)
    exact = (wanted == 0) | ~np.isfinite(wanted) | ~np.isfinite(arguments).all(axis=0)
    if name == "atan2":
        exact |= ~np.all(arguments, axis=0)
    assert_all(identical(got, wanted) | ~exact, function, arguments, got, wanted)
    ordinary = [argument[~exact] for argument in arguments]
    check(place, name, function, ordinary, truth_of(name, ordinary))


def nearly_quarter_turns(kind):
    """For many exponents, floats very near a multiple of pi / 2, found by continued fractions."""
    info, angles = np.finfo(kind), []
    for exponent in range(-info.nmant, info.maxexp - info.nmant - 1, info.maxexp // 128):
        with mp.workprec(1400):
            numerator, denominator = int(mp.ldexp(2 / mp.pi, exponent + 256)) % 2**256, 2**256
        previous, best = 0, 1
        while (following := denominator // numerator * best + previous) < 2 ** (info.nmant + 1):
            previous, best = best, following
            numerator, denominator = denominator % numerator, numerator
        angles.append(math.ldexp(best, exponent))
    return np.array(angles, kind)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_that_cancel(place, name, kind):
    arguments = (nearly_quarter_turns(kind),)
    check(place, name, getattr(math, name), arguments, truth_of(name, arguments))


@pytest.mark.parametrize("kind", KINDS)
def test_sincos(place, kind):
    arguments, _ = cases("sin", kind)
    results = run(place, sincos, *arguments, returns=[kind, kind])
    for name, got in zip(("sin", "cos"), results, strict=True):
        errors = errors_in_ulp(got, truth_of(name, arguments))
        assert_within(errors, REAL_BOUNDS["sincos"], sincos, arguments)


@pytest.mark.parametrize("kind", KINDS)
def test_lgamma_beside_its_zeros(place, kind):
    # From -2 down, lgamma has a zero between each pole and the half-integers beside it.
    positive, negative = np.arange(-2.0, -17, -1).repeat(2)[1:], np.arange(-2.5, -17, -1).repeat(2)
    negative = negative[: len(positive)]
    for _ in range(60):
        middle = (positive + negative) / 2
        above = in_float64("lgamma", [middle]) > 0
        positive, negative = np.where(above, middle, positive), np.where(above, negative, middle)
    x = samples.neighbours([1, 2, *negative], kind, 6)
    x = x[(x > 0) | (x != np.rint(x))]
    with mp.workprec(160):
        truth = Truth.from_mpmath([mp.loggamma(value).real for value in x.tolist()])
    check(place, "lgamma", math.lgamma, (x,), truth)


@pytest.mark.parametrize("kind", KINDS)
def test_results_that_are_floats_come_out_exactly(place, kind):
    info = np.finfo(kind)
    octaves = np.arange(info.minexp - info.nmant, info.maxexp)
    small = np.arange(1, 11)
    bases, exponents = samples.grid(np.arange(-10, 11), np.arange(8))
    for function, arguments, wanted in [
        (np.exp2, [octaves], np.ldexp(1.0, octaves)),
        (math.log2, [np.ldexp(1.0, octaves)], octaves),
        (math.log10, [10**small], small),
        (exp10, [small], 10**small),
        (np.cbrt, [small**3], small),
        (math.hypot, [3 * small, 4 * small], 5 * small),
        (math.pow, [bases, exponents], bases**exponents),
        (math.gamma, [small + 1], np.cumprod(small)),
        (np.logaddexp2, [-small, -small], 1 - small),
    ]:
        got = run(place, function, *(argument.astype(kind) for argument in arguments))
        np.testing.assert_array_equal(got, wanted, err_msg=str(function))


@pytest.mark.parametrize(("name", "edge"), [("log1p", -1), ("acosh", 1), ("lgamma", -3)])
def test_a_product_as_argument_is_rounded_first(place, name, edge):
    """Fused into only some of its uses, a product would be two different numbers."""
    function = getattr(math, name)

    def of_product(x, y):
        return function(x * y)

    x = samples.generator(name).uniform(1, 2, 1000).astype(np.float32)
    y = np.resize(samples.neighbours([edge], np.float32, 3), len(x)) / x
    check(place, name, of_product, (x, y), truth_of(name, (x * y,)))
