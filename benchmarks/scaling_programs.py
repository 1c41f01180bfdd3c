"""Programs of any size, in each of the shapes that could make a compiler slow.

Each function gives the lines of a body for a size. A thread's body has the arrays `x`, `y` and `m`,
the integer `n`, its id `i`, and `v`, which is stored at the end.
"""

import itertools
import linecache
import math
from typing import NamedTuple

import numpy as np

import lanewise as lw
from lanewise import gpu, tile

_files = itertools.count()


class Program(NamedTuple):
    function: object
    arguments: tuple

    def binaries(self, target):
        if hasattr(self.function, "explain"):
            plan = self.function.explain(*self.arguments, target=target)
            return [each.compiled.binary for each in plan.dispatches]
        return [lw.compile(self.function, *self.arguments, target=target).binary]


def _define(heading, lines):
    """Lines that begin with `def` stand before the function."""
    helpers = [line for line in lines if line.startswith("def ")]
    body = [f" {line}" for line in lines if not line.startswith("def ")]
    text, file = "\n".join([*helpers, heading, *body, ""]), f"<program {next(_files)}>"
    linecache.cache[file] = len(text), None, text.splitlines(keepends=True), file
    scope = {"__name__": "program", "np": np, "math": math, "lw": lw, "gpu": gpu, "tile": tile}
    exec(compile(text, file, "exec"), scope)
    return scope["f"]


def _floats(*shape):
    return np.ones(shape, np.float32)


def threads(lines, arrays=0):
    heading = f"def f(x, y, m, n{''.join(f', a{k}' for k in range(arrays))}):"
    function = _define(heading, ["i = gpu.global_id(0)", "v = x[i]", *lines, "y[i] = v"])
    arguments = _floats(4096), _floats(4096), np.ones(4096, np.int32), 3
    return Program(lw.kernel(function), (*arguments, *(_floats(4096) for _ in range(arrays))))


def tiles(lines):
    function = _define("def f(x, y):", ["i = gpu.block_id(0)", *lines])
    return Program(tile.kernel(function), (_floats(512, 512), _floats(512, 512)))


def fused(lines):
    function = _define("def f(x, y):", ["v = x", *lines, "return v"])
    return Program(lw.fuse(function), (_floats(256, 256), _floats(256, 256)))


def straight_floats(size):
    return threads([f"v = v * v + {k}.5" for k in range(size)])


def straight_integers(size):
    steps = [f"i = (i * {2 * k + 3} + n) % {4001 - k}" for k in range(size)]
    return threads([*steps, "v += x[i]"])


def accesses(size):
    return threads([f"v += x[i + {k}] * {k}" for k in range(size)])


def checked_accesses(size):
    return threads([f"v += x[m[i] + {k}]" for k in range(size)])


def stores(size):
    return threads([f"y[i * {size} + {k}] = v + {k}" for k in range(size)])


def branches(size):
    return threads([f"if v > {k}: v = x[i + {k}]" for k in range(size)])


def early_returns(size):
    return threads([f"if x[i + {k}] > v: return" for k in range(size)])


def elif_chain(size):
    clauses = [f"{'el' * (k > 0)}if m[i] == {k}: v = v * {k} + x[{k}]" for k in range(size)]
    return threads(clauses)


def nested_branches(size):
    opening = [f"{' ' * k}if v > x[i + {k}]:\n {' ' * k} v *= 0.5" for k in range(size)]
    return threads(opening)


def successive_loops(size):
    return threads([f"for k in range(n): v = v * x[k] + {j}" for j in range(size)])


def nested_loops(size):
    """Python allows 20 in a function, so each is in its own."""
    helpers = [
        f"def g{k}(x, v, n):\n for j in range(n): v = g{k + 1}(x, v, j) + x[j]\n return v"
        for k in range(size)
    ]
    return threads([*helpers, f"def g{size}(x, v, n): return v * v", "v = g0(x, v, n)"])


