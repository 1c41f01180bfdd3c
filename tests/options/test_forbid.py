"""`forbid=` switches parts of the language off."""

import math

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu, tile

linked = lw.extern("f", lw.float32, [], link=[lw.PtxSource("")])


def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


def asserting(x):
    assert True


def raising(x):
    if x[0]:
        raise ValueError("no")


USES = [
    ("float64", lambda x: np.float64(x[0]) ** 3, "np.float64(x[0])"),
    ("float64", lambda x: gpu.thread_id(0) / 3, "gpu.thread_id(0) / 3"),
    ("print", lambda x: print(x[0]), "print(x[0])"),
    ("assert", asserting, "assert True"),
    ("raise", raising, 'raise ValueError("no")'),
    ("atomics", lambda x: gpu.atomic_max(x, 0, 1), "gpu.atomic_max"),
    ("local_arrays", lambda x: len(gpu.local(2, np.int32)), "gpu.local"),
    ("recursion", lambda x: factorial(3), "factorial(n - 1)"),
    ("extern", lambda x: linked(), "linked()"),
]
EVERYTHING = {feature for feature, _, _ in USES}


def compiled(use, forbid):
    def kernel(x):
        x[1] = use(x) or 0

    return lw.compile(lw.kernel(kernel, forbid=forbid), np.zeros(2, np.float32), target="sm_80")


@pytest.mark.parametrize(("feature", "use", "text"), USES, ids=[each[0] for each in USES])
def test_each_is_refused_at_its_line(feature, use, text):
    with pytest.raises(lw.CompileError, match=f"needs {feature}") as caught:
        compiled(use, {feature})
    assert text in str(caught.value).split("File ")[-1]
    if feature != "extern":
        assert compiled(use, EVERYTHING - {feature}).asm


@pytest.mark.parametrize("target", ["cpu", "sm_80", "gfx942"])
def test_float32_code_needs_none_of_them(target):
    def kernel(scale, x):
        v = x[gpu.global_id(0)] * 0.1 * scale
        rest = math.tanh(v) + math.erf(v) + math.atan2(v, 2) + math.log(v) + v % 3 + math.sqrt(v)
        x[0] = math.sin(v) + math.exp(v) + v**v + rest + lw.bfloat16(v)

    lw.compile(lw.kernel(kernel, forbid=EVERYTHING), 0.5, np.zeros(2, np.float32), target=target)


def test_in_a_tile_kernel():
    def kernel(x):
        t = tile.load(x, 0, 8)
        tile.store(x, 0, t * np.float64(3))

    with pytest.raises(lw.CompileError, match=r"(?s)needs float64.*np.float64\(3\)"):
        lw.compile(tile.kernel(kernel, forbid="float64"), np.zeros(8, np.float32))


def test_an_unknown_name():
    with pytest.raises(lw.CompileError, match="Did you mean atomics"):
        lw.kernel(forbid={"atomic"})
