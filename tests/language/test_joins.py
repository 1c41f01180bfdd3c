"""The types of variables where branches and the trips of a loop meet."""

import warnings

import numpy as np
import pytest
from language_checks import define, run

import lanewise as lw

ARRAYS = {name: np.full(3000, 100, name) for name in ("i1", "u1", "i4", "i8", "f2", "f4", "f8")}
LOOP = "for k in range(len(f4)): "


def kernel_of(lines):
    return define("\n    ".join([f"def f(out, n, {', '.join(ARRAYS)}):", *lines]))


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["v = f4[0] if n else 0"], np.float32(100)),
        (["v = 1 if n else 0.5"], 1.0),
        (["v = i1[0] if n else u1[0]"], np.int16(100)),
        (["v = -1 if n else u1[0]"], np.int64(-1)),
        (["v = f2[0] if n else f4[0]"], np.float32(100)),
        (["v = max(f4[0], 0)"], np.float32(100)),
        (["v = 0", LOOP + "v += i1[k]"], np.int32(300_000)),
        (["v = 0", LOOP + "v += u1[k]"], np.uint32(300_000)),
        (["v = 0.0", LOOP + "v += f2[k]"], np.float32(300_000)),
        (["v = 0", LOOP + "v += f4[k] > 0"], np.int64(3000)),
        (["v = np.int8(0)", LOOP + "v += i1[k]"], np.int8(-32)),
        (["v = np.float32(0)", LOOP + "v += f8[k]"], np.float64(300_000)),
        (["v = w = u = 0", LOOP + "v, w, u = w, u, f4[k]"], np.float32(100)),
        (["v = 0", LOOP + "v = v * 0j + f4[k]"], np.complex64(100)),
        (["v = sum(f2)"], np.float32(300_000)),
        (["v = i1.sum()"], np.int64(300_000)),
        (["sum(f4)", "v = sum(i4)"], np.int32(300_000)),
        (["sum(f8)", "v = sum(f4)"], np.float32(300_000)),
        (
            ["def g(x):", " s = 0", " for e in x: s += e", " return s", "g(f8)", "v = g(i8)"],
            np.int64(300_000),
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::lanewise.PromotionWarning")
def test_type_and_value(place, lines, expected):
    name = "float" if type(expected) is float else f"np.{expected.dtype}"
    checks = [f"assert type(v) is {name}, type(v)", "out[0] = v"]
    out = np.zeros(1, np.complex128)
    run(place, kernel_of(lines + checks), out, 1, *ARRAYS.values())
    assert out[0] == expected


@pytest.mark.parametrize(
    ("expression", "warns"),
    [
        *[("f4[0] * i4[0]", True), ("i4[0] * 0.5", True), ("np.maximum(f4[0], i4[0])", True)],
        *[("f4[0] if n else i4[0]", True), ("f4[0] * n", False), ("f4[0] * f8[0]", False)],
        *[("f4[0] * i1[0]", False), ("n * 0.5", False), ("math.exp(f8[0]) + i4.mean()", False)],
    ],
)
def test_float64_by_promotion_alone_warns_at_its_line(expression, warns):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        lw.compile(kernel_of(["pass", f"out[0] = {expression}"]), np.zeros(1), 1, *ARRAYS.values())
    assert [(each.category, each.lineno) for each in caught] == [(lw.PromotionWarning, 3)] * warns
