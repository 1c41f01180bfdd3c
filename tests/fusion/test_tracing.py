"""What a call sees of the program, when it is traced or compiled again, and what is refused."""

import collections
import dataclasses
import gc
import math
import pickle
import threading
import time
import types
import weakref
from typing import NamedTuple

import numpy as np
import pytest
from fusion_kit import f32, normal, softmax

import lanewise as lw

X = normal(4, 5)
SCALE, WEIGHTS, SETTINGS = 2.0, np.ones(5, f32), {"shift": [1.0]}


def helper(x):
    return x * SCALE


@lw.fuse
def reads_globals(x):
    return helper(x) * (WEIGHTS * 2).T + SETTINGS["shift"][0] + SETTINGS.get("extra", 0)


def test_a_call_sees_todays_globals(monkeypatch):
    def agrees():
        return np.allclose(reads_globals(X), reads_globals.function(X))

    assert agrees()
    for name, value in {"SCALE": 3.0, "WEIGHTS": normal(5), "SETTINGS": {"shift": [4.0]}}.items():
        monkeypatch.setitem(globals(), name, value)
        assert agrees()
    WEIGHTS[2] = 9
    assert agrees()
    SETTINGS["shift"][0] = 5.0
    assert agrees()
    SETTINGS["extra"] = 1.0
    assert agrees()
    monkeypatch.setitem(globals(), "helper", lambda x: -x)
    assert agrees()


class Layer:
    gain = 1.0

    def __init__(self, weights):
        self.weights, self.options = weights, types.SimpleNamespace(relu=False)

    def act(self, x):
        return np.maximum(x, 0) if self.options.relu else x

    @lw.fuse
    def __call__(self, x):
        return self.act(x @ self.weights.T) * self.gain


MAPPINGS = [collections.UserDict, collections.ChainMap, types.MappingProxyType]
FROM_A_MAPPING = {
    "item": lambda x, held: x + held["a"],
    "get": lambda x, held: x + held.get("a") + held.get("b", 0),
    "values": lambda x, held: x + sum(held.values()),
    "len and in": lambda x, held: x * len(held) + ("b" in held),
}
FROM_A_SEQUENCE = {
    "item": lambda x, held: x + held[0],
    "loop": lambda x, held: x + sum(held),
    "len": lambda x, held: x * len(held),
}


def require_todays_contents(function, containers):
    fused = lw.fuse(function)
    for held in containers:
        assert np.allclose(fused(X, held), function(X, held))


@pytest.mark.parametrize("kind", MAPPINGS)
@pytest.mark.parametrize("name", FROM_A_MAPPING)
def test_a_call_sees_what_a_mapping_of_a_library_holds(kind, name):
    contents = [{"a": normal(5)}, {"a": normal(5, seed=1)}, {"a": normal(5), "b": 2.0}, {"a": 3.0}]
    require_todays_contents(FROM_A_MAPPING[name], map(kind, contents))


@pytest.mark.parametrize("kind", [collections.deque, collections.UserList])
@pytest.mark.parametrize("name", FROM_A_SEQUENCE)
def test_a_call_sees_what_a_sequence_of_a_library_holds(kind, name):
    contents = [[normal(5)], [normal(5, seed=1)], [normal(5), 2.0], [3.0], [4.0]]
    require_todays_contents(FROM_A_SEQUENCE[name], map(kind, contents))


def test_a_method_sees_its_object(monkeypatch):
    first, second = Layer(normal(3, 5)), Layer(normal(3, 5, seed=1))
    assert np.allclose(first(X), X @ first.weights.T, atol=1e-6)
    assert np.allclose(second(X), X @ second.weights.T, atol=1e-6)
    first.options.relu = True
    monkeypatch.setattr(Layer, "gain", 2.0)
    assert np.allclose(first(X), 2 * np.maximum(X @ first.weights.T, 0), atol=1e-6)


