"""wasmtime as a device. A launch ends before it returns, and reports at once."""

from __future__ import annotations

import ctypes
import threading
from typing import Any

from lanewise.backends.wasm.engine import Sandbox, shared_engine
from lanewise.extend import (
    Cached,
    DeviceWithMemory,
    Loaded,
    Place,
    Program,
    channels,
    check_outcome,
    launch_record,
    resident_blocks,
)

_WORD = 8


class WasmDevice(DeviceWithMemory):
    """Each of Python's threads has a memory of its own, so their launches run side by side."""

    def __init__(self, place: Place, cached: Cached) -> None:
        super().__init__(place, cached)
        self._engine = shared_engine()
        self._of_thread = threading.local()

    @property
    def _sandbox(self) -> Sandbox:
        sandbox: Sandbox | None = getattr(self._of_thread, "sandbox", None)
        if sandbox is None:
            sandbox = self._of_thread.sandbox = Sandbox(self._engine)
        return sandbox

    def load(self, code: bytes, program: Program, shared_bytes: int) -> Loaded:
        return self.loaded(self._engine.compile(code), program, shared_bytes)

    def launch(self, kernel: Loaded, words: list[int], stream: int) -> None:
        sandbox, handle = self._sandbox, kernel.handle
        sizes = len(words), launch_record.FAULT_WORDS + 1, channels.OUTPUT_ALLOCATION
        record = sandbox.allocate(_WORD * sum(sizes[: 2 + kernel.prints]))
        try:
            faults = words[launch_record.FAULTS] = record + _WORD * sizes[0]
            output = words[launch_record.OUTPUT] = faults + _WORD * sizes[1]
            self._words(record, len(words))[:] = words
            channel = self._words(faults, sizes[1] + kernel.prints)
            ctypes.memset(channel, 0, ctypes.sizeof(channel))
            channel[launch_record.DOORBELL] = output - _WORD
            outcome = sandbox.run(handle, record)
            if kernel.prints:
                requested = self._words(output, 1)[0]
                printed = self._words(output + _WORD, channels.words_to_read(requested))
                channels.print_output(requested, printed[:])
            check_outcome(outcome, self._words(faults, sizes[1]))
        finally:
            self.free(record)

    def _words(self, address: int, count: int) -> Any:
        return (ctypes.c_int64 * count).from_address(self._sandbox.host_address(address))

    def allocate(self, size: int) -> int:
        return self._sandbox.allocate(size)

    def free(self, address: int) -> None:
        if self._sandbox.free(address):
            self._of_thread.sandbox = None

    def copy_in(self, address: int, host_address: int, size: int, stream: int) -> None:
        ctypes.memmove(self._sandbox.host_address(address), host_address, size)

    def copy_out(self, host_address: int, address: int, size: int, stream: int) -> None:
        ctypes.memmove(host_address, self._sandbox.host_address(address), size)

    def resident_blocks(self, kernel: Loaded, threads: int, shared_bytes: int) -> int:
        return int(resident_blocks(threads, kernel.shared_bytes + shared_bytes))
