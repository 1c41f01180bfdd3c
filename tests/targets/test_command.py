"""The `lanewise` command."""

import json
import subprocess
import sys

import pytest

from lanewise.cli.main import main
from lanewise.targets import amd

KERNELS = """\
import lanewise as lw
from lanewise import gpu, nvgpu

print("noise from the file")

@lw.kernel
def scale(x: lw.Array[lw.float32, 1], factor: float, rounds: lw.Const[int] = 2):
    staged = gpu.shared(64, lw.float32)
    staged[gpu.thread_id(0)] = x[gpu.global_id(0)] * factor * rounds
    gpu.barrier()
    x[gpu.global_id(0)] = staged[0]

@lw.kernel
def hopper(x: lw.Array[lw.int32, 1]):
    x[0] = nvgpu.cluster_id(0)

@lw.kernel
def untyped(x):
    pass

if __name__ == "__main__":
    raise SystemExit("this must not run")
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    path = tmp_path / "my kérnels.py"
    path.write_bytes(KERNELS.replace("\n", "\r\n").encode("utf-8-sig"))
    return str(path)


@pytest.fixture
def command(capsys):
    def run(*arguments):
        status = main(arguments)
        return status, *capsys.readouterr()

    return run


def test_targets(command):
    status, out, _ = command("targets")
    heading, *rows = (line.split() for line in out.splitlines())
    (wgmma,) = (row for row in rows if row[:1] == ["wgmma_f16"])
    assert status == 0
    assert [name for name, mark in zip(heading, wgmma, strict=True) if mark == "x"] == ["sm_90a"]
    assert "cpu runs cpu" in out
    described = json.loads(command("targets", "sm_89", "--json")[1])
    assert "mma_fp8" in described["targets"]["sm_89"]["features"]


def test_check_passes_where_every_kernel_compiles(command, file):
    status, out, _ = command("check", file, "--target", "sm_90", "sm_120a")
    assert status == 0
    assert out.split()[:9] == "target scale hopper sm_90 ok ok sm_120a ok ok".split()
    assert "untyped was not checked" in out


def test_check_gives_each_reason(command, file):
    status, out, _ = command("check", file, "--target", "sm_89", "--target", "sm_90a")
    assert status == 1
    assert "lacks clusterid" in out and "line 15, in hopper" in out


def test_check_as_json_covers_every_target(command, file):
    status, out, _ = command("check", file, "--json")
    report = json.loads(out)
    failed = [entry for entry in report["results"] if not entry["ok"]]
    assert (status, report["ok"], len(report["results"])) == (1, False, 2 * 30)
    assert [each["target"] for each in failed] == [
        *"cpu sm_75 sm_80 sm_86 sm_87 sm_88 sm_89".split(),
        *amd.CHIPS,
        "wasm",
    ]
    assert {(e["kernel"], e["line"], *e["missing"]) for e in failed} == {
        ("hopper", 15, "clusterid")
    }


def test_check_finds_type_errors_and_bad_assembly(command, tmp_path):
    path = tmp_path / "bad.py"
    bodies = {"typed": "x[0.5] = 1", "assembled": "lw.nvgpu.asm('frobnicate;')"}
    kernels = (
        f"@lw.kernel\ndef {n}(x: lw.Array[lw.int8, 1]): {body}\n" for n, body in bodies.items()
    )
    path.write_text("import lanewise as lw\n" + "".join(kernels))
    status, out, _ = command("check", str(path), "--target", "sm_80")
    assert status == 1
    assert "takes integers" in out and "frobnicate" in out


@pytest.mark.parametrize(
    ("stage", "text"),
    [
        ("ir", "thread_id"),
        ("lowered", "offset"),
        ("llvm", "ptx_kernel"),
        ("asm", ".entry"),
        ("sass", "BAR"),
    ],
)
def test_show(command, file, stage, text):
    status, out, _ = command("show", f"{file}:scale", "--target", "sm_86", "--stage", stage)
    assert status == 0
    assert text in out and "256 shared bytes" in out and "registers, 0 spill bytes" in out


def test_amd_chips_are_listed_checked_and_shown(command, file):
    rows = [line.split() for line in command("targets", "gfx942", "gfx1201")[1].splitlines()]
    assert ["mfma", "x", "."] in rows and ["wmma", ".", "x"] in rows
    assert "lanes in a warp 64 32".split() in rows
    assert not any(row[:1] == ["wgmma_f16"] for row in rows)
    assert command("check", f"{file}:scale", "--target", *amd.CHIPS)[0] == 0
    status, out, _ = command("show", f"{file}:scale", "--target", "gfx942")
    assert status == 0
    assert "s_barrier" in out and "256 shared bytes" in out and "registers, 0 spill bytes" in out


def test_show_refuses_what_the_target_lacks(command, file):
    status, _, err = command("show", f"{file}:hopper", "--target", "sm_80")
    assert status == 1
    assert "UnsupportedFeature" in err


def test_bad_usage(command, file, tmp_path):
    (tmp_path / "broken.py").write_text("import no_such_module\n")
    (tmp_path / "empty.py").write_text("")
    for argument, message in [
        (str(tmp_path / "absent.py"), "no file"),
        (f"{file}:absent", "It has scale, hopper, untyped"),
        (f"{file}:untyped", "no type is given for x"),
        (str(tmp_path / "broken.py"), "no_such_module"),
        (str(tmp_path / "empty.py"), "no kernel"),
    ]:
        for name in ("check", "show"):
            status, _, err = command(name, argument)
            assert status == 2
            assert message in err


def test_cache_shows_and_clears_only_its_entries(command, file, tmp_path, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(tmp_path))
    command("show", f"{file}:scale", "--target", "cpu")
    assert json.loads(command("cache", "--json")[1])["entries"] == 1
    assert "Removed 1 entries" in command("cache", "clear")[1]
    assert f"{tmp_path}: 0 entries" in command("cache")[1]
    assert (tmp_path / "my kérnels.py").exists()


def test_as_a_process(file):
    arguments = [sys.executable, "-m", "lanewise", "check", file, "--target"]
    assert subprocess.run([*arguments, "sm_89"], capture_output=True, check=False).returncode == 1
    unknown = subprocess.run([*arguments, "sm_91"], capture_output=True, text=True, check=False)
    assert unknown.returncode == 2
    assert "Did you mean" in unknown.stderr