def carried_variables(size):
    names = [f"s{k}" for k in range(size)]
    updates = [f" {name} = {name} * v + x[j]" for name in names]
    starts = [f"{name} = {k}" for k, name in enumerate(names)]
    return threads([*starts, "for j in range(n):", *updates, *(f"v += {name}" for name in names)])


def shifted_variables(size):
    """A type, and what is known of a range, reach one more variable in each trip."""
    shifts = [f" s{k} = s{k + 1}" for k in range(size)]
    starts = [f"s{k} = 0" for k in range(size + 1)]
    return threads([*starts, "for j in range(n):", *shifts, f" s{size} = m[j + i]", "v += x[s0]"])


def variables_and_branches(size):
    made = [f"s{k} = v + {k}\n if s{k} > 9: s{k} *= v" for k in range(size)]
    return threads([*made, *(f"v *= s{k}" for k in range(size))])


def arrays(size):
    return threads([f"a{k}[i] += v" for k in range(size)], arrays=size)


def calls(size):
    helper = "def g(v, w):\n if v > w: return v * w\n return v - w"
    return threads([helper, *(f"v = g(v, {k})" for k in range(size))])


def nested_calls(size):
    helpers = [f"def g{k}(v): return g{k + 1}(v * v) + {k}" for k in range(size)]
    return threads([*helpers, f"def g{size}(v): return v", "v = g0(v)"])


def math_calls(size):
    names = itertools.cycle(["sin", "exp", "log", "tanh", "erf"])
    return threads([f"v = math.{next(names)}(v + {k})" for k in range(size)])


def unrolled_loop(size):
    return threads([f"for k in range({size}): v = (v * x[i + k], (v, k))[0 * k]"])


def barriers(size):
    trip = "s[t] = v\n gpu.barrier()\n v += s[(t + {}) % 256]\n gpu.barrier()"
    starts = ["s, t = gpu.shared(256, lw.float32), gpu.thread_id(0)"]
    return threads([*starts, *map(trip.format, range(size))])


def shuffles(size):
    return threads([f"if v > {k}: v += gpu.shuffle_xor(v, 1)" for k in range(size)])


def long_sum(size):
    return threads([f"v = {' + '.join(f'v * {k}' for k in range(size))}"])


def conditional_expression(size):
    return threads([f"v = {''.join(f'v * {k} if v < {k} else ' for k in range(size))}v"])


def long_condition(size):
    return threads([f"if {' and '.join(f'x[i + {k}] > 0' for k in range(size))}: v = 0"])


def chained_comparison(size):
    return threads([f"if {' < '.join(f'x[i + {k}]' for k in range(size))}: v = 0"])


def nested_operators(size):
    return threads([f"v = {'-' * size}v ** {'1 ** ' * size}2", f"v = v{'.real' * size}"])


def tile_statements(size):
    steps = [f"t = t * t + {k}" for k in range(size)]
    return tiles(["t = tile.load(x, (i, 0), (8, 128))", *steps, "tile.store(y, (i, 0), t)"])


def tile_formulas(size):
    """Such a tile is never held, and each step uses the one before it twice."""
    steps = ["t = t * t + t"] * size
    return tiles(["t = tile.arange(128, lw.float32)[None] + i", *steps, "tile.store(y, (i, 0), t)"])


def tile_loads(size):
    steps = [f"t += tile.load(x, (i + {k}, 0), (4, 128))" for k in range(size)]
    return tiles(["t = tile.zeros((4, 128), lw.float32)", *steps, "tile.store(y, (i, 0), t)"])


def tile_reductions(size):
    steps = ["t -= t.max(1, keepdims=True) * t"] * size
    return tiles(["t = tile.load(x, (i, 0), (8, 128))", *steps, "tile.store(y, (i, 0), t)"])


def tile_size(size):
    loaded = f"t = tile.load(x, (i, 0), ({size}, 512))"
    return tiles([loaded, "tile.store(y, (i, 0), np.exp(t - t.max(1, keepdims=True)))"])


def long_graph(size):
    return fused([f"for k in range({size}): v = v * y + k"])


def wide_graph(size):
    return fused([f"v = sum((x + k) * (y - k) for k in range({size}))"])


