import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lanewise import conformance

EXAMPLE = Path(__file__).parents[2] / "examples" / "backend"
SOURCES = sorted((EXAMPLE / "src").rglob("*.py"))


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs Python, in a process for which pip has installed the example."""
    pytest.importorskip("hatchling")
    pytest.importorskip("pip")
    root = tmp_path_factory.mktemp("example back end")
    shutil.copytree(EXAMPLE, root / "source")
    paths = os.pathsep.join([str(root / "site"), os.environ["PYTHONPATH"]])

    def python(*arguments):
        environment = {**os.environ, "PYTHONPATH": paths}
        command = [sys.executable, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, cwd=root, env=environment)
        assert done.returncode == 0, done.stderr + done.stdout
        return done.stdout

    offline = "--no-index", "--no-build-isolation", "--no-deps", "--no-cache-dir"
    python("-m", "pip", "install", *offline, "--target", root / "site", root / "source")
    shutil.rmtree(root / "source")
    return python


def test_it_is_small():
    files = *SOURCES, EXAMPLE / "pyproject.toml"
    assert 0 < sum(len(each.read_text().splitlines()) for each in files) < 150


def test_it_imports_only_public_modules():
    nodes = [node for each in SOURCES for node in ast.walk(ast.parse(each.read_text()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    modules |= {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    assert modules == {"lanewise", "lanewise.extend", "lanewise_portable"}


def test_it_conforms(python):
    report = json.loads(python("-m", "lanewise", "conform", "portable", "--json"))
    reasons = {each["case"]: each["reason"] for each in report["results"]}
    assert reasons == {each.name: None for each in conformance.cases()}
    assert report["ok"]


def test_its_overlay_feature_and_machine_are_used(python, tmp_path):
    (script := tmp_path / "script.py").write_text("""
import numpy as np
import lanewise as lw
from lanewise import gpu, tile

@lw.kernel
def count(x):
    x[0], x[1] = np.bitwise_count(x[0]), gpu.has("plain_instructions")

@tile.kernel
def count_all(x):
    tile.store(x, (0,), gpu.popcount(tile.load(x, (0,), (2,))))

for name in ("portable", "cpu"):
    count.on(name).over(1)(x := np.array([0b1011, 9], np.uint32))
    count_all.on(name)[1](y := np.array([-1, 6], np.int16))
    print(*x, *y, "ctpop" in lw.compile(count, x, target=name).llvm)
""")
    assert python(script).splitlines() == ["3 1 16 2 False", "3 0 16 2 True"]
