"""libdevice, fp16 and bf16, against exact fractions, mpmath and NumPy."""

import math
import operator
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

import lanewise as lw
from lanewise import cuda
from lanewise.cuda import bf16, fp16, libdevice

MODES = "rn", "rz", "ru", "rd"
COUNT = 200


@pytest.fixture(autouse=True)
def _at(place, monkeypatch):
    monkeypatch.setenv("LANEWISE_PLACE", place)


def apply(functions, dtype, *columns):
    """A row of results for each function, all from one kernel."""
    functions = tuple(functions)

    @cuda.jit
    def kernel(out, columns):
        i = cuda.grid(1)
        if i < out.shape[1]:
            for row, function in enumerate(functions):
                out[row, i] = function(*[column[i] for column in columns])

    out = np.zeros((len(functions), len(columns[0])), dtype)
    kernel[lw.cdiv(len(columns[0]), 64), 64](out, columns)
    return out


def awkward(dtype, seed):
    """Finite floats that are not zero: of every size, near 1, and at the ends of the range."""
    random, info = np.random.default_rng(seed), finfo(dtype)
    bits = random.integers(1, np.array(info.max).view(f"u{info.bits // 8}"), COUNT)
    values = bits.astype(f"u{info.bits // 8}").view(dtype)
    values[::2] = random.uniform(0.5, 2, COUNT // 2)
    values[::8] = random.integers(1, 9, COUNT // 8)
    ends = np.array([info.max, info.smallest_normal, info.smallest_subnormal], dtype)
    values[::5] = random.choice(ends, COUNT // 5)
    return np.where(random.random(COUNT) < 0.5, values, -values)


def rounded(exact, dtype, mode):
    info, size = finfo(dtype), abs(exact)
    power = size.numerator.bit_length() - size.denominator.bit_length()
    power = max(power - (Fraction(2) ** power > size), info.minexp)
    unit = Fraction(2) ** int(power - info.nmant)
    step = {"rn": round, "rz": math.trunc, "ru": math.ceil, "rd": math.floor}[mode]
    result, largest = step(exact / unit) * unit, Fraction(float(info.max))
    if abs(result) > largest:
        outward = mode in ("rn", "ru" if exact > 0 else "rd")
        return (math.inf if outward else float(largest)) * (1 if exact > 0 else -1)
    if exact == 0:
        return -0.0 if mode == "rd" else 0.0
    return abs(float(result)) * (1 if exact > 0 else -1)


def check_rounding(module, stem, dtype, exact, *columns):
    found = apply([getattr(module, f"{stem}_{mode}") for mode in MODES], dtype, *columns)
    lists = (each.tolist() for each in columns)
    values = [exact(*map(Fraction, row)) for row in zip(*lists, strict=True)]
    wanted = np.array([[rounded(value, dtype, mode) for value in values] for mode in MODES], dtype)
    bits = f"u{wanted.itemsize}"
    np.testing.assert_array_equal(found.view(bits), wanted.view(bits))


def root(x):
    """Exact, or else strictly between the two floats that the true root is between."""
    scaled = int(x * 4**700)
    floor = math.isqrt(scaled)
    return Fraction(2 * floor + (floor * floor != scaled), 2**701)


@pytest.mark.parametrize(
    ("stem", "dtype", "exact", "count"),
    [
        ("fsub", np.float32, operator.sub, 2),
        ("dmul", np.float64, operator.mul, 2),
        ("fdiv", np.float32, operator.truediv, 2),
        ("dsqrt", np.float64, root, 1),
        ("fmaf", np.float32, lambda x, y, z: x * y + z, 3),
    ],
)
def test_arithmetic_rounds_in_each_direction(stem, dtype, exact, count):
    columns = [awkward(dtype, seed) for seed in range(count)]
    check_rounding(libdevice, stem, dtype, exact, *(np.abs(columns) if count == 1 else columns))


def integers(dtype):
    info, random = np.iinfo(dtype), np.random.default_rng(0)
    values = random.integers(info.min, info.max, COUNT, dtype)
    values >>= random.integers(0, info.bits, COUNT, dtype)
    values[:3] = info.max, info.min, 2**30 + 2**22 + 1
    return values[values != 0]


def test_conversions_round_in_each_direction():
    check_rounding(libdevice, "ull2float", np.float32, operator.pos, integers(np.uint64))
    check_rounding(libdevice, "double2float", np.float32, operator.pos, awkward(np.float64, 0))
    check_rounding(fp16, "__ll2half", np.float16, operator.pos, integers(np.int64))
    check_rounding(bf16, "int32_to_bfloat16", bfloat16, operator.pos, integers(np.int32))
    x = np.array([-2.5, -0.3, 1.5, 2.5, 7.9, 1e12])
    found = apply([getattr(libdevice, f"double2int_{mode}") for mode in MODES], np.int64, x)
    wanted = [np.minimum(step(x), 2**31 - 1) for step in (np.rint, np.trunc, np.ceil, np.floor)]
    np.testing.assert_array_equal(found, wanted)


def test_a_fused_product_of_halves_rounds_once():
    for module, dtype in ((fp16, np.float16), (bf16, bfloat16)):
        columns = [awkward(dtype, seed) for seed in range(3)]
        rows = zip(*(map(Fraction, each.astype(float)) for each in columns), strict=True)
        wanted = [rounded(a * b + c, dtype, "rn") for a, b, c in rows]
        np.testing.assert_array_equal(apply([module.hfma], float, *columns)[0], wanted)


def test_the_simulator_rounds_that_product_as_the_hardware_does(monkeypatch):
    monkeypatch.setenv("LANEWISE_PLACE", "sim:sm_90a")
    test_a_fused_product_of_halves_rounds_once()


def test_halves_and_nan():
    a, b = np.float16([[1, np.nan, 3, 0.25], [2, 1, 3, np.nan]])
    names = "hmax", "__hmin_nan", "hne", "__hneu", "__hgeu", "__hadd_sat"
    wanted = np.fmax(a, b), np.minimum(a, b), [1, 0, 0, 0], a != b, ~(a < b), [1, 0, 1, 0]
    np.testing.assert_array_equal(apply([getattr(fp16, n) for n in names], float, a, b), wanted)


def erfcinv(y):
    start = math.sqrt(-math.log(y)) if y < 0.5 else 1 - y
    return mpmath.findroot(lambda w: mpmath.log(mpmath.erfc(w) / y), start)


@pytest.mark.parametrize(
    ("name", "exact", "points"),
    [
        ("sinpi", mpmath.sinpi, [-7.25, -1, 1e-9, 0.3, 0.5, 2.7, 1e6 + 0.375, 1e30]),
        ("cospif", mpmath.cospi, [-7.25, -1, 1e-9, 0.3, 0.5, 2.7, 1e6 + 0.375, 1e30]),
        ("erfinvf", mpmath.erfinv, [-0.999999, -0.51, 1e-20, 0.2, 0.5, 0.9]),
        ("erfcinv", erfcinv, [1e-300, 1e-20, 0.01, 0.49, 0.51, 0.9999, 1.3, 1.9]),
        ("erfcx", lambda x: mpmath.exp(x * x) * mpmath.erfc(x), [-20, -1, 0.1, 9, 24, 26, 1e5]),
        ("normcdf", mpmath.ncdf, [-37, -20.3, -3, -0.1, 2, 9]),
    ],
)
def test_special_functions_are_within_six_ulp(name, exact, points):
    x = np.array(points, np.float32 if name[-2:] in ("if", "vf") else np.float64)
    with mpmath.workdps(40):
        wanted = np.array([exact(mpmath.mpf(each)) for each in x.tolist()], x.dtype)
    np.testing.assert_array_max_ulp(apply([getattr(libdevice, name)], x.dtype, x)[0], wanted, 6)


def test_bessel_functions():
    grid = np.meshgrid([0, 1, 2, 7, 40], [1e-12, 1e-3, 0.9, 11.5, 24.9, 25.1, 300])
    n, x = (each.ravel() for each in grid)
    found = apply([libdevice.jn, libdevice.yn], float, n, x)
    for row, exact in zip(found, (mpmath.besselj, mpmath.bessely), strict=True):
        wanted = np.array(list(map(exact, n.tolist(), x.tolist())), float)
        np.testing.assert_allclose(row[x < n], wanted[x < n], rtol=1e-14)
        np.testing.assert_allclose(row[x >= n], wanted[x >= n], rtol=1e-15, atol=1e-15)


def test_integer_functions_have_c_types():
    x, y = np.random.default_rng(0).integers(-(2**31), 2**31, (2, 32))
    ux, uy = (each.astype(np.uint32).astype(np.uint64) for each in (x, y))
    wanted = {
        "mulhi": x * y >> 32,
        "umulhi": ux * uy >> 32,
        "rhadd": (x + y + 1) >> 1,
        "uhadd": (ux + uy) >> 1,
        "umax": np.maximum(ux, uy),
        "umul24": (ux & 0xFFFFFF) * (uy & 0xFFFFFF),
    }
    found = apply([getattr(libdevice, name) for name in wanted], np.int64, x, y)
    np.testing.assert_array_equal(found, [each.astype(np.int32) for each in wanted.values()])


def test_results_through_pointers_come_in_a_tuple():
    @cuda.jit
    def kernel(out):
        out[0], out[1] = libdevice.remquo(-out[0], 2.0)
        out[2], out[3] = libdevice.frexpf(out[2])
        out[4] = libdevice.byte_perm(0x33221100, 0x77665544, int(out[4]))

    out = np.array([27, 0, 12, 0, 0x2705], float)
    kernel[1, 1](out)
    assert out.tolist() == [math.remainder(-27, 2), -(14 % 8), *math.frexp(12), 0x22770055]


def test_a_wrong_count_of_arguments_is_refused():
    with pytest.raises(lw.CompileError, match=r"powf\(\) takes 2 numbers, not 1"):
        apply([libdevice.powf], float, np.ones(1))
