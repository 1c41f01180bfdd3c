"""Ctrl-C stops whatever takes long, and the process stays usable.

Most tests run a script, so that a failure is a time-out and no stray signal reaches pytest.
"""

import gc
import importlib.util
import os
import sys
import textwrap
import weakref

import numpy as np
import pytest
from launch_kit import REPEATS, run_script

import lanewise as lw
from lanewise import gpu

PRELUDE = """
import itertools, os, signal, sys, threading, time, traceback
import numpy as np
import lanewise as lw
from lanewise import gpu, tile

signal.signal(signal.SIGINT, signal.default_int_handler)
FOREVER = 10**15

def send_when(has_begun, number=signal.SIGINT):
    def wait():
        while not has_begun():
            time.sleep(0.002)
        os.kill(os.getpid(), number)

    threading.Thread(target=wait, daemon=True).start()

def interrupt(call, has_begun):
    send_when(has_begun)
    try:
        call()
    except KeyboardInterrupt:
        return
    raise SystemExit("It ended by itself.")

def has_been_launching():
    looks = itertools.count()

    def has_begun():
        frames = traceback.walk_stack(sys._current_frames()[threading.main_thread().ident])
        names = [frame.f_code.co_qualname for frame, _ in frames]
        return any(name.endswith("Device.launch") for name in names) and next(looks) > 20

    return has_begun
"""


@pytest.fixture
def passes(tmp_path):
    def run(text, **environment):
        script = f"{PRELUDE}{textwrap.dedent(text)}\nprint('ended')"
        assert run_script(tmp_path / "main.py", script, **environment) == "ended"

    return run


def test_every_kind_of_long_launch_on_the_cpu(passes):
    passes("""
        def counts(x, n):
            x[0], value = 1, x[2]
            for _ in range(n):
                value = value * 3 + 1
            x[1] = value

        def spins(x, n):
            x[0] = 1
            while gpu.atomic_load(x, 2) < n - 1:
                pass
            x[1] = 1

        def meets(x, n):
            x[0] = 1
            for _ in range(n):
                gpu.grid_barrier()
            x[1] = 1

        def fibonacci(n):
            return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        def recurses(x, n):
            x[0] = 1
            x[1] = fibonacci(min(n, 90))

        def is_wide(x, n):
            gpu.atomic_store(x, gpu.block_id(0) % 2, 1)

        def takes_tiles(x, n):
            x[0], values = 1, tile.zeros((64,), x.dtype)
            for _ in range(n):
                values = values * 3 + 1
            tile.store(x, (1,), values)

        def on_grid(function, blocks):
            kernel = lw.kernel(function)
            return lambda x, n: kernel[blocks, 64](x, n)

        wide, tiles = lw.kernel(is_wide), tile.kernel(takes_tiles)
        for launch in (
            on_grid(counts, 1),
            on_grid(counts, 5000),
            on_grid(spins, 2),
            on_grid(meets, 20),
            on_grid(recurses, 1),
            lambda x, n: wide[(2, 1) if n == 1 else (1 << 30, 1 << 20), 64](x, n),
            lambda x, n: tiles[1](x, n),
        ):
            for _ in ("in Python", "in the native launcher"):
                x = np.zeros(3, np.int64)
                interrupt(lambda: launch(x, FOREVER), lambda: x[0])
                for _ in range(3):
                    launch(x := np.zeros(3, np.int64), 1)
                    assert x[:2].tolist() == [1, 1]
    """)


def test_no_thread_passes_a_barrier_that_a_stopped_one_has_not_reached(passes):
    passes("""
        @lw.kernel
        def waits_for_the_first(x, n):
            x[0], value = 1, x[2]
            for _ in range(n if gpu.thread_id(0) == 0 else 0):
                value = value * 3 + 1
            gpu.barrier()
            x[1] = value + 1

        x = np.zeros(3, np.int64)
        interrupt(lambda: waits_for_the_first[1, 256](x, FOREVER), lambda: x[0])
        assert x[1] == 0
    """)


def test_only_a_handler_that_raises_stops_a_launch_and_only_the_main_thread_s(passes):
    passes("""
        @lw.kernel
        def until_told(x):
            gpu.atomic_store(x, 0, 1)
            while not gpu.atomic_load(x, 1):
                pass
            x[2] = 7

        x, other = np.zeros((2, 3), np.int64)
        thread = threading.Thread(target=until_told[1000, 64], args=(other,))
        thread.start()
        interrupt(lambda: until_told[1000, 64](x), lambda: x[0] and other[0])

        def tell(*_):
            x[1] = other[1] = 1

        signal.signal(signal.SIGINT, tell)
        x[0] = 0
        send_when(lambda: x[0])
        until_told[1000, 64](x)
        thread.join()
        assert x[2] == other[2] == 7
    """)


