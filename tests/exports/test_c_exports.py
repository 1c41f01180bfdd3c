"""Exports for C, run on the processor and on any NVIDIA GPU, against NumPy and plain Python."""

import ctypes
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import lanewise as lw
from lanewise.runtime import places
from tests.exports import shipped
from tests.exports.export_kit import (
    BAD_ARGUMENT,
    HERE,
    KERNEL_FAULT,
    LIKES,
    OK,
    STRICT,
    TWICE,
    UNSUPPORTED_DEVICE,
    Dims,
    Library,
    build,
    export,
    linking_machine_code,
)
from tests.machine import GPUS

DONE = OK, ""
KERNELS = "saxpy,grid_of,reverse,rotate,show,größe,matmul"


@pytest.fixture(scope="module", params=["cpu", "cuda", "ptx"])
def target(request):
    if request.param == "cpu":
        return "cpu"
    if "cuda" not in GPUS:
        pytest.skip("needs an NVIDIA GPU")
    own = places.device("cuda:0").target.name
    # No later chip runs a cubin for sm_75.
    return "sm_75" if request.param == "ptx" else f"sm_80 {own} sm_100f"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, target):
    return tmp_path_factory.mktemp("export") / "a folder; $HOME #1"


@pytest.fixture(scope="module")
def call(folder, target):
    return Library(KERNELS, folder, target)


@pytest.fixture(scope="module")
def fused(tmp_path_factory, target):
    likes = *LIKES, "v=float32[4]", "v=int64[6]", "w=float32[3]"
    return Library("layer,shift,parts,namesakes", tmp_path_factory.mktemp("fused"), target, likes)


def floats(*shape):
    return np.random.default_rng(shape).integers(-8, 8, shape).astype(np.float32)