def test_cells_defaults_and_objects_made_in_the_trace():
    shift, table = 1, np.zeros(5, f32)

    class Shifted:
        def __init__(self, x):
            self.x = x

        def __call__(self):
            return self.x + shift + np.ones(5, f32)

    @lw.fuse
    def function(x, extra=table):
        return Shifted(x)() + extra

    assert np.array_equal(function(X), X + 1 + 1)
    shift, table[:] = 2, 8
    assert np.array_equal(function(X), X + 2 + 1 + 8)


class Pair(NamedTuple):
    low: object
    high: object


@dataclasses.dataclass(frozen=True)
class Summary:
    total: object
    label: str


def test_structured_arguments_and_results():
    @lw.fuse
    def function(layers, *, bounds):
        parts = []
        for layer in layers:
            parts.append(layer["w"] * layer["gain"])
        joined = np.concatenate(parts)
        return {"pair": Pair(*bounds), "summary": Summary(joined.clip(*bounds).sum(), "sum")}, None

    for gain in (2, 3):
        layers = [{"w": np.ones(3), "gain": gain}, {"w": np.ones(2), "gain": -1}]
        found = function(layers, bounds=Pair(0, 10 - gain))
        assert found == ({"pair": Pair(0, 10 - gain), "summary": Summary(3 * gain, "sum")}, None)


def traces_and_compiles(function, calls):
    """How many more of each there are, after the first call. Results are checked."""
    traces = []
    fused = lw.fuse(lambda *given: [traces.append(1), function(*given)][1])
    for number, given in enumerate(calls):
        assert np.allclose(fused(*given), function(*given), atol=1e-4)
        if not number:
            before = lw.cache_info()
    after = lw.cache_info()
    return len(traces) - 1, after.compiled + after.loaded - before.compiled - before.loaded


def test_numbers_are_passed_at_run_time():
    def function(x, a, n):
        return x * (1 / (a + 1)) ** 2 + n - np.sqrt(abs(a))

    assert traces_and_compiles(function, [(X, k / 4, k) for k in range(6)]) == (0, 0)


def test_a_number_that_steers_the_trace_is_checked():
    def function(x, axis, a):
        return x.sum(axis) * (math.exp(a) if a > 0 else 2)

    calls = [(X, 0, -1.0), (X, 0, -2.0), (X, 1, -2.0), (X, 0, 1.0), (X, 0, 2.0), (X, 1, -3.0)]
    assert traces_and_compiles(function, calls)[0] == 3


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda x: x * 2 + np.arange(len(x)) / len(x), [(7,), (1000,), (1001,), (70_003,)]),
        (lambda x: x - x[0], [(300, 500), (77, 1001), (1000, 260)]),
        (softmax, [(30, 1000), (500, 999), (2, 800)]),
        (lambda x: x.mean(0), [(5000, 600), (7001, 1500)]),
        (lambda x: np.tanh(x @ x.T / x.shape[1]), [(200, 300), (210, 401)]),
    ],
)
def test_a_new_size_does_not_compile_again(function, shapes):
    assert traces_and_compiles(function, [(normal(*shape),) for shape in shapes])[1] == 0


def test_one_fused_function_becomes_part_of_another():
    inner = lw.fuse(softmax)
    outer = lw.fuse(lambda x: inner(x) * 2)
    assert np.allclose(outer(X), 2 * inner(X))
    assert len(outer.explain(X).dispatches) == 1


def test_no_argument_is_kept_alive():
    fused, x = lw.fuse(softmax), X.copy()
    gc.disable()
    try:
        fused(x)
        reference, x = weakref.ref(x), None
        assert reference() is None
    finally:
        gc.enable()


