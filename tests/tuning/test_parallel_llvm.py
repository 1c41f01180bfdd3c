"""A thread that finds LLVM busy gets the same code from another process."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from lanewise.llvm import machine, parallel

TEXT = "define i32 @next(i32 %n) {\n  %sum = add i32 %n, 1\n  ret i32 %sum\n}\n;" + "-" * 50_000
GPU = machine.Machine("nvptx64-nvidia-cuda", "sm_80", "+ptx85")


@pytest.mark.parametrize(("name", "chip"), [("object_code", machine.host()), ("assembly", GPU)])
def test_the_code_is_the_same(name, chip):
    with ThreadPoolExecutor() as pool, machine._lock:
        made = pool.submit(getattr(parallel, name), TEXT, chip).result(timeout=60)
    assert made == getattr(machine, name)(TEXT, chip)


def test_this_process_does_the_work_if_no_other_starts(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "missing"))
    monkeypatch.setattr(machine, "assembly", lambda text, chip: "made here")
    with machine._lock:
        assert parallel.assembly(TEXT, GPU) == "made here"
