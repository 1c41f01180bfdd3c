"""A launch sees today's program, and compiles only when it has to."""

import copy as copying
import pickle
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from launch_kit import REPEATS, add_one, copy_2d, fresh, is_native, run_script, saxpy

import lanewise as lw
from lanewise import gpu
from lanewise.compiler.pipeline import Compiled

SCALE = 1
SETTINGS = types.SimpleNamespace(depth=1, table={"key": [0, 1]})
MODULE = types.ModuleType("a_module")
MODULE.value = 1


class Holder:
    value = 1


def helper():
    return SCALE


def two():
    return 2


@lw.kernel
def by_name(x):
    x[0] = 1


@pytest.fixture
def compilations(monkeypatch):
    """The jobs that have gone through the front end, whether or not their code was cached."""
    jobs, original = [], Compiled.__init__

    def counted(self, job):
        jobs.append(job.function)
        original(self, job)

    monkeypatch.setattr(Compiled, "__init__", counted)
    return jobs


def result_of(kernel):
    x = np.zeros(1)
    kernel[1, 1](x)
    return x[0]


CHANGES = {
    "global": (lambda: SCALE, lambda patch: patch.setitem(globals(), "SCALE", 2)),
    "type": (lambda: SCALE, lambda patch: patch.setitem(globals(), "SCALE", np.float32(2))),
    "helper's global": (helper, lambda patch: patch.setitem(globals(), "SCALE", 2)),
    "helper": (lambda: helper(), lambda patch: patch.setitem(globals(), "helper", two)),
    "helper's code": (helper, lambda patch: patch.setattr(helper, "__code__", two.__code__)),
    "attribute": (lambda: SETTINGS.depth, lambda patch: patch.setattr(SETTINGS, "depth", 2)),
    "item": (
        lambda: SETTINGS.table["key"][1],
        lambda patch: patch.setitem(SETTINGS.table, "key", [0, 2]),
    ),
    "length": (
        lambda: len(SETTINGS.table),
        lambda patch: patch.setitem(SETTINGS.table, "other", 0),
    ),
    "module": (lambda: MODULE.value, lambda patch: patch.setattr(MODULE, "value", 2)),
    "class": (lambda: Holder.value, lambda patch: patch.setattr(Holder, "value", 2)),
    "builtin": (lambda: abs(1), lambda patch: patch.setitem(globals(), "abs", lambda _: 2)),
}


@pytest.mark.parametrize(("read", "change"), CHANGES.values(), ids=CHANGES)
def test_a_launch_sees_a_change(read, change):
    @lw.kernel
    def store(x):
        x[0] = read()

    for _ in range(2):
        assert [result_of(store) for _ in range(REPEATS)] == [1] * REPEATS
        assert is_native(lambda: result_of(store))
        with pytest.MonkeyPatch.context() as patch:
            change(patch)
            assert [result_of(store) for _ in range(REPEATS)] == [2] * REPEATS
            assert is_native(lambda: result_of(store))


def test_a_name_that_is_gone(monkeypatch):
    value = 1

    @lw.kernel
    def store(x):
        x[0] = value + SCALE  # noqa: F821

    assert [result_of(store) for _ in range(REPEATS)] == [2] * REPEATS
    monkeypatch.delitem(globals(), "SCALE")
    with pytest.raises(lw.CompileError, match="SCALE"):
        result_of(store)
    del value
    with pytest.raises(lw.CompileError, match="value"):
        result_of(store)


def test_two_kernels_from_one_def():
    def make(size):
        @lw.kernel
        def store(x):
            x[0] = len(gpu.local(size, np.int8))

        return store

    kernels = make(4), make(8)
    for _ in range(REPEATS):
        assert [result_of(each) for each in kernels] == [4, 8]


def test_a_changing_number_stops_compiling(compilations):
    time, step, offsets = 0.0, 0, (0, 0)

    @lw.kernel
    def store(x):
        x[0] = time + step + offsets[1]

    for turn in range(40):
        time, step, offsets = turn / 2, turn // 10, (0, turn)
        assert result_of(store) == time + step + turn
    assert len(compilations) <= 4
    time = -9.0
    assert is_native(lambda: result_of(store))