def graph_of_reductions(size):
    return fused([f"for k in range({size}): v = v * y - v.sum(k % 2, keepdims=True)"])


def graph_of_views(size):
    return fused([f"for k in range({size}): v = (v + np.roll(v, 1, k % 2)).T"])


# With the usual size of each, which is about what a large kernel that a person writes has.
GROWING = {
    straight_floats: 100,
    straight_integers: 30,
    accesses: 30,
    checked_accesses: 20,
    stores: 20,
    branches: 20,
    early_returns: 10,
    elif_chain: 20,
    nested_branches: 5,
    successive_loops: 5,
    nested_loops: 3,
    carried_variables: 20,
    shifted_variables: 10,
    variables_and_branches: 30,
    arrays: 8,
    calls: 30,
    nested_calls: 10,
    math_calls: 10,
    unrolled_loop: 32,
    barriers: 5,
    shuffles: 5,
    long_sum: 50,
    conditional_expression: 50,
    long_condition: 10,
    chained_comparison: 10,
    nested_operators: 50,
    tile_statements: 30,
    tile_formulas: 30,
    tile_loads: 5,
    tile_reductions: 3,
    tile_size: 6,
    long_graph: 50,
    wide_graph: 20,
    graph_of_reductions: 5,
    graph_of_views: 5,
}


def _doubling(statement):
    helpers = [f"def g{k + 1}(v, k): return g{k}(g{k}(v, k), k + 1)" for k in range(40)]
    return threads([f"def g0(v, k): return {statement}", *helpers, "v = g40(v, 0)"])


def _unrolled(*lines):
    return threads(
        ["t = (v,) * 60000", "for k in range(10**12):", " (1, x)[k % 2] is None", *lines]
    )


_ROWS = "t = tile.load(x, (i, 0), (64, 512))"
_STORED = "tile.store(y, (i, 0), t)"
# Programs past a limit, each with words from its refusal.
OVERSIZED = {
    "unrolling": (lambda: _unrolled(" v += x[i + k]"), "too large"),
    "unrolling branches": (lambda: _unrolled(" if v > k: v -= 1"), "too large"),
    "unrolling loops": (lambda: _unrolled(" for j in range(n): v += j"), "too large"),
    "unrolling math": (lambda: _unrolled(" v = math.sin(v) ** v"), "too large"),
    "unrolling calls of a large function": (
        lambda: _unrolled("def g(v):" + "\n v = v * v + 1" * 300 + "\n return v", " v = g(v)"),
        "too large",
    ),
    "unrolling tuples": (lambda: _unrolled(" t = t[::-1] if v > 0 else t"), "too large"),
    "unrolling sums": (lambda: _unrolled(" v = sum(t)"), "too large"),
    "a comprehension": (lambda: threads(["[k for k in range(10**30)]"]), "too large"),
    "a tuple that doubles": (lambda: threads(["t = (1,)", *["t += t"] * 50]), "at most 65,536"),
    "a tuple that nests": (
        lambda: threads(["t = v", *["t = t, t"] * 50, "if v > 0: t = t[::-1]", "print(t)"]),
        "too large",
    ),
    "an integer that squares": (lambda: threads(["k = 3", *["k *= k"] * 50]), "65,536 bits"),
    "inlining": (lambda: _doubling("v * k"), "too large"),
    "inlining math": (lambda: _doubling("math.exp(v * k)"), "too large"),
    "depth of calls": (lambda: nested_calls(1000), "too deeply"),
    "recursion on types": (lambda: threads(["def g(t): return g((t, 1))", "g(1)"]), "too large"),
    "a tile's size": (lambda: tile_size(10**6), "too large"),
    "a tile kernel's size": (
        lambda: tiles([_ROWS, "for k in tuple(range(2000)) + (0.5,): t = np.tanh(t + k)", _STORED]),
        "too large",
    ),
    "a long graph": (lambda: long_graph(10**9), "too large"),
    "a wide graph": (lambda: wide_graph(10**9), "too large"),
}
