"""Functions with no source, as exec() makes them, are compiled from their bytecode."""

import ast
import random

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda
from lanewise.diagnostics import SourceText
from lanewise.frontend.decompiling import decompile
from tests.cuda.generated_programs import agrees, defined, program


@pytest.fixture
def at(place, monkeypatch):
    monkeypatch.setenv("LANEWISE_PLACE", place)


def rebuilt(function):
    node = decompile(function.__code__, SourceText("<string>", "f", (), False))
    return defined(compile(ast.Module([node], []), "<string>", "exec"))


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_the_rebuilt_tree_means_the_same_in_python():
    for seed in range(100):
        text = program(random.Random(seed))
        assert agrees(defined(text), rebuilt(defined(text))), text


KERNEL = """
def helper(a, *rest, scale=2):
    return scale * max(a, *rest)

def f(x, out):
    slots = cuda.shared.array(shape=32, dtype=np.int64)
    i, steps = cuda.threadIdx.x, 0
    n = x[i]
    while n != 1:
        steps += 1
        if n % 2 == 0:
            n //= 2
            continue
        n = 3 * n + 1
        if 100 < n < 200 or steps > 20:
            break
    slots[i] = steps
    cuda.syncthreads()
    for k, item in enumerate(slots[i : i + 3]):
        out[i] += helper(item, k, -1) if i % 2 and k else -item
"""


def test_a_kernel_from_exec(at):
    scope = {"cuda": cuda, "np": np}
    exec(KERNEL, scope)
    scope["helper"] = cuda.jit(scope["helper"], device=True)
    out = np.zeros(32, int)
    cuda.jit(scope["f"])[1, 32](np.arange(1, 33), out)

    def steps(n, count=0):
        if n == 1:
            return count
        if n % 2 == 0:
            return steps(n // 2, count + 1)
        return count + 1 if 100 < 3 * n + 1 < 200 or count >= 20 else steps(3 * n + 1, count + 1)

    slots = list(map(steps, range(1, 33)))
    terms = [enumerate(slots[i : i + 3]) for i in range(32)]
    wanted = [sum(2 * max(s, k) if i % 2 and k else -s for k, s in terms[i]) for i in range(32)]
    assert out.tolist() == wanted


def test_errors_have_their_line(at):
    with pytest.raises(lw.CompileError, match=r"(?s)`missing` is not defined.*line 3"):
        cuda.jit(defined("def f(x):\n x[0] = 1\n x[1] = missing"))[1, 1](np.zeros(2))
    with pytest.raises(lw.CompileError, match=r"(?s)did not keep the source.*line 2.*in a file"):
        cuda.jit(defined("def f(x):\n x[0] = (lambda: 1)()"))[1, 1](np.zeros(2))
