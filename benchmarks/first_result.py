"""From source to a first result with every kernel cache empty, in a warm and in a new process."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile

from benchmarks import small_kernels, table

PROCESSES = 3
KERNELS = 6


def _start(stack, compiler, kernels):
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    environment = os.environ | {
        "CUDA_CACHE_DISABLE": "1",
        "LANEWISE_CACHE_DIR": os.path.join(folder, "lanewise"),
        "TRITON_CACHE_DIR": os.path.join(folder, "triton"),
        "NUMBA_CUDA_LOW_OCCUPANCY_WARNINGS": "0",
    }
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    command = [sys.executable, "-m", "benchmarks.fresh_process", compiler, str(kernels), folder]
    process = subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    return stack.enter_context(process)


def _finish(process):
    """Its times, or None if it failed. It has then printed its own traceback."""
    output, _ = process.communicate("\n")
    return None if process.returncode else json.loads(output.splitlines()[-1])


def _samples():
    """For each compiler that works, the times of each of its processes."""
    samples = {compiler: [] for compiler in small_kernels.SOURCES}
    with contextlib.ExitStack() as stack:
        # Importing torch is slow and is not measured, so all do it at once. They then run singly.
        processes = [
            (compiler, _start(stack, compiler, kernels))
            for kernels in (1, *[KERNELS] * PROCESSES)
            for compiler in samples
        ]
        for _, process in processes:
            process.stdout.readline()
        for compiler, process in processes:
            if all(samples[compiler]):
                samples[compiler].append(_finish(process))
    # The first process of each only fills the caches of bytecode and of the file system.
    return {compiler: runs[1:] for compiler, runs in samples.items() if all(runs)}


def _rows(samples):
    for title, kernels, floor, goal in (
        ("Source to first result, warm process", slice(1, None), 2, 3),
        ("Source to first result, new process", slice(1), 3, 6),
    ):
        medians = {
            compiler: statistics.median(time for run in runs for time in run[kernels])
            for compiler, runs in samples.items()
        }
        ours = medians.pop("Lanewise")
        for peer, theirs in medians.items():
            yield table.comparison(title, ours, peer, theirs, floor, goal)


def measure():
    samples = _samples()
    if "Lanewise" in samples:
        yield from _rows(samples)
    if failed := small_kernels.SOURCES.keys() - samples.keys():
        raise RuntimeError(f"The processes of {' and '.join(sorted(failed))} failed.")