def test_threads_and_pickles():
    fused, results = pickle.loads(pickle.dumps(reads_globals.on("cpu"))), {}

    def work(rows):
        results[rows] = all(
            np.allclose(fused(X[:rows]), fused.function(X[:rows])) for _ in range(50)
        )

    threads = [threading.Thread(target=work, args=(rows,)) for rows in (2, 3, 4)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert results == {2: True, 3: True, 4: True}


def test_promotion_to_float64_warns_at_its_line():
    with pytest.warns(lw.PromotionWarning, match="float32 and int64") as caught:
        assert lw.fuse(lambda x: x * np.arange(5))(X).dtype == np.float64
    assert caught[0].filename == __file__


GENERATOR, STATE = np.random.default_rng(0), types.SimpleNamespace()
REFUSED = {
    "branch on the values": lambda x: x if x.sum() > 0 else -x,
    "values of an array": lambda x: math.exp(x[0, 0]),
    r"numpy.sort\(\) is not available": lambda x: np.sort(x),
    r"inv\(\) is not available": lambda x: np.linalg.inv(x),
    "The .argsort of an array": lambda x: x.argsort(),
    r"add.at\(\) is not available": lambda x: np.add.at(x, [0], 1),
    "depends on the values": lambda x: x[x > 0],
    "np.where with one argument": lambda x: np.where(x),
    "np.random gives something new": lambda x: x + np.random.rand(),
    "`GENERATOR` gives something new": lambda x: x + GENERATOR.random(),
    "`time` gives something new": lambda x: x + time.time(),
    "cannot change `STATE`": lambda x: setattr(STATE, "last", x),
    "cannot be broadcast": lambda x: x + x.T,
    "cannot be multiplied": lambda x: x @ x,
    "cannot reshape": lambda x: x.reshape(3, 7),
    "axis 2 is out of bounds": lambda x: x.sum(2),
    "Index 4 is out of bounds": lambda x: x[4],
    "has no max": lambda x: x[:0].max(),
    "300 out of bounds for int8": lambda x: x.astype(np.int8) + 300,
    "cannot be written to an array of int32": lambda x: np.add(x, 1, out=x.astype(np.int32)),
    "complex number cannot become": lambda x: x.__setitem__(0, x[1] * 1j),
    "Complex numbers have no order": lambda x: (x * 1j).max(),
    "unexpected keyword argument 'casting'": lambda x: np.add(x, x, casting="unsafe"),
    "may or may not copy": lambda x: x.T.reshape(-1).fill(0),
    "does not name 2 axes": lambda x: np.einsum("ijk", x),
    "cannot use an array": lambda x: np.vectorize(lambda v: v + x[0, 0])(x),
    "cannot be convolved": lambda x: lw.conv2d(x, x),
    "too large": lambda x: np.zeros((1 << 30, 1 << 30)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_users_line(message):
    with pytest.raises(lw.CompileError, match=message) as caught:
        lw.fuse(REFUSED[message])(X.copy())
    assert f'test_tracing.py", line {REFUSED[message].__code__.co_firstlineno}' in str(caught.value)


def test_a_bad_index_names_the_users_line(anywhere):
    def function(x, rows):
        return np.pad(x[rows - 100] * 2, 3)

    fused = lw.fuse(function).on(anywhere)
    assert fused(X, np.array([100, 96])).shape == (8, 11)
    with pytest.raises(lw.KernelError, match=r"(?s)index -5 is out.*\(4, 5\).*x\[rows - 100\]"):
        fused(X, np.array([100, 95]))


def test_a_traced_array_cannot_outlive_its_trace():
    kept = []
    lw.fuse(lambda x: kept.append(x + 1))(X)
    for use in (lambda: kept[0] * 2, lambda: lw.fuse(lambda x: x + kept[0])(X)):
        with pytest.raises(lw.CompileError, match="do not keep it"):
            use()


def test_a_loop_without_end_is_refused():
    def endless(x):
        while True:
            x = x + x

    with pytest.raises(lw.CompileError, match="over 50,000 array operations"):
        lw.fuse(endless)(X)


@pytest.mark.parametrize("step", ["x * 0.5 + 1", "x[1:] * 0.5 + x[:-1] * 0.25", "x - x.mean() / 2"])
def test_long_chains(hopper, step):
    def chain(x):
        for _ in range(250):
            x = one_step(x)
        return x

    one_step, x = eval(f"lambda x: {step}"), normal(300, dtype=float)
    assert np.allclose(lw.fuse(chain).on(hopper)(x), chain(x))
