"""Streams and events. With no GPU all work is done at once, so they only keep time."""

from __future__ import annotations

import contextlib
import operator
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from lanewise.cuda.host.contexts import Context, current_context
from lanewise.cuda.host.errors import CudaAPIError
from lanewise.cuda.host.memory import Handle
from lanewise.runtime.configuration import KnownStream, stream_handle

if TYPE_CHECKING:
    import asyncio

DEFAULT, LEGACY, PER_THREAD = range(3)
_DEFAULT_NAMES = "Default", "Legacy default", "Per-thread default"


class Stream(KnownStream):
    """A queue of work on a device."""

    _is_ours = False

    def __init__(self, context: Context, handle: int, external: bool = False) -> None:
        self.cuda_stream, self.context, self.external = handle, context, external
        self._is_ours = handle > PER_THREAD and not external

    @property
    def handle(self) -> Handle:
        return Handle(self.cuda_stream)

    def __int__(self) -> int:
        return self.cuda_stream

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def __repr__(self) -> str:
        if self.cuda_stream <= PER_THREAD:
            return f"<{_DEFAULT_NAMES[self.cuda_stream]} CUDA stream>"
        return f"<{'External ' * self.external}CUDA stream {self.cuda_stream}>"

    def __deepcopy__(self, _: object = None) -> Stream:
        return self  # A copy would destroy the handle a second time.

    __copy__ = __deepcopy__

    def __reduce__(self) -> Any:
        raise TypeError("A stream belongs to its process, and cannot be pickled.")

    def __del__(self) -> None:
        if self._is_ours:
            self.context.close_stream(self.cuda_stream)

    def synchronize(self) -> None:
        """Wait for the work that is queued, and report what its kernels printed or raised."""
        self.context.wait(self.cuda_stream)

    @contextlib.contextmanager
    def auto_synchronize(self) -> Iterator[Stream]:
        yield self
        self.synchronize()

    def add_callback(self, callback: Callable[[Stream, int, Any], object], arg: Any = None) -> None:
        """Call `callback(stream, status, arg)` after the work that is queued, and before the rest.

        A GPU's driver calls it from a thread of its own, in which the GPU may not be used.
        """

        def call(status: int) -> None:
            try:
                callback(self, status, arg)
            except Exception as error:
                warnings.warn(f"Exception in stream callback: {error!r}", stacklevel=1)

        self.context.call_back(self.cuda_stream, call)

    def async_done(self) -> asyncio.Future[Stream]:
        """What gives this stream, when it is awaited, once the work that is queued is done."""
        import asyncio

        loop = asyncio.get_running_loop()
        future: asyncio.Future[Stream] = loop.create_future()

        def settle(status: int) -> None:
            if future.done():
                return
            try:
                if status:
                    raise CudaAPIError(f"The work of {self} failed with status {status}.")
                self.context.runtime.report(self.cuda_stream)
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(self)

        self.add_callback(lambda _, status, __: loop.call_soon_threadsafe(settle, status))
        return future


def handle_of(stream: Any) -> int:
    """That of a stream of any library. 0 and None are the default stream."""
    return stream_handle(stream) or DEFAULT if stream else DEFAULT


def ordering_handle(stream: Any) -> int:
    """A stream on which work comes after that of `stream`. The default does for all of ours."""
    if not stream or (isinstance(stream, Stream) and not stream.external):
        return DEFAULT
    return handle if (handle := handle_of(stream)) > PER_THREAD else DEFAULT


def stream() -> Stream:
    """A new stream. It keeps order with the default stream, and with no other."""
    return current_context().create_stream()


def default_stream() -> Stream:
    return Stream(current_context(), DEFAULT)


def legacy_default_stream() -> Stream:
    return Stream(current_context(), LEGACY)


def per_thread_default_stream() -> Stream:
    return Stream(current_context(), PER_THREAD)


def external_stream(ptr: int) -> Stream:
    """The stream with this handle, which another library owns."""
    return Stream(current_context(), handle_of(operator.index(ptr)), external=True)


class Event:
    """A point in a stream's work."""

    def __init__(self, context: Context, handle: int, timing: bool) -> None:
        self.context, self.handle, self._timing = context, Handle(handle), timing

    def __reduce__(self) -> Any:
        raise TypeError("An event can be neither copied nor pickled.")

    def __del__(self) -> None:
        self.context.close_event(self.handle)

    def record(self, stream: Any = 0) -> None:
        """Put it after the work that is queued on `stream`."""
        self.context.record(self.handle, handle_of(stream))

    def query(self) -> bool:
        """Whether the work before it is done."""
        return self.context.has_happened(self.handle)

    def synchronize(self) -> None:
        self.context.wait_for_event(self.handle)

    def wait(self, stream: Any = 0) -> None:
        """Make the later work of `stream` wait for it. The host does not wait."""
        self.context.make_wait(handle_of(stream), self.handle)

    def elapsed_time(self, evtend: Event) -> float:
        """The milliseconds from this event to that one."""
        if not (self._timing and evtend._timing):
            raise CudaAPIError("An event that was made with timing=False keeps no time.")
        return self.context.milliseconds(self.handle, evtend.handle)


def event(timing: bool = True) -> Event:
    return current_context().create_event(timing)


def event_elapsed_time(evtstart: Event, evtend: Event) -> float:
    """The milliseconds between two events that have happened."""
    return evtstart.elapsed_time(evtend)
