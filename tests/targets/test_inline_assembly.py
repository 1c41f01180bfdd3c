"""nvgpu.asm, and PTX that ptxas needs help with."""

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu, nvgpu

Ints = lw.Array[lw.int32, 1]


@lw.kernel
def every_operand(x: Ints, wide: lw.Array[lw.float64, 1], halves: lw.Array[lw.float16, 1]):
    i = gpu.thread_id(0)
    scratch = gpu.shared(32, lw.int32)
    nvgpu.asm("st.shared.b32 [%0], %1; // a comment: é, $1, %9", scratch[i:], x[i])
    gpu.barrier()
    odd, lane = nvgpu.asm(
        "{ .reg .b32 $low; and.b32 $low, %2, 1; setp.ne.s32 %0, $low, 0; mov.u32 %1, %%laneid; }",
        scratch[31 - i],
        returns=(lw.bool, lw.int32),
        pure=True,
    )
    nvgpu.asm("@%1 st.global.b32 [%0], %2;", x[i:], odd, -lane)
    wide[i] = nvgpu.asm("fma.rn.f64 %0, %1, %1, %1;", wide[i], returns=lw.float64, pure=True)
    halves[i] = nvgpu.asm("neg.f16 %0, %1;", halves[i], returns=lw.float16)


def test_every_operand_assembles():
    compiled = lw.compile(every_operand, target="sm_75")
    assert compiled.features == set()
    assert compiled.resources.registers > 0


def test_every_operand(cuda):
    x, wide, halves = (
        np.arange(32, dtype=np.int32),
        np.arange(32.0),
        np.arange(32, dtype=np.float16),
    )
    every_operand.on(cuda)[1, 32](x, wide, halves)
    assert x.tolist() == [-i if (31 - i) % 2 else i for i in range(32)]
    assert wide.tolist() == [i * i + i for i in range(32)]
    assert halves.tolist() == [-i for i in range(32)]


def test_only_pure_text_is_removed_when_unused():
    def unused(x: Ints):
        nvgpu.asm("popc.b32 %0, %1;", x[0], returns=lw.int32, pure=True)
        nvgpu.asm("clz.b32 %0, %1;", x[0], returns=lw.int32)

    ptx = lw.compile(unused, target="sm_80").asm
    assert "clz.b32" in ptx and "popc.b32" not in ptx


@pytest.mark.parametrize(
    ("text", "operand", "message"),
    [
        ("mov.b32 %0, %2;", np.int32(1), "uses %2"),
        ("{ mov.b32 %0, %1;", np.int32(1), "braces"),
        ("mov.b32 %0, é;", np.int32(1), "ASCII"),
        ("mov.b32 %0, %1;\0", np.int32(1), "ASCII"),
        ("mov.b32 %0, %1;", 1, "how wide"),
        ("mov.b32 %0, %1;", np.complex64(1), "complex"),
        (7, np.int32(1), "constant string"),
        ("frobnicate.b32 %0, %1;", np.int32(1), "frobnicate"),
        ('mov.b32 %0, "\\";', np.int32(1), "ptxas"),
    ],
)
def test_bad_text_names_its_line(text, operand, message):
    def bad(x: Ints):
        x[0] = nvgpu.asm(text, operand, returns=lw.int32)

    with pytest.raises(lw.CompileError, match=message) as caught:
        assert lw.compile(bad, target="sm_90").binary
    assert "x[0] = nvgpu.asm(text" in str(caught.value)


def test_the_driver_quotes_bad_text(cuda):
    @lw.kernel
    def bad(x):
        nvgpu.asm("frobnicate.b32 %0;", x[0])

    with pytest.raises(lw.CompileError, match="frobnicate"):
        bad.on(cuda)[1, 1](np.zeros(1, np.int32))


def test_the_cpu_refuses_it():
    with pytest.raises(lw.UnsupportedFeature, match="needs an NVIDIA GPU"):
        lw.compile(every_operand, target="cpu")


def test_over_refuses_text_that_cooperates(cuda):
    @lw.kernel
    def waiting(x):
        nvgpu.asm("bar.sync 0;")

    with pytest.raises(lw.LaunchError, match="over"):
        waiting.on(cuda).over(4)(np.zeros(4))


@lw.kernel
def low_bits(wide, single, half, bytes_, shorts, words):
    i = gpu.global_id(0)
    a, b = (wide[i] + 1).view(lw.uint64), (single[i] + 1).view(lw.uint32)
    bytes_[i, 0], bytes_[i, 1], bytes_[i, 2] = a, b, (half[i] + 1).view(lw.uint16)
    shorts[i, 0], shorts[i, 1], words[i] = a, b, a


def low_bits_arguments():
    values = np.random.default_rng(0).uniform(1, 200, 64)
    floats = [values.astype(kind) for kind in ("f8", "f4", "f2")]
    return *floats, np.zeros((64, 3), "u1"), np.zeros((64, 2), "u2"), np.zeros(64, "u4")


def test_storing_the_low_bits_of_a_float_converts_nothing():
    assert "F2I" not in lw.compile(low_bits, *low_bits_arguments(), target="sm_90a").disassembly


def test_storing_the_low_bits_of_a_float(place):
    *floats, bytes_, shorts, words = arguments = low_bits_arguments()
    low_bits.on(place).over(64)(*arguments)
    bits = np.stack([(each + 1).view(f"u{each.itemsize}") for each in floats], axis=1)
    assert (bytes_ == bits.astype("u1")).all()
    assert (shorts == bits[:, :2].astype("u2")).all()
    assert (words == bits[:, 0].astype("u4")).all()


@lw.kernel
def signs_of_magnitudes(x, out):
    i = gpu.global_id(0)
    out[i] = abs(x[i]) < 0 or abs(x[i]) >= len(x)


@pytest.mark.parametrize("dtype", ["i2", "i4", "i8"])
def test_the_magnitude_of_the_least_integer_is_negative(place, dtype):
    x, out = np.array([np.iinfo(dtype).min, -2, 0, 3, -9], dtype), np.zeros(5, bool)
    signs_of_magnitudes.on(place).over(5)(x, out)
    assert (out == (abs(x) < 0) | (abs(x) >= 5)).all()
    ptx = lw.compile(signs_of_magnitudes, x, out, target="sm_90a")
    assert ptx.binary and "abs.s" not in ptx.asm and "lw_sign" in ptx.asm


@lw.kernel
def extremes_of_negations(x, out):
    i = gpu.global_id(0)
    a, b, c = x[i, 0], x[i, 1], x[i, 2]
    out[i, 0], out[i, 1], out[i, 2] = max(a, -b, c), min(-a, b, c), max(abs(c), a, b)


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4"])
def test_a_negation_keeps_its_sign_among_three(place, dtype):
    x, out = np.random.default_rng(0).integers(-99, 99, (2, 200, 3), dtype)
    extremes_of_negations.on(place).over(200)(x, out)
    a, b, c = x.T
    expected = np.max([a, -b, c], 0), np.min([-a, b, c], 0), np.max([abs(c), a, b], 0)
    assert (out.T == expected).all()
    ptx = lw.compile(extremes_of_negations, x, out, target="sm_90a")
    assert ptx.binary and "neg.s" not in ptx.asm
