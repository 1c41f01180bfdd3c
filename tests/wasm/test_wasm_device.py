"""wasmtime as a place: its memory, and how it lives with the rest of a process."""

import gc
import os
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lanewise as lw
from lanewise import gpu
from lanewise.backends.wasm import engine
from lanewise.runtime import places

pytest.importorskip("wasmtime")

PROCESS = """
import os, signal, sys, threading
import numpy as np
import lanewise as lw

@lw.kernel
def count(x, step):
    while x[0] != 7:
        x[0] = (x[0] + step) % 1000

def works():
    x = np.zeros(1, np.int64)
    count.on("wasm").over(1)(x, 1)
    return x[0] == 7

assert works()
if (child := os.fork()) == 0:
    os._exit(0 if works() else 1)
assert os.waitpid(child, 0)[1] == 0

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    count.on("wasm").over(1)(np.zeros(1, np.int64), 2)
except KeyboardInterrupt:
    print("interrupted", works())
"""


@lw.kernel
def add(x, amount):
    x[gpu.global_id(0)] += amount


def added(x, amount):
    add.on("wasm").over(len(x))(x, amount)
    return x


def test_memory_is_used_again_and_a_large_one_is_given_back(monkeypatch):
    x, device = np.zeros(1000, np.int32), places.device("wasm")
    added(x, 1)
    sandbox, size = weakref.ref(device._sandbox), device._sandbox._size
    for _ in range(200):
        added(x, 1)
    assert (x == 201).all() and (device._sandbox, device._sandbox._size) == (sandbox(), size)
    monkeypatch.setattr(engine, "_MOST_KEPT_BYTES", size)
    assert (added(np.zeros(size // 4, np.int32), 3) == 3).all()
    gc.collect()
    assert sandbox() is None


def test_addresses_past_two_gibibytes():
    device = places.device("wasm")
    untouched = device.allocate(3 << 30)
    try:
        assert added(np.arange(99), 1).tolist() == list(range(1, 100))
    finally:
        device.free(untouched)


def test_an_array_that_does_not_fit_is_refused():
    far_apart = np.lib.stride_tricks.as_strided(np.zeros(1, np.int32), (2,), (1 << 32,))
    with pytest.raises(lw.LaunchError, match="WebAssembly can address"):
        added(far_apart, 1)
    assert added(np.zeros(3, np.int32), 2).tolist() == [2, 2, 2]


def test_threads_launch_at_once():
    def work(amount):
        x = np.zeros(5000 * amount, np.int32)
        for _ in range(50):
            added(x, amount)
        return set(x.tolist())

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(1, 5))) == [{50}, {100}, {150}, {200}]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_an_interrupt_and_a_quiet_exit(tmp_path):
    (tmp_path / "script.py").write_text(PROCESS)
    command = [sys.executable, "-Wignore::DeprecationWarning", tmp_path / "script.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "interrupted True\n", "")


def test_without_wasmtime_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "wasmtime", None)
    with pytest.raises(lw.LaunchError, match="`wasm` extra"):
        engine.Engine()
