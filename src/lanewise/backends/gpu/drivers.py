"""A GPU vendor's library, through ctypes: starting it, calling it, and refusing it after a fork."""

from __future__ import annotations

import ctypes
import os
from abc import abstractmethod
from typing import Any, NamedTuple

from lanewise.backends import protocols
from lanewise.diagnostics import LaunchError


class Numbers:
    """What cuda.h and hip_runtime_api.h number alike."""

    OUT_OF_MEMORY, NOT_READY = 2, 600
    CRASHES = 700, 702, 710, *range(714, 720)  # The codes between are of calls that were refused.
    MOST_THREADS, STATIC_SHARED, LOCAL_BYTES = 0, 1, 3  # Attributes of a function.
    ORDINAL = 9  # An attribute of a pointer.
    STACK_LIMIT = 0
    RELAXED_CAPTURE = 2
    PORTABLE_AND_MAPPED = 3
    ATTACH_GLOBAL, ATTACH_HOST = 1, 2
    LAZY_PEER_ACCESS = 1
    NON_BLOCKING = 1
    NO_TIMING = 2


class Functions(NamedTuple):
    """A library's names for the functions that take the same parameters in all of them."""

    count_devices: str
    device_handle: str
    device_name: str
    device_attribute: str
    pointer_attribute: str
    get_context: str
    set_context: str
    get_limit: str
    set_limit: str
    synchronize: str
    unload_module: str
    find_function: str
    function_attribute: str
    occupancy: str
    launch: str
    allocate: str
    free: str
    allocate_on_host: str
    map_to_device: str
    copy_in: str
    copy_out: str
    copy_within: str
    create_stream: str
    wait_for_stream: str
    is_capturing: str
    exchange_capture_mode: str
    begin_capture: str
    end_capture: str
    instantiate_graph: str
    launch_graph: str
    destroy_graph: str
    destroy_instance: str
    create_event: str
    record_event: str
    query_event: str
    wait_for_event: str
    time_events: str
    destroy_event: str
    synchronize_event: str
    destroy_stream: str
    add_callback: str
    device_uuid: str
    memory_info: str
    free_on_host: str
    allocate_managed: str
    pin: str
    unpin: str
    fill: str
    allocation_range: str
    export_memory: str
    import_memory: str
    close_import: str
    start_profiler: str
    stop_profiler: str


class DriverError(LaunchError):
    """A call of the driver failed."""

    code = 0


class OutOfMemory(DriverError, MemoryError):
    """The device has too little memory left. It stays usable."""


class Driver(protocols.Driver):
    kind: str  # The name of its place.
    maker: str
    functions: Functions
    no_context: int  # What `get_context` gives in a thread that has none.
    coherent_memory = 0  # The flag that shows a running kernel's writes to the host, and back.

    def __init__(self) -> None:
        self._started: tuple[ctypes.CDLL, int] | None = None  # With the process that started it.

    @abstractmethod
    def _start(self) -> ctypes.CDLL:
        """The library, ready for use. A LaunchError says what is missing."""

    @abstractmethod
    def _describe(self, library: ctypes.CDLL, code: int) -> str: ...

    def _forked(self) -> LaunchError:
        name = self.kind.upper()
        return LaunchError(
            f"{name} cannot be used in a process that was forked after {name} had been used.",
            'Start workers with the "spawn" method: multiprocessing.get_context("spawn").',
        )

    def library(self) -> ctypes.CDLL:
        if self._started is None:
            self._started = self._start(), os.getpid()
        library, process = self._started
        if process != os.getpid():
            raise self._forked()
        return library

    def status(self, name: str, *arguments: Any) -> int:
        """Call the driver. A Python int is passed as 64 bits, which suits narrower ones too."""
        passed = (ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments)
        return int(getattr(self.library(), name)(*passed))

    def call(self, name: str, *arguments: Any) -> None:
        self.check(name, self.status(name, *arguments))

    def check(self, name: str, code: int) -> None:
        if code:
            kind = OutOfMemory if code == Numbers.OUT_OF_MEMORY else DriverError
            error = kind(f"{name} failed: {self._describe(self.library(), code)}.")
            error.code = code
            raise error

    def fetch(self, name: str, *arguments: Any) -> int:
        """The result that a call leaves in its first parameter."""
        result = ctypes.c_uint64()
        self.call(name, ctypes.byref(result), *arguments)
        return result.value

    def address_of(self, name: str) -> int:
        return ctypes.cast(getattr(self.library(), name), ctypes.c_void_p).value or 0

    def count(self) -> int:
        return self.fetch(self.functions.count_devices)

    def name_of(self, device_handle: int) -> str:
        name = ctypes.create_string_buffer(256)
        self.call(self.functions.device_name, name, len(name), device_handle)
        return name.value.decode(errors="replace")

    def ordinal_of(self, pointer: int) -> int:
        if not pointer:
            return self.current_ordinal()
        return self.fetch(self.functions.pointer_attribute, Numbers.ORDINAL, pointer)

    def shared_word(self) -> tuple[ctypes.c_int64, int]:
        """A zero in host memory that the current device sees too, and its address there."""
        flags = Numbers.PORTABLE_AND_MAPPED | self.coherent_memory
        host = self.fetch(self.functions.allocate_on_host, 8, flags)
        word = ctypes.c_int64.from_address(host)
        word.value = 0
        return word, self.fetch(self.functions.map_to_device, host, 0)
