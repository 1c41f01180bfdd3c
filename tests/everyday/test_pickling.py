import copy
import functools
import pickle
import sys
import threading
import warnings

import cloudpickle
import numpy as np
import pytest
from notebook_kit import in_worker, run_cells

import lanewise as lw
from lanewise import amdgpu, cuda, gpu, nvgpu, tile
from tests.machine import PLACES

HELPERS = """
from __future__ import annotations

import dataclasses, math
import numpy as np
import lanewise as lw
from lanewise import cuda, gpu, tile
from lanewise.cuda import float32x2, threadIdx
from lanewise.gpu import fma, global_id
from lanewise.tile import atomic_add

PASSWORD = "a line that no kernel needs"
SCALE, TABLE = 3, np.arange(8, dtype=np.float32) * 10

def scaled(value):
    return value * SCALE

def flavour():
    return 1

table = lw.Overlays()
table.replace(flavour)(lambda: 2)

@table.replace(flavour, when="nvidia")
def _():
    return 3

@table.replace(math.sqrt)
def _(value):
    return -value

@dataclasses.dataclass(frozen=True)
class Line:
    slope: int

    def at(self, value):
        return self.slope * value + 1

LINE = Line(5)

@lw.kernel
def annotated(x: lw.Array[lw.float32, 1], wrapped: lw.uint8, N: lw.Const[int] = 2):
    held = gpu.local(N, np.int32)
    held[1] = wrapped + np.uint8(250)
    x[global_id(0)] = held[1]
"""
KERNELS = """
@lw.kernel
def threads(x):
    i = global_id(0)
    x[i] = fma(x[i], 2, scaled(TABLE[i])) + LINE.at(i)

@lw.kernel(overlays=table)
def overlaid(x):
    x[global_id(0)] = flavour() + math.sqrt(10.0)

@tile.kernel(warps=1)
def tiles(x):
    atomic_add(x, (tile.arange(8),), tile.map(lambda v: scaled(v), tile.load(x, (0,), (8,))))

@lw.autotune(STEP=[1, 2])
@lw.kernel
def tuned(x, STEP: lw.Const[int]):
    for k in range(STEP):
        x[global_id(0) * STEP + k] += SCALE

@lw.kernel(forbid={"float64"})
def forbidding(x):
    x[0] = np.float64(x[1]) / 3

@lw.kernel
def failing(x):
    x[global_id(0) + 1] = 0

@lw.kernel
def applying(x, function):
    x[global_id(0)] = function(x[global_id(0)])

@lw.device
def marked(value):
    return fma(value, value, 1)

@lw.fuse
def fused(x, depth=2):
    return fused(scaled(x), depth - 1) if depth else x + TABLE

@lw.fuse
def mistaken(x):
    return x @ x[:3]

@cuda.jit(device=True)
def is_even(n):
    return True if n == 0 else is_odd(n - 1)

@cuda.jit("boolean(int64)", device=True)
def is_odd(n):
    return False if n == 0 else n % 2 == 1

@cuda.jit("void(float32[:])")
def jitted(x):
    x[threadIdx.x] = float32x2(is_even(threadIdx.x), 7).x + SCALE

@cuda.jit(device=True)
def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)

@cuda.vectorize(["float32(float32)"])
def ufunc(value):
    return factorial(int(value))

@cuda.guvectorize(["void(float32[:], float32[:])"], "(n)->()")
def gufunc(row, out):
    out[0] = scaled(row[7])

def launched(kernel, *more, extent=8, subscript=None):
    x = np.arange(8, dtype=np.float32)
    (kernel[subscript] if subscript else kernel.over(extent))(x, *more)
    return x
"""
with warnings.catch_warnings(action="ignore"):  # There may be no GPU for cuda.jit.
    NOTEBOOK = run_cells(HELPERS, KERNELS)
X = np.arange(8, dtype=np.float32)


def closure(shift):
    @lw.kernel
    def shifted(x):
        assert x[0] >= 0  # pytest rewrites this, so only the sender can prove the source.
        x[gpu.global_id(0)] += shift

    return shifted


def launch(name, *more, **how):
    return functools.partial(NOTEBOOK["launched"], NOTEBOOK.get(name, name), *more, **how)


def call(name):
    return functools.partial(NOTEBOOK[name], X)


