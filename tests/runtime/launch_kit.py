"""Kernels and probes that the tests of launching share."""

import os
import subprocess
import sys
import textwrap

import lanewise as lw
from lanewise import gpu

REPEATS = 4  # The third launch of a kind is the first to go through the native launcher.


def fresh(function, **options):
    """A kernel that no other test has launched."""
    return lw.kernel(function, **options)


def add_one(x):
    i = gpu.global_id(0)
    if i < len(x):
        x[i] += 1


def copy(source, target):
    i = gpu.global_id(0)
    if i < len(target):
        target[i] = source[i]


def copy_2d(source, target):
    i, j = gpu.global_id(0), gpu.global_id(1)
    target[i, j] = source[i, j]


def saxpy(a, x, y):
    i = gpu.global_id(0)
    if i < len(y):
        y[i] += a * x[i]


def store_at(x, where):
    x[where[0]] = 7


def wait_for_grid(x):
    x[0] = 1
    gpu.grid_barrier()
    x[1] = 2


def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def fibonacci_of(x):
    x[0] = fibonacci(x[1])


def is_native(launch):
    """Whether calling `launch` runs none of Lanewise's Python code for launching."""
    seen = []

    def watch(frame, event, _):
        if event == "call" and os.path.join("lanewise", "kernels") in frame.f_code.co_filename:
            seen.append(frame.f_code.co_name)

    sys.setprofile(watch)
    try:
        launch()
    finally:
        sys.setprofile(None)
    return not seen


def start_script(path, text=None, **environment):
    if text is not None:
        path.write_text(textwrap.dedent(text), encoding="utf-8")
    return subprocess.Popen(
        [sys.executable, str(path)],
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
    )


def output_of(process):
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def run_script(path, text=None, **environment):
    return output_of(start_script(path, text, **environment))
