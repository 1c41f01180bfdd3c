"""What the C of an export asks of the CUDA driver, as a fake libcuda records it."""

import os
import subprocess

import pytest

import lanewise as lw
from lanewise.backends.nvidia import toolkit
from lanewise.diagnostics import sites
from tests.exports.export_kit import HERE, LIKES, STRICT, TWICE, build, export, linking_machine_code
from tests.machine import GPUS

EXPORTS = {
    "saxpy": ("sm_80 sm_90a sm_100f", ()),
    "matmul": ("sm_90a", ()),
    "rotate": ("sm_90a", ()),
    "layer": ("sm_90", LIKES[:1]),
}


@pytest.fixture(scope="module")
def ptxas():
    try:
        return toolkit.program("ptxas", "")
    except lw.CompileError:
        pytest.skip("needs ptxas")


@pytest.fixture(scope="module")
def folder(tmp_path_factory, ptxas):
    folder = tmp_path_factory.mktemp("fake") / "with spaces"
    for name, (targets, likes) in EXPORTS.items():
        assert export(name, folder, targets, likes) == 0
    build("-shared", "-fPIC", HERE / "fake_cuda.c", "-o", folder / "libcuda.so.1")
    sources = [HERE / "on_fake_cuda.c", *(folder / f"{name}.c" for name in EXPORTS)]
    build("-std=c99", *STRICT, "-fPIE", "-pie", "-I", folder, *sources, "-o", folder / "main")
    return folder


@pytest.fixture
def run(folder):
    def lines(*commands, driver=True, **settings):
        if driver:  # The loader would split a path with spaces.
            settings |= {"LD_LIBRARY_PATH": ".", "LD_PRELOAD": "libcuda.so.1"}
        command, environment = [folder / "main", *commands], os.environ | settings
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return lines


def of_sort(sort, lines):
    """The fields of those lines that start with `sort`."""
    own = (line.split()[1:] for line in lines if line.startswith(sort))
    return [dict(field.split("=") for field in fields) for fields in own]


@pytest.mark.parametrize(
    ("chip", "image"),
    {
        80: "cubin:80",
        89: "cubin:80",
        90: "cubin:90",
        100: "cubin:100",
        103: "cubin:100",
        110: "ptx:80",
        120: "ptx:80",
        150: "ptx:80",
    }.items(),
)
def test_each_chip_gets_the_best_image_that_it_runs(run, chip, image):
    launch = "launch grid=1,1 block=8 shared=0 stream=77 attribute=0"
    lines = run(f"chip {chip}", "saxpy 1 8", "saxpy 1 8")
    assert lines == [f"load chip={chip} image={image}", launch, launch]


def test_the_binaries_are_written_too(folder):
    found = {(each.suffixes[-3], each.suffix) for each in folder.glob("saxpy.*.*.*.*")}
    cubins = {(f".{each}", ".cubin") for each in EXPORTS["saxpy"][0].split()}
    assert found == {*cubins, (".sm_80", ".ptx")}


def test_ptx_stands_in_for_a_cubin(run):
    assert run("chip 90", "saxpy 1 8", OLD_DRIVER="1")[0] == "load chip=90 image=ptx:80"
    assert run("chip 100", "matmul 256 64 256")[0] == "load chip=100 image=ptx:90"


def test_devices_that_cannot_run_it(run):
    first, *reasons, _ = run("chip 75", "saxpy 1 8")
    assert first == "error saxpy has no image that runs on device 75, which is sm_75:"
    assert len(reasons) == 4 and all(each.endswith("is for other chips") for each in reasons)
    assert "no current CUDA context" in run("saxpy 1 8")[0]
    if "cuda" not in GPUS:
        assert "NVIDIA driver" in run("saxpy 1 8", driver=False)[0]


def test_what_only_the_driver_knows(run):
    assert "It can have 512 threads in all" in run("chip 90", "saxpy 1 1024")[-1]
    assert "`x` is not in memory that the GPU can reach" in run("chip 90", "saxpy 1 8 28672")[-1]


def test_threads_load_once_for_each_device(run):
    lines = run("threads")
    assert sorted(each["image"] for each in of_sort("load", lines)) == ["cubin:80", "cubin:90"]
    assert len(of_sort("launch", lines)) == 80 == len(lines) - 2


