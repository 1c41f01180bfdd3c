"""Kernels mean the same in WebAssembly, which lacks several instructions that they count on."""

import math
from fractions import Fraction

import numpy as np
import pytest

import lanewise as lw
from lanewise import conformance, gpu
from lanewise.language.primitives import multiply_high

pytest.importorskip("wasmtime")


@pytest.mark.parametrize("case", conformance.cases(), ids=str)
def test_it_conforms(case):
    case.run("wasm")


@lw.kernel
def apply(function, out, *arrays):
    i = gpu.global_id(0)
    out[i] = function(*[each[i] for each in arrays])


def on_wasm(function, *arrays):
    out = np.empty_like(arrays[0])
    apply.on("wasm").over(len(out))(function, out, *arrays)
    return out


def rounded_once(a, b, c):
    kind, info = type(a), np.finfo(type(a))
    if not (np.isfinite(a) and np.isfinite(b)) or a == 0 or b == 0:
        return a * b + c
    if not np.isfinite(c):
        return c
    exact = Fraction(float(a)) * Fraction(float(b)) + Fraction(float(c))
    size = abs(exact)
    octave = size.numerator.bit_length() - size.denominator.bit_length()
    octave -= size < Fraction(2) ** octave
    unit = Fraction(2) ** (max(octave, info.minexp) - info.nmant)
    nearest = round(size / unit) * unit
    result = kind(np.inf if nearest > Fraction(float(info.max)) else float(nearest))
    return -result if exact < 0 else result


def hard_triples(kind, count):
    """Products that are ties or nearly cancel, at ordinary sizes and at both ends of the range."""
    rng, info = np.random.default_rng(0), np.finfo(kind)
    bits = rng.choice([3, info.nmant // 2, info.nmant // 2 + 1, info.nmant], (2, count))
    a, b = rng.choice([-1, 1], (2, count)) * (1 + (rng.integers(0, 2**bits) | 1) / 2.0**bits)
    lowest = info.minexp - info.nmant
    ends = rng.choice([0, lowest, info.minexp - 2, info.maxexp - 2], count)
    octaves, share = ends + rng.integers(-3, 4, count), rng.integers(-40, 40, count)
    a = np.ldexp(a, octaves // 2 + share).astype(kind)
    b = np.ldexp(b, octaves - octaves // 2 - share).astype(kind)
    gaps = rng.choice([0, 1, 2, info.nmant, info.nmant + 1, 2 * info.nmant + 9, 130], count)
    c = np.ldexp(
        rng.choice([-1, 1, 1 + info.eps], count), octaves + gaps * rng.choice([-1, 1], count)
    )
    c = np.where(rng.random(count) < 0.2, -a * b, c).astype(kind)
    special = [0, -0.0, 1, -1.5, np.inf, -np.inf, np.nan, info.max, -info.smallest_subnormal]
    grid = np.reshape(np.meshgrid(*[np.array(special, kind)] * 3), (3, -1))
    return np.concatenate([[a, b, c], grid], axis=1)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
@np.errstate(all="ignore")
def test_fma_rounds_once(kind):
    triples = hard_triples(kind, 4000)
    found = on_wasm(gpu.fma, *triples)
    wanted = np.array([rounded_once(*each) for each in triples.T], kind)
    np.testing.assert_array_equal(found, wanted)
    np.testing.assert_array_equal(np.signbit(found[wanted == 0]), np.signbit(wanted[wanted == 0]))


@pytest.mark.parametrize("kind", [np.int64, np.uint64])
def test_the_upper_half_of_a_product(kind):
    a, b = np.random.default_rng(0).integers(0, 2**64, (2, 500), np.uint64).view(kind)
    wanted = [x * y >> 64 for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    assert on_wasm(multiply_high, a, b).tolist() == wanted


@pytest.mark.parametrize("function, low, high", [(np.exp, -87, 88), (np.log, 0.01, 8)])
def test_the_functions_with_bodies_of_their_own_are_within_an_ulp(function, low, high):
    x = np.linspace(low, high, 1_000_000, dtype=np.float32)
    wanted = function(x.astype(np.float64))
    errors = abs(on_wasm(function, x) - wanted) / np.spacing(abs(wanted).astype(np.float32))
    assert errors.max() < 1


def test_a_users_fma_stays_exact_beside_a_function_that_does_without():
    x = np.array([1 + 2**-12], np.float32)
    found = on_wasm(lambda v: math.exp(v - v) * gpu.fma(v, v, -(1 + 2**-11)), x)
    assert found[0] == 2**-24


def test_recursion_goes_as_deep_as_pythons():
    def depth(n):
        return 0 if n == 0 else depth(n - 1) * 3 % 1001 + 1

    wanted = 0
    for _ in range(1000):
        wanted = wanted * 3 % 1001 + 1
    assert on_wasm(depth, np.array([1000]))[0] == wanted
    with pytest.raises(lw.KernelError, match="the calls of `depth`"):
        on_wasm(depth, np.array([10**9]))
