"""declare_device, and compile: the two directions of a call between Python and CUDA C++."""

import io
import math

import numpy as np
import pytest
from machine import GPUS

import lanewise as lw
from lanewise import cuda, types
from lanewise.types import float32, float64, int32, int64

pytest.importorskip("cuda.bindings.nvrtc")

SOURCE = cuda.CUSource("""
extern "C" __device__ int scaled(float *out, float x, int by) { *out = x * by; return by < 0; }
extern "C" __device__ double plain(double x) { return x + 0.5; }
extern "C" __device__ int bump(void *, int *x) { *x += 7; return 0; }
extern "C" __device__ int last(double *out, void *, void *, long long size, long long itemsize,
                               char *data, long long length, long long stride) {
    *out = *(double *)(data + (length - 1) * stride) + size * itemsize;
    return 0;
}
extern "C" __device__ int swapped(double2 *out, double real, double imag) {
    *out = {imag, real};
    return 0;
}
""")
DESCRIPTOR = cuda.CUSource(r"""
#include <cuda_fp16.h>
extern "C" __device__ int set_descriptor(int *out, int *smem) {
    unsigned address = __cvta_generic_to_shared(smem);
    asm volatile("tensormap.replace.tile.rank.shared::cta.b1024.b32 [%0], 2;" :: "r"(address));
    return 0;
}
""")
ffi = cuda.ffi


@pytest.fixture(params=["compiled", "launched"])
def run(request, monkeypatch):
    """Makes a cubin and gives False, or launches one thread on a GPU and gives True."""
    monkeypatch.delenv("LANEWISE_PLACE", raising=False)

    def only_compile(kernel, *arguments):
        assert lw.compile(kernel, *arguments, target="sm_90a").binary.startswith(b"\x7fELF")
        return False

    def launch(kernel, *arguments):
        kernel[1, 1](*arguments)
        return True

    if request.param == "launched" and "cuda" not in GPUS:
        pytest.skip("needs an NVIDIA GPU")
    return launch if request.param == "launched" else only_compile


def test_both_conventions(run):
    scaled = cuda.declare_device("scaled", "float32(float32, int32)", link=SOURCE)
    plain = cuda.declare_device("plain", float64(float64), abi="c")
    bump = cuda.declare_device("bump", "void(CPointer(int32))")
    last = cuda.declare_device("last", float64(float64[:]))
    swapped = cuda.declare_device("swapped", "complex128(complex128)")

    @cuda.jit(link=[SOURCE])
    def kernel(out, n):
        out[0] = scaled(1.5, n[0]) + plain(2)
        bump(ffi.from_buffer(n[1:]))
        out[1] = last(out[::2])
        out[2] = swapped(1 + 3j).real
        out[3] = scaled(1, -1)  # Its status ends the thread.

    out, n = np.arange(6.0), np.array([4, 1], np.int32)
    if run(kernel, out, n):
        assert (out.tolist(), n.tolist()) == ([8.5, 4 + 3 * 8, 3, 3, 4, 5], [4, 8])


def _setting_a_descriptor(ffi):
    signature = types.int32(types.CPointer(types.int32))
    set_descriptor = cuda.declare_device("set_descriptor", signature, link=[DESCRIPTOR])

    @cuda.jit
    def kernel(a):
        sm = cuda.shared.array(1, dtype=np.int32)
        set_descriptor(ffi.from_buffer(sm))
        sm[0] = 2
        cuda.syncthreads()
        a[0] = sm[0]

    return kernel


def test_linked_code_that_needs_hopper(run):
    if "cuda" in GPUS and cuda.get_current_device().compute_capability != (9, 0):
        pytest.skip("needs Hopper")
    a = np.zeros(1, np.int32)
    assert not run(_setting_a_descriptor(ffi), a) or a[0] == 2


def test_other_chips_are_told_what_they_lack():
    kernel = _setting_a_descriptor(pytest.importorskip("cffi").FFI())
    assert "tensormap.replace" in cuda.compile_ptx(kernel, (int32[:],), cc=(9, 0, "a"))[0]
    assert ".target sm_100f" in cuda.compile_ptx(kernel, (int32[:],), cc=(10, 0, "f"))[0]
    with pytest.raises(lw.UnsupportedFeature, match=r"(?s)sm_89.*set_descriptor\(ffi") as caught:
        cuda.compile_ptx(kernel, (int32[:],), cc=(8, 9))
    assert "tensormap" in caught.value.feature


def _weighted(x, weights, pair):
    return x * weights[-1, 0] + pair[0], pair[1] + 1


@pytest.mark.parametrize("abi", ["c", "numba"])
@pytest.mark.parametrize(("output", "holder"), [("ptx", cuda.PTXSource), ("ltoir", cuda.LTOIR)])
def test_what_is_compiled_can_be_declared(run, abi, output, holder):
    taken = float32, float32[:, ::1], types.UniTuple(int32, 2)
    named = {"abi_name": "weighted"}
    code, returns = cuda.compile(_weighted, taken, abi=abi, abi_info=named, output=output)
    assert returns == types.Tuple([float64, int64])
    held = holder(io.StringIO(code) if output == "ptx" else code)
    weighted = cuda.declare_device("weighted", returns(*taken), link=held, abi=abi)

    @cuda.jit
    def kernel(out, weights):
        out[0], out[1] = weighted(2, weights, (5, 6))

    out = np.zeros(2)
    if run(kernel, out, np.arange(6, dtype=np.float32).reshape(3, 2)):
        assert out.tolist() == [13, 7]


def test_a_declared_result_is_converted():
    ptx, returns = cuda.compile_ptx(lambda x: x / 2, "float32(int32)", device=True, cc=(8, 0))
    assert returns == float32
    assert ".visible .func" in ptx
    assert ".target sm_80" in ptx


def test_a_device_function_shows_its_own_ptx(monkeypatch):
    monkeypatch.setenv("LANEWISE_PLACE", "sim:sm_89")
    root = cuda.jit("f4(f4)", device=True, fastmath=True)(lambda x: math.sqrt(x))
    assert "sqrt.approx" in root.inspect_asm()[(float32,)]


def test_refusals():
    with pytest.raises(TypeError, match="Return type"):
        cuda.declare_device("f", (int32,))
    with pytest.raises(lw.CompileError, match="cc= takes"):
        cuda.compile_ptx(lambda: None, (), cc=90)
    with pytest.raises(TypeError, match="void return type"):
        cuda.compile_ptx(lambda: 1, "int32()")
    plain = cuda.declare_device("plain", float64(float64), link=cuda.Cubin(b"junk", "mine"))
    with pytest.raises(lw.CompileError, match="mine is damaged"):
        cuda.compile_ptx(lambda: print(plain(1)), ())
    with pytest.raises(lw.CompileError, match="No matching definition of plain"):
        cuda.compile_ptx(lambda: print(plain(1j)), ())
