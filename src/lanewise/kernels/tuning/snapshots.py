"""Keeps what timed runs overwrite, and puts it back."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from lanewise.backends.protocols import Gpu
from lanewise.diagnostics import LaunchError
from lanewise.runtime.arrays import View
from lanewise.runtime.staging import Span, merged
from lanewise.runtime.strides import raw_array

_KEPT_ALIGNMENT = 256


def _elements(view: View) -> np.ndarray[Any, Any]:
    """A host array as NumPy sees it. If its elements overlap, it is the bytes that they span."""
    (lowest, beyond), itemsize = view.span(), view.dtype.itemsize
    if math.prod(view.shape) * itemsize > beyond - lowest:
        return raw_array(lowest, [beyond - lowest], [1], 1).view(np.uint8)
    return view.raw().view(f"u{itemsize}") if itemsize in (1, 2, 4, 8) else view.raw()


class Snapshot(ExitStack):
    """On leaving it, for whatever reason, all that it holds is as it was."""

    def __init__(self) -> None:
        super().__init__()
        self._restorers: list[Callable[[], object]] = []

    def restore(self) -> None:
        for restorer in self._restorers:
            restorer()

    def _settle(self) -> None:
        self.restore()

    def __exit__(self, *details: Any) -> None:
        interruption = None
        try:
            while True:
                try:
                    self._settle()
                    break
                except KeyboardInterrupt as error:
                    interruption = error
        finally:
            super().__exit__(*details)
        if interruption:
            raise interruption


class HostSnapshot(Snapshot):
    def save(self, views: Iterable[View]) -> None:
        distinct = {(v.pointer, *v.shape, *v.strides, v.dtype.itemsize): v for v in views}
        for array in (_elements(view) for view in distinct.values() if math.prod(view.shape)):
            self._restorers.append(partial(np.copyto, array, array.copy("K")))


class GpuSnapshot(Snapshot):
    """Its copies are queued on `stream`. Host arrays get stand-ins, and are never written."""

    def __init__(self, gpu: Gpu, stream: int) -> None:
        super().__init__()
        self._gpu = gpu
        self._stream = stream
        self._shifts: dict[Span, int] = {}

    def _allocate(self, size: int) -> int:
        address = self._gpu.allocate(size)
        self.callback(self._gpu.free, address)
        return address

    def bring(self, views: Iterable[View]) -> None:
        """Copy the host arrays among `views` to the device, overlapping as they do on the host."""
        for lowest, beyond in merged(view.span() for view in views if not view.place):
            start = self._allocate(beyond - lowest + _KEPT_ALIGNMENT) + lowest % _KEPT_ALIGNMENT
            self._gpu.copy_in(start, lowest, beyond - lowest, self._stream)
            self._shifts[lowest, beyond] = start - lowest

    def shift_of(self, view: View) -> int:
        """How far an array's memory on the device is from its own address."""
        if view.place or not math.prod(view.shape):
            return 0
        return next(by for (low, high), by in self._shifts.items() if low <= view.pointer < high)

    def save(self, views: Iterable[View]) -> None:
        gpu, stream = self._gpu, self._stream
        spans = ((view.span(), self.shift_of(view)) for view in views)
        for lowest, beyond in merged((low + by, high + by) for (low, high), by in spans):
            size = beyond - lowest
            try:
                spare = self._allocate(size)
            except LaunchError:  # A framework's allocator often holds all of the device's memory.
                self._save_on_host(lowest, size)
            else:
                gpu.copy_within(spare, lowest, size, stream)
                self._restorers.append(partial(gpu.copy_within, lowest, spare, size, stream))

    def _save_on_host(self, address: int, size: int) -> None:
        gpu, stream, spare = self._gpu, self._stream, np.empty(size, np.uint8)
        gpu.copy_out(spare.ctypes.data, address, size, stream)
        gpu.wait(stream)
        self._restorers.append(lambda: gpu.copy_in(address, spare.ctypes.data, size, stream))

    def _settle(self) -> None:
        self._gpu.wait(self._stream)  # After a crash this says so, where a copy would only fail.
        self.restore()
        self._gpu.wait(self._stream)
