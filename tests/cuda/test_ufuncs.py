"""vectorize, guvectorize and reduce, against NumPy."""

import math
import pickle

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda
from lanewise.cuda.errors import NumbaPerformanceWarning
from lanewise.cuda.host.contexts import current_context
from lanewise.cuda.ufuncs import plans
from lanewise.types import float32, float64, int32, void
from tests.machine import GPUS

everywhere = pytest.mark.parametrize("where", ["cpu", "sim:sm_90a", *GPUS])
same = np.testing.assert_array_equal


@pytest.fixture(autouse=True)
def _at(where, monkeypatch):
    monkeypatch.setenv("LANEWISE_PLACE", where)


@pytest.fixture(params=["cpu", *GPUS])
def where(request):
    return request.param


@cuda.vectorize([int32(int32, int32), "float32(float32, float32)", (float64, float64)])
def minus(a, b):
    return a - b


@cuda.guvectorize([void(float32[:, :], float32[:], float32[:])], "(m, n), (n) -> (m)")
def times(matrix, vector, out):
    for row in range(len(out)):
        out[row] = 0
        for column in range(len(vector)):
            out[row] += matrix[row, column] * vector[column]


@cuda.guvectorize("(i4[:], i4, i4[:], i4[:], f8[:])", "(n),(),()->(),(n)")
def summary(row, scale, offset, total, halves):
    total[0] = scale * row.sum() + offset[0]
    for k in range(len(row)):
        halves[k] = row[k] / 2


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(dtype)


@everywhere
def test_broadcasting_and_strides():
    x = numbers(4, 3, 5, 6)
    on_device = cuda.to_device(x)
    for left, right in [
        (..., ...),
        (np.s_[:, :1, ::-2], np.s_[0, :, :1, :]),
        (np.s_[1, 1, :, 2], np.s_[0, 0, 0, 0, ...]),
        (np.s_[:0], np.s_[0]),
    ]:
        same(minus(x[left], x[right]), x[left] - x[right], strict=True)
        result = minus(on_device[left], on_device[right])
        same(result.copy_to_host(), x[left] - x[right], strict=True)


def test_repeated_calls_see_new_arrays_and_numbers():
    stream = cuda.stream()
    for step in range(4):
        x = numbers(7, 9) + step
        given, out = cuda.to_device(x, stream), cuda.device_array_like(x.T.copy().T)
        assert minus(given, step + 0.5, out=out, stream=stream) is out
        same(out.copy_to_host(stream=stream), x - (step + 0.5))
        same(minus(step, given).copy_to_host(), step - x)


@everywhere
def test_outputs_that_overlap_inputs_or_have_gaps():
    x = numbers(600)
    given, gaps = cuda.to_device(x), np.zeros(1200, np.float32)
    for _ in range(2):
        minus(given[:-1], 1, given[1:])
        x[1:] = x[:-1] - 1
    minus(given, given[:1], out=given)
    same(given.copy_to_host(), x - x[0])
    minus(x, 2, out=gaps[::2])
    same(gaps.reshape(-1, 2), np.stack([x - 2, 0 * x], 1))


@pytest.mark.parametrize("where", ["sim:sm_90a", *GPUS])
def test_large_arrays_take_several_elements_a_thread(where, monkeypatch):
    length = plans._LARGE_LOOP
    if where not in GPUS:
        monkeypatch.setattr(plans, "_LARGE_LOOP", length := 64)
        monkeypatch.setattr(current_context(), "is_gpu", True)
    for rest in range(4):
        given = cuda.to_device(x := numbers(length + rest))
        same(minus(3, given, out=given).copy_to_host(), 3 - x)


def test_types_choose_the_loop():
    same(minus(numbers(3, dtype=np.int32), 2.9), numbers(3, dtype=np.int32) - 2, strict=True)
    same(minus(1.5, 0.25), np.array([1.25]), strict=True)
    with pytest.raises(TypeError, match=r"\(int8, int8\)"):
        minus(np.int8([1]), np.int8([1]))
    with pytest.raises(TypeError, match="ambiguous"):
        minus(1, 2)


def test_the_cpu_target_casts_and_needs_no_signatures():
    root = lw.vectorize(["f4(f4)", "f8(f8)"], nopython=True)(lambda x: math.sqrt(x))
    same(root(np.int16([4, 9])), np.float32([2, 3]), strict=True)
    assert type(root(16.0)) is np.float64
    positive = lw.vectorize(lambda x: x > 0)
    same(positive(numbers(9)), numbers(9) > 0, strict=True)


def test_a_kernel_calls_a_ufunc_and_not_a_gufunc():
    @cuda.jit
    def call(x, with_gufunc):
        x[0] = minus(x[0], x[1]) if with_gufunc is None else times(x, x, x)

    call[1, 1](x := np.float32([5, 3]), None)
    assert x[0] == 2
    with pytest.raises(lw.CompileError, match="cannot call a gufunc"):
        call[1, 1](x, 1)


@everywhere
def test_a_gufunc_broadcasts_its_outer_axes():
    matrices, vectors = numbers(2, 1, 4, 3).swapaxes(2, 3), numbers(5, 4)
    expected = (matrices @ vectors[..., None])[..., 0]
    same(times(matrices, vectors.astype(np.int8)), expected, strict=True)
    same(times(cuda.to_device(matrices), vectors).copy_to_host(), expected)
    same(times(matrices[0, 0], vectors[0]), expected[0, 0], strict=True)


