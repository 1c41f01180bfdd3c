"""What arrays, streams and events need of a device. Streams and events are handles here.

`Context` itself is for a device whose arrays are in the host's memory, and which has done each
thing by the time it returns.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import numpy as np

from lanewise.backends.protocols import Device, DeviceWithMemory, Gpu
from lanewise.cuda.host import devices
from lanewise.cuda.host.errors import CudaAPIError, CudaSupportError
from lanewise.cuda.host.memory import Handle, MemoryInfo, MemoryPointer
from lanewise.diagnostics import LaunchError
from lanewise.runtime import places, pools
from lanewise.runtime.arrays import numpy_address

if TYPE_CHECKING:
    from lanewise.cuda.host import queries, streams

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
_ALIGNMENT = 256  # As a GPU's driver gives.
_handles = itertools.count(1 << 20)  # A smaller number in a launch's brackets is refused.


class Context:
    place: str | None = None  # That of its arrays, which is None for the host.
    is_gpu = False
    handle = Handle()

    def __init__(self, runtime: Device) -> None:
        self.runtime = runtime
        self._times: dict[int, float] = {}  # When each event was recorded.

    @functools.cached_property
    def device(self) -> queries.Device:
        from lanewise.cuda.host import queries

        return queries.device_at(self.runtime.name)

    def __repr__(self) -> str:
        return f"<context on {self.runtime.name}>"

    # Memory.

    def memalloc(self, bytesize: int) -> MemoryPointer:
        block = np.empty(bytesize + _ALIGNMENT, np.uint8)
        address = numpy_address(block)
        return MemoryPointer(self, address + -address % _ALIGNMENT, bytesize, block)

    def memhostalloc(
        self, bytesize: int, mapped: bool = False, portable: bool = False, wc: bool = False
    ) -> Any:
        """Pinned bytes, as an array. This and the next are numba's names."""
        from lanewise.cuda.host import host_arrays

        with self.device:
            return host_arrays.mapped_array(bytesize, np.uint8)

    def memallocmanaged(self, bytesize: int, attach_global: bool = True) -> Any:
        from lanewise.cuda.host import host_arrays

        with self.device:
            return host_arrays.managed_array(bytesize, np.uint8, attach_global=attach_global)

    def allocate_shared(self, size: int, kind: str) -> MemoryPointer:
        """Memory that the host sees too: "pinned", "managed", or "managed on the host" at first."""
        return self.host_side().memalloc(size)

    @contextlib.contextmanager
    def pinning(self, address: int, size: int) -> Iterator[MemoryPointer]:
        """Keeps host memory in place, and gives it as the device sees it."""
        yield MemoryPointer(self.host_side(), address, size)

    def host_side(self) -> Context:
        return self

    def get_memory_info(self) -> MemoryInfo:
        page = os.sysconf("SC_PAGE_SIZE")
        total = page * os.sysconf("SC_PHYS_PAGES")
        knows_free = "SC_AVPHYS_PAGES" in os.sysconf_names
        return MemoryInfo(page * os.sysconf("SC_AVPHYS_PAGES") if knows_free else total, total)

    def allocators(self) -> Sequence[pools.Allocator]:
        return ()

    @property
    def deallocations(self) -> Deallocations:
        return Deallocations(self)

    @property
    def memory_manager(self) -> Context:
        """There are no others, so programs find what they want of it here."""
        return self

    def reset(self) -> None:
        """Hand freed memory back to the driver. Arrays that are alive stay valid."""
        for allocator in self.allocators():
            allocator.clear()

    @contextlib.contextmanager
    def defer_cleanup(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for allocator in self.allocators():
                stack.enter_context(allocator.deferring())
            yield

    def copy_in(self, address: int, source: int, size: int, stream: int) -> None:
        ctypes.memmove(address, source, size)

    def copy_out(self, address: int, source: int, size: int, stream: int) -> None:
        ctypes.memmove(address, source, size)

    def copy_within(self, address: int, source: int, size: int, stream: int) -> None:
        between = np.empty(size, np.uint8)
        self.copy_out(numpy_address(between), source, size, stream)
        self.copy_in(address, numpy_address(between), size, stream)

    def fill(self, address: int, byte: int, size: int, stream: int) -> None:
        content = np.full(size, byte & 0xFF, np.uint8)
        self.copy_in(address, numpy_address(content), size, stream)

    # Order.

    def synchronize(self) -> None:
        """Wait for all work, print what kernels printed, and raise the error of one that failed."""
        self.runtime.synchronize()

    def wait(self, stream: int) -> None:
        """The same for one stream."""
        self.runtime.report(stream)

    def keep_until_done(self, stream: int, owner: object) -> None:
        pass

    def order(self, earlier: int, later: int) -> None:
        """Make the stream `later` wait for what is queued on `earlier`."""

    def create_stream(self) -> streams.Stream:
        """It keeps order with the default stream, and with no other."""
        from lanewise.cuda.host import streams

        return streams.Stream(self, self.open_stream())

    def create_event(self, timing: bool = True) -> streams.Event:
        from lanewise.cuda.host import streams

        return streams.Event(self, self.open_event(timing), timing)

    def open_stream(self) -> int:
        return next(_handles)

    def close_stream(self, stream: int) -> None:
        """A finaliser may call this and `close_event`, at any time and in any thread."""

    def call_back(self, stream: int, function: Callable[[int], None]) -> None:
        """Call `function` with the status of the work that is queued now, once that is done."""
        function(0)

    def open_event(self, timing: bool) -> int:
        return next(_handles)

    def close_event(self, event: int) -> None:
        self._times.pop(event, None)

    def record(self, event: int, stream: int) -> None:
        self._times[event] = time.perf_counter()

    def has_happened(self, event: int) -> bool:
        return True

    def wait_for_event(self, event: int) -> None:
        self.runtime.report(0)

    def make_wait(self, stream: int, event: int) -> None:
        pass

    def milliseconds(self, start: int, end: int) -> float:
        if start not in self._times or end not in self._times:
            raise CudaAPIError("Both events must be recorded before their time is taken.")
        return 1e3 * (self._times[end] - self._times[start])

    def profile(self, running: bool) -> None:
        pass


class Deallocations:
    """The freed blocks that wait until no work can touch them."""

    def __init__(self, context: Context) -> None:
        self._context = context

    def __len__(self) -> int:
        return sum(map(len, self._context.allocators()))

    def clear(self) -> None:
        if not any(each.is_deferring() for each in self._context.allocators()):
            self._context.reset()


class ContextWithMemory(Context):
    """For a device whose arrays are in its own memory."""

    runtime: DeviceWithMemory

    def __init__(self, runtime: DeviceWithMemory) -> None:
        super().__init__(runtime)
        self.place = runtime.name
        self._pool = pools.of(runtime)

    def memalloc(self, bytesize: int) -> MemoryPointer:
        return self._taken(self._pool, bytesize)

    def _taken(self, pool: pools.Allocator, size: int) -> MemoryPointer:
        if not size:
            return MemoryPointer(self, 0, 0)
        if size >= 1 << 62:  # It would wrap round on its way to the driver.
            raise MemoryError(f"No device has {size:,} bytes.")
        retire = functools.partial(pool.retire, address := pool.take(size), size)
        return MemoryPointer(self, address, size, None, retire)

    def host_side(self) -> Context:
        """A launch copies its arrays in and out, which is as good as seeing them."""
        return Context(self.runtime)

    def copy_in(self, address: int, source: int, size: int, stream: int) -> None:
        self.runtime.copy_in(address, source, size, stream)

    def copy_out(self, address: int, source: int, size: int, stream: int) -> None:
        self.runtime.copy_out(address, source, size, stream)


_contexts: dict[Device, Context] = {}


def context_at(place: str) -> Context:
    try:
        runtime = places.device(place)
    except MemoryError:
        raise
    except LaunchError as error:
        raise CudaSupportError(error.message, error.remedy) from None
    if runtime not in _contexts:
        _contexts.setdefault(runtime, _new_context(runtime))
    return _contexts[runtime]


def _new_context(runtime: Any) -> Context:
    if isinstance(runtime, Gpu):
        from lanewise.cuda.host.gpu_contexts import GpuContext

        return GpuContext(runtime)
    # Other devices with memory, such as a sandbox, need not keep it from launch to launch.
    return ContextWithMemory(runtime) if runtime.target.simulated else Context(runtime)


def opened() -> list[Context]:
    return list(_contexts.values())


def current_context(devnum: int | None = None) -> Context:
    """That of the thread's device, after selecting the device `devnum` if that is given."""
    if devnum is not None:
        from lanewise.cuda.host import queries

        queries.select_device(devnum)
    return context_at(devices.place())


def require_context(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """A decorator that makes sure that the thread has a device when `function` runs."""

    @functools.wraps(function)
    def with_context(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        current_context().device.select()
        return function(*arguments, **keywords)

    return with_context


def synchronize() -> None:
    """Wait for the thread's device, print what kernels printed, and raise what they reported."""
    current_context().synchronize()


def defer_cleanup() -> contextlib.AbstractContextManager[None]:
    """While this is entered, freeing and allocating do not wait for the device."""
    return current_context().defer_cleanup()


def profile_start() -> None:
    current_context().profile(True)


def profile_stop() -> None:
    current_context().profile(False)


@contextlib.contextmanager
def profiling() -> Iterator[None]:
    """Have a profiler that is attached collect data while this is entered."""
    profile_start()
    try:
        yield
    finally:
        profile_stop()
