"""The approximations and float8 conversions that the AMD overlays use, as bare instructions."""

import math

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu
from lanewise.dialects import amdgpu
from lanewise.frontend.context import current, macro
from lanewise.frontend.values import strong
from tests.amdgpu.ops_kit import CHIPS, mnemonics, on_chips

INF, TINY = math.inf, 2.0**-140
# Operands and results. Subnormals count as zero, and sin and cos take whole turns.
CASES = {
    "exp2": ("v_exp_f32", [3, -126, -140, TINY], [8, 2.0**-126, 0, 1]),
    "log2": ("v_log_f32", [8, 0.5, TINY, INF], [3, -1, -INF, INF]),
    "rcp": ("v_rcp_f32", [4, -TINY, 2.0**127, INF], [0.25, -INF, 0, 0]),
    "rsq": ("v_rsq_f32", [4, TINY, -1, INF], [0.5, INF, math.nan, 0]),
    "sqrt": ("v_sqrt_f32", [4, TINY, -1, INF], [2, 0, math.nan, INF]),
    "sin": ("v_sin_f32", [0, 0.25, -1.25, INF], [0, 1, -1, math.nan]),
    "cos": ("v_cos_f32", [0, 0.5, 300, INF], [1, -1, 1, math.nan]),
}
NAMES = tuple(CASES)


@macro
def approximate(name, x):
    return strong(current().build(amdgpu.APPROXIMATE, x.value, function=name))


@on_chips(*CHIPS)
def test_approximations(chip, where):
    @lw.kernel
    def kernel(x):
        for row, name in enumerate(NAMES):
            x[row, gpu.global_id(0)] = approximate(name, x[row, gpu.global_id(0)])

    names, operands, results = zip(*CASES.values(), strict=True)
    kernel.on(where).over(4)(x := np.array(operands, np.float32))
    np.testing.assert_array_equal(x, results)
    assert {name.removesuffix("_e32") for name in mnemonics(kernel, x, chip=chip)} >= set(names)


@pytest.mark.parametrize("chip", CHIPS)
def test_a_chip_converts_only_its_own_float8_in_hardware(chip):
    def convert(narrow, wide):
        wide[0], narrow[1] = narrow[0], wide[1]

    own = {"gfx942": "e4m3fnuz e5m2fnuz", "gfx950": "e4m3fn e5m2", "gfx1201": "e4m3fn e5m2"}
    for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz"):
        types = lw.Array[getattr(lw, f"float8_{name}"), 1], lw.Array[np.float32, 1]
        found, kind = (
            " ".join(mnemonics(convert, *types, chip=chip)),
            "bf8" if "e5" in name else "fp8",
        )
        expected = name in own.get(chip, "").split()
        assert (f"v_cvt_pk_{kind}_f32" in found, f"v_cvt_f32_{kind}" in found) == (expected,) * 2
