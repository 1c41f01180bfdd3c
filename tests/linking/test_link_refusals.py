"""Inputs for the wrong target, and inputs that are wrong on any."""

import numpy as np
import pytest
from linking_kit import FLOATS, MACHINE_CODE, build, fatbin, library, new_file, unary

import lanewise as lw
from lanewise import gpu

AFFINE = 'extern "C" __device__ float affine(float x) { return 2 * x + 1; }'
SET_RANK = """extern "C" __device__ void set_rank(unsigned* map) {
    unsigned long long address = __cvta_generic_to_shared(map);
    asm volatile("tensormap.replace.tile.rank.shared::cta.b1024.b32 [%0], 2;"
                 :: "l"(address) : "memory");
}"""


def refusal(kernel, target="sm_90", error=lw.CompileError):
    with pytest.raises(error) as caught:
        assert lw.compile(kernel, FLOATS, target=target).binary
    assert "values[i] = function(values[i])" in str(caught.value)
    return caught.value


def setting_rank(form):
    link = [build(SET_RANK, form, "sm_90a")]
    set_rank = lw.extern("set_rank", None, [lw.Pointer[lw.uint32]], link)

    @lw.kernel
    def kernel(out):
        tensor_map, i = gpu.shared(32, lw.uint32), gpu.thread_id(0)
        tensor_map[i] = 0
        gpu.barrier()
        if i == 0:
            set_rank(tensor_map)
        gpu.barrier()
        out[i] = tensor_map[i]

    return kernel


@pytest.mark.parametrize("form", ["source", "ptx", "lto"])
def test_tensormap_replace_needs_an_architecture_target(form):
    kernel, out = setting_rank(form), np.zeros(32, np.uint32)
    compiled = lw.compile(kernel, out, chip="sm_90")
    assert str(compiled.target) == "sm_90a"
    assert "tensormap_replace" in compiled.features
    assert compiled.binary.startswith(b"\x7fELF")
    for target in ("sm_90", "sm_89"):
        with pytest.raises(lw.UnsupportedFeature, match=r"set_rank\(tensor_map\)") as caught:
            lw.compile(kernel, out, target=target)
        assert (caught.value.feature, str(caught.value.target)) == ("tensormap_replace", target)


@pytest.mark.parametrize("form", ["source", "lto"])
def test_tensormap_replace_runs(cuda, form):
    out = np.zeros(32, np.uint32)
    try:
        setting_rank(form).on(cuda)[1, 32](out)
    except lw.UnsupportedFeature as error:
        if str(error.target) == "sm_90a":
            raise
        pytest.skip("needs a Hopper GPU")
    assert out.any()


def test_family_features_in_lto_ir_are_found_although_its_header_does_not_show_them():
    link = [build(SET_RANK, "lto", "sm_100f")]
    set_rank = lw.extern("set_rank", None, [lw.Pointer[None]], link)

    def kernel():
        set_rank(gpu.shared(32, lw.uint32))

    assert str(lw.compile(kernel, chip="sm_103").target) == "sm_103f"


# The target of the build, that of the kernel, and whether portable code and machine code fit.
FITS = [
    ("sm_80", "sm_86", True, True),
    ("sm_80", "sm_89", True, True),
    ("sm_86", "sm_80", False, False),
    ("sm_80", "sm_90", True, False),
    ("sm_90", "sm_90a", True, True),
    ("sm_90a", "sm_90", False, False),
    ("sm_90a", "sm_100a", False, False),
    ("sm_100", "sm_103a", True, True),
    ("sm_100a", "sm_100f", False, False),
    ("sm_100a", "sm_103a", False, False),
    ("sm_100f", "sm_100a", True, True),
    ("sm_100f", "sm_103f", True, True),
    ("sm_100f", "sm_100", False, False),
    ("sm_100f", "sm_120f", False, False),
]


@pytest.mark.parametrize("form", ["ptx", "lto", "cubin", "sass fatbin", "ptx fatbin"])
@pytest.mark.parametrize(("built", "target", "portable", "machine"), FITS)
def test_the_target_of_each_input_is_checked(form, built, target, portable, machine):
    kernel = unary("affine", [build(AFFINE, form, built)])
    unmarked = form == "lto" and built.endswith("f")
    if form == "cubin" and target.startswith("sm_103"):
        machine = False  # From Blackwell on, only a fatbin carries a cubin to a later chip.
    if unmarked or (machine if form in ("cubin", "sass fatbin") else portable):
        assert lw.compile(kernel, FLOATS, target=target).binary.startswith(b"\x7fELF")
    else:
        assert f"built for {built}," in str(refusal(kernel, target, lw.UnsupportedFeature))


