"""cuda.jit: signatures, frozen globals, exceptions, and what a dispatcher can be asked."""

import io
import pickle
import re

import numpy as np
import pytest

import lanewise as lw
from lanewise import cuda, types
from lanewise.types import float32, float64, int8, int32, int64, void

SCALE = 2
TABLE = np.arange(4.0)


@pytest.fixture(autouse=True)
def _at(place, monkeypatch):
    monkeypatch.setenv("LANEWISE_PLACE", place)


def _add(x, a):
    i = cuda.grid(1)
    if i < x.size:
        x[i] += a


@cuda.jit
def at_top_level(x):
    x[0] = 1


def result_of(kernel, *arguments, dtype=np.float64):
    out = np.zeros(1, dtype)
    kernel[1, 1](out, *arguments)
    return out[0]


def test_launches_repeat_and_take_any_types():
    add, x, n = cuda.jit(_add), np.zeros(300, np.float32), np.zeros((2, 300), np.int8)[1, ::-2]
    for _ in range(4):
        add[3, 128](x, 0.5)
    add.forall(len(x))(x, 1)
    add.forall(0)(x, 1)
    add[2, 128, 0, 0](n, 130)
    np.testing.assert_array_equal(x, 3)
    np.testing.assert_array_equal(n, -126)
    assert (float32[::1], float64) in add.signatures
    assert (int8[:], int64) in add.signatures


def test_literals_are_wide():
    @cuda.jit
    def tiny(out, x):
        out[0] = x * 1e-60 * 1e60

    assert result_of(tiny, np.float32(3)) == pytest.approx(3, rel=1e-15)


@pytest.mark.parametrize(
    "signature", ["void(float64[:], float32)", "f8[::1], f4", void(float64[:], np.float32)]
)
def test_a_signature_converts_scalars(signature):
    add = cuda.jit(signature)(_add)
    assert result_of(add, 0.1) == np.float32(0.1)
    with pytest.raises(TypeError, match=r"No matching definition of _add.*1-D array of int32"):
        result_of(add, 0.1, dtype=np.int32)


def test_the_signature_with_the_safest_conversions_is_chosen():
    add = cuda.jit([(float64[:], int8), (float64[:], float32), (float64[:], int64)])(_add)
    assert result_of(add, np.int32(2**24 + 1)) == 2**24 + 1
    assert result_of(add, np.float16(0.5)) == 0.5


@pytest.mark.parametrize("text", ["void(float33)", "float32", "void(", "__import__('os')"])
def test_bad_signatures(text):
    with pytest.raises(TypeError, match="is not a signature"):
        cuda.jit(text)


def test_a_kernel_returns_nothing_and_a_declared_one_compiles_at_once():
    with pytest.raises(TypeError, match="void return type"):
        cuda.jit("int32(float32[:], int32)")(_add)
    with pytest.raises(cuda.TypingError, match="size"):
        cuda.jit("void(float32, int32)")(_add)


def test_device_functions_convert_arguments_and_results_and_may_recurse():
    @cuda.jit(int8(int32), device=True)
    def triangle(n):
        return n + triangle(n - 1) if n else 0

    @cuda.jit(device=True, inline="always")
    def halved(x, by=2):
        return x / by

    @cuda.jit
    def kernel(out, n):
        out[0] = halved(triangle(n)) + float32(0.25) + types.int16(1.9)

    assert result_of(kernel, 20.7) == (210 - 256) / 2 + 1.25
    with pytest.raises(ValueError, match="launch configuration"):
        halved(1)
    with pytest.raises(RuntimeError, match="device function as a kernel"):
        halved[1, 1](1)


def test_globals_are_frozen_for_each_tuple_of_types(monkeypatch):
    @cuda.jit
    def kernel(out):
        out[0] = SCALE * TABLE[3]

    monkeypatch.setitem(globals(), "TABLE", TABLE.copy())
    assert [result_of(kernel) for _ in range(4)] == [6] * 4
    monkeypatch.setitem(globals(), "SCALE", 10)
    TABLE[3] = 5
    misaligned = np.zeros(4)[1::2]
    kernel[1, 1](misaligned)
    assert (result_of(kernel), misaligned[0]) == (6, 6)
    assert result_of(kernel, dtype=np.int32) == 50
    kernel.recompile()
    assert result_of(kernel) == 50


def test_a_signature_freezes_at_once():
    functions = []
    for k in range(2):
        functions.append(cuda.jit("i8()", device=True)(lambda: k))  # noqa: B023

    @cuda.jit("void(f8[:])")
    def kernel(out):
        out[0] = 10 * functions[0]() + functions[1]() + k

    k = 100
    assert result_of(kernel) == 2


class Overflow(Exception):
    pass


def _guarded(out, n):
    out[0] = 1
    assert n != 1, "not one"
    if n == 2:
        raise Overflow("too much")
    out[n] = 2


