"""Runs modules in wasmtime: their memory, their instances, and interrupting them."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

from lanewise.backends.wasm import abi, linking
from lanewise.extend import KernelError, LaunchError

_ALIGNMENT = 64
_NATIVE_STACK_BYTES = 2 << 20
_NEVER = 1 << 60  # Epochs.
# wasmtime frees a memory and its instances only together, so a sandbox is dropped past these.
_MOST_KEPT_BYTES, _MOST_KEPT_INSTANCES = 256 << 20, 256


class Kernel(NamedTuple):
    module: Any
    heap_base: int


@cache
def _left_at_exit(base: Any) -> Any:
    """One of wasmtime's classes, without the finaliser that fails while Python shuts down."""

    def finalise(self: Any, is_finalizing: Any = sys.is_finalizing) -> None:
        if not is_finalizing():
            base.__del__(self)

    return type(base.__name__, (base,), {"__del__": finalise})


class Engine:
    def __init__(self) -> None:
        try:
            import wasmtime
        except ImportError:
            raise LaunchError(
                'Running on "wasm" needs wasmtime, which is not installed.',
                "Install Lanewise with its `wasm` extra. lanewise.compile() and `lanewise export` "
                "work without it.",
            ) from None
        self.wasmtime: Any = wasmtime
        config = wasmtime.Config()
        config.epoch_interruption = True
        config.max_wasm_stack = _NATIVE_STACK_BYTES
        config.parallel_compilation = False  # After a fork, it would wait for its threads for good.
        self.native = _left_at_exit(wasmtime.Engine)(config)
        self.heap_bases = {0}  # Those of its kernels. A set needs no lock.
        self._runners: dict[int, ThreadPoolExecutor] = {}  # By process.

    def compile(self, code: bytes) -> Kernel:
        module = _left_at_exit(self.wasmtime.Module)(self.native, code)
        kernel = Kernel(module, linking.heap_base(code))
        self.heap_bases.add(kernel.heap_base)
        return kernel

    def call(self, store: Any, function: Any, *arguments: int) -> Any:
        """The main thread has another make the call, and so stays free to handle Ctrl-C."""
        if threading.current_thread() is not threading.main_thread():
            store.set_epoch_deadline(_NEVER)
            return function(store, *arguments)
        store.set_epoch_deadline(1)
        if os.getpid() not in self._runners:
            self._runners[os.getpid()] = ThreadPoolExecutor(1, "lanewise-wasm")
        try:
            running = self._runners[os.getpid()].submit(function, store, *arguments)
        except RuntimeError:  # Python is shutting down, or can start no thread.
            return function(store, *arguments)
        try:
            return running.result()
        finally:
            while not running.done():
                with contextlib.suppress(KeyboardInterrupt):
                    self.native.increment_epoch()
                    running.exception()


@cache
def shared_engine() -> Engine:
    """A forked child opens the device anew, and still has the kernels that its parent loaded."""
    return Engine()


class Sandbox:
    """One memory, and the kernels that have run in it. Allocations last for one launch."""

    def __init__(self, engine: Engine) -> None:
        self._engine, wasmtime = engine, engine.wasmtime
        self._store = _left_at_exit(wasmtime.Store)(engine.native)
        self._memory = wasmtime.Memory(self._store, wasmtime.MemoryType(wasmtime.Limits(1, None)))
        self._runs: dict[Kernel, Any] = {}
        self._ends: dict[int, int] = {}  # Of each allocation, by its address.
        self._measure()

    def _measure(self) -> None:
        self._size: int = self._memory.data_len(self._store)
        self._base = ctypes.addressof(self._memory.data_ptr(self._store).contents)

    def _first_free(self) -> int:
        end = max(self._ends.values(), default=max(self._engine.heap_bases))
        return -(-end // _ALIGNMENT) * _ALIGNMENT

    def host_address(self, address: int) -> int:
        return self._base + address

    def allocate(self, size: int) -> int:
        address = self._first_free()
        needed = address + size + _ALIGNMENT + abi.SLACK
        if needed > abi.MOST_BYTES:
            raise LaunchError(
                f"The launch needs at least {needed:,} bytes of memory, and WebAssembly can "
                f"address {abi.MOST_BYTES:,}.",
                "An array takes all the bytes from its first element to its last. Work on it in "
                'parts, or run on "cpu".',
            )
        if needed > self._size:
            try:
                self._memory.grow(self._store, -(-(needed - self._size) // abi.PAGE))
            except self._engine.wasmtime.WasmtimeError:
                raise LaunchError(f"wasmtime could not get {needed:,} bytes of memory.") from None
            self._measure()
        self._ends[address] = address + max(size, 1)
        return address

    def free(self, address: int) -> bool:
        """Whether the sandbox is now empty, and holds so much that it should go."""
        del self._ends[address]
        is_large = self._size > _MOST_KEPT_BYTES or len(self._runs) > _MOST_KEPT_INSTANCES
        return is_large and not self._ends

    def run(self, kernel: Kernel, record: int) -> int:
        wasmtime, store = self._engine.wasmtime, self._store
        if kernel not in self._runs:
            instance = wasmtime.Instance(store, kernel.module, [self._memory])
            self._runs[kernel] = instance.exports(store)[abi.RUN]
        addresses = (ctypes.c_int32(each).value for each in (record, self._first_free()))
        try:
            return int(self._engine.call(store, self._runs[kernel], *addresses))
        except wasmtime.Trap as trap:
            if trap.trap_code == wasmtime.TrapCode.STACK_OVERFLOW:
                raise KernelError(
                    "RecursionError: the calls took all of wasmtime's stack"
                ) from None
            raise KernelError(
                f"wasmtime stopped the kernel: {trap.message.rpartition('trap: ')[2].strip()}.",
                "If it was compiled with boundscheck=False, an index may be out of range.",
            ) from None
        finally:
            self._measure()
