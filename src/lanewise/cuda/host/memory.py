"""A run of a device's bytes, which lasts as long as anything refers to it."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from lanewise.runtime.configuration import stream_handle

if TYPE_CHECKING:
    from lanewise.cuda.host.contexts import Context


class MemoryInfo(NamedTuple):
    free: int
    total: int


class Handle(int):
    """A driver's handle. Programs take it for an int, or for a pointer of ctypes."""

    @property
    def value(self) -> int:
        return int(self)


class MemoryPointer:
    """It keeps `owner` alive, and calls `finalizer` when it is freed."""

    __cuda_memory__ = True
    _finalizer: Callable[[], object] | None = None

    def __init__(
        self,
        context: Context,
        pointer: Any,
        size: int,
        owner: object = None,
        finalizer: Callable[[], object] | None = None,
    ) -> None:
        self.context = context
        self.device_pointer_value = int(getattr(pointer, "value", pointer) or 0)
        self.size = size
        self.owner = owner
        self._finalizer = finalizer

    @property
    def device_pointer(self) -> Handle:
        return Handle(self.device_pointer_value)

    handle = device_pointer

    @property
    def device_ctypes_pointer(self) -> ctypes.c_void_p:
        return ctypes.c_void_p(self.device_pointer_value)

    def view(self, start: int, stop: int | None = None) -> MemoryPointer:
        stop = self.size if stop is None else stop
        if not 0 <= start <= stop <= self.size:
            raise ValueError(f"Bytes {start} to {stop} are not among these {self.size}.")
        return MemoryPointer(self.context, self.device_pointer_value + start, stop - start, self)

    def memset(self, byte: int, count: int | None = None, stream: Any = 0) -> None:
        part = self.view(0, count)
        self.context.fill(part.device_pointer_value, byte, part.size, stream_handle(stream) or 0)

    def __reduce__(self) -> Any:
        raise TypeError("Device memory can be neither copied nor pickled. Take its view(0).")

    def __del__(self) -> None:
        if self._finalizer is not None:
            self._finalizer()