def test_at_any_point_of_compiling_and_tuning(passes):
    """The interrupt is raised by a trace function, so that it lands where the seed says."""
    passes(
        """
        import gc, random

        def made(number):
            @lw.autotune(STEP=[1, 2])
            @lw.kernel
            def add(x, STEP: lw.Const[int]):
                x[gpu.global_id(0)] += number * STEP // STEP

            return add[1, 4]

        def stopped_at(call, wanted):
            calls = itertools.count()

            def on_call(frame, *_):
                is_ours = "lanewise" in frame.f_code.co_filename and frame.f_lasti < 10
                if is_ours and next(calls) == wanted:
                    raise KeyboardInterrupt

            sys.settrace(on_call)
            try:
                call()
            except KeyboardInterrupt:
                return None
            finally:
                sys.settrace(None)
            return next(calls)

        made(2)(np.zeros(4))
        total = stopped_at(lambda: made(3)(np.zeros(4)), -1)
        for number, wanted in enumerate(random.Random(0).sample(range(total // 2), 8), 4):
            launch, x = made(number), np.zeros(4)
            assert stopped_at(lambda: launch(x), wanted) is None
            assert gc.isenabled() and not x.any()
            other = threading.Thread(target=launch, args=(x,))  # No lock is left held.
            other.start()
            other.join()
            assert x.tolist() == [number] * 4
    """,
        LANEWISE_PROGRESS="0",
    )


def test_tuning_that_would_never_end(passes):
    passes("""
        @lw.autotune(STEP=[1, 2])
        @lw.kernel
        def counts(x, n, STEP: lw.Const[int]):
            x[0], value = 1, x[1]
            for _ in range(n):
                value = value * 3 + STEP
            x[1] = value

        x = np.zeros(2, np.int64)
        interrupt(lambda: counts[1, 1](x, FOREVER), lambda: x[0])
        assert not x.any() and not counts.results
    """)


def test_llvm_is_killed_in_the_middle_of_a_huge_kernel(passes):
    passes(
        """
        from lanewise.llvm import parallel, workers

        @lw.kernel
        def one(x):
            x[0] = 1

        started, parallel._HUGE = [], 1
        workers._SCRIPT = workers._SCRIPT.replace("try:", "try:\\n        while True: pass")
        send = workers.Worker._send
        workers.Worker._send = lambda self, what: (send(self, what), started.append(self))
        x = np.zeros(1)
        interrupt(lambda: one[1, 1](x), lambda: len(started) == 2)
        assert started[0].has_ended
        parallel._HUGE = FOREVER
        one[1, 1](x)
        assert x[0] == 1
    """,
        LANEWISE_CACHE_DIR=os.devnull,
    )


def test_no_python_runs_when_a_kernel_is_dropped(quick_collections):
    """Python would discard a Ctrl-C that landed there."""
    scope, ran = {"gpu": gpu}, []
    exec("def fill(x):\n    x[gpu.global_id(0)] = 1", scope)
    kernel = lw.kernel(scope.pop("fill"), decompiles=True)
    for _ in range(REPEATS):
        kernel[1, 4](np.zeros(4))
    gc.collect()
    alive = weakref.ref(kernel.function.__code__)
    sys.setprofile(lambda frame, event, _: event == "call" and ran.append(frame.f_code))
    try:
        del kernel
        gc.collect()
    finally:
        sys.setprofile(None)
    assert alive() is None
    assert set(ran) <= {getattr(each, "__code__", None) for each in gc.callbacks}


PLACES = ["cpu", "sim:sm_90a", *["wasm"] * bool(importlib.util.find_spec("wasmtime"))]


@pytest.mark.parametrize("where", PLACES)
def test_a_fused_call(passes, where):
    passes(f"""
        @lw.fuse
        def pairs(x):
            return np.abs(x[:, None] - x[None, :]).sum(1)

        pairs, x = pairs.on({where!r}), np.arange(1 << 21, dtype=np.float32)
        interrupt(lambda: pairs(x), has_been_launching())
        assert pairs(x[:3]).tolist() == [3, 2, 3]
    """)