@pytest.mark.parametrize("following", ["wait", "saxpy 1 8"])
def test_a_fault_is_reported_once_by_the_next_call(run, folder, following):
    source = (folder / "saxpy.c").read_text()
    site = next(str(number) for number in sites.KNOWN if str(number) in source)
    lines = run("chip 90", "saxpy 1 9", following, "saxpy 1 8", "wait", FAULT_SITE=site)
    (error,) = (at for at, line in enumerate(lines) if line.startswith("error"))
    assert lines[error].endswith("index 41 is out of bounds for axis 0 of an array with shape (8,)")
    assert lines[error + 2].strip() == "y[i] += a * x[i]" and lines[-1].startswith("launch")


@pytest.mark.parametrize(("m", "k", "n", "grid"), [(512, 256, 1024, 6), (300, 200, 376, 7)])
def test_tensor_maps_and_a_persistent_grid(run, m, k, n, grid):
    """The fake holds three pairs of blocks, or seven single ones."""
    lines = run("chip 90", f"matmul {m} {k} {n}")
    maps = {(int(e["start"]) >> 32, e["sizes"], int(e["stride"])) for e in of_sort("map", lines)}
    assert maps == {(1, f"{k},{m}", 2 * k), (2, f"{n},{k}", 2 * n), (3, f"{n},{m}", 2 * n)}
    (launch,) = of_sort("launch", lines)
    assert launch["grid"] == f"{grid},1" and int(launch["shared"]) > 48 * 1024


def test_rows_that_tma_cannot_read_take_another_variant(run):
    lines = run("chip 90", "matmul 300 67 45")
    assert len(of_sort("launch", lines)) == 1 and not of_sort("map", lines)


def test_a_grid_barrier_is_launched_cooperatively(run):
    *_, launch, error = run("chip 90", "rotate 7", "rotate 8")
    assert launch.endswith("attribute=2")
    assert error.endswith("needs all 8 blocks to run at once, and the device holds 7 of these.")


def test_a_fused_function_has_scratch_memory_in_the_order_of_its_stream(run):
    lines = [line for line in run("chip 90", "layer") if not line.startswith(("load", "map"))]
    assert [lines[0], lines[-1]] == ["take stream=77", "give stream=77"]
    assert {each["stream"] for each in of_sort("launch", lines[1:-1])} == {"77"}


def test_the_source_is_cpp_too(folder):
    build("-x", "c++", *STRICT, "-fsyntax-only", folder / "layer.c", compiler="c++")


def test_linked_ptx_is_part_of_every_image(ptxas, tmp_path):
    (tmp_path / "twice.ptx").write_text(TWICE)
    (file := tmp_path / "2 größen.py").write_text(
        "import lanewise as lw\n"
        f"twice = lw.extern('twice', lw.float32, [lw.float32], [{str(tmp_path / 'twice.ptx')!r}])\n"
        "@lw.kernel\ndef auto(x: lw.Array[lw.float32, 1]):\n    x[0] = twice(x[0])\n"
        "main = auto\n",
        "utf-8",
    )
    assert export("auto,main", tmp_path / "out", "sm_90a", file=file) == 0
    assert all("add.f32" in each.read_text() for each in (tmp_path / "out").glob("*.sm_90.*.ptx"))
    assert len([*(tmp_path / "out").glob("*.ptx")]) >= 1
    build("-std=c99", *STRICT, "-fsyntax-only", tmp_path / "out" / "2 größen.c")


def test_linked_machine_code_has_cubins_alone(ptxas, tmp_path):
    file, out = linking_machine_code(tmp_path, "sm_80", "sm_90a"), tmp_path / "out"
    assert export("doubled", out, "sm_80 sm_90a", file=file) == 0
    found = {(each.suffixes[-3], each.suffix) for each in out.glob("*.*.*.*.*")}
    assert found == {(".sm_80", ".cubin"), (".sm_90a", ".cubin")}
    assert "as PTX" not in (out / "doubled.c").read_text()
    build("-std=c99", *STRICT, "-fsyntax-only", out / "doubled.c")
