"""Repeats a long run of launches as one graph of the driver's, when nothing about it has changed.

A graph is filed under every address that its kernels take. So it holds no memory, nothing is copied
for it, and it does exactly what the launches would. It is of use because a caching allocator gives
a loop the same addresses again and again.
"""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable

from lanewise.backends.protocols import Gpu
from lanewise.runtime import repeater

Addresses = tuple[int, ...]
Launches = Callable[[int, Addresses], None]  # It takes the stream first.

_SIGHTINGS = 3  # Addresses that have come so often are likely to come again.
# A graph makes the native launcher needless, and that takes as long to build as many runs take in
# Python. So a process waits for this many, of all its plans together.
_RUNS_IN_PYTHON, _runs = 8, itertools.count()
_MOST_GRAPHS, _MOST_COUNTED = 16, 256
_REPLAYS_FOR_A_CAPTURE = 8  # Beyond the first graphs, each must have been earned.


class Recordings:
    """It is called in place of `launches`."""

    def __init__(self, launches: Launches, device: Gpu) -> None:
        self._launches, self._device = launches, device
        self._graphs: dict[Addresses, Callable[[int], None]] = {}
        self._sightings: dict[Addresses, int] = {}
        self._credit = _MOST_GRAPHS * _REPLAYS_FOR_A_CAPTURE
        self._lock = threading.Lock()

    def __call__(self, stream: int, addresses: Addresses) -> None:
        if not self._device.may_be_capturing(stream):
            if (graph := self._graphs.get(addresses) or self._new_graph(addresses)) is not None:
                self._credit += 1
                self._device.report(stream)
                graph(stream)
                return
        self._run(stream, addresses)

    def _run(self, stream: int, addresses: Addresses) -> None:
        token = repeater.COUNTING.set(next(_runs) >= _RUNS_IN_PYTHON)
        try:
            self._launches(stream, addresses)
        finally:
            repeater.COUNTING.reset(token)

    def _new_graph(self, addresses: Addresses) -> Callable[[int], None] | None:
        with self._lock:
            if len(self._sightings) >= _MOST_COUNTED:
                self._sightings.clear()
            self._sightings[addresses] = count = self._sightings.get(addresses, 0) + 1
            if count <= _SIGHTINGS or self._credit < _REPLAYS_FOR_A_CAPTURE:
                return None
            self._credit -= _REPLAYS_FOR_A_CAPTURE
            del self._sightings[addresses]
            if len(self._graphs) >= _MOST_GRAPHS:
                del self._graphs[next(iter(self._graphs))]
            graph = self._device.captured(lambda stream: self._run(stream, addresses))
            self._graphs[addresses] = graph
            return graph