CASES = {
    "helpers and a table": (launch("threads"), 2 * X + 30 * X + 5 * X + 1),
    "overlays": (launch("overlaid"), [-8] * 8),
    "another target": (launch(NOTEBOOK["overlaid"].on("sim:sm_80")), [-7] * 8),
    "annotations as strings": (launch("annotated", 10), [4] * 8),
    "tiles": (launch("tiles", subscript=1), 4 * X),
    "tuned": (launch("tuned", extent=lambda STEP: 8 // STEP), X + 3),
    "a closure": (launch(closure(4)), X + 4),
    "a marked helper as an argument": (launch("applying", NOTEBOOK["marked"]), X * X + 1),
    "fused": (call("fused"), 9 * X + 10 * X),
    "cuda.jit": (launch("jitted", subscript=(1, 8)), 4 - X % 2),
    "a ufunc": (call("ufunc"), [1, 1, 2, 6, 24, 120, 720, 5040]),
    "a gufunc": (call("gufunc"), 21),
    "the fastest place": (launch(NOTEBOOK["tiles"].on(PLACES[0]), subscript=1), 4 * X),
}
ERRORS = {
    "options": (launch("forbidding"), "CompileError", "x[0] = np.float64(x[1]) / 3"),
    "an index": (launch("failing"), "KernelError", "x[global_id(0) + 1] = 0"),
    "shapes": (call("mistaken"), "", "return x @ x[:3]"),
}


@pytest.fixture(scope="module")
def results():
    return in_worker(
        {name: cloudpickle.dumps(task) for name, (task, *_) in (CASES | ERRORS).items()}
    )


@pytest.mark.parametrize("name", CASES)
def test_a_worker_with_no_source_runs_it(results, name):
    assert not isinstance(results[name], str), results[name]
    np.testing.assert_array_equal(results[name], CASES[name][1])


@pytest.mark.parametrize("name", ERRORS)
def test_a_workers_error_shows_the_line(results, name):
    _, kind, line = ERRORS[name]
    assert results[name].startswith(kind)
    assert line in results[name]
    assert 'File "/nowhere/cell_' in results[name]


def test_the_standard_pickle_takes_it_and_it_can_be_passed_on():
    kernel = NOTEBOOK["threads"]
    for _ in range(2):
        data = pickle.dumps(kernel.on("cpu"))
        kernel = pickle.loads(data)
    assert (kernel.place, kernel.__name__, b"no kernel needs" in data) == ("cpu", "threads", False)
    np.testing.assert_array_equal(launch(kernel)(), CASES["helpers and a table"][1])


def test_a_kernel_that_arrives_again_is_the_same_unless_its_globals_differ():
    first, again, other = (pickle.loads(pickle.dumps(closure(shift))) for shift in (1, 1, 2))
    assert first is again
    assert (launch(first)()[0], launch(other)()[0]) == (1, 2)


@pytest.mark.parametrize("count", [np.zeros(1, np.int32), bytearray(1)], ids=type)
def test_arrays_that_it_holds_arrive_afresh(count):
    @lw.kernel
    def counting(x):
        count[0] += 1
        x[0] = count[0]

    data = pickle.dumps(counting)
    assert [launch(pickle.loads(data), extent=1)()[0] for _ in range(2)] == [1, 1]


@lw.kernel
def importable(x):
    x[0] = 9


def test_a_module_can_be_sent_by_value():
    assert pickle.loads(pickle.dumps(importable)) is importable
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    try:
        sent = pickle.loads(pickle.dumps(importable))
    finally:
        cloudpickle.unregister_pickle_by_value(sys.modules[__name__])
    assert (sent is importable, launch(sent, extent=1)()[0]) == (False, 9)


def test_it_is_its_own_copy():
    for each in map(NOTEBOOK.get, ("threads", "tuned", "fused", "jitted", "ufunc")):
        assert copy.copy(each) is copy.deepcopy(each) is each


def test_every_builtin_keeps_its_identity():
    modules = gpu, tile, nvgpu, amdgpu, cuda.libdevice, cuda.fp16
    named = [getattr(each, name) for each in modules for name in dir(each) if name[0] != "_"]
    builtins = [*filter(callable, named), cuda.atomic.add, cuda.shared.array, cuda.laneid]
    sent = pickle.loads(pickle.dumps(lw.fuse(lambda given=builtins: given)))
    assert [a for a, b in zip(builtins, sent.function(), strict=True) if a is not b] == []


def test_an_extern_and_a_record_type_travel():
    twice = lw.extern("twice", lw.float32, [lw.float32], link=lw.PtxSource("// none"))
    record = np.dtype([("a", np.float32)])

    def body(x: lw.Array[record, 1]):
        x[0]["a"] = 2

    sent = pickle.loads(pickle.dumps(lw.kernel(body)))
    sent.over(1)(x := np.zeros(1, record))
    assert x["a"][0] == 2
    arrived = pickle.loads(pickle.dumps(lw.fuse(lambda: twice))).function()
    assert arrived.signature.parameters == twice.signature.parameters


def test_what_cannot_be_pickled_names_the_kernel():
    with pytest.raises(TypeError, match="lock") as caught:
        pickle.dumps(closure(threading.Lock()))
    assert "<kernel shifted>" in caught.value.__notes__[0]
