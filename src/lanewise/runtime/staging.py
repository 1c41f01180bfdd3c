"""Runs a kernel on a device with its own memory: orders streams, and copies host arrays in and out.

Host arrays that overlap travel as one span, so they overlap in the same way on the device. Only
the elements of the arrays that the kernel writes come back.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping
from typing import Any

import numpy as np

from lanewise.backends.protocols import DeviceWithMemory, Loaded
from lanewise.runtime import pools
from lanewise.runtime.arrays import View
from lanewise.runtime.strides import is_dense
from lanewise.targets.launch_record import BEYOND, LOWEST, POINTER

Span = tuple[int, int]  # The lowest address, and the first beyond.
KEPT_ALIGNMENT = 16
FERRIED_BYTES = 4 << 20  # The most that `ferry` carries. Beyond it, Python's share is small.


def run(
    device: DeviceWithMemory,
    kernel: Loaded,
    words: list[int],
    views: Mapping[int, View],
    written: Container[int],
    stream: int | None,
) -> None:
    """`views` are by launch word. With no `stream`, it is ordered with the arrays' own streams."""
    streams = [view.stream for view in views.values() if view.stream is not None]
    chosen = stream if stream is not None else next((each for each in streams if each), 0)
    others = {
        view.stream
        for view in views.values()
        if view.stream not in (None, chosen) and (stream is None or view.borrowed is not None)
    }
    device.report(chosen)
    for other in others:
        device.order(other or 0, chosen)
    on_host = {word: view for word, view in views.items() if not view.place}
    # Nothing else would ever wait for what a kernel with no arrays has to say.
    if on_host or (not views and stream is None and (kernel.prints or kernel.reports)):
        _run_with_copies(device, kernel, words, on_host, written, chosen)
        return
    device.launch(kernel, words, chosen)
    for other in others:
        device.order(chosen, other or 0)
    if borrowed := [view.borrowed for view in views.values() if view.borrowed is not None]:
        device.keep_until_done(chosen, borrowed)


def can_be_repeated(kernel: Loaded, words: list[int], views: Mapping[int, View]) -> bool:
    """Whether the native launcher could take over from `run`. It waits only for host arrays."""
    on_host = (word for word, view in views.items() if not view.place)
    size = sum(words[word + BEYOND] - words[word + LOWEST] for word in on_host)
    return size <= FERRIED_BYTES if views else not (kernel.prints or kernel.reports)


def merged(spans: Iterable[Span]) -> list[Span]:
    """Those that overlap become one, and empty ones go."""
    result: list[Span] = []
    for lowest, beyond in sorted(spans):
        if result and lowest < result[-1][1]:
            result[-1] = result[-1][0], max(beyond, result[-1][1])
        elif lowest < beyond:
            result.append((lowest, beyond))
    return result


def _run_with_copies(
    device: DeviceWithMemory,
    kernel: Loaded,
    words: list[int],
    arrays: Mapping[int, View],
    written: Container[int],
    stream: int,
) -> None:
    pool, allocations, shifts = pools.of(device), list[tuple[int, int]](), {}
    release = pool.retire
    spans = {word: (words[word + LOWEST], words[word + BEYOND]) for word in arrays}
    try:
        for lowest, beyond in merged(spans.values()):
            size = beyond - lowest + lowest % KEPT_ALIGNMENT
            allocations.append((address := pool.take(size), size))
            start = address + lowest % KEPT_ALIGNMENT
            device.copy_in(start, lowest, beyond - lowest, stream)
            for word in (word for word in arrays if lowest <= spans[word][0] < beyond):
                shifts[word] = start - lowest
                words[word + POINTER] += start - lowest
        device.launch(kernel, words, stream)
        device.wait(stream)
        for word, shift in shifts.items():
            if word in written:
                _copy_back(device, arrays[word], *spans[word], shift, stream)
        release = pool.give_back
    finally:
        for allocation in allocations:
            release(*allocation)
    device.report(stream)


def _copy_back(
    device: DeviceWithMemory, view: View, lowest: int, beyond: int, shift: int, stream: int
) -> None:
    size, itemsize = beyond - lowest, view.dtype.itemsize
    dense = is_dense(view.shape, view.strides, itemsize)
    staged: Any = None if dense else np.empty(size, np.uint8)
    device.copy_out(lowest if dense else staged.ctypes.data, lowest + shift, size, stream)
    device.wait(stream)
    if not dense:
        view.raw()[...] = view._replace(pointer=staged.ctypes.data + view.pointer - lowest).raw()
