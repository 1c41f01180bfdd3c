"""What LLVM and lld make of thread kernels: the file, its metadata and its instructions."""

import ctypes
import math
import re
import struct
import sys

import ml_dtypes
import numpy as np
import pytest
from code_object_kit import CHIPS, kernel_metadata, metadata

import lanewise as lw
from examples import histogram, matmul, nbody, reduction, scan, sparse, stencil
from lanewise import gpu
from lanewise.backends.amd import linker
from lanewise.compiler.pipeline import Compiled
from lanewise.llvm import isolated

# EF_AMDGPU_MACH, from LLVM's AMDGPUUsage.
MACHINES = {"gfx90a": 0x3F, "gfx942": 0x4C, "gfx950": 0x4F, "gfx1100": 0x41, "gfx1201": 0x4E}
FLOATS, INTEGERS = np.zeros(64, np.float32), np.zeros(64, np.int32)


def saxpy(a, x, y):
    i = gpu.global_id(0)
    if i < len(y):
        y[i] += a * x[i]


def instructions(function, *arguments, chip="gfx942", **options):
    text = lw.compile(lw.kernel(function, **options), *arguments, target=chip).asm
    return "\n".join(re.findall(r"(?m)^\t([a-z].*)", text))


def of_each_element(function, x, out=None, **options):
    def kernel(x, out):
        out[gpu.global_id(0)] = function(x[gpu.global_id(0)])

    return instructions(kernel, x, x.copy() if out is None else out, **options)


@pytest.mark.parametrize("chip", CHIPS)
def test_the_file_is_a_shared_library_of_version_5_for_the_chip(chip):
    compiled = lw.compile(saxpy, 2.0, FLOATS, FLOATS.copy(), chip=chip)
    header = struct.unpack_from("<4s3xBB7xHH28xI", compiled.binary)
    assert header[:5] == (b"\x7fELF", 64, 3, 3, 224)  # AMDGPU_HSA, its V5, ET_DYN and EM_AMDGPU.
    assert header[5] & 0xFF == MACHINES[chip]
    assert metadata(compiled.binary)["amdhsa.target"] == f"amdgcn-amd-amdhsa--{chip}"
    kernel, resources = kernel_metadata(compiled), compiled.resources
    assert kernel[".name"] == compiled.program.symbol
    assert kernel[".wavefront_size"] == lw.target(chip).warp_size
    assert kernel[".max_flat_workgroup_size"] == 1024
    assert resources == (0, 0, kernel[".vgpr_count"], 0)
    assert 0 < resources.registers <= 8
    assert ".amdhsa_float_denorm_mode_32 3" in compiled.asm  # Subnormals are kept.


