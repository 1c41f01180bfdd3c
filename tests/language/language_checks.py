"""What the tests of the language share. The oracle is the same function, run as plain Python."""

import copy
import inspect
import itertools
import linecache
import math
import textwrap
import warnings

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu

_files = itertools.count()


def define(text, **names):
    """The function `f` in `text`, whose source is kept as a notebook would keep it."""
    text, file = textwrap.dedent(text).strip("\n") + "\n", f"<cell {next(_files)}>"
    linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
    scope = {"__name__": "cell", "np": np, "math": math, "lw": lw, "gpu": gpu, **names}
    exec(compile(text, file, "exec"), scope)
    return scope["f"]


def assert_assembles(kernel, *arguments):
    """LLVM ends the process on what NVPTX lacks, so this is worth checking without a GPU."""
    assert ".entry" in lw.compile(kernel, *arguments, target="sm_90a").asm


def _flat(item):
    return sum((_flat(each) for each in item), ()) if isinstance(item, tuple | list) else (item,)


def _store(item, out, start):
    if isinstance(item, tuple):
        for each in item:
            start = _store(each, out, start)
        return start
    out[start] = item
    return start + 1


@lw.kernel
def _for_each(function, inputs, out, *arguments):
    i = gpu.global_id(0)
    _store(function(int(inputs[i]), *arguments), out[i], 0)


def assert_like_python(place, function, *arguments, inputs=range(-3, 37)):
    """`function(n, *arguments)` gives the same numbers in one thread for each n as in Python."""
    expected = np.array([_flat(function(n, *copy.deepcopy(arguments))) for n in inputs], np.float64)
    out = np.full_like(expected, -12345)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", lw.PromotionWarning)
        launch = (function, np.array(inputs), out, *arguments)
        lw.kernel(_for_each.function).on(place).over(len(out))(*launch)
        assert_assembles(_for_each, *launch)
    np.testing.assert_array_equal(out, expected)


def run(place, function, *arguments, **keywords):
    """Run `function` in one thread."""
    lw.kernel(function).on(place)[1, 1](*arguments, **keywords)


def refusal(function, *arguments):
    """The error that compiling gives. It is one that was foreseen, and has a line."""
    with pytest.raises(lw.CompileError) as caught:
        lw.compile(function, *arguments)
        pytest.fail(f"This was accepted:\n{inspect.getsource(function)}")
    error = caught.value
    assert "fault in Lanewise" not in error.remedy, str(error)
    assert error.location is not None
    return error


def assert_same_bits(actual, expected, label=""):
    """Equal in type and value, signs of zero included. Any NaN is as good as another."""
    assert actual.dtype == expected.dtype, label
    if actual.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected, label)
        return
    actual, expected = (each.astype(np.complex128).view(np.float64) for each in (actual, expected))
    np.testing.assert_array_equal(actual, expected, label)
    signs = (np.signbit(each) & ~np.isnan(each) for each in (actual, expected))
    np.testing.assert_array_equal(*signs, label)
