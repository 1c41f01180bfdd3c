"""Keeps a GPU's freed memory for reuse, since its driver is slow both to allocate and to free.

Nothing records which streams have touched a block, and any library may have queued work on it. So
a freed block is **retired**, and becomes **idle** only when the whole device has been waited for.
One wait serves a batch of blocks.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator

from lanewise.backends.protocols import DeviceWithMemory, Gpu
from lanewise.diagnostics import LanewiseError

_BATCH = 16
_FINEST, _COARSEST = 512, 2 << 20
_SHARE = 16  # A pool keeps at most one part in so many of its device's memory.
_RETIRED_SHARE = 4  # With more than one part in so many of that retired, a batch is due as well.
_hands_off: set[int] = set()  # The threads that may not call a driver.


@contextlib.contextmanager
def hands_off() -> Iterator[None]:
    """While this is entered, retiring a block in this thread calls no driver."""
    _hands_off.add(thread := threading.get_ident())
    try:
        yield
    finally:
        _hands_off.discard(thread)


def _rounded(size: int) -> int:
    """Up, by less than an eighth, so that blocks of nearly one size can stand in for each other."""
    step = min(max(1 << size.bit_length() >> 4, _FINEST), _COARSEST)
    return -(-size // step) * step


class Allocator:
    """Passes everything straight on. That suits a device that queues nothing."""

    def __init__(self, allocate: Callable[[int], int], free: Callable[[int], None]) -> None:
        self._allocate, self._free = allocate, free

    def take(self, size: int) -> int:
        return self._allocate(size)

    def give_back(self, address: int, size: int) -> None:
        """For a block that no queued work touches."""
        self._free(address)

    def retire(self, address: int, size: int) -> None:
        """For any block. A finaliser may call this, at any time and in any thread."""
        self._free(address)

    def clear(self) -> None:
        """Hand all freed memory back to the device."""

    def deferring(self) -> contextlib.AbstractContextManager[None]:
        """While this is entered, the device is not waited for unless it has no memory left."""
        return contextlib.nullcontext()

    def is_deferring(self) -> bool:
        return False

    def __len__(self) -> int:
        """The number of retired blocks."""
        return 0


class Pool(Allocator):
    """It keeps about `limit` bytes at most. `drain` waits for all work on the device."""

    def __init__(
        self,
        allocate: Callable[[int], int],
        free: Callable[[int], None],
        drain: Callable[[], None],
        limit: int,
    ) -> None:
        super().__init__(allocate, free)
        self._drain, self._limit = drain, limit
        self._lock = threading.Lock()  # Not reentrant, so a finaliser can tell that it interrupts.
        self._idle: dict[int, list[int]] = {}  # By size. The size that was freed last comes last.
        self._retired: list[tuple[int, int]] = []
        self._idle_bytes = self._retired_bytes = 0
        self._deferrals: list[None] = []

    def take(self, size: int) -> int:
        size = _rounded(size)
        with self._lock:
            due = len(self._retired) >= _BATCH or self._retired_bytes * _RETIRED_SHARE > self._limit
            if due and size not in self._idle and not self._deferrals:
                self._recycle()
            address = self._pop(size) if size in self._idle else 0
            self._trim(self._limit)
        return address or self._allocate(size)

    def give_back(self, address: int, size: int) -> None:
        with self._lock:
            self._push(address, _rounded(size))
            self._trim(self._limit)

    def retire(self, address: int, size: int) -> None:
        self._retired.append((address, _rounded(size)))
        self._retired_bytes += size
        if self._retired_bytes + self._idle_bytes <= self._limit or self._deferrals:
            return
        if threading.get_ident() not in _hands_off and self._lock.acquire(blocking=False):
            try:
                with contextlib.suppress(LanewiseError):  # The next call will meet it too.
                    self._recycle()
                    self._trim(self._limit // 2)
            finally:
                self._lock.release()

    def clear(self) -> None:
        with self._lock:
            self._recycle()
            while self._idle:
                self._free(self._pop(next(iter(self._idle))))

    @contextlib.contextmanager
    def deferring(self) -> Iterator[None]:
        self._deferrals.append(None)
        try:
            yield
        finally:
            self._deferrals.pop()

    def is_deferring(self) -> bool:
        return bool(self._deferrals)

    def __len__(self) -> int:
        return len(self._retired)

    def _recycle(self) -> None:
        # One that is retired during the wait may have work that was queued during it.
        if blocks := self._retired[:]:
            self._drain()
            del self._retired[: len(blocks)]
            self._retired_bytes = sum(size for _, size in self._retired[:])
            for block in blocks:
                self._push(*block)

    def _push(self, address: int, size: int) -> None:
        self._idle[size] = alike = self._idle.pop(size, [])
        alike.append(address)
        self._idle_bytes += size

    def _pop(self, size: int) -> int:
        address = self._idle[size].pop()
        if not self._idle[size]:
            del self._idle[size]
        self._idle_bytes -= size
        return address

    def _trim(self, limit: int) -> None:
        while self._idle_bytes > limit and not self._deferrals:  # Freeing waits for the device.
            self._free(self._pop(next(iter(self._idle))))


_pools: dict[DeviceWithMemory, Allocator] = {}


def of(device: DeviceWithMemory) -> Allocator:
    """That of the device's own memory."""
    if device not in _pools:
        if isinstance(device, Gpu):
            _pools.setdefault(device, new(device, device.allocate, device.free))
        else:
            _pools.setdefault(device, Allocator(device.allocate, device.free))
    return _pools[device]


def new(
    device: Gpu, allocate: Callable[[int], int], free: Callable[[int], None], limit: int = 0
) -> Pool:
    """One that is cleared, and tries again, when memory has run out."""

    def insist(size: int) -> int:
        try:
            return allocate(size)
        except MemoryError:
            import gc

            gc.collect()  # Arrays in cycles are small to Python, which is in no hurry to find them.
            pool.clear()
            return allocate(size)

    pool = Pool(insist, free, device.drain, limit or device.memory_info()[1] // _SHARE)
    return pool
