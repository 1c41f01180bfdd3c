"""Times candidates against each other, each run on the arrays as the user passed them."""

from __future__ import annotations

import random
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial

from lanewise.backends.protocols import Gpu
from lanewise.diagnostics import KernelError
from lanewise.kernels.timing import device_times
from lanewise.kernels.tuning.candidates import spelled
from lanewise.kernels.tuning.snapshots import GpuSnapshot, HostSnapshot
from lanewise.kernels.tuning.trials import Trial
from lanewise.targets.launch_record import POINTER

Timer = Callable[[int], list[float]]  # Runs a candidate so many times, and gives each one's time.
Progress = Callable[[int], None]

# A busy GPU lowers its clock by a third within milliseconds, so turns are short, and a candidate is
# compared only with its neighbours in time. The first round only warms up.
ROUNDS = 24
_WARM_UP_RUNS = 2  # On the CPU, the third launch is the first in native code.
_TURN_SECONDS, _MOST_RUNS = 0.0005, 8
# After each of these rounds, those are dropped that take so much longer than the leader.
_CUTS = {2: 1.6, 6: 1.2, 12: 1.08}


def median_times(trials: Sequence[Trial], progress: Progress) -> dict[Trial, float]:
    """The trials all fit, as far as can be told before they run."""
    device = trials[0].choice.device
    written = [view for trial in trials for view in trial.written]
    if not isinstance(device, Gpu):
        with HostSnapshot() as snapshot:
            snapshot.save(written)
            return _rounds({trial: _on_host(trial, snapshot) for trial in trials}, progress)
    gpu, stream = device, trials[0].streams[0]
    gpu.synchronize()  # No other stream is left writing the arrays, or slowing the runs.
    with GpuSnapshot(gpu, stream) as copies:
        copies.bring(view for trial in trials for view in trial.choice.arrays.values())
        copies.save(written)
        return _rounds({trial: _on_gpu(trial, gpu, stream, copies) for trial in trials}, progress)


def _on_host(trial: Trial, snapshot: HostSnapshot) -> Timer:
    run = partial(trial.bind(trial.subscript), *trial.launch.arguments, **trial.keywords)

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
        times = device_times(gpu, run, copies.restore, count, stream)
        gpu.report(stream)
        return times

    return timer


def _rounds(timers: dict[Trial, Timer], progress: Progress) -> dict[Trial, float]:
    """Each round's times are scaled together to the level of the earlier ones."""
    counts, order = dict.fromkeys(timers, _WARM_UP_RUNS), random.Random(0)
    samples: dict[Trial, list[float]] = {trial: [] for trial in timers}
    for number in range(ROUNDS):
        progress(number)
        taken = {}
        for trial in order.sample(list(counts), len(counts)) if number else list(counts):
            start = time.perf_counter()
            if times := _turn(trial, timers[trial], counts[trial]):
                each = (time.perf_counter() - start) / len(times)
                counts[trial] = min(int(_TURN_SECONDS / each) + 1, _MOST_RUNS)
                taken[trial] = max(statistics.median(times), 1e-9)
            else:
                del counts[trial], samples[trial]
        if number and taken:
            usual = (statistics.median(samples[trial] or [own]) for trial, own in taken.items())
            scale = statistics.geometric_mean(usual) / statistics.geometric_mean(taken.values())
            for trial, own in taken.items():
                samples[trial].append(own * scale)
        if number in _CUTS and counts:
            medians = {trial: statistics.median(samples[trial]) for trial in counts}
            limit = _CUTS[number] * min(medians.values())
            counts = {trial: n for trial, n in counts.items() if medians[trial] <= limit}
            if len(counts) == 1:
                break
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
