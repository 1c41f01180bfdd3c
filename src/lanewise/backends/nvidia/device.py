"""One NVIDIA GPU, in the primary context that torch, CuPy and JAX use too.

Threads report into device memory, and ring a doorbell in host memory. A launch reads the doorbell,
so it learns of a report without waiting for the GPU, and a graph replay reports like any launch.
"""

from __future__ import annotations

import ctypes
import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from lanewise.backends import channels
from lanewise.backends.nvidia import driver, launch_config, tensor_maps
from lanewise.backends.nvidia.driver import DriverError, call, fetch
from lanewise.backends.nvidia.stopwatch import Stopwatch
from lanewise.backends.protocols import Gate, Loaded, Program
from lanewise.diagnostics import CompileError, KernelError, LaunchError
from lanewise.dialects.nvgpu import TensorMapParameter
from lanewise.targets import launch_record, nvidia, target

# The numbers of cuda.h.
_PROCESSORS, _COMPUTE_MAJOR, _COMPUTE_MINOR, _SHARED_OPT_IN = 16, 75, 76, 97
_MAX_THREADS, _STATIC_SHARED, _LOCAL_BYTES, _MAX_DYNAMIC_SHARED = 0, 1, 3, 8
_ERROR_LOG, _ERROR_LOG_SIZE = 5, 6
_STACK_LIMIT = 0
_RELAXED_CAPTURE = 2
_PORTABLE_AND_MAPPED = 3
_NON_BLOCKING, _NO_TIMING = 1, 2
_UNSUPPORTED_PTX = 222


