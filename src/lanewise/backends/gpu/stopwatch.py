"""Times work on a stream, leaving out the time that the host takes to queue it.

An idle GPU stamps an event at once, and then waits for the launch that follows. So each run is
queued behind a gate, which opens once the host has queued the run and both of its events.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable

from lanewise.backends.gpu.drivers import Driver
from lanewise.backends.protocols import Gate


class Stopwatch:
    """It serves one context, which must be current."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._names = driver, driver.functions
        self._lock = threading.RLock()
        self._counter_on_device = 0
        self._counter = ctypes.c_int64()  # How many runs the host has queued.

    def _queue(
        self, run: Callable[[], object], gate: Gate, start: int, end: int, stream: int
    ) -> None:
        try:
            gate(self._counter_on_device, self._counter.value + 1)
            self._driver.call(self._names.record_event, start, stream)
            run()
            self._driver.call(self._names.record_event, end, stream)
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
            events.extend(self._driver.fetch(self._names.create_event, 0) for _ in range(2 * count))
            pairs = list(zip(events[::2], events[1::2], strict=True))
            with self._lock:
                if not self._counter_on_device:
                    self._counter, self._counter_on_device = self._driver.shared_word()
                for start, end in pairs:
                    prepare()
                    self._queue(run, gate, start, end, stream)
            wait(stream)
            return [self._seconds_between(start, end) for start, end in pairs]
        finally:
            for event in events:
                self._driver.status(self._names.destroy_event, event)

    def _seconds_between(self, start: int, end: int) -> float:
        milliseconds = ctypes.c_float()
        self._driver.call(self._names.time_events, ctypes.byref(milliseconds), start, end)
        return milliseconds.value / 1000