@pytest.mark.parametrize("form", MACHINE_CODE)
def test_a_chip_takes_the_target_of_its_input(form):
    kernel = unary("affine", [build(AFFINE, form, "sm_90a")])
    assert str(lw.compile(kernel, FLOATS, chip="sm_90").target) == "sm_90a"


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "sm_90a", "sm_120"])
def test_a_fatbin_gives_the_entry_that_fits(target):
    path = fatbin(AFFINE, ("elf", "sm_80"), ("nvvm", "sm_90a"), ("ptx", "sm_89"))
    assert lw.compile(unary("affine", path), FLOATS, target=target).binary.startswith(b"\x7fELF")


def test_a_library_with_some_builds():
    builds = {"sm_80": lw.CudaSource(AFFINE)}
    kernel = unary("affine", lambda target: builds[str(target)])
    assert "fma" in lw.compile(kernel, FLOATS, target="sm_80").asm
    assert "no build for sm_90" in str(refusal(kernel, "sm_90", lw.UnsupportedFeature))


def test_requires_and_other_vendors():
    kernel = unary("affine", lw.CudaSource(AFFINE), requires={"wgmma_f16"})
    assert refusal(kernel, "sm_90", lw.UnsupportedFeature).feature == "wgmma_f16"
    assert str(lw.compile(kernel, FLOATS, chip="sm_90").target) == "sm_90a"
    refusal(unary("affine", lw.CudaSource(AFFINE)), "cpu", lw.UnsupportedFeature)


@pytest.mark.parametrize("form", ["source", "lto", "cubin", "archive"])
def test_missing_symbols(form):
    assert "absent" in refusal(unary("absent", library(AFFINE, form)), "sm_90a").message


@pytest.mark.parametrize("form", ["source", "lto", "cubin"])
def test_symbols_that_are_missing_further_down_or_mangled(form):
    text = """__device__ float absent(float);
    extern "C" __device__ float outer(float x) { return absent(x); }
    __device__ float mangled(float x) { return x; }"""
    assert "absent" in refusal(unary("outer", library(text, form))).message
    assert 'extern "C"' in str(refusal(unary("mangled", library(text, form))))
    assert lw.compile(unary("_Z7mangledf", library(text, form)), FLOATS, target="sm_90").binary


def test_a_symbol_defined_twice():
    link = [lw.CudaSource(AFFINE), lw.CudaSource(AFFINE.replace("2", "3"))]
    assert "defined twice" in refusal(unary("affine", link)).message


@pytest.mark.parametrize("form", ["source", "lto", "cubin"])
@pytest.mark.parametrize(
    "heading", ["float f(double x)", "double f(float x)", "float f(int x, int)"]
)
def test_a_signature_that_differs(form, heading):
    refusal(unary("f", library(f'extern "C" __device__ {heading} {{ return x; }}', form)))


@pytest.mark.parametrize(
    ("item", "words"),
    [
        (lw.CudaSource(AFFINE.replace("2", "nothing")), '"nothing" is undefined'),
        (lw.CudaSource("#include <no_such.h>"), "no_such.h"),
        (lw.CudaSource(AFFINE, options=["--no-such"]), "--no-such"),
        (lw.CudaSource(AFFINE.replace("return", 'asm("nonsense.b32;"); return')), "nonsense"),
        (
            lw.CudaSource(AFFINE.replace("__device__ float", "__global__ void")[:-21] + "{}"),
            "kernel",
        ),
        (lw.CudaSource(""), "affine"),
        (lw.PtxSource("garbage"), "not valid PTX"),
        (lw.LtoIr(b"garbage"), "damaged"),
        ("no_such_file.cu", "no_such_file.cu"),
        (".", "cannot be read"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_bad_text(item, words):
    assert words in refusal(unary("affine", [item])).message


@pytest.mark.parametrize("form", ["ptx file", "lto file", "cubin", "sass fatbin", "object"])
@pytest.mark.parametrize("damage", ["empty", "tiny", "truncated", "overwritten"])
def test_damaged_files(form, damage):
    path = build(AFFINE, form, "sm_90a")
    data = path.read_bytes()
    damaged = {
        "empty": b"",
        "tiny": data[:20],
        "truncated": data[: len(data) * 3 // 4],
        "overwritten": data[:100] + b"\xa5" * (len(data) - 100),
    }
    refusal(unary("affine", new_file(path.suffix, damaged[damage])), "sm_90a")