def test_one_number_changes_while_another_must_stay_constant(compilations):
    size = time = 1

    @lw.kernel
    def store(x):
        x[0] = len(gpu.local(size, np.int8)) * 100 + time

    for time in range(30):
        size = 1 + time % 3
        assert result_of(store) == size * 100 + time
        if time == 9:
            compilations.clear()
    assert not compilations


def test_a_const_argument_is_always_compiled_in():
    @lw.kernel
    def store(x, size: lw.Const[int]):
        x[0] = np.int8(0) + size

    for size in range(8):
        store[1, 1](np.zeros(1), size)
    with pytest.raises(lw.CompileError, match="300"):
        store[1, 1](np.zeros(1), 300)


def test_a_captured_array_is_a_hidden_argument(compilations):
    table = np.zeros(1)

    @lw.kernel
    def store(x):
        x[0] = table[-1]
        table[0] = -1

    for size in range(2, 12):
        table = np.arange(size, dtype=float)
        assert (result_of(store), table[0]) == (size - 1, -1)
    assert len(compilations) == 1
    assert is_native(lambda: result_of(store))


def test_something_that_changes_at_every_read():
    class Fickle:
        def __getattr__(self, name):
            if name != "cls":
                raise AttributeError(name)
            return type("New", (), {"value": 1})

    fickle = Fickle()

    @lw.kernel
    def store(x):
        x[0] = fickle.cls.value

    with pytest.raises(lw.CompileError, match="different each time"):
        result_of(store)


def test_sizes_never_compile(compilations):
    flat, square = fresh(saxpy), fresh(copy_2d)
    for size in (1000, 0, 1, 2, 7, 16, 17, 4096, 100_000):
        x, y = np.ones(size, np.float32), np.zeros(size, np.float32)
        flat[max(lw.cdiv(size, 64), 1), 64](2.0, x, y)
        assert (y == 2).all()
    for shape in ((8, 8), (1, 4), (100, 12), (3, 4000), (1, 1)):
        x, y = np.ones(shape, np.float32), np.zeros(shape, np.float32)
        square.over(shape)(x, y)
        assert (y == 1).all()
    assert compilations == [saxpy, copy_2d]


def test_many_threads_make_the_first_calls(compilations):
    kernel, start = fresh(add_one), threading.Barrier(8)

    def work(number):
        x = np.zeros(64, (np.int32, np.float64)[number % 2])
        start.wait()
        for _ in range(200):
            kernel[2, 32](x)
        return x.tolist()

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(work, range(8))) == [[200] * 64] * 8
    assert len(compilations) == 2


def test_a_kernel_is_pickled_and_copied_by_name():
    for kernel in (by_name, by_name.on("cpu"), by_name.on("cuda").on("cpu")):
        assert pickle.loads(pickle.dumps(kernel)) is copying.deepcopy(kernel) is kernel


def test_forks(tmp_path):
    script = """
        import os, sys, threading, warnings
        import numpy as np
        import lanewise as lw

        warnings.simplefilter("ignore", DeprecationWarning)
        assert not {"torch", "llvmlite", "ml_dtypes", "jax", "cupy"} & set(sys.modules)

        @lw.kernel
        def add(x, step: lw.Const[int]):
            x[lw.gpu.global_id(0)] += step

        def total(step):
            x = np.zeros(1 << 20, np.int8)
            for _ in range(4):
                add.over(len(x))(x, step)
            return int(x.mean())

        def in_child(step):
            if os.fork() == 0:
                os._exit(total(step))
            print(os.waitstatus_to_exitcode(os.wait()[1]))

        in_child(1)
        total(1)
        in_child(1)
        compiling = threading.Thread(target=lambda: [total(step) for step in range(10, 20)])
        compiling.start()
        in_child(2)
        in_child(3)
        compiling.join()
    """
    assert run_script(tmp_path / "forks.py", script).split() == ["4", "4", "8", "12"]