class CudaDevice:
    sees_host_memory = False
    runs_ir = False

    def __init__(self, ordinal: int) -> None:
        if ordinal >= (count := fetch("cuDeviceGetCount")):
            raise LaunchError(f"There is no cuda:{ordinal}. This machine has {count} NVIDIA GPUs.")
        self.name = f"cuda:{ordinal}"
        handle = fetch("cuDeviceGet", ordinal)
        self._processors, major, minor, self.shared_bytes = (
            fetch("cuDeviceGetAttribute", attribute, handle)
            for attribute in (_PROCESSORS, _COMPUTE_MAJOR, _COMPUTE_MINOR, _SHARED_OPT_IN)
        )
        if (name := nvidia.best_for_device(10 * major + minor)) is None:
            raise LaunchError(
                f"{self.name} is sm_{major}{minor}, and Lanewise needs sm_75 or later."
            )
        self.target = target(name)
        model = ctypes.create_string_buffer(256)
        call("cuDeviceGetName", model, len(model), handle)
        self.model = f"{model.value.decode(errors='replace')}, {self._processors} multiprocessors"
        self._context = fetch("cuDevicePrimaryCtxRetain", handle)
        self._lock = threading.RLock()
        self._modules: dict[bytes, int] = {}  # Never unloaded, since a graph may hold a kernel.
        self._plans: dict[tuple[object, ...], Any] = {}  # For the tensor maps of Python's launches.
        self._borrowed: deque[tuple[int, Sequence[object]]] = deque()
        # A pointer, so that shortcuts written before the channel is opened come to see it.
        self._doorbell = ctypes.pointer(ctypes.c_int64())
        self._stream = self._faults = self._output = self._spare = 0
        self._stopwatch = Stopwatch()

    @contextmanager
    def _current(self) -> Iterator[None]:
        previous = fetch("cuCtxGetCurrent")
        if previous != self._context:
            call("cuCtxSetCurrent", self._context)
        try:
            yield
        finally:
            if previous and previous != self._context:
                call("cuCtxSetCurrent", previous)

    @contextmanager
    def _setting_up(self) -> Iterator[None]:
        """Lets a first launch allocate and load while a stream is being captured."""
        mode = ctypes.c_int(_RELAXED_CAPTURE)
        with self._current():
            call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))
            try:
                yield
            finally:
                call("cuThreadExchangeStreamCaptureMode", ctypes.byref(mode))

    def _load_module(self, ptx: bytes) -> int:
        log = ctypes.create_string_buffer(1 << 14)
        options = (ctypes.c_int * 2)(_ERROR_LOG, _ERROR_LOG_SIZE)
        values = (ctypes.c_uint64 * 2)(ctypes.addressof(log), len(log))
        try:
            return fetch("cuModuleLoadDataEx", ptx, 2, options, values)
        except DriverError as error:
            from lanewise.backends.nvidia.assemblers import quote_lines

            details = quote_lines(log.value.decode(errors="replace"), ptx)
            remedy = "Update the NVIDIA driver." if error.code == _UNSUPPORTED_PTX else ""
            raise CompileError(f"{error.message}\n{details}".strip(), remedy) from None

    def preload(self, code: bytes) -> None:
        # The driver assembles PTX here. No lock is held, so several threads can have it do so.
        if code not in self._modules:
            with self._setting_up():
                self._modules.setdefault(code, self._load_module(code))

    def load(self, code: bytes, program: Program, shared_bytes: int) -> Loaded:
        words = {parameter.word for parameter in program.parameters}
        reports, prints = launch_record.FAULTS in words, launch_record.OUTPUT in words
        with self._lock, self._setting_up():
            self.preload(code)
            function = fetch("cuModuleGetFunction", self._modules[code], program.symbol.encode())
            linked_shared = fetch("cuFuncGetAttribute", _STATIC_SHARED, function)
            call(
                "cuFuncSetAttribute",
                function,
                _MAX_DYNAMIC_SHARED,
                self.shared_bytes - linked_shared,
            )
            if program.stack_bytes:
                needed = program.stack_bytes + fetch("cuFuncGetAttribute", _LOCAL_BYTES, function)
                if fetch("cuCtxGetLimit", _STACK_LIMIT) < needed:
                    call("cuCtxSetLimit", _STACK_LIMIT, needed)
            if reports and not self._faults:
                self._open_fault_channel()
            if prints and not self._output:
                self._output = self.allocate(8 * channels.OUTPUT_ALLOCATION)
                self._write(self._output, [0])
            if tensor_maps.among(program.parameters) and not self._spare:
                self._spare = self.allocate(tensor_maps.SPARE_BYTES)
                self._write(self._spare, [0] * (tensor_maps.SPARE_BYTES // 8))
            threads = fetch("cuFuncGetAttribute", _MAX_THREADS, function)
        return Loaded(function, program, threads, shared_bytes, reports, prints, linked_shared)

    def _open_fault_channel(self) -> None:
        host = fetch("cuMemHostAlloc", 8, _PORTABLE_AND_MAPPED)
        ctypes.memset(host, 0, 8)
        self._doorbell.contents = ctypes.c_int64.from_address(host)
        self._faults = self.allocate(8 * launch_record.FAULT_WORDS)
        self._write(self._faults, [fetch("cuMemHostGetDevicePointer_v2", host, 0), 0])

    def _write(self, address: int, words: Sequence[int]) -> None:
        # Not the default stream, which would wait for the others, and ruin a capture.
        self._stream = self._stream or fetch("cuStreamCreate", _NON_BLOCKING)
        data = np.array(words, np.uint64)
        self.copy_in(address, data.ctypes.data, data.nbytes, self._stream)
        self.wait(self._stream)

    def _read(self, address: int, count: int) -> list[int]:
        data = np.empty(count, np.int64)
        self.copy_out(data.ctypes.data, address, data.nbytes, self._stream)
        self.wait(self._stream)
        return list(data.tolist())

    def launch(self, kernel: Loaded, words: list[int], stream: int) -> None:
        words[launch_record.FAULTS], words[launch_record.OUTPUT] = self._faults, self._output
        parameters = kernel.program.parameters
        if maps := tensor_maps.among(parameters):
            self._fill_maps(maps, words)
        record = (ctypes.c_int64 * len(words))(*words)
        places = [ctypes.addressof(record) + 8 * each.word for each in parameters]
        shared = kernel.shared_bytes + words[launch_record.DYNAMIC_SHARED]
        pointers = (ctypes.c_uint64 * len(places))(*places)
        sizes = words[: launch_record.EXTENT]
        with self._current():
            if attributes := launch_config.attributes_of(kernel.program):
                config = launch_config.config(sizes, shared, stream, attributes)
                call("cuLaunchKernelEx", config, kernel.handle, pointers, 0)
            else:
                call("cuLaunchKernel", kernel.handle, *sizes, shared, stream, pointers, 0)

    def _fill_maps(self, maps: Sequence[TensorMapParameter], words: list[int]) -> None:
        key = tuple((each.word, each.spec) for each in maps)
        with self._lock, self._current():
            if key not in self._plans:
                self._plans[key] = tensor_maps.plans(maps, self._spare)
            tensor_maps.fill(self._plans[key], words)

    def resident_blocks(self, kernel: Loaded, threads: int, shared_bytes: int) -> int:
        cluster, shared = kernel.program.cluster, kernel.shared_bytes + shared_bytes
        with self._current():
            if max(cluster) == 1:
                query = "cuOccupancyMaxActiveBlocksPerMultiprocessor"
                return self._processors * fetch(query, kernel.handle, threads, shared)
            attributes = launch_config.attributes({launch_config.CLUSTER_DIMENSION: cluster})
            sizes = *cluster, *(kernel.program.block or (threads, 1, 1))
            config = launch_config.config(sizes, shared, 0, attributes)
            return math.prod(cluster) * fetch("cuOccupancyMaxActiveClusters", kernel.handle, config)

    def shortcut(self, kernel: Loaded) -> Mapping[str, Any]:
        found: dict[str, Any] = {
            "launch": driver.address_of("cuLaunchKernel"),
            "get_context": driver.address_of("cuCtxGetCurrent"),
            "set_context": driver.address_of("cuCtxSetCurrent"),
            "context": self._context,
            "faults": self._faults,
            "output": self._output,
            "doorbell": self._doorbell,
        }
        if attributes := launch_config.attributes_of(kernel.program):
            found["launch"] = driver.address_of("cuLaunchKernelEx")
            found["attributes"], found["attribute_count"] = attributes, len(attributes)
        if maps := tensor_maps.among(kernel.program.parameters):
            found["plans"] = tensor_maps.plans(maps, self._spare)
            found["encode"] = driver.address_of("cuTensorMapEncodeTiled")
        return found

    def may_be_capturing(self, stream: int) -> bool:
        capturing = ctypes.c_int()
        with self._current():
            unknown = driver.status("cuStreamIsCapturing", stream, ctypes.byref(capturing))
        return bool(unknown or capturing.value)

    def report(self, stream: int) -> None:
        if self._doorbell[0] and not self.may_be_capturing(stream):  # Waiting would ruin that.
            self.synchronize()

    def synchronize(self) -> None:
        with self._lock, self._current():
            self._wait_with("cuCtxSynchronize")
            self._return_borrowed()
            if not self._doorbell[0]:
                return
            self._doorbell[0] = 0
            if self._output and (requested := self._read(self._output, 1)[0]):
                records = self._read(self._output + 8, channels.words_to_read(requested))
                self._write(self._output, [0])
                channels.print_output(requested, records)
            if error := channels.fault(self._read(self._faults, launch_record.FAULT_WORDS)):
                self._write(self._faults + 8 * launch_record.CLAIMED, [0])
                raise error

    def _wait_with(self, name: str, *arguments: int) -> None:
        try:
            call(name, *arguments)
        except DriverError as error:
            if not 700 <= error.code < 720:
                raise
            raise KernelError(
                f"A kernel crashed {self.name}, which is now unusable. {error.message}",
                "If a kernel has boundscheck=False, remove that to find the line.",
            ) from None

    def wait(self, stream: int) -> None:
        with self._current():
            self._wait_with("cuStreamSynchronize", stream)

    def allocate(self, size: int) -> int:
        with self._current():
            return fetch("cuMemAlloc_v2", size)

    def free(self, address: int) -> None:
        with self._current():
            driver.status("cuMemFree_v2", address)

    def copy_in(self, address: int, host_address: int, size: int, stream: int) -> None:
        with self._current():
            call("cuMemcpyHtoDAsync_v2", address, host_address, size, stream)

    def copy_out(self, host_address: int, address: int, size: int, stream: int) -> None:
        with self._current():
            call("cuMemcpyDtoHAsync_v2", host_address, address, size, stream)

    def copy_within(self, address: int, source: int, size: int, stream: int) -> None:
        with self._current():
            call("cuMemcpyDtoDAsync_v2", address, source, size, stream)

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
        event = fetch("cuEventCreate", _NO_TIMING)
        call("cuEventRecord", event, stream)
        return event

    def order(self, earlier: int, later: int) -> None:
        with self._current():
            event = self._record(earlier)
            call("cuStreamWaitEvent", later, event, 0)
            call("cuEventDestroy_v2", event)

    def keep_until_done(self, stream: int, owners: Sequence[object]) -> None:
        # Querying an event would ruin a capture. A graph's owner keeps its arrays alive.
        if self.may_be_capturing(stream):
            return
        with self._lock, self._current():
            self._return_borrowed()
            self._borrowed.append((self._record(stream), owners))

    def _return_borrowed(self) -> None:
        while (
            self._borrowed
            and driver.status("cuEventQuery", self._borrowed[0][0]) != driver.NOT_READY
        ):
            call("cuEventDestroy_v2", self._borrowed.popleft()[0])
