"""Times work on a stream, leaving out the time that the host takes to queue it.

An idle GPU stamps an event at once, and then waits for the launch that follows. So each run is
queued behind a kernel that spins until the host has queued the run and both of its events.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable

from lanewise.backends.nvidia import driver
from lanewise.backends.nvidia.driver import call, fetch

_PORTABLE_AND_MAPPED = 3
# It gives up after 10 ms, since the host may be waiting for the stream and not queueing.
GATE = b"""
.version 7.0
.target sm_75
.address_size 64
.visible .entry lanewise_gate(.param .u64 counter, .param .u64 turn)
{
    .reg .pred %closed;
    .reg .u64 %address, %wanted, %reached, %now, %deadline;
    ld.param.u64 %address, [counter];
    ld.param.u64 %wanted, [turn];
    mov.u64 %now, %globaltimer;
    add.u64 %deadline, %now, 10000000;
again:
    ld.volatile.global.u64 %reached, [%address];
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %closed, %reached, %wanted;
    setp.lt.and.u64 %closed, %now, %deadline, %closed;
    @%closed bra again;
    ret;
}
"""


class Stopwatch:
    """It serves one context, which must be current."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._gate = self._counter_on_device = 0
        self._counter = ctypes.c_uint64()  # How many runs the host has queued.

    def _set_up(self) -> None:
        host = fetch("cuMemHostAlloc", 8, _PORTABLE_AND_MAPPED)
        self._counter = ctypes.c_uint64.from_address(host)
        self._counter.value = 0
        self._counter_on_device = fetch("cuMemHostGetDevicePointer_v2", host, 0)
        self._gate = fetch("cuModuleGetFunction", fetch("cuModuleLoadData", GATE), b"lanewise_gate")

    def _queue(self, run: Callable[[], object], start: int, end: int, stream: int) -> None:
        values = (ctypes.c_uint64 * 2)(self._counter_on_device, self._counter.value + 1)
        pointers = (ctypes.c_uint64 * 2)(ctypes.addressof(values), ctypes.addressof(values) + 8)
        try:
            call("cuLaunchKernel", self._gate, 1, 1, 1, 1, 1, 1, 0, stream, pointers, 0)
            call("cuEventRecord", start, stream)
            run()
            call("cuEventRecord", end, stream)
        finally:
            self._counter.value += 1

    def time(
        self,
        run: Callable[[], object],
        prepare: Callable[[], object],
        count: int,
        stream: int,
        wait: Callable[[int], None],
    ) -> list[float]:
        events: list[int] = []
        try:
            events.extend(fetch("cuEventCreate", 0) for _ in range(2 * count))
            pairs = list(zip(events[::2], events[1::2], strict=True))
            with self._lock:
                if not self._gate:
                    self._set_up()
                for start, end in pairs:
                    prepare()
                    self._queue(run, start, end, stream)
            wait(stream)
            return [_seconds_between(start, end) for start, end in pairs]
        finally:
            for event in events:
                driver.status("cuEventDestroy_v2", event)


def _seconds_between(start: int, end: int) -> float:
    milliseconds = ctypes.c_float()
    call("cuEventElapsedTime", ctypes.byref(milliseconds), start, end)
    return milliseconds.value / 1000
