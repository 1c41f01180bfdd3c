"""The real functions that do not round must match NumPy and Python bit for bit."""

import math

import math_samples as samples
import numpy as np
import pytest
from math_checks import KINDS, REAL_BOUNDS, assert_all, identical, run

COUNT = 8_000


def nearest_remainder(x, y):
    return math.remainder(x, y) if math.isfinite(x) and y != 0 else math.nan


def last_bit(x):
    info = np.finfo(x.dtype)
    unit = np.spacing(np.minimum(abs(x), np.nextafter(info.max, 0)))
    return np.where(np.isinf(x), np.inf, unit)


def singles(rng, kind):
    return (np.concatenate([samples.spread(rng, kind, COUNT), samples.special_values(kind)]),)


def doubles(rng, kind):
    special, halves = samples.special_values(kind), np.arange(-8, 8, 0.5, dtype=kind)
    groups = samples.pairs(rng, kind, COUNT), samples.grid(special, special)
    return tuple(map(np.concatenate, zip(*groups, samples.grid(halves, halves), strict=True)))


def scalings(rng, kind):
    (x,), reach = singles(rng, kind), 3 * np.finfo(kind).maxexp
    groups = (
        (x, rng.integers(-reach, reach, len(x))),
        samples.grid(samples.special_values(kind), [-(2**40), -1, 0, 1, 2**40]),
    )
    return tuple(map(np.concatenate, zip(*groups, strict=True)))


CASES = {
    "fmod": (doubles, np.fmod, [math.fmod, np.fmod]),
    "remainder": (doubles, np.vectorize(nearest_remainder), [math.remainder]),
    "modf": (singles, np.modf, [math.modf, np.modf]),
    "frexp": (singles, np.frexp, [math.frexp, np.frexp]),
    "ldexp": (scalings, lambda x, n: np.ldexp(x, n.clip(-9999, 9999)), [math.ldexp, np.ldexp]),
    "nextafter": (doubles, np.nextafter, [math.nextafter, np.nextafter]),
    "spacing": (singles, np.spacing, [np.spacing]),
    "ulp": (singles, last_bit, [math.ulp]),
    "heaviside": (doubles, np.heaviside, [np.heaviside]),
}


def test_the_manual_calls_these_exact():
    assert set(CASES) == {name for name, bound in REAL_BOUNDS.items() if bound == 0}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", CASES)
def test_matches_bit_for_bit(place, name, kind):
    make_arguments, reference, functions = CASES[name]
    arguments = make_arguments(samples.generator(name), kind)
    with np.errstate(all="ignore"):
        wanted = reference(*arguments)
    for function in functions:
        if isinstance(wanted, tuple):
            results = run(place, function, *arguments, returns=[part.dtype for part in wanted])
            parts = zip(results, wanted, strict=True)
        else:
            parts = [(run(place, function, *arguments), wanted)]
        for got, part in parts:
            assert_all(identical(got, part), function, arguments, got, part)
