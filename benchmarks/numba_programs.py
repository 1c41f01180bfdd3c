"""`lanewise.cuda` against numba-cuda, on the same text: launches, first calls and kernels."""

import json
import os
import subprocess
import sys
import tempfile
import timeit
from functools import partial
from statistics import geometric_mean, median

import numpy as np

from benchmarks import numba_cases, table
from benchmarks.measuring import check, interleaved
from benchmarks.numba_cases import CASES, OURS, PEER
from benchmarks.numba_process import IMPORTING, STARTING

LAUNCHES, LAUNCH_ROUNDS = 100, 21
BATCH, ROUNDS = 4, 9
PROCESSES = 2
# For each: the statement, what makes its arrays, and the floor and the goal.
CALLS = {
    "Launch, device arrays": ("add[1, 256](a, b, c)", "device", 6, 10),
    "Launch, on a stream": ("add[1, 256, stream](a, b, c)", "device", 6, 10),
    "Launch, forall": ("add.forall(256)(a, b, c)", "device", 6, 10),
    "Launch, torch tensors": ("add[1, 256](a, b, c)", "torch", 6, 10),
    "Launch, host arrays with their copies": ("add[1, 256](a, b, c)", "host", None, None),
    "Call of a ufunc, with out=": ("plus(a, b, out=c)", "device", 6, 10),
    "Call of a ufunc, which allocates": ("c = plus(a, b)", "device", None, None),
}


def _row(title, times, *targets):
    return table.comparison(title, times[OURS], PEER, times[PEER], *targets)


def _geometric_means(measured):
    return {each: geometric_mean(times[each] for times in measured) for each in (OURS, PEER)}


def _plus(a, b):
    return a + b


def _launch_timer(programs, statement, kind):
    cuda, host = programs.cuda, np.random.default_rng(0).random((3, 256), np.float32)
    put, get = cuda.to_device, lambda array: array.copy_to_host()
    if kind == "host":
        put = get = np.copy
    elif kind == "torch":
        import torch

        put, get = partial(torch.tensor, device="cuda"), lambda tensor: tensor.cpu().numpy()
    names = dict(zip("abc", map(put, host), strict=True), add=programs.add, stream=cuda.stream())
    if "plus" in statement:
        names["plus"] = programs.vectorize(["f4(f4, f4)"], target="cuda")(_plus)
    exec(statement, names)
    cuda.synchronize()
    check(f"{statement} of {programs.__name__}", get(names["c"]), host[0] + host[1])
    loop = timeit.Timer(statement, globals=names).timeit
    loop(LAUNCHES)

    def timer():
        cuda.synchronize()
        return loop(LAUNCHES) / LAUNCHES

    return timer


def launch_rows(both, title):
    statement, kind, *targets = CALLS[title]
    timers = {name: _launch_timer(programs, statement, kind) for name, programs in both.items()}
    yield _row(title, interleaved(timers, LAUNCH_ROUNDS), *targets)


def _gpu_seconds(cuda, run):
    start, end = cuda.event(), cuda.event()
    run()  # The GPU is busy with this while the rest are queued, so no host time is counted.
    start.record()
    for _ in range(BATCH):
        run()
    end.record()
    end.synchronize()
    return cuda.event_elapsed_time(start, end) / 1e3 / BATCH


def kernel_rows(both, name, measured):
    case, timers, results = CASES[name], {}, {}
    inputs = case.inputs(case.large)
    for compiler, programs in both.items():
        run, output = getattr(programs, name)(*inputs)
        run()
        results[compiler] = output.copy_to_host()
        timers[compiler] = partial(_gpu_seconds, programs.cuda, run)
    check(name, results[OURS], results[PEER], case.tolerance)
    measured.append(interleaved(timers, ROUNDS))
    yield _row(f"Kernel, {name}", measured[-1], 0.95)


def mean_rows(measured):
    title = f"Kernels, geometric mean of {len(measured)}"
    yield _row(title, _geometric_means(measured), None, 1.3)


def _new_process(compiler, *names):
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"LANEWISE_CACHE_DIR": os.path.join(folder, "lanewise")}
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        command = [sys.executable, "-m", "benchmarks.numba_process", compiler, folder, *names]
        output = subprocess.check_output(command, env=environment, text=True, timeout=60)
    return json.loads(output.splitlines()[-1])


def first_call_rows():
    first, *later = CASES
    runs = {OURS: [], PEER: []}
    for compiler in runs:
        _new_process(compiler, first)  # It fills the caches of bytecode and of the file system.
    for compiler in [*runs] * PROCESSES:
        runs[compiler].append(_new_process(compiler, *CASES))

    def times(*steps):
        return {each: median(sum(map(run.get, steps)) for run in runs[each]) for each in runs}

    failed = {name for name in CASES for run in runs[OURS] + runs[PEER] if name not in run}
    warm = {name: times(name) for name in later if name not in failed}
    for name, pair in warm.items():
        yield _row(f"First call in a warm process, {name}", pair, 2, 3)
    yield _row("First calls in a warm process, mean", _geometric_means(warm.values()), 2, 3)
    yield _row(f"First call in a new process, {first}", times(first), 2, 3)
    yield _row("The same with importing", times(IMPORTING, first), 2, 3)
    yield _row("The same with starting the driver too", times(IMPORTING, STARTING, first))
    if failed:
        raise RuntimeError(f"The first calls of {', '.join(sorted(failed))} failed.")


def measure():
    os.environ["NUMBA_CUDA_WARN_ON_IMPLICIT_COPY"] = "0"
    measured, errors = [], []
    with tempfile.TemporaryDirectory() as folder:
        both = {compiler: numba_cases.load(compiler, folder) for compiler in (OURS, PEER)}
        parts = {title: launch_rows(both, title) for title in CALLS}
        parts |= {name: kernel_rows(both, name, measured) for name in CASES}
        parts |= {"the mean": mean_rows(measured), "first calls": first_call_rows()}
        for title, rows in parts.items():
            try:
                yield from rows
            except Exception as error:
                error.add_note(f"This was in: {title}.")
                errors.append(error)
    if errors:
        raise ExceptionGroup("Some measurements failed.", errors)
