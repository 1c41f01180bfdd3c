"""Times work on a stream, leaving out the time that the host takes to queue it.

An idle GPU stamps an event at once, and then waits for the launch that follows. So each run is
queued behind a gate, which opens once the host has queued the run and both of its events.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable

from lanewise.backends.nvidia import driver
from lanewise.backends.nvidia.driver import call, fetch
from lanewise.backends.protocols import Gate

_PORTABLE_AND_MAPPED = 3


class Stopwatch:
    """It serves one context, which must be current."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._counter_on_device = 0
        self._counter = ctypes.c_uint64()  # How many runs the host has queued.

    def _set_up(self) -> None:
        host = fetch("cuMemHostAlloc", 8, _PORTABLE_AND_MAPPED)
        self._counter = ctypes.c_uint64.from_address(host)
        self._counter.value = 0
        self._counter_on_device = fetch("cuMemHostGetDevicePointer_v2", host, 0)

    def _queue(
        self, run: Callable[[], object], gate: Gate, start: int, end: int, stream: int
    ) -> None:
        try:
            gate(self._counter_on_device, self._counter.value + 1)
            call("cuEventRecord", start, stream)
            run()
            call("cuEventRecord", end, stream)
        finally:
            self._counter.value += 1

    def time(
        self,
        run: Callable[[], object],
        prepare: Callable[[], object],
        gate: Gate,
        count: int,
        stream: int,
        wait: Callable[[int], None],
    ) -> list[float]:
        events: list[int] = []
        try:
            events.extend(fetch("cuEventCreate", 0) for _ in range(2 * count))
            pairs = list(zip(events[::2], events[1::2], strict=True))
            with self._lock:
                if not self._counter_on_device:
                    self._set_up()
                for start, end in pairs:
                    prepare()
                    self._queue(run, gate, start, end, stream)
            wait(stream)
            return [_seconds_between(start, end) for start, end in pairs]
        finally:
            for event in events:
                driver.status("cuEventDestroy_v2", event)


def _seconds_between(start: int, end: int) -> float:
    milliseconds = ctypes.c_float()
    call("cuEventElapsedTime", ctypes.byref(milliseconds), start, end)
    return milliseconds.value / 1000
