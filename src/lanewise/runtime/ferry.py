"""Carries a launch's small host arrays to a GPU and back, in the kernel language.

This is the native form of `staging`, for the usual case. The arrays are packed into one pinned
buffer, so there is one copy each way. Python takes whatever is refused here.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanewise.language.native import foreign, memory
from lanewise.language.primitives import Bool, Integer
from lanewise.runtime import cpython
from lanewise.runtime.cpython import unpack
from lanewise.runtime.staging import FERRIED_BYTES, KEPT_ALIGNMENT
from lanewise.runtime.tables import Outcome
from lanewise.targets.launch_record import BEYOND, LOWEST, POINTER, SHAPE

_SPACING = 256


class Trip(NamedTuple):
    """It is followed by `count` of `Load`. Those that the kernel writes come last."""

    busy: Any  # The address of a word that is set while some thread uses the two buffers.
    on_host: Any
    on_device: Any
    copy_in: Any
    copy_out: Any
    wait: Any
    doorbell: Any  # As in a `Table`.
    report: Any  # A Python function of the stream and the driver's status, which may raise.
    count: Any


class Load(NamedTuple):
    word: Any
    ndim: Any
    itemsize: Any
    written: Any


def _load(address: Integer, position: Integer) -> Any:
    return unpack(Load, address + 8 * (len(Trip._fields) + position * len(Load._fields)))


def _span(load: Load, words: Any) -> tuple[Integer, Integer]:
    return words[load.word + LOWEST], words[load.word + BEYOND]


def _placed(end: Integer, lowest: Integer, beyond: Integer) -> tuple[Integer, Integer]:
    """Where an array starts and ends in the buffers, if those before it reach to `end`."""
    start = -(-end // _SPACING) * _SPACING + lowest % KEPT_ALIGNMENT
    return start, start + beyond - lowest


def _fits(address: Integer, words: Any) -> Bool:
    """Whether the arrays are apart and small, and those that come back have no gaps."""
    end = 0
    for position in range(unpack(Trip, address).count):
        load = _load(address, position)
        (lowest, beyond), size = _span(load, words), load.itemsize
        for axis in range(load.ndim):
            size *= words[load.word + SHAPE + axis]
        end = _placed(end, lowest, beyond)[1]
        if end > FERRIED_BYTES or (load.written and size != beyond - lowest):
            return False
        for earlier in range(position):
            other = _span(_load(address, earlier), words)
            if lowest < other[1] and other[0] < beyond:
                return False
    return True


def send(address: Integer, launch_record: Integer, stream: Integer) -> Integer:
    """Queue the copy, and point the record at it. Unless this gives 0, `receive` must follow."""
    trip, words, end = unpack(Trip, address), memory(launch_record), 0
    if memory(trip.busy)[0] or not _fits(address, words):
        return 0
    memory(trip.busy)[0] = 1  # The interpreter's lock guards it.
    thread = foreign("PyEval_SaveThread", int)
    failed = foreign(trip.wait, np.int32, stream) != 0  # A queued copy may yet fill a pinned array.
    for position in range(0 if failed else trip.count):
        load = _load(address, position)
        lowest, beyond = _span(load, words)
        start, end = _placed(end, lowest, beyond)
        if beyond:
            foreign("memmove", int, trip.on_host + start, lowest, end - start)
            words[load.word + POINTER] += trip.on_device + start - lowest
    if end:
        failed = foreign(trip.copy_in, np.int32, trip.on_device, trip.on_host, end, stream) != 0
    foreign("PyEval_RestoreThread", None, thread)
    memory(trip.busy)[0] = sent = 0 if failed else 1
    return sent


def _bring_back(address: Integer, words: Any, stream: Integer, launched: Integer) -> Integer:
    """Gives the driver's status."""
    trip, first, end, status = unpack(Trip, address), FERRIED_BYTES, 0, 0
    for position in range(trip.count if launched else 0):
        load = _load(address, position)
        start, end = _placed(end, *_span(load, words))
        first = min(first, start) if load.written else first
    if first < end:
        ends = trip.on_host + first, trip.on_device + first
        status = int(foreign(trip.copy_out, np.int32, *ends, end - first, stream))
    status, end = int(foreign(trip.wait, np.int32, stream)) or status, 0
    for position in range(trip.count if launched and not status else 0):
        load = _load(address, position)
        lowest, beyond = _span(load, words)
        start, end = _placed(end, lowest, beyond)
        if load.written and beyond:
            foreign("memmove", int, lowest, trip.on_host + start, end - start)
    return status


def receive(
    address: Integer, launch_record: Integer, stream: Integer, launched: Integer
) -> Integer:
    """Wait, and copy the written arrays back. Gives the `Outcome` of the launch."""
    trip, thread = unpack(Trip, address), foreign("PyEval_SaveThread", int)
    status = _bring_back(address, memory(launch_record), stream, launched)
    foreign("PyEval_RestoreThread", None, thread)
    memory(trip.busy)[0] = 0
    if not launched:
        return Outcome.MISSED
    if not status and not memory(memory(trip.doorbell)[0])[0]:
        return Outcome.LAUNCHED
    return (
        Outcome.LAUNCHED
        if cpython.call_with_numbers(trip.report, stream, status)
        else Outcome.RAISED
    )