def test_without_debug_an_exception_only_ends_its_thread():
    assert [result_of(cuda.jit(_guarded), n) for n in range(3)] == [2, 1, 1]


@pytest.mark.parametrize(
    ("n", "cls", "text"),
    [(1, AssertionError, "not one"), (2, Overflow, "too much"), (3, IndexError, "3")],
)
def test_debug_raises_the_kernels_own_class(n, cls, text):
    with pytest.raises(cls, match=text) as caught:
        cuda.jit(debug=True, opt=False)(_guarded)[1, 1](cuda.device_array(1), n)
    assert isinstance(caught.value, lw.KernelError)


def test_hints_say_what_comes_back():
    add, kept, changed = cuda.jit(_add), np.zeros(3), np.zeros(3)
    for _ in range(3):
        add[1, 3](cuda.In(kept), 1)
        add[1, 3](cuda.InOut(changed), 1)
    assert (kept.tolist(), changed.tolist()) == ([0] * 3, [3] * 3)


def test_an_extension_replaces_arguments():
    class Lists:
        def prepare_args(self, ty, val, stream, retr):
            if not isinstance(val, list):
                return ty, val
            array = np.array(val)
            retr.append(lambda: val.__setitem__(slice(None), array.tolist()))
            return types.typeof(array), array

    numbers = [1, 2]
    cuda.jit(extensions=[Lists()])(_add)[1, 2](numbers, 5)
    assert numbers == [6, 7]


def test_a_captured_array_cannot_be_written():
    @cuda.jit
    def kernel():
        TABLE[0] = 1

    with pytest.raises(lw.LaunchError, match=r"TABLE.*read-only"):
        kernel[1, 1]()


def test_a_pointer_is_an_address():
    @cuda.jit(void(types.CPointer(float32), int32))
    def count(pointer, n):
        pointer[cuda.threadIdx.x] = n + cuda.threadIdx.x

    x = cuda.device_array(4, np.float32)
    count[1, 4](x.device_ctypes_pointer.value, 5)
    assert x.copy_to_host().tolist() == [5, 6, 7, 8]


def test_specialize_and_the_queries():
    @cuda.jit(launch_bounds=64)
    def staged(x):
        tile = cuda.shared.array(64, float32)
        tile[cuda.threadIdx.x] = x[cuda.threadIdx.x]
        cuda.syncthreads()
        x[cuda.threadIdx.x] = tile[63 - cuda.threadIdx.x]

    x = np.arange(64.0)
    special = staged.specialize(x)
    assert special.specialized
    assert special is staged.specialize(x)
    special.forall(64)(x)
    np.testing.assert_array_equal(x, np.arange(64.0)[::-1])
    with pytest.raises(lw.LaunchError, match="launch_bounds"):
        special[1, 65](x)
    assert special.get_shared_mem_per_block() == 256
    assert staged.get_shared_mem_per_block("void(f4[:])") == 256
    assert list(staged.inspect_llvm()) == [(float32[:],)]
    assert special.overloads[(float64[::1],)].max_cooperative_grid_blocks(64) > 0
    special.inspect_types(text := io.StringIO())
    assert "barrier" in text.getvalue()


def test_numbas_own_types_and_helpers():
    numba = pytest.importorskip("numba")
    twice = numba.njit(lambda x: 2 * x)

    @cuda.jit(numba.void(numba.float64[:], numba.int8))
    def kernel(out, n):
        scratch = cuda.local.array(1, numba.float32)
        scratch[0] = numba.int32(2.5) + twice(n)
        out[0] = scratch[0]

    assert result_of(kernel, 257) == 4


def test_types_and_device_functions_as_arguments():
    @cuda.jit
    def kernel(out, function, dtype):
        scratch = cuda.local.array(1, dtype)
        scratch[0] = function(300)
        out[0] = scratch[0]

    negated, halved = (cuda.jit(device=True)(f) for f in (lambda x: -x, lambda x: x / 2))
    calls = [(negated, int8), (halved, int8), (negated, np.int16), (negated, int32)] * 3
    assert [result_of(kernel, *each) for each in calls] == [-44, -106, -300, -300] * 3


def test_pickling_goes_by_name():
    assert pickle.loads(pickle.dumps(at_top_level)) is at_top_level


def test_options_reach_the_ptx():
    kernel = cuda.jit(launch_bounds=(128, 2), lineinfo=True)(_add)
    ptx = lw.compile(kernel, np.zeros(4), 1.0, target="sm_80").asm
    assert re.search(r"\.maxntid 128.*\.minnctapersm 2.*\.loc", ptx, re.DOTALL)
    assert "faults" not in lw.compile(kernel, np.zeros(4), 1.0, target="sm_80").ir
    with pytest.raises(lw.UnsupportedFeature, match="sm_89"):
        lw.compile(cuda.jit(requires={"wgmma_f16"})(lambda x: None), 1, target="sm_89")
    with pytest.raises(lw.CompileError, match=r"option of cuda\.jit"):
        cuda.jit(fast_math=True)
