"""Where a function's source comes from, and that it is the one that Python is running."""

import importlib.util
import linecache
import math
import subprocess
import sys

import numpy as np
import pytest
from language_checks import run

import lanewise as lw

SCRIPT = """
import numpy as np, lanewise as lw
@lw.kernel
def f(x):
    x[0] = 42
x = np.zeros(1)
f[1, 1](x)
print(x[0])
"""


def load(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    specification = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def result(place, function):
    x = np.zeros(1)
    run(place, function, x)
    return x[0]


FILES = {
    "crlf": b"def f(x):\r\n    x[0] = (40 +\r\n  2)\r\n",
    "bom": b"\xef\xbb\xbfdef f(x):\n    x[0] = 42",
    "tabs": "if True:\n\tdef f(x):\n\t\tif True:\n\t\t\tx[0] = 42\n",
    "latin-1": "# coding: latin-1\ndef f(x):\n    é = len('é'); x[0] = 41 + é\n".encode("latin-1"),
    "names": "def größe(ﬁ): return ﬁ * 2\ndef 核(数): 数[0] = größe(21)\nf = 核\n",
    "form feed": "\f\n# \x1c\u2028\ndef f(x):\n    x[0] = 42\n",
    "margin": "if 1:\n  def f(x):\n    '''a\nb'''\n# note\n    x[0] = 40 + \\\n2\n  y = 1\n",
    "decorated": "d = lambda *a: lambda g: g\n@d(\n  lambda: 1)\n\n@d()\ndef f(x): x[0] = 42\n",
    "lambdas": "g, f, h = lambda x: x.fill(41), lambda x: x.fill(42), lambda x: x.fill(43)\n",
    "nested lambda": "f = (lambda v: lambda x: x.fill(v))(42)\n",
    "redefined": "def f(x): x[0] = 41\ndef f(x): x[0] = 42\n",
    "imports": "import math\ndef g(v): return math.floor(v)\ndef f(x): x[0] = g(42.5)\n",
    "future": (
        "from __future__ import annotations\n"
        "def f(x: Nowhere):\n def g(a: B): return a\n x[0] = g(42)\n"
    ),
    "private": (
        "class A:\n __v = 42\n def get(self):\n  __w = self.__v\n  return __w\n"
        "a = A()\ndef f(x): x[0] = a.get()\n"
    ),
    "long sum": f"def f(x): x[0] = {'x[0] + ' * 1500}42\n",
}


@pytest.mark.parametrize("name", FILES)
def test_odd_files(place, tmp_path, name):
    assert result(place, load(tmp_path / "odd.py", FILES[name]).f) == 42


@pytest.mark.parametrize(
    ("old", "new"),
    [("+= k", "-= k"), ("== 2", "== 3"), ("continue", "break"), (":", "")],
)
def test_a_helper_that_was_edited_before_it_was_seen_is_refused(tmp_path, old, new):
    text = (
        "def g(x):\n for k in range(4):\n  if k == 2:\n   continue\n  x[0] += k\n x[0] += 1\n"
        "def f(x): g(x)\n"
    )
    path = tmp_path / "edited.py"
    kernel = lw.kernel(load(path, text).f)
    path.write_text(text.replace(old, new) + "\n")
    linecache.clearcache()
    with pytest.raises(lw.CompileError, match="`g` no longer matches"):
        kernel[1, 1](np.zeros(1))


def test_a_kernel_keeps_the_source_that_was_decorated(place, tmp_path):
    path = tmp_path / "kept.py"
    kernel = lw.kernel(load(path, "def f(x): x[0] = 42\n").f)
    reloaded = load(path, "def f(x): x[0] = 4300\n").f
    x = np.zeros(1)
    kernel.on(place)[1, 1](x)
    assert (x[0], result(place, reloaded)) == (42, 4300)


def test_asserts_that_pytest_has_rewritten(place):
    def f(x, n):
        for k, value in enumerate(x, start=1):
            assert 0 <= k <= len(x) and not math.isnan(value), f"item {k}"
            assert n is None or all(v >= 0 for v in x[:k])
            if k == 2:
                assert k in (1, 2) and -k != max(n, 1, key=lambda v: -v)
                continue
        assert (
            n  # A comment, and a second line.
            < 2 + 3
        )

    run(place, f, np.zeros(3), 1)
    with pytest.raises(lw.KernelError, match="AssertionError: item 2"):
        run(place, f, np.array([0, np.nan]), 1)


def test_a_notebook_that_keeps_lines_without_their_ends(place):
    text, scope = "y = 1\ndef f(x):\n    x[0] = 42", {}
    linecache.cache["<notebook>"] = (len(text), None, text.splitlines(), "<notebook>")
    exec(compile(text, "<notebook>", "exec"), scope)
    assert result(place, scope["f"]) == 42


def test_exec_says_what_to_do():
    scope = {}
    exec("def f(x): x[0] = 42", scope)
    with pytest.raises(lw.CompileError, match=r"(?s)did not keep the source.*in a file"):
        lw.kernel(scope["f"])[1, 1](np.zeros(1))


def test_python_dash_c():
    command = [sys.executable, "-c", SCRIPT, "an argument"]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "42.0\n"
