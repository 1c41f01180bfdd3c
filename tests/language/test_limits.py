"""Programs up to each limit compile and are right, and those past it are refused.

benchmarks/scaling.py times both.
"""

import sys
import threading

import numpy as np
import pytest
from language_checks import assert_like_python, define, refusal

import lanewise as lw
from benchmarks import scaling_programs as programs
from lanewise import gpu, tile
from lanewise.dialects import core
from lanewise.frontend import limits
from lanewise.fusion import graph
from lanewise.passes.ranges import Ranges

DEEP = {
    "signs": "-" * 501 + "n",
    "powers": "n ** " + "1 ** " * 500 + "2",
    "sum": " + ".join(f"n * {k}" for k in range(500)),
    "attributes": "n" + ".real" * 500,
    "choices": "".join(f"{k} * n if n < {k - 2} else " for k in range(500)) + "7",
    "brackets": "abs(1 - " * 190 + "n" + ")" * 190,
    "logic": "".join(f"n != {k} {('and', 'or')[k % 2]} (" for k in range(100)) + "n" + ")" * 100,
    "comparisons": " <= ".join(["-1", *["n"] * 120, "5"]),
}


@pytest.mark.parametrize("name", DEEP)
def test_deep_expressions(place, name):
    assert_like_python(place, define(f"def f(n): return {DEEP[name]}"))


def test_the_simulator_runs_what_is_deeply_nested():
    chain = " <= ".join(f"x[{k}]" for k in range(400))
    x = np.arange(400)
    with limits.deep_stack():  # For the verifier, which tests run on all that they compile.
        kernel = lw.kernel(define(f"def f(x): x[0] = 7 + ({chain})")).on("sim:sm_90a")
        kernel[1, 1](x.copy())
    kernel[1, 1](x)
    assert x[0] == 8


def nested_calls(depth):
    helpers = [f"def g{k + 1}(n): return g{k}(n) + 1" for k in range(depth - 1)]
    return "\n".join(["def g0(n): return n", *helpers, f"def f(x): x[0] = g{depth - 1}(x[0])"])


def test_the_depth_of_calls():
    x, usual = np.zeros(1), sys.getrecursionlimit()
    lw.kernel(define(nested_calls(limits.LEVELS)))[1, 1](x)
    assert x[0] == limits.LEVELS - 1
    assert "too deeply" in refusal(define(nested_calls(limits.LEVELS + 1)), x).message
    assert sys.getrecursionlimit() == usual


def test_the_stack_stays_deep_until_the_last_thread_is_done():
    usual, inside, done = sys.getrecursionlimit(), threading.Event(), threading.Event()

    def other():
        with limits.deep_stack():
            inside.set()
            done.wait()

    thread = threading.Thread(target=other)
    with limits.deep_stack():
        thread.start()
        inside.wait()
    meanwhile = sys.getrecursionlimit()
    done.set()
    thread.join()
    assert meanwhile > usual == sys.getrecursionlimit()


def test_endless_recursion_in_the_users_own_object_is_an_error():
    class Endless:
        def __getattr__(self, name):
            return getattr(self, name + "")

    error = refusal(define("def f(x): x[0] = thing.size", thing=Endless()), np.zeros(1))
    assert "recursion" in str(error)


@pytest.mark.parametrize("name", programs.OVERSIZED)
def test_oversized_programs_are_refused(monkeypatch, name):
    monkeypatch.setattr(limits, "STEPS", 5000)
    monkeypatch.setattr(graph, "MOST_NODES", 2000)
    make, words = programs.OVERSIZED[name]
    with pytest.raises(lw.CompileError, match=words) as caught:
        make().binaries("sm_90a")
    assert not caught.value.location.chain()[-1].source.internal


def test_a_delay_line_is_walked_a_few_times(monkeypatch, place):
    names = [f"s{k}" for k in range(40)]
    lines = [
        *("def f(n):", f"{' = '.join(names)} = 0", "window = (0,) * 40", "for k in range(n + 30):"),
        f"    {', '.join(names)} = {', '.join(names[1:])}, np.int32(k)",
        "    window = (*window[1:], np.float32(k) / 2)",
        "return s0, s20, window[0], window[20]",
    ]
    walks, region = [], Ranges.region
    monkeypatch.setattr(Ranges, "region", lambda *given: walks.append(region(*given)))
    monkeypatch.setattr(limits, "STEPS", 1500)
    assert_like_python(place, define("\n    ".join(lines)))
    assert len(walks) < 100


def test_a_recursive_closure_is_compiled_once_for_all_its_unrolled_calls(place):
    text = """
    def f(n):
        def paths(k):
            return n if k < 2 else paths(k - 1) + paths(k - 2)
        first = paths(13)
        n += 1
        return first, paths(n % 5), paths(12)
    """
    assert_like_python(place, define(text))
    compiled = lw.compile(define("def f(x): x[0] = g(x[0])[0]", g=define(text)), np.ones(1, int))
    assert len(compiled.trace.module.helpers) < 8


def test_a_long_formula_that_uses_each_tile_twice(place):
    @tile.kernel
    def mixed(out):
        t = tile.arange(32, lw.uint32)
        for _ in (0,) * 60:
            t = t * t + t + 1
        tile.store(out, (0,), t)

    out, t = np.zeros(32, np.uint32), np.arange(32, dtype=np.uint32)
    mixed.on(place)[1](out)
    for _ in range(60):
        t = t * t + t + 1
    np.testing.assert_array_equal(out, t)


def test_many_exits_in_lockstep():
    clauses = "".join(f"x[m[i] + {k}] if m[i] == {k} else " for k in range(70))
    total = " + ".join(f"x[m[i] + {k}]" for k in range(70))
    text = f"def f(x, m, y):\n i = gpu.global_id(0)\n y[i] = {total} + ({clauses}-1)"
    kernel = lw.kernel(define(text, gpu=gpu)).on("sim:gfx942")
    x, m, y = np.arange(200.0), np.arange(80), np.zeros(80)
    kernel.over(80)(x, m, y)
    np.testing.assert_array_equal(y, [x[k : k + 70].sum() + (2 * k if k < 70 else -1) for k in m])
    leaves = lw.compile(kernel, x, m, y, target="gfx942").program.module.walk()
    targets = [op.attributes["target"] for op in leaves if op.kind is core.LEAVE]
    assert len(set(targets)) >= 8
    m[5] = 150
    with pytest.raises(lw.KernelError, match="200"):
        kernel.over(80)(x, m, y)
