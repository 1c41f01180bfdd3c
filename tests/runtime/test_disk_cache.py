"""The disk cache spares a second process all compiling, and never changes a result."""

import os

import pytest
from launch_kit import output_of, run_script, start_script

import lanewise as lw
from lanewise.compiler import cache

SCRIPT = """
    import numpy as np
    import lanewise as lw
    from parts import offset

    @lw.kernel
    def fill(x, where):
        i = lw.gpu.global_id(0)
        total = 0
        for name in ("a", "bc"):
            total += len(name) if i % 2 else i
        assert total >= 0, "negative"
        x[where[i]] = total + offset()

    x = np.zeros(4, np.int32)
    fill.on({place!r})[1, 4](x, np.arange(4))
    print(x.sum(), *lw.cache_info()[:2])
"""


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = tmp_path / "my prøject 核"
    folder.mkdir()
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(folder / "the cache"))
    (folder / "parts.py").write_text("def offset():\n    return 1\n")
    return folder


def test_later_processes(project, place):
    script = project / "main.py"
    assert run_script(script, SCRIPT.format(place=place), PYTHONHASHSEED="1") == "14 1 0"
    assert run_script(script, PYTHONHASHSEED="2") == "14 0 1"
    for path in entries(project / "the cache"):
        path.write_bytes(path.read_bytes()[:-9])
    assert run_script(script) == "14 1 0"
    assert run_script(script) == "14 0 1"
    (project / "parts.py").write_text("def offset():\n    return 100\n")
    assert run_script(script) == "410 1 0"


def test_many_processes_at_once(project):
    script = project / "main.py"
    processes = [start_script(script, SCRIPT.format(place="cpu"))]
    processes += [start_script(script) for _ in range(3)]
    assert {output_of(each) for each in processes} <= {"14 1 0", "14 0 1"}
    assert len(entries(project / "the cache")) == 1


def forget():
    cache._recent.clear()


def test_damaged_entries_are_rebuilt(project):
    cache.cached(["key"], lambda: b"first")
    (path,) = entries(project / "the cache")
    whole = path.read_bytes()
    for damaged in (b"", whole[:5], whole[:-1] + b"X", whole + b"X"):
        forget()
        path.write_bytes(damaged)
        assert cache.cached(["key"], lambda: b"first") == b"first"
        assert path.read_bytes() == whole


def test_the_size_is_bounded_and_what_is_in_use_stays(project, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_BYTES", "100000")
    folder = project / "the cache"
    folder.mkdir()
    (folder / "notes.txt").write_text("")
    for number in range(40):
        cache.cached([number], lambda: bytes(9000))
        for path in entries(folder):  # The clock may be too coarse to order them.
            os.utime(path, (path.stat().st_mtime - 10,) * 2)
        forget()
        cache.cached([0], pytest.fail)
    cache.cached(["too large to keep"], lambda: bytes(200_000))
    assert 90_000 < sum(path.stat().st_size for path in entries(folder)) <= 100_000
    assert (folder / "notes.txt").exists()


def test_a_directory_that_cannot_be_written(project, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_DIR", str(project / "parts.py" / "cache"))
    assert cache.cached(["key"], lambda: b"built") == b"built"
    assert cache.cached(["key"], pytest.fail) == b"built"


def test_a_limit_that_is_not_a_number(project, monkeypatch):
    monkeypatch.setenv("LANEWISE_CACHE_BYTES", "1G")
    with pytest.raises(lw.CompileError, match="LANEWISE_CACHE_BYTES"):
        cache.cached(["key"], lambda: b"built")
