"""The functions for which a GPU has instructions, on a simulated chip of each vendor as well."""

import math

import numpy as np
import pytest
import test_exact_functions
import test_real_functions
from math_checks import HARDWARE_BOUND, KINDS, Truth, errors_in_ulp, run

import lanewise as lw
from lanewise import gpu
from tests.machine import GPUS

pytestmark = pytest.mark.parametrize("place", ["sim:sm_80", "sim:gfx942", *GPUS])


SINGLE = "exp exp2 log log2 log10 log1p pow tan asin acos atan tanh asinh acosh erfc lgamma"
DOUBLE = "exp log pow tan atan tanh erfc gamma"


@pytest.mark.parametrize(
    ("name", "kind"),
    [(name, np.float32) for name in SINGLE.split()]
    + [(name, np.float64) for name in DOUBLE.split()],
)
def test_bounds_and_special_values(place, name, kind):
    test_real_functions.test_error_bound(place, name, kind)
    test_real_functions.test_special_values(place, name, kind)


@pytest.mark.parametrize("kind", KINDS)
def test_a_rough_quotient_leaves_fmod_exact(place, kind):
    test_exact_functions.test_matches_bit_for_bit(place, "fmod", kind)


def test_rsqrt_takes_subnormals(place):
    x = np.geomspace(1.5e-45, 3e38, 2000).astype(np.float32)
    errors = errors_in_ulp(run(place, gpu.rsqrt, x), Truth(x.astype(np.float64) ** -0.5))
    assert errors.max() <= HARDWARE_BOUND
    special = np.array([0.0, -0.0, np.inf, -1e-40, np.nan], np.float32)
    expected = [np.inf, -np.inf, 0, np.nan, np.nan]
    np.testing.assert_array_equal(run(place, gpu.rsqrt, special), expected)


def test_the_rough_forms_are_the_same_functions(place):
    def forms(v):
        logarithms = math.log(v), math.log2(v), math.log10(v)
        return math.exp(v), *logarithms, math.sin(v), math.cos(v), math.tan(v / 3), v**v, 1 / v

    @lw.kernel(fastmath=True)
    def rough(x, out):
        out[gpu.global_id(0), :] = forms(x[gpu.global_id(0)])

    x, out = np.linspace(0.1, 3, 200, dtype=np.float32), np.zeros((200, 9), np.float32)
    rough.on(place).over(200)(x, out)
    np.testing.assert_allclose(out, list(map(forms, x.tolist())), rtol=1e-5, atol=1e-5)