def test_a_gufunc_with_much_work_for_few_threads_warns(monkeypatch):
    monkeypatch.setattr(current_context(), "is_gpu", True)
    with pytest.warns(NumbaPerformanceWarning, match="low occupancy") as caught:
        times(numbers(128, 128), numbers(128))
    assert caught[0].filename == __file__


def test_long_rows():
    matrices, vector = numbers(5, 3, 70), numbers(70)
    same(times(matrices, vector), matrices @ vector)


def test_simd_chooses_what_the_lanes_take():
    def double(x):
        for k in range(x.shape[1]):
            x[lw.gpu.global_id(0), k] *= 2

    for simd, has_lanes in ("threads", True), ("loops", False):
        kernel = lw.kernel(double, simd=simd).on("cpu")
        kernel.over(5)(x := numbers(5, 70))
        same(x, 2 * numbers(5, 70))
        assert (" x float>" in lw.compile(kernel, x, target="cpu").llvm) == has_lanes


@everywhere
def test_scalar_operands_and_several_outputs():
    rows, offsets = numbers(6, 3, dtype=np.int32), numbers(6, dtype=np.int32)
    totals, halves = summary(rows, 2, offsets)
    same(totals, 2 * rows.sum(1) + offsets)
    same(halves, rows / 2, strict=True)
    assert summary(rows, offsets, 7, out=(totals, None))[0] is totals
    same(totals, offsets * rows.sum(1) + 7)


def test_a_function_that_does_not_fit_is_blamed():
    with pytest.raises(lw.CompileError, match=r"(?s)must be float32.*lambda a: None"):
        cuda.vectorize("f4(f4)")(lambda a: None)(numbers(2))


@everywhere
def test_managed_arrays_count_as_device_arrays():
    (x := cuda.managed_array(5, np.float32))[:] = numbers(5)
    same(minus(x, 1).copy_to_host(), numbers(5) - 1)
    minus(numbers(5), 2, out=x)
    cuda.synchronize()
    same(x, numbers(5) - 2)


def test_an_index_is_checked_in_the_users_line():
    @lw.guvectorize("(n)->()")
    def beyond(row, out):
        out[0] = row[len(row)]

    with pytest.raises(lw.KernelError, match=r"row\[len\(row\)\]"):
        beyond(numbers(2, 3), numbers(2))


@pytest.mark.parametrize(
    ("error", "text", "action"),
    [
        (ValueError, "broadcast", lambda: minus(numbers(2), numbers(3))),
        (ValueError, "output shape", lambda: minus(numbers(2, 3), 1, out=numbers(3))),
        (ValueError, "read-only", lambda: minus(1.0, 1.0, out=np.broadcast_to(0.0, 1))),
        (TypeError, "must be an array", lambda: minus(1.0, 1.0, out=[0.0])),
        (TypeError, "Got 1 positional argument", lambda: minus(1)),
        (ValueError, "both positional and keyword", lambda: minus(1, 1, 1, out=1)),
        (ValueError, "n is 2 here, and 3 before", lambda: times(numbers(2, 3), numbers(2))),
        (ValueError, "insufficient", lambda: times(numbers(3), numbers(3))),
        (TypeError, "astype", lambda: times(numbers(1, 1), cuda.to_device(np.ones(1)))),
        (TypeError, "gives float32", lambda: times(numbers(1, 1), numbers(1), np.ones(1))),
        (TypeError, "empty", lambda: minus.reduce(numbers(0))),
        (NameError, "symbols: m", lambda: cuda.guvectorize("(n)->(m)")(numbers)),
        (ValueError, "not a layout", lambda: cuda.guvectorize("(n->()")(numbers)),
        (TypeError, "cannot return", lambda: cuda.guvectorize("i4(i4, i4[:])", "()->()")(numbers)),
        (ValueError, "mismatch", lambda: cuda.guvectorize("(i4, i4[:])", "(n)->()")(numbers)),
        (ValueError, "Unsupported target", lambda: cuda.vectorize(numbers, target="gpu")),
        (KeyError, "speed", lambda: cuda.vectorize(numbers, speed=3)),
        (TypeError, "1D", lambda: cuda.reduce(numbers)(numbers(2, 2))),
        (TypeError, "device array", lambda: cuda.reduce(numbers)(numbers(2), res=numbers(1))),
    ],
)
def test_misuse(error, text, action):
    with pytest.raises(error, match=text):
        action()


def test_a_ufunc_is_pickled_by_name():
    assert pickle.loads(pickle.dumps(minus)) is minus


@everywhere
def test_reduce_at_every_boundary(where):
    total = cuda.reduce(lambda a, b: a + b)
    x = numbers(1 << 25 if where in GPUS else 30_000, dtype=np.int32) + 20
    given, result = cuda.to_device(x), cuda.to_device(np.int32([0, -1]))
    for size in (0, 1, 15, 17, 255, 257, 2064, 2065, 2304, 8448, 8449, len(x)):
        same(total(given, size, init=5), x[:size].sum(dtype=np.int32) + 5, strict=True)
    stream = cuda.stream()
    for size in (0, 3, len(x)):
        assert total(x, size, result, 7, stream) is None
        same(result.copy_to_host(stream=stream), [x[:size].sum() + 7, -1])


def test_a_ufunc_reduces_with_no_identity_and_keeps_its_input():
    larger = cuda.vectorize("f8(f8, f8)")(lambda a, b: max(a, b))
    x = -1 - np.random.default_rng(0).random(20_001)
    given = cuda.to_device(x)
    assert larger.reduce(given[::-2]) == x[::-2].max()
    same(given.copy_to_host(), x)
