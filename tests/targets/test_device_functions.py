"""Python functions that CUDA C++ calls."""

import math
from typing import NamedTuple

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu
from lanewise.backends.nvidia import assemblers, binaries, nvrtc
from lanewise.backends.nvidia.disassembly import disassemble
from lanewise.compiler.cache import cached
from lanewise.runtime import places


class Tally(NamedTuple):
    count: lw.int8
    total: lw.float64


def add_wave(tally, samples, phase, flip):
    assert tally.count >= 0
    i = gpu.global_id(0)
    wave = math.sin(samples[i] * 1e6) + samples[-1] + phase.imag
    return Tally(tally.count + gpu.block_dim(0), tally.total + (-wave if flip else wave))


PARAMETERS = [Tally, lw.ConstPointer[lw.float32], lw.complex64, lw.bool]
CALLER = """
struct Tally { signed char count; double total; };
extern "C" __device__ Tally add_wave(Tally, const float*, float2, bool);
extern "C" __global__ void caller(const float* samples, double* out) {
    Tally tally = add_wave({3, 0.5}, samples + 1, make_float2(9, 2), threadIdx.x & 1);
    out[2 * threadIdx.x] = tally.count;
    out[2 * threadIdx.x + 1] = tally.total;
}
"""


def linked_caller(target, form):
    function = lw.compile_device(add_wave, Tally, PARAMETERS, target=target)
    lto = form == "lto_ir"
    ours = function.lto_ir if lto else function.ptx.encode() + b"\0"
    theirs = nvrtc.compile_source(lw.CudaSource(CALLER), target, cached, lto=lto)
    inputs = [
        binaries.inspect(data, name) if lto else binaries.Binary(name, binaries.PTX, data, [])
        for name, data in [("ours", ours), ("theirs", theirs)]
    ]
    return assemblers.link(inputs, target, cached).code


@pytest.mark.parametrize("target", ["sm_75", "sm_90a"])
@pytest.mark.parametrize("form", ["ptx", "lto_ir"])
def test_a_cuda_kernel_links_with_it(target, form):
    sass = disassemble(linked_caller(target, form))
    assert "caller" in sass and "DADD" in sass


@pytest.mark.parametrize("form", ["ptx", "lto_ir"])
def test_a_cuda_kernel_calls_it(cuda, form, tmp_path):
    cupy = pytest.importorskip("cupy")
    (tmp_path / "caller.cubin").write_bytes(linked_caller(places.device(cuda).target.name, form))
    caller = cupy.RawModule(path=str(tmp_path / "caller.cubin")).get_function("caller")
    samples, out = np.linspace(1, 2, 33, dtype=np.float32), cupy.zeros((32, 2))
    caller((1,), (32,), (cupy.asarray(samples), out))
    wave = np.sin((samples[1:] * np.float32(1e6)).astype(np.float64)) + samples[0] + 2
    assert (out.get()[:, 0] == 35).all()
    np.testing.assert_allclose(out.get()[:, 1], 0.5 + wave * (-1) ** np.arange(32), atol=1e-6)


def test_its_declaration_is_a_header():
    function = lw.compile_device(add_wave, Tally, PARAMETERS, target="sm_80", name="renamed")
    use = "__global__ void use(double* x) { *x = renamed({1, 2}, nullptr, {3, 4}, true).field1; }"
    assert b"renamed" in nvrtc.compile_source(
        lw.CudaSource(function.declaration + use), "sm_80", cached
    )


TABLE = np.arange(4.0)


def recursive(x):
    return x if x < 2 else recursive(x - 1) + recursive(x - 2)


@pytest.mark.parametrize(
    ("function", "returns", "message"),
    [
        (lambda x: print(x), None, "cannot print"),
        (lambda x: gpu.shared(4, lw.int32)[x], lw.int32, "shared arrays"),
        (lambda x: TABLE[x], lw.float64, "the array `TABLE`"),
        (recursive, lw.int32, "recursive"),
        (lambda x: x, None, "declared to return nothing"),
        (lambda x: None, lw.int32, "None"),
        (lambda x, y: x, lw.int32, "missing its argument `y`"),
        (lambda x: lw.nvgpu.cluster_id(0), lw.int32, "clusterid"),
    ],
)
def test_refusals(function, returns, message):
    with pytest.raises(lw.CompileError, match=message):
        lw.compile_device(function, returns, [lw.int32], target="sm_80")
