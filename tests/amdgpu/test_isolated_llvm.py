"""AMD's code generator runs in another process, so that its failures are errors here."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise.llvm import isolated, machine

CHIP = machine.Machine("amdgcn-amd-amdhsa", "gfx1100", "")


def storing(number):
    body = f"store i32 {number}, ptr addrspace(1) %p\nret void"
    return f"define amdgpu_kernel void @store(ptr addrspace(1) %p) {{\n{body}\n}}"


def works(number=1):
    return isolated.assembly(storing(number), CHIP) == machine.assembly(storing(number), CHIP)


def test_a_failure_of_llvm_is_an_error_at_the_kernel(monkeypatch):
    def hoard(x):
        scratch = lw.gpu.local(300_000, np.uint8)
        scratch[x[0]] = 1
        x[0] = scratch[x[1]]

    target = lw.target("gfx942")
    monkeypatch.setitem(vars(target), "local_bytes", 1 << 20)
    with pytest.raises(lw.CompileError, match=r"(?s)for gfx942:.*exceeds limit.*def hoard"):
        lw.compile(hoard, np.zeros(2, np.int32), target=target)
    assert works()


def test_a_worker_is_kept_and_one_that_has_gone_is_replaced():
    assert works()
    worker = isolated._idle[-1]
    assert works(2) and isolated._idle[-1] is worker
    worker._process.kill()
    worker._process.wait()
    assert works(3) and worker not in isolated._idle


def test_threads_each_get_their_own_answer():
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(works, range(100, 112)))


def test_an_interrupted_request_leaves_no_stale_answer(monkeypatch):
    assert works()
    worker = isolated._idle[-1]
    monkeypatch.setattr(worker, "_receive", lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        isolated.assembly(storing(4), CHIP)
    assert worker.has_ended and works(5)


@pytest.mark.parametrize("program", ["missing", "/bin/true"])
def test_this_process_does_the_work_if_no_python_starts(monkeypatch, program):
    monkeypatch.setattr(isolated, "_idle", [])
    monkeypatch.setattr(sys, "executable", program)
    assert works() and not isolated._idle


def test_a_forked_child_has_its_own_worker_and_none_outlives_its_owner():
    script = f"""
import os
from lanewise.llvm import isolated, machine
def worker():
    isolated.assembly({storing(1)!r}, machine.Machine{tuple(CHIP)})
    print(isolated._idle[-1]._process.pid, flush=True)
worker()
if os.fork():
    os.wait()
worker()
"""
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", script]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    first, childs, last = map(int, done.stdout.split())
    assert first == last != childs and not done.stderr
    for pid in (first, childs):
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
