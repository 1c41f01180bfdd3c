"""Times candidates against each other, each run on the arrays as the user passed them."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from lanewise.backends.protocols import Gpu
from lanewise.diagnostics import KernelError
from lanewise.kernels.tuning.candidates import spelled
from lanewise.kernels.tuning.snapshots import GpuSnapshot, HostSnapshot
from lanewise.kernels.tuning.trials import Trial
from lanewise.targets.launch_record import POINTER

Timer = Callable[[int], list[float]]  # Runs a candidate so many times, and gives each one's time.
Progress = Callable[[int], None]

# Candidates take turns, so that a drifting clock touches all alike. The first round only warms up.
ROUNDS = 6
_WARM_UP_RUNS = 2  # On the CPU, the third launch is the first in native code.
_TURN_SECONDS, _MOST_RUNS = 0.004, 32
# From this round on, one is dropped whose best run took this much longer than the leader's median.
_FIRST_CUT, _HOPELESS = 2, 1.5


def median_times(trials: Sequence[Trial], progress: Progress) -> dict[Trial, float]:
    """The trials all fit, as far as can be told before they run."""
    device = trials[0].choice.device
    written = [view for trial in trials for view in trial.written]
    if device.sees_host_memory:
        with HostSnapshot() as snapshot:
            snapshot.save(written)
            return _rounds({trial: _on_host(trial, snapshot) for trial in trials}, progress)
    gpu, stream = cast(Gpu, device), trials[0].streams[0]
    gpu.synchronize()  # No other stream is left writing the arrays, or slowing the runs.
    with GpuSnapshot(gpu, stream) as copies:
        copies.bring(view for trial in trials for view in trial.choice.arrays.values())
        copies.save(written)
        return _rounds({trial: _on_gpu(trial, gpu, stream, copies) for trial in trials}, progress)


def _on_host(trial: Trial, snapshot: HostSnapshot) -> Timer:
    bind = trial.kernel.over if trial.launch.exact else trial.kernel.__getitem__
    run = partial(bind(trial.subscript), *trial.launch.arguments, **trial.keywords)

    def once() -> float:
        snapshot.restore()
        start = time.perf_counter()
        run()
        return time.perf_counter() - start

    return lambda count: [once() for _ in range(count)]


def _on_gpu(trial: Trial, gpu: Gpu, stream: int, copies: GpuSnapshot) -> Timer:
    words = list(trial.choice.binding.words)
    for read, view in trial.choice.arrays.items():
        words[read.word + POINTER] += copies.shift_of(view)

    def timer(count: int) -> list[float]:
        run = partial(gpu.launch, trial.loaded, words, stream)
        times = gpu.time_runs(run, copies.restore, count, stream)
        gpu.report(stream)
        return times

    return timer


def _rounds(timers: dict[Trial, Timer], progress: Progress) -> dict[Trial, float]:
    samples: dict[Trial, list[float]] = {trial: [] for trial in timers}
    counts = dict.fromkeys(timers, _WARM_UP_RUNS)
    for number in range(ROUNDS):
        progress(number)
        for trial, count in list(counts.items()):
            start = time.perf_counter()
            times = _turn(trial, timers[trial], count)
            if not times:
                del counts[trial], samples[trial]
                continue
            each = (time.perf_counter() - start) / count
            counts[trial] = min(int(_TURN_SECONDS / each) + 1, _MOST_RUNS)
            samples[trial] += times if number else []
        if number >= _FIRST_CUT and samples:
            limit = _HOPELESS * min(map(statistics.median, samples.values()))
            counts = {trial: n for trial, n in counts.items() if min(samples[trial]) <= limit}
    return {trial: statistics.median(times) for trial, times in samples.items()}


def _turn(trial: Trial, timer: Timer, count: int) -> list[float]:
    """Empty if the launch is refused. A thread that fails has found a bug, which is not hidden."""
    try:
        with trial.noting_refusal():
            return timer(count)
    except KernelError as error:
        error.add_note(f"It failed while being tuned, with {spelled(trial.candidate.settings)}.")
        raise
    return []
