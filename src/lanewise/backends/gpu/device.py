"""What every real GPU does alike. A vendor's subclass says how it loads code and launches it."""

from __future__ import annotations

import ctypes
import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from lanewise.backends.gpu.drivers import Driver, DriverError, Numbers, OutOfMemory
from lanewise.backends.gpu.graphs import Graph
from lanewise.backends.gpu.reports import Reports, Words
from lanewise.backends.gpu.stopwatch import Stopwatch
from lanewise.backends.modules import Modules
from lanewise.backends.protocols import Gate, Gpu, Loaded, Program
from lanewise.diagnostics import KernelError, LaunchError
from lanewise.targets import Target, launch_record

_WORTH_A_WAIT = 16  # So many dropped modules are unloaded without waiting for a `synchronize`.


class GpuDevice(Gpu):
    # A subclass sets these.
    target: Target
    shared_bytes: int
    _context: int  # What `set_context` takes to make this the thread's device.

    def __init__(self, driver: Driver, ordinal: int, processors_attribute: int) -> None:
        self.name = f"{driver.kind}:{ordinal}"
        if ordinal >= (count := driver.count()):
            raise LaunchError(
                f"There is no {self.name}. This machine has {count} {driver.maker} GPUs."
            )
        self._driver, self._names = driver, driver.functions
        self._call, self._fetch = driver.call, driver.fetch
        self._handle = self._fetch(self._names.device_handle, ordinal)
        self._processors = self._attribute(processors_attribute)
        self.model = f"{driver.name_of(self._handle)}, {self._processors} multiprocessors"
        self._lock = threading.RLock()
        self._modules = Modules(self._unload_module)
        self._newest = 0  # The function that was loaded last, until it is launched.
        self._borrowed: deque[tuple[int, Sequence[object]]] = deque()
        self._words = Words(self, driver)
        self._reports = Reports(self._words, driver)
        self._ferry_busy, self._ferry_host, self._ferry_device = ctypes.c_int64(), 0, 0
        self._stopwatch = Stopwatch(driver)

    @abstractmethod
    def _load_module(self, code: bytes) -> int: ...

    @abstractmethod
    def _prepare(self, function: int, program: Program, static_shared: int) -> None:
        """Get ready to launch a kernel that has just been loaded, or else refuse it."""

    @abstractmethod
    def _launch(self, kernel: Loaded, words: list[int], stream: int) -> None:
        """Launch while this is the current device."""

    @abstractmethod
    def shortcut(self, kernel: Loaded) -> Mapping[str, Any] | None: ...

    def call(self, name: str, *arguments: Any) -> None:
        """Call a function of the driver while this is the current device."""
        with self._current():
            self._wait_with(name, *arguments)

    def fetch(self, name: str, *arguments: Any) -> int:
        with self._current():
            return self._fetch(name, *arguments)

    @property
    def driver(self) -> Driver:
        return self._driver

    @property
    def context(self) -> int:
        return self._context

    @property
    def processors(self) -> int:
        return self._processors

    def select(self) -> None:
        """Make this the thread's device."""
        self._call(self._names.set_context, self._context)

    def _attribute(self, number: int) -> int:
        return self._fetch(self._names.device_attribute, number, self._handle)

    @contextmanager
    def _current(self) -> Iterator[None]:
        previous = self._fetch(self._names.get_context)
        if previous != self._context:
            self._call(self._names.set_context, self._context)
        try:
            yield
        finally:
            if previous not in (self._driver.no_context, self._context):
                self._call(self._names.set_context, previous)

    @contextmanager
    def _setting_up(self) -> Iterator[None]:
        """Lets a first launch allocate and load while a stream is being captured."""
        mode = ctypes.c_int(Numbers.RELAXED_CAPTURE)
        with self._current():
            self._call(self._names.exchange_capture_mode, ctypes.byref(mode))
            try:
                yield
            finally:
                self._call(self._names.exchange_capture_mode, ctypes.byref(mode))

    def _unload_module(self, module: int) -> None:
        self._call(self._names.unload_module, module)

    def preload(self, code: bytes) -> None:
        # A driver may assemble here. No lock is held, so several threads can have it do so.
        with self._setting_up():
            self._modules.preload(code, self._load_module)

    def load(self, code: bytes, program: Program, shared_bytes: int) -> Loaded:
        kernel = self.loaded(None, program, shared_bytes)
        names, symbol = self._names, program.symbol.encode()
        with self._lock, self._setting_up():
            claim = self._modules.claim(code, self._load_module)
            function = self._fetch(names.find_function, claim.module, symbol)
            linked_shared = self._fetch(names.function_attribute, Numbers.STATIC_SHARED, function)
            self._prepare(function, program, linked_shared)
            if program.stack_bytes:
                frame = self._fetch(names.function_attribute, Numbers.LOCAL_BYTES, function)
                if self._fetch(names.get_limit, Numbers.STACK_LIMIT) < frame + program.stack_bytes:
                    self._call(names.set_limit, Numbers.STACK_LIMIT, frame + program.stack_bytes)
            self._reports.open_for(kernel)
            threads = self._fetch(names.function_attribute, Numbers.MOST_THREADS, function)
            self._newest = function
        return kernel._replace(
            handle=function, block_threads=threads, linked_shared_bytes=linked_shared, claim=claim
        )

    def _zeros(self, size: int) -> int:
        return self._words.allocate(size // 8, [0] * (size // 8))

    def launch(self, kernel: Loaded, words: list[int], stream: int) -> None:
        words[launch_record.FAULTS] = self._reports.faults
        words[launch_record.OUTPUT] = self._reports.output
        if stream and self.may_be_capturing(stream):
            kernel.claim.pinned.value = 1
        elif kernel.handle == self._newest and len(self._modules.dropped) >= _WORTH_A_WAIT:
            # Loading may wait for the device too. Any other launch must not, since a running
            # kernel may be waiting for it.
            with self._lock, self._current():
                self._modules.unload_dropped(self.drain)
        self._newest = 0
        with self._current():
            self._launch(kernel, words, stream)

    @staticmethod
    def _arguments(kernel: Loaded, words: list[int]) -> tuple[list[int], int, object]:
        """The grid and block, the bytes of shared memory, and the addresses of the parameters."""
        parameters = kernel.program.parameters
        # The words follow their addresses in one array, so that they live as long.
        both = (ctypes.c_int64 * (len(parameters) + len(words)))()
        record = ctypes.addressof(both) + 8 * len(parameters)
        both[:] = [*[record + 8 * each.word for each in parameters], *words]
        shared = kernel.shared_bytes + words[launch_record.DYNAMIC_SHARED]
        return list(launch_record.hardware_sizes(words, *kernel.program.merging)), shared, both

    def resident_blocks(self, kernel: Loaded, threads: int, shared_bytes: int) -> int:
        query, shared = self._names.occupancy, kernel.shared_bytes + shared_bytes
        with self._current():
            return self._processors * self._fetch(query, kernel.handle, threads, shared)

    def _plain_shortcut(self, kernel: Loaded) -> dict[str, Any]:
        return {
            "is_capturing": self._driver.address_of(self._names.is_capturing),
            "pinned": kernel.claim.pinned,
            "launch": self._driver.address_of(self._names.launch),
            "get_context": self._driver.address_of(self._names.get_context),
            "set_context": self._driver.address_of(self._names.set_context),
            "context": self._context,
            "no_context": self._driver.no_context,
            "faults": self._reports.faults,
            "output": self._reports.output,
            "doorbell": self._reports.doorbell,
        }

    def ferry(self, size: int) -> Mapping[str, Any] | None:
        names, address_of = self._names, self._driver.address_of
        with self._lock:
            try:
                self._ferry_device = self._ferry_device or self.allocate(size)
                self._ferry_host = self._ferry_host or self.fetch(names.allocate_on_host, size, 0)
            except OutOfMemory:
                return None
        return {
            "busy": self._ferry_busy,
            "on_host": self._ferry_host,
            "on_device": self._ferry_device,
            "copy_in": address_of(names.copy_in),
            "copy_out": address_of(names.copy_out),
            "wait": address_of(names.wait_for_stream),
            "doorbell": self._reports.doorbell,
            "report": self._report_trip,
        }

    def _report_trip(self, stream: int, status: int) -> None:
        self.wait(stream)  # After a crash this fails again, and says so.
        self._driver.check(self._names.copy_out, status)
        self.report(stream)

    def may_be_capturing(self, stream: int) -> bool:
        capturing = ctypes.c_int()
        with self._current():
            unknown = self._driver.status(self._names.is_capturing, stream, ctypes.byref(capturing))
        return bool(unknown or capturing.value)

    def captured(self, launch: Callable[[int], object]) -> Callable[[int], None]:
        with self._setting_up():
            graph = Graph(self._driver, launch)
        return lambda stream: self.call(self._names.launch_graph, graph.handle, stream)

    def report(self, stream: int) -> None:
        # Waiting would ruin a capture.
        if self._reports.doorbell[0] and not self.may_be_capturing(stream):
            self.synchronize()

    def synchronize(self) -> None:
        with self._lock, self._current():
            self._modules.unload_dropped(lambda: self._wait_with(self._names.synchronize))
            self._return_borrowed()
            self._reports.deliver()

    def drain(self) -> None:
        self.call(self._names.synchronize)

    def memory_info(self) -> tuple[int, int]:
        total = ctypes.c_uint64()
        return self.fetch(self._names.memory_info, ctypes.byref(total)), total.value

    def _wait_with(self, name: str, *arguments: Any) -> None:
        try:
            self._call(name, *arguments)
        except DriverError as error:
            if error.code not in Numbers.CRASHES:
                raise
            raise KernelError(
                f"A kernel crashed {self.name}, which is now unusable. {error.message}",
                "If a kernel has boundscheck=False, remove that to find the line.",
            ) from None

    def wait(self, stream: int) -> None:
        self.call(self._names.wait_for_stream, stream)

    def allocate(self, size: int) -> int:
        return self.fetch(self._names.allocate, size)

    def free(self, address: int) -> None:
        with self._current():
            self._driver.status(self._names.free, address)

    def copy_in(self, address: int, host_address: int, size: int, stream: int) -> None:
        self.call(self._names.copy_in, address, host_address, size, stream)

    def copy_out(self, host_address: int, address: int, size: int, stream: int) -> None:
        self.call(self._names.copy_out, host_address, address, size, stream)

    def copy_within(self, address: int, source: int, size: int, stream: int) -> None:
        self.call(self._names.copy_within, address, source, size, stream)

    def time_runs(
        self,
        run: Callable[[], object],
        prepare: Callable[[], object],
        gate: Gate,
        count: int,
        stream: int,
    ) -> list[float]:
        with self._current():
            return self._stopwatch.time(run, prepare, gate, count, stream, self.wait)

    def _record(self, stream: int) -> int:
        event = self._fetch(self._names.create_event, Numbers.NO_TIMING)
        self._call(self._names.record_event, event, stream)
        return event

    def order(self, earlier: int, later: int) -> None:
        with self._current():
            event = self._record(earlier)
            self._call(self._names.wait_for_event, later, event, 0)
            self._call(self._names.destroy_event, event)

    def keep_until_done(self, stream: int, owners: Sequence[object]) -> None:
        # Querying an event would ruin a capture. A graph's owner keeps its arrays alive.
        if self.may_be_capturing(stream):
            return
        with self._lock, self._current():
            self._return_borrowed()
            self._borrowed.append((self._record(stream), owners))

    def return_borrowed(self) -> None:
        """Let go of what has been kept for work that is now done."""
        if self._borrowed:
            with self._lock, self._current():
                self._return_borrowed()

    def _return_borrowed(self) -> None:
        status, query = self._driver.status, self._names.query_event
        while self._borrowed and status(query, self._borrowed[0][0]) != Numbers.NOT_READY:
            self._call(self._names.destroy_event, self._borrowed.popleft()[0])
