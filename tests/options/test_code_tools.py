"""NVIDIA's sanitizer and profiler show Python's files and lines."""

import glob
import os
import re
import shutil
import subprocess
import sys

import pytest

SCRIPT = """
import sys
import numpy as np
import lanewise as lw

def put(out, where, value):
    out[where] = value

@lw.kernel(lineinfo=True, boundscheck=False)
def scatter(x, out, distance):
    i = lw.gpu.global_id(0)
    value = np.sqrt(x[i])
    put(out, i + distance, value)

x, out = np.ones((2, 256), np.float32)
scatter.on("cuda")[2, 128](x, out, int(sys.argv[1]))
"""


def line(text):
    return 1 + SCRIPT[: SCRIPT.index(text)].count("\n")


def find(name):
    """A toolkit's folder is often not on PATH."""
    roots = [os.environ.get(each) for each in ("CUDA_HOME", "CUDA_PATH")]
    roots = [*filter(None, roots), *sorted(glob.glob("/usr/local/cuda*"))]
    folders = [os.path.join(root, each) for root in roots for each in ("bin", name)]
    folders += sorted(glob.glob("/opt/nvidia/nsight-compute/*"), reverse=True)
    found = shutil.which(name) or shutil.which(name, path=os.pathsep.join(folders))
    return found or pytest.skip(f"needs {name}")


def run(*command):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, errors="replace", timeout=120
    )
    return done.stdout + done.stderr


@pytest.fixture
def script(cuda, tmp_path):
    path = tmp_path / "users_kernel.py"
    path.write_text(SCRIPT)
    return path


def test_compute_sanitizer_names_the_line_of_a_bad_store(script):
    options = "--tool", "memcheck", "--print-limit", 4, "--show-backtrace", "device"
    log = run(find("compute-sanitizer"), *options, sys.executable, script, 1 << 30)
    if "Device not supported" in log:
        pytest.skip("compute-sanitizer cannot attach to this GPU")
    assert "Invalid __global__ write of size 4" in log, log
    assert re.search(rf"\bat .*users_kernel\.py:{line('out[where]')}\b", log), log


def test_ncu_gives_each_line_its_instructions(script):
    ncu, report = find("ncu"), script.with_suffix(".ncu-rep")
    options = "--section", "SourceCounters", "--import-source", "yes", "--clock-control", "none"
    log = run(ncu, *options, "-k", "regex:scatter", "-o", report, sys.executable, script, 0)
    if re.search("ERR_NVGPUCTRPERM|driver resource was unavailable|not supported on", log):
        pytest.skip("the GPU's counters are not available")
    assert report.exists(), log
    page = run(ncu, "--import", report, "--page", "source", "--print-source", "cuda,sass", "--csv")
    assert "users_kernel.py" in page, page
    # A row of source starts with its number. The rows of its instructions follow, with none.
    rows = dict(re.findall(r'(?m)^"(\d+)",(.*(?:\n"",.*)*)', page))
    assert "STG" in rows.get(str(line("out[where]")), ""), page
    assert "LDG" in rows.get(str(line("np.sqrt")), ""), page
