"""How long a call takes, by the host's clock or by a GPU's."""

from __future__ import annotations

import os
import platform
import statistics
import time
from collections.abc import Callable
from types import FunctionType
from typing import Any, cast
from weakref import WeakKeyDictionary

from lanewise.backends.protocols import Device, Gpu
from lanewise.backends.strands.pool import usable_cores
from lanewise.frontend.options import Options
from lanewise.kernels.variants import Variants
from lanewise.language.atomics import atomic_load
from lanewise.language.native import memory
from lanewise.language.threads import fence
from lanewise.llvm import machine
from lanewise.runtime import places
from lanewise.runtime.configuration import stream_handle

_WARM_UP_CALLS = 3  # The third launch of a kind is the first in native code.
_WARM_UP_SHARE = 0.2
_BATCHES, _FEWEST_BATCHES = 20, 5
_MOST_EVENT_PAIRS = 64
# About 10 ms of reading host memory. The host may be waiting for the stream, and not queueing.
_MOST_LOOKS = 4096


def duration(seconds: float) -> str:
    scale, unit = (1e6, "us") if seconds < 1e-3 else (1e3, "ms") if seconds < 10 else (1, "s")
    return f"{seconds * scale:.2f} {unit}"


def model_of(device: Device) -> str:
    """Two devices of one model and one target are equally fast."""
    if isinstance(device, Gpu):
        return device.model
    threads = os.environ.get("LANEWISE_CPU_THREADS") or usable_cores()
    return f"{platform.machine()} {machine.host().processor}, {threads} threads"


def wait_for_host(counter: int, turn: int) -> None:
    for _ in range(_MOST_LOOKS):
        if atomic_load(memory(counter), 0) >= turn:
            break
        fence("system")


_gates: WeakKeyDictionary[Gpu, Variants] = WeakKeyDictionary()


def device_times(
    gpu: Gpu, run: Callable[[], object], prepare: Callable[[], object], count: int, stream: int
) -> list[float]:
    """The device's seconds for what each `run` queues. An untimed `prepare` precedes each."""

    gates = _gates.setdefault(gpu, Variants(cast(FunctionType, wait_for_host), Options()))

    def gate(counter: int, turn: int) -> None:
        choice = gates.choose(gates.call((1, 1), (counter, turn), {}, gpu.name))
        gpu.launch(choice.load(), choice.binding.words, stream)

    return gpu.time_runs(run, prepare, gate, count, stream)


def median_time(function: Callable[[], object], seconds: float, stream: Any = None) -> float:
    """That of `function()`, from about `seconds` of calls. See `lanewise.bench`."""
    if not 0 < seconds < float("inf"):
        raise ValueError(f"seconds= takes a positive number, not {seconds!r}.")
    handle = stream_handle(stream) or 0
    for _ in range(_WARM_UP_CALLS):
        function()
    places.gpus_in_use()  # Only a device that is open gets waited for.
    places.synchronize()

    def by_the_clock(count: int) -> list[float]:
        start = time.perf_counter()
        for _ in range(count):
            function()
        places.synchronize()
        return [(time.perf_counter() - start) / count]

    def by_events(count: int) -> list[float]:
        gpu = cast(Gpu, places.current_gpu())
        return device_times(gpu, function, lambda: None, min(count, _MOST_EVENT_PAIRS), handle)

    count, warm = 1, time.perf_counter() + seconds * _WARM_UP_SHARE
    while (too_few := by_the_clock(count)[0] * count < seconds / _BATCHES) or (
        time.perf_counter() < warm
    ):
        count *= 2 if too_few else 1
    batch = by_the_clock if stream is None else by_events
    samples, end = list[float](), time.perf_counter() + seconds
    while len(samples) < _FEWEST_BATCHES or time.perf_counter() < end:
        samples += batch(count)
    places.synchronize()
    return statistics.median(samples)