@pytest.mark.parametrize("chip", ["gfx942", "gfx1100"])
def test_arguments_lie_as_in_a_c_struct_and_none_is_hidden(chip):
    def mixed(flag, small, x, half, wide, single, z):
        print(gpu.warp_id(), gpu.grid_dim(1))
        gpu.grid_barrier()
        x[gpu.global_id(0), gpu.global_id(1)] = flag + small + half + wide + single + z

    scalars = np.float16(1), np.float64(2), np.float32(3), np.complex64(1j)
    arguments = np.True_, np.int8(1), np.zeros((4, 4), np.complex128), *scalars
    compiled = lw.compile(mixed, *arguments, target=chip)
    parameters = compiled.program.parameters
    sizes = [max(each.type.bits // 8, 1) for each in parameters]
    assert set(sizes) == {1, 2, 4, 8}

    class Packed(ctypes.Structure):
        _fields_ = [(f"f{k}", getattr(ctypes, f"c_uint{8 * n}")) for k, n in enumerate(sizes)]

    expected = [
        (
            getattr(Packed, f"f{k}").offset,
            size,
            "global_buffer" if each.type.kind == "p" else "by_value",
        )
        for k, (each, size) in enumerate(zip(parameters, sizes, strict=True))
    ]
    listed = kernel_metadata(compiled)[".args"]
    assert [(a[".offset"], a[".size"], a[".value_kind"]) for a in listed] == expected


def test_a_declared_block_is_in_the_metadata():
    kernel = lw.kernel(saxpy, block=(32, 4))
    found = kernel_metadata(lw.compile(kernel, 2.0, FLOATS, FLOATS, target="gfx90a"))
    assert (found[".max_flat_workgroup_size"], found[".reqd_workgroup_size"]) == (128, [32, 4, 1])


def test_only_the_ids_that_are_read_are_asked_for():
    def along_y(x):
        x[gpu.block_id(1)] = gpu.thread_id(1)

    text = lw.compile(along_y, INTEGERS, target="gfx942").asm
    wanted = ["sgpr_workgroup_id_y 1", "sgpr_workgroup_id_z 0", "vgpr_workitem_id 1"]
    assert all(f".amdhsa_system_{each}" in text for each in wanted)
    assert ".amdhsa_user_sgpr_dispatch_ptr 0" in text


def test_shared_memory_is_all_dynamic_and_its_barrier_waits_for_it():
    def reverse(x):
        staged, t = gpu.shared(64, np.float32), gpu.thread_id(0)
        staged[t] = x[t]
        gpu.barrier()
        x[t] = staged[63 - t]

    compiled = lw.compile(reverse, FLOATS, target="gfx942")
    assert kernel_metadata(compiled)[".group_segment_fixed_size"] == 0
    assert compiled.resources.shared_bytes == 256
    assert re.search(r"(?s)ds_write_b32.*lgkmcnt\(0\).*s_barrier.*ds_read_b32", compiled.asm)
    newer = instructions(reverse, FLOATS, chip="gfx1201")
    assert re.search(r"(?s)ds_store_b32.*s_barrier_signal.*s_barrier_wait.*ds_load_b32", newer)


@pytest.mark.parametrize("chip", ["gfx90a", "gfx1100"])
def test_the_largest_local_array_fits_and_one_more_byte_is_refused(chip):
    def spread(x, size: lw.Const[int]):
        scratch = gpu.local(size, np.uint8)
        scratch[x[0]] = 1
        x[0] = scratch[x[1]]

    limit = lw.target(chip).local_bytes
    assert limit <= lw.compile(spread, INTEGERS, limit, target=chip).resources.local_bytes
    with pytest.raises(lw.CompileError, match="local arrays take"):
        lw.compile(spread, INTEGERS, limit + 1, target=chip)


def test_recursion_asks_for_a_dynamic_stack_that_grows_upward():
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    def kernel(x):
        x[0] = fibonacci(x[0])

    compiled = lw.compile(kernel, INTEGERS, target="gfx942")
    assert kernel_metadata(compiled)[".uses_dynamic_stack"]
    assert compiled.program.stack_bytes > lw.target("gfx942").stack_bytes
    assert re.search(r"s_add(k_i32 s32,|_i32 s32, s32,) (0x[0-7]?\w{1,3}|\d+)\n", compiled.asm)
    assert re.search(r"(%\w+) = ptrtoint ptr addrspace\(5\).*\n.* sub i64 0, \1", compiled.llvm)


def test_a_warp_sum_moves_data_within_rows_by_dpp():
    text = of_each_element(gpu.warp_sum, FLOATS)
    moves = ["quad_perm:[1,0,3,2]", "quad_perm:[2,3,0,1]", "SWAP,4", "row_ror:8", "SWAP,16"]
    assert all(each in text for each in [*moves, "ds_bpermute_b32"])


def test_the_other_constant_shuffles():
    def kernel(x):
        for key in (3, 7, 15):
            x[key] = gpu.shuffle_xor(x[gpu.thread_id(0)], key)
        x[0] = gpu.shuffle(x[gpu.thread_id(0)], 45)

    text = instructions(kernel, INTEGERS)
    assert re.search(r"(?s)quad_perm:\[3,2,1,0\].*row_half_mirror.*row_mirror", text)
    assert re.search(r"v_readlane_b32 .*, 45", text)


def test_division_and_roots_are_refined_unless_fastmath():
    def both(x):
        return math.sqrt(x) / (x + 1)

    assert "v_div_fixup_f32" in of_each_element(both, FLOATS)
    rough = of_each_element(both, FLOATS, fastmath=True)
    assert "v_div_" not in rough and "v_rcp_f32" in rough and "f64" not in rough


def test_exp_uses_the_transcendental_unit_and_sin_only_with_fastmath():
    assert "v_exp_f32" in of_each_element(math.exp, FLOATS)
    assert "v_sin_f32" not in of_each_element(math.sin, FLOATS)
    assert "v_sin_f32" in of_each_element(math.sin, FLOATS, fastmath=True)


@pytest.mark.parametrize(
    ("dtype", "chips"),
    [(ml_dtypes.float8_e4m3fnuz, ["gfx942"]), (ml_dtypes.float8_e4m3fn, ["gfx950", "gfx1201"])],
)
def test_a_chip_converts_only_its_own_float8(dtype, chips):
    for chip in CHIPS:
        text = of_each_element(lambda x: x * x, np.zeros(4, dtype), chip=chip)
        assert ("v_cvt_f32_fp8" in text) == ("v_cvt_pk_fp8_f32" in text) == (chip in chips)


def test_a_narrowed_product_gains_no_addend_that_would_lose_the_sign_of_zero():
    text = of_each_element(lambda x: x * (x + 1), FLOATS, FLOATS.astype(np.float16))
    assert "v_cvt_f16_f32" in text and "v_fma_mix" not in text


def test_atomics_are_single_instructions_where_those_are_right_on_any_memory():
    def kernel(x, counts):
        i = gpu.global_id(0)
        gpu.atomic_add(x, i, 1)
        gpu.atomic_max(counts, i, i)

    for chip, adds_floats in (("gfx90a", False), ("gfx942", True), ("gfx1201", True)):
        text = instructions(kernel, FLOATS, INTEGERS, chip=chip)
        assert re.search("global_atomic_(smax|max_i32)", text)
        assert ("global_atomic_add_f32" in text) == adds_floats == ("cmpswap" not in text)


@pytest.mark.parametrize(
    ("scope", "flush"),
    [("block", None), ("device", "buffer_wbl2 sc1"), ("system", "buffer_wbl2 sc0 sc1")],
)
def test_a_fence_reaches_as_far_as_its_scope(scope, flush):
    def publish(x):
        x[0] = 1
        gpu.fence(scope)
        x[1] = 1

    assert re.findall("buffer_wbl2.*", instructions(publish, INTEGERS)) == [flush] * bool(flush)


@pytest.mark.parametrize(
    ("example", "arguments", "wanted"),
    [
        (histogram.histogram, [np.arange(99, dtype=np.uint8)], "ds_add_u32 global_atomic_add"),
        (matmul.matmul, [np.eye(3, dtype=np.float32)] * 2, "s_barrier ds_read2?_b v_fmac?_f32"),
        (nbody.accelerations, [np.eye(4, dtype=np.float32)], "v_rsq_f32 s_load_dwordx4"),
        (reduction.total, [FLOATS], "v_add_f32_dpp s_barrier global_atomic_add_f32"),
        (scan.cumsum, [INTEGERS], "ds_bpermute_b32 s_barrier"),
        (sparse.product, [*sparse.compress(np.eye(64, dtype=np.float32)), FLOATS], "v_add_f32_dpp"),
        (stencil.simulate, [np.eye(5, dtype=np.float32), 1], "global_load_dword v_fmac?_f32"),
    ],
    ids=lambda item: getattr(item, "__name__", ""),
)
def test_the_examples_get_their_instructions_and_no_scratch(
    example, arguments, wanted, monkeypatch
):
    made, compile_job = [], Compiled.__init__
    monkeypatch.setattr(
        Compiled, "__init__", lambda *given: made.append(given[0]) or compile_job(*given)
    )
    results = [example(*arguments, place) for place in ("sim:gfx942", "cpu")]
    np.testing.assert_allclose(*results, rtol=1e-5)
    kernels = [each for each in made if each.target.name == "gfx942"]
    text = "".join(each.asm for each in kernels)
    assert [name for name in wanted.split() if not re.search(name, text)] == []
    assert not re.search("scratch_(load|store)|flat_(load|store)|_f64", text)
    assert not any(
        "uncut" in op.attributes for each in kernels for op in each.program.module.walk()
    )


@pytest.fixture
def no_ziglang(monkeypatch, tmp_path):
    """Gives the command that was in use. Nothing is cached, and PATH has only `tmp_path`."""
    command = linker._command()
    monkeypatch.setitem(sys.modules, "ziglang", None)
    for name in ("PATH", "ROCM_PATH", "LANEWISE_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    linker._command.cache_clear()
    yield command
    linker._command.cache_clear()


def test_only_the_binary_needs_a_linker(no_ziglang, monkeypatch):
    monkeypatch.setattr(isolated, "object_code", lambda *_: pytest.fail("LLVM ran twice"))
    compiled = lw.compile(saxpy, 2.0, FLOATS, FLOATS, target="gfx950")
    assert "s_endpgm" in compiled.disassembly and compiled.resources.registers
    with pytest.raises(lw.CompileError, match=r"(?s)needs the linker lld.*`amd` extra"):
        compiled.binary  # noqa: B018


@pytest.mark.parametrize("folder", [".", "llvm/bin"])
def test_lld_is_found_on_the_path_or_in_rocm(no_ziglang, tmp_path, folder):
    script = tmp_path / folder / "ld.lld"
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_text("#!/bin/sh\necho out of order >&2\nexit 1\n")
    script.chmod(0o755)
    compiled = lw.compile(saxpy, 2.0, FLOATS, FLOATS, target="gfx950")
    with pytest.raises(lw.CompileError, match="could not link the kernel:\nout of order"):
        compiled.binary  # noqa: B018
    script.write_text(f'#!/bin/sh\nexec {" ".join(no_ziglang)} "$@"\n')
    assert kernel_metadata(compiled)[".name"] == "lw_saxpy"