def test_a_c_program_matches_numpy_and_reports_a_fault(call, folder, target):
    own = [folder / "shipped.o"] if target == "cpu" else [folder / "shipped.c", "-DON_GPU"]
    build(HERE / "main.c", *own, "-I", folder, "-o", folder / "main")
    done = subprocess.run([folder / "main"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    numbers, *error = done.stdout.splitlines()
    assert [*map(float, numbers.split())] == [*(np.arange(1000) % 7 + 0.5 * np.arange(1000))]
    line = shipped.saxpy.function.__code__.co_firstlineno + 4
    assert error[:3] == [
        "IndexError: index 8 is out of bounds for axis 0 of an array with shape (8,)",
        f'  File "shipped.py", line {line}, in saxpy',
        "    y[i] += a * x[i]",
    ]


def test_the_header_is_cpp_too(call, folder):
    build("-x", "c++", *STRICT, "-fsyntax-only", folder / "shipped.h", compiler="c++")


@pytest.mark.parametrize("count", [0, 1, 1001, 3_000_001])
@pytest.mark.parametrize("start", [0, 1])
def test_any_size_and_alignment(call, count, start):
    x, y = floats(count + start)[start:], floats(count + 2)[:count]
    expected = y + 0.5 * x
    assert call("saxpy_over", Dims(count), None, 0.5, x, count, y, count) == DONE
    np.testing.assert_array_equal(y, expected)


def test_overlapping_arrays_take_the_general_variant(call):
    x = floats(64)
    expected = 3 * x
    assert call("saxpy", Dims(2), Dims(32), 0, None, 2.0, x, 64, x, 64) == DONE
    np.testing.assert_array_equal(x, expected)


def test_a_fault_leaves_the_export_usable(call):
    x, y = floats(8), floats(9)
    status, message = call("saxpy_over", Dims(9), None, 1.0, x, 8, y, 9)
    assert status == KERNEL_FAULT and "index 8 is out of bounds" in message
    assert call("saxpy_over", Dims(8), None, 1.0, x, 8, y, 9) == DONE


def test_numbers_and_a_baked_table(call):
    out, numbers = np.zeros((70, 33), np.int64), (ctypes.c_int32(-3), 1.0, 7.5, ctypes.c_bool(True))
    assert call("grid_of_over", Dims(70, 33), None, out, 70, 33, *numbers) == DONE
    i, j = np.indices(out.shape)
    np.testing.assert_array_equal(out, -3 * i + shipped.TABLE[j % 5] + 7 + 1)


def test_names_that_c_cannot_have(call):
    out = floats(5)
    assert call("gr_u00f6_u00df_e_over", Dims(5), None, 2, out, 5, 0.5, ctypes.c_float(4)) == DONE
    assert out.tolist() == [6.5] * 5


def test_shared_memory_in_a_declared_block(call):
    x = floats(192)
    expected = x.reshape(3, 64)[:, ::-1].ravel()
    assert call("reverse", Dims(3), Dims(64), 0, None, x, 192) == DONE
    np.testing.assert_array_equal(x, expected)
    status, message = call("reverse", Dims(3), Dims(32), 0, None, x, 192)
    assert status == BAD_ARGUMENT and "blocks of exactly (64, 1, 1) threads" in message


def test_a_grid_barrier(call):
    x = floats(512)
    expected = np.roll(x, -1)
    assert call("rotate", Dims(8), Dims(64), 0, None, x, 512) == DONE
    np.testing.assert_array_equal(x, expected)
    status, message = call("rotate", Dims(100_000), Dims(64), 0, None, x, 512)
    assert status != OK and "grid barrier" in message


@pytest.mark.parametrize(
    ("n", "v"), [(255, 0.1), (-255, -1e16), (0, 1500.0), (-(2**63), 1 / 3e5), (7, -np.inf)]
)
def test_print_is_pythons(call, capfd, n, v):
    shipped.show.function(n, v, np.int8(-5))
    expected = capfd.readouterr().out
    assert call("show_over", Dims(1), None, n, v, ctypes.c_int8(-5)) == DONE
    ctypes.CDLL(None).fflush(None)
    assert capfd.readouterr().out == expected


@pytest.mark.parametrize(
    "sizes", [(512, 256, 512), (4096, 64, 2048), (300, 200, 136), (130, 67, 45), (64, 0, 64)]
)
def test_a_tile_matmul(call, sizes):
    m, k, n = sizes
    a, b, c = ((floats(*each) / 4).astype(np.float16) for each in ((m, k), (k, n), (m, n)))
    grid = Dims(lw.cdiv(m, 128), lw.cdiv(n, 128))
    assert call("matmul", grid, None, a, m, k, b, k, n, c, m, n) == DONE
    np.testing.assert_array_equal(c, (a.astype(float) @ b.astype(float)).astype(np.float16))


def test_bad_arguments(call):
    x = floats(8)
    crooked = x.view(np.uint8)[1:]
    for grid, block, shared, array, size, words in [
        (Dims(1), Dims(2048), 0, x, 8, "the block is too large"),
        (Dims(1), Dims(0), 0, x, 8, "the block cannot be 0 along axis 0"),
        (Dims(1, -1), Dims(1), 0, x, 8, "the grid cannot be -1 along axis 1"),
        (Dims(2**31), Dims(1), 0, x, 8, "the grid is too large"),
        (Dims(1), Dims(1), 2**30, x, 8, "shared_bytes can be at most"),
        (Dims(1), Dims(1), -1, x, 8, "shared_bytes cannot be negative"),
        (Dims(1), Dims(1), 0, None, 8, "`x` is NULL"),
        (Dims(1), Dims(1), 0, crooked, 4, "`x` must start at a multiple of 4 bytes"),
        (Dims(1), Dims(1), 0, x, -1, "a size of `x` is negative or too large"),
        (Dims(1), Dims(1), 0, x, 2**61, "a size of `x` is negative or too large"),
    ]:
        status, message = call("saxpy", grid, block, shared, None, 1.0, array, size, x, 8)
        assert status == BAD_ARGUMENT and message.startswith(f"saxpy: {words}")


def layer(fused, x, t):
    centred, total, half = floats(40, 16), np.zeros((), np.float32), ctypes.c_double()
    assert fused("layer", None, x, t, centred, total, ctypes.byref(half)) == DONE
    expected = shipped.layer.function(x.astype(float), t)
    np.testing.assert_allclose(centred, expected["centred"], rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(total, expected["total"], rtol=1e-5)
    assert half.value == expected["half"]


def test_a_fused_function_from_several_threads(fused):
    inputs = [floats(961 + 4 * start)[start:][:960].reshape(40, 24) for start in range(8)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda x: layer(fused, x, 4.0), inputs))


def test_a_fused_function_and_overlaps(fused):
    x = floats(12)
    expected = x.copy()
    shipped.shift.function(expected[:8], expected[4:])
    assert fused("shift", None, x[:8], x[4:]) == DONE
    np.testing.assert_array_equal(x, expected)
    x, out = floats(40, 24), floats(40, 16)
    assert fused("layer", None, x, 1.0, x, out, None) == (
        BAD_ARGUMENT,
        "layer: it writes `result_centred`, which must not overlap `x`.",
    )
    assert fused("layer", None, x, 0.0, out, floats(1), None)[1].endswith("division by zero.")


@pytest.mark.parametrize(
    ("name", "v"), [("parts_1", floats(4)), ("parts_2", floats(6).astype(np.int64))]
)
def test_only_new_arrays_and_constants_are_results(fused, name, v):
    doubled, table, halved = np.zeros_like(v), np.zeros(5, np.int32), np.zeros_like(v[::2])
    assert fused(name, None, v, doubled, table, halved) == DONE
    for found, expected in (doubled, 2 * v), (table, shipped.TABLE), (halved, v[::2]):
        np.testing.assert_array_equal(found, expected)


def test_results_with_one_name_are_both_written(fused):
    w, (first, second) = floats(3), np.zeros((2, 3), np.float32)
    assert fused("namesakes", None, w, first, second) == DONE
    np.testing.assert_array_equal([first, second], [w + 1, w + 2])


def test_a_first_call_can_be_captured_in_a_graph(torch_cuda, tmp_path):
    torch, own = torch_cuda, places.device("cuda:0").target.name
    library = Library("layer", tmp_path, own, LIKES[:1]).library
    x, centred, total = (torch.zeros(each, device="cuda") for each in ((40, 24), (40, 16), ()))
    first, *results = (ctypes.c_void_p(each.data_ptr()) for each in (x, centred, total))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        assert library.lw_layer(stream, first, ctypes.c_double(2), *results, None) == OK
    for given in floats(40, 24), floats(40, 24) + 1:
        x.copy_(torch.from_numpy(given))
        graph.replay()
        expected = shipped.layer.function(given.astype(float), 2.0)
        np.testing.assert_allclose(centred.cpu(), expected["centred"], rtol=1e-5, atol=1e-5)


def test_a_kernel_written_with_tma_and_wgmma(cuda, tmp_path):
    if not places.device("cuda:0").target.has("wgmma_f16"):
        pytest.skip("needs Hopper")
    likes = [", ".join(f"{name}=float16[:, :]" for name in "abc")]
    file = HERE.parents[1] / "examples" / "hopper_gemm.py"
    call = Library("gemm", tmp_path, "sm_90a", likes, file=file)
    a, b, c = ((floats(*e) / 4).astype(np.float16) for e in ((300, 200), (264, 200), (300, 264)))
    start = Dims(4), Dims(384), 0, None
    assert call("gemm", *start, a, 300, 200, b, 264, 200, c, 300, 264) == DONE
    np.testing.assert_array_equal(c, (a.astype(float) @ b.astype(float).T).astype(np.float16))
    status, message = call("gemm", *start, a, 300, 199, b, 264, 199, c, 300, 264)
    assert status == BAD_ARGUMENT and "multiples of 16 bytes" in message


MORE = """
import numpy as np
import lanewise as lw
from lanewise import gpu

Floats = lw.Array[lw.float32, 1]
twice = lw.extern("twice", lw.float32, [lw.float32], link=LINK)

@lw.kernel
def linked(x: Floats):
    x[gpu.global_id(0)] = twice(x[gpu.global_id(0)])

@lw.kernel(block=32, cluster=2)
def paired(x: Floats):
    x[gpu.global_id(0)] = gpu.block_id(0)

@lw.fuse
def sums(long):
    return long.sum(), long.cumsum()
"""


def test_linked_code_clusters_and_workspaces(cuda, tmp_path):
    own = places.device("cuda:0").target
    if not own.has("clusterid"):
        pytest.skip("needs clusters")
    (tmp_path / "twice.ptx").write_text(TWICE)
    file = tmp_path / "more.py"
    file.write_text(MORE.replace("LINK", repr([str(tmp_path / "twice.ptx")])))
    likes = ["long=float32[1000000]"]
    call = Library("linked,paired,sums", tmp_path / "out", own.name, likes, file=file)
    x = floats(128)
    expected = 2 * x
    assert call("linked_over", Dims(128), None, x, 128) == DONE
    np.testing.assert_array_equal(x, expected)
    assert call("paired", Dims(4), Dims(32), 0, None, x, 128) == DONE
    np.testing.assert_array_equal(x, np.arange(128) // 32)
    assert "whole clusters" in call("paired", Dims(3), Dims(32), 0, None, x, 128)[1]
    for _ in range(2):
        long, total, running = floats(1_000_000), floats(1), np.zeros(1_000_000, np.float32)
        assert call("sums", None, long, total, running) == DONE
        assert total[0] == long.sum()
        np.testing.assert_array_equal(running, long.cumsum())


def test_linked_machine_code(cuda, tmp_path):
    own = places.device("cuda:0").target.name
    call = Library("doubled", tmp_path / "out", own, file=linking_machine_code(tmp_path, own))
    x = floats(100)
    expected = 2 * x
    assert call("doubled_over", Dims(100), None, x, 100) == DONE
    np.testing.assert_array_equal(x, expected)


def test_a_gpu_that_no_image_is_for(cuda, tmp_path):
    if places.device("cuda:0").target.name.startswith("sm_12"):
        pytest.skip("needs an older GPU")
    call, x = Library("saxpy", tmp_path, "sm_120f"), floats(8)
    status, message = call("saxpy_over", Dims(8), None, 1.0, x, 8, x, 8)
    assert status == UNSUPPORTED_DEVICE and "sm_120f is for other chips" in message


def test_what_cannot_be_exported(tmp_path, capsys, monkeypatch):
    file = Path(tmp_path, "odd.py")
    file.write_text("import lanewise as lw\n@lw.kernel\ndef f(n: int):\n    print(f'{n:^9,}')\n")
    for targets, words in [
        ("cpu sm_80", "cpu and sm_80 cannot be in one export"),
        ("sm_80 gfx942", "Nothing can be exported for gfx942"),
        ("cpu", 'odd.py", line 4'),
    ]:
        assert export("f", tmp_path / "out", targets, file=file) == 1
        assert words in capsys.readouterr().err
    assert export("twin_keys", tmp_path / "out", "cpu", ["w=float32[3]"]) == 1
    assert "a dict with the keys [1, '1']" in capsys.readouterr().err
    monkeypatch.setenv("CC", str(tmp_path / "missing"))
    assert export("saxpy", tmp_path / "out", "cpu") == 1
    assert "needs a C compiler" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
