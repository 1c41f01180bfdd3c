"""The context of a real GPU: the primary one, which torch, CuPy and JAX use too."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lanewise.backends.gpu.device import GpuDevice
from lanewise.backends.gpu.drivers import DriverError, Numbers
from lanewise.cuda.host.contexts import ContextWithMemory
from lanewise.cuda.host.memory import Handle, MemoryInfo, MemoryPointer
from lanewise.runtime import pools

_KEPT_SHARED_BYTES = 256 << 20  # Of each kind. Pinned pages are lost to the rest of the machine.
_waiting: dict[int, Callable[[int], None]] = {}
_numbers = itertools.count(1)


def _called_back(_: int, status: int, number: int) -> None:
    # The driver may not be called from its own thread, as freeing an array there might do.
    with pools.hands_off():
        _waiting.pop(number)(status)


_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(_called_back)


class GpuContext(ContextWithMemory):
    runtime: GpuDevice
    is_gpu = True

    def __init__(self, runtime: Any) -> None:
        super().__init__(runtime)
        self.driver, self.handle = runtime.driver, Handle(runtime.context)
        self.names = names = self.driver.functions
        self._closed: deque[tuple[str, int]] = deque()  # Each with the function that destroys it.
        self._shared = {
            "pinned": self._new_pool(
                names.allocate_on_host, Numbers.PORTABLE_AND_MAPPED, names.free_on_host
            ),
            "managed": self._new_pool(names.allocate_managed, Numbers.ATTACH_GLOBAL, names.free),
            "managed on the host": self._new_pool(
                names.allocate_managed, Numbers.ATTACH_HOST, names.free
            ),
        }

    def _new_pool(self, allocate: str, flags: int, free: str) -> pools.Pool:
        return pools.new(
            self.runtime,
            lambda size: self.runtime.fetch(allocate, size, flags),
            lambda address: self.runtime.call(free, address),
            _KEPT_SHARED_BYTES,
        )

    def allocate_shared(self, size: int, kind: str) -> MemoryPointer:
        # With unified addresses, which all 64-bit systems have, one pointer serves both sides.
        return self._taken(self._shared[kind], size)

    @contextlib.contextmanager
    def pinning(self, address: int, size: int) -> Iterator[MemoryPointer]:
        if not size:
            yield MemoryPointer(self, 0, 0)
            return
        self.runtime.call(self.names.pin, address, size, Numbers.PORTABLE_AND_MAPPED)
        try:
            yield MemoryPointer(
                self, self.runtime.fetch(self.names.map_to_device, address, 0), size
            )
        finally:
            self.runtime.drain()
            self.runtime.call(self.names.unpin, address)

    def get_memory_info(self) -> MemoryInfo:
        return MemoryInfo(*self.runtime.memory_info())

    def allocators(self) -> Sequence[pools.Allocator]:
        return self._pool, *self._shared.values()

    def reset(self) -> None:
        self.runtime.drain()
        self.runtime.return_borrowed()
        self._destroy_closed()
        super().reset()

    def copy_within(self, address: int, source: int, size: int, stream: int) -> None:
        self.runtime.copy_within(address, source, size, stream)

    def fill(self, address: int, byte: int, size: int, stream: int) -> None:
        self.runtime.call(self.names.fill, address, byte & 0xFF, size, stream)

    def wait(self, stream: int) -> None:
        self.runtime.wait(stream)
        self.runtime.return_borrowed()
        self.runtime.report(stream)

    def keep_until_done(self, stream: int, owner: object) -> None:
        self.runtime.keep_until_done(stream, [owner])

    def order(self, earlier: int, later: int) -> None:
        self.runtime.order(earlier, later)

    def _open(self, create: str, flags: int) -> int:
        self._destroy_closed()
        return self.runtime.fetch(create, flags)

    def _destroy_closed(self) -> None:
        with contextlib.suppress(IndexError):  # Another thread may take the last.
            while True:
                self.runtime.call(*self._closed.popleft())

    def open_stream(self) -> int:
        """It keeps order with the default stream, as numba's do."""
        return self._open(self.names.create_stream, 0)

    def close_stream(self, stream: int) -> None:
        self._closed.append((self.names.destroy_stream, stream))

    def call_back(self, stream: int, function: Callable[[int], None]) -> None:
        _waiting[number := next(_numbers)] = function
        try:
            self.runtime.call(self.names.add_callback, stream, _CALLBACK, number, 0)
        except DriverError:
            del _waiting[number]
            raise

    def open_event(self, timing: bool) -> int:
        return self._open(self.names.create_event, 0 if timing else Numbers.NO_TIMING)

    def close_event(self, event: int) -> None:
        self._closed.append((self.names.destroy_event, event))

    def record(self, event: int, stream: int) -> None:
        self.runtime.call(self.names.record_event, event, stream)

    def has_happened(self, event: int) -> bool:
        try:
            self.runtime.call(self.names.query_event, event)
        except DriverError as error:
            if error.code == Numbers.NOT_READY:
                return False
            raise
        return True

    def wait_for_event(self, event: int) -> None:
        self.runtime.call(self.names.synchronize_event, event)
        self.runtime.report(0)

    def make_wait(self, stream: int, event: int) -> None:
        self.runtime.call(self.names.wait_for_event, stream, event, 0)

    def milliseconds(self, start: int, end: int) -> float:
        result = ctypes.c_float()
        self.runtime.call(self.names.time_events, ctypes.byref(result), start, end)
        return result.value

    def profile(self, running: bool) -> None:
        self.runtime.call(self.names.start_profiler if running else self.names.stop_profiler)
