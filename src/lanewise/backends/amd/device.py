"""One AMD GPU, in the HIP runtime that torch, CuPy and JAX use too."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Mapping
from typing import Any

from lanewise.backends.amd.driver import HipDriver
from lanewise.backends.gpu.device import GpuDevice
from lanewise.backends.gpu.drivers import DriverError
from lanewise.backends.protocols import Loaded, Program
from lanewise.diagnostics import LaunchError
from lanewise.targets import target
from lanewise.targets.amd import CHIPS
from lanewise.targets.launch_record import BLOCK, FIRST_BLOCK, GRID, GRID_STATE

# The numbers of hip_runtime_api.h.
COOPERATIVE, PROCESSORS, SHARED_BYTES = 10, 63, 74
PER_THREAD_STREAM = 2

_COOPERATIVE_LAUNCH = "hipModuleLaunchCooperativeKernel"
# A dispatch counts its threads along an axis in 32 bits. The limits of y and z keep within that.
_WIDEST = 2**32 - 1
_STATE_BYTES, _STATES_AT_ONCE = 128, 32  # Each has a cache line to itself.


class HipDevice(GpuDevice):
    _driver: HipDriver

    def __init__(self, driver: HipDriver, ordinal: int) -> None:
        super().__init__(driver, ordinal, PROCESSORS)
        if (chip := driver.chip(ordinal)) not in CHIPS:
            raise LaunchError(
                f"{self.name} is {chip}, and Lanewise compiles for {', '.join(CHIPS)}.",
                'If there is another GPU, name it as in "hip:1", or set HIP_VISIBLE_DEVICES.',
            )
        self.target = target(chip)
        self.model += f", {chip}"  # Many cards are called just "AMD Radeon Graphics".
        self._context = ordinal
        self.shared_bytes = min(self._attribute(SHARED_BYTES), self.target.shared_bytes)
        self._states: dict[Hashable, int] = {}  # Of grid barriers, by stream.
        self._unused_states: list[int] = []

    def _load_module(self, code: bytes) -> int:
        try:
            return self._fetch("hipModuleLoadData", code)
        except MemoryError:
            raise
        except DriverError as error:
            raise LaunchError(
                f"{self.name} did not load the code for {self.target}. {error.message}",
                "This ROCm may be too old for it. With AMD_LOG_LEVEL=1, HIP gives its reason.",
            ) from None

    def _prepare(self, function: int, program: Program, static_shared: int) -> None:
        if program.stack_bytes:
            self._require(self._names.set_limit, "Recursion")
        if program.cooperative:
            self._require(_COOPERATIVE_LAUNCH, "A grid barrier")
            if not self._attribute(COOPERATIVE):
                raise LaunchError(
                    f"A grid barrier needs a cooperative launch, which {self.name} does not offer.",
                    "Split the kernel in two at the barrier.",
                )

    def _require(self, function: str, what: str) -> None:
        if not self._driver.has(function):
            raise LaunchError(f"{what} needs {function}, which this HIP lacks.", "Update ROCm.")

    def _launch(self, kernel: Loaded, words: list[int], stream: int) -> None:
        if kernel.program.cooperative:
            words[GRID_STATE] = self._grid_state(stream)
            sizes, shared, pointers = self._arguments(kernel, words)
            self._call(_COOPERATIVE_LAUNCH, kernel.handle, *sizes, shared, stream, pointers)
            return
        # A wider grid goes in pieces. The kernel adds FIRST_BLOCK to the hardware's block number.
        words, most = words.copy(), _WIDEST // words[BLOCK]
        for first in range(0, words[GRID], most):
            words[FIRST_BLOCK] = first
            sizes, shared, pointers = self._arguments(kernel, words)
            sizes[0] = min(most, words[GRID] - first)
            self._call(self._names.launch, kernel.handle, *sizes, shared, stream, pointers, 0)

    def _grid_state(self, stream: int) -> int:
        """A word that no other running launch has. Each launch leaves it fit for the next."""
        with self._lock:
            if self.may_be_capturing(stream):  # The graph may be replayed on any stream.
                return self._new_state()
            key = stream, stream == PER_THREAD_STREAM and threading.get_ident()
            if key not in self._states:
                self._states[key] = self._new_state()
            return self._states[key]

    def _new_state(self) -> int:
        if not self._unused_states:
            with self._setting_up():
                first = self._zeros(size := _STATE_BYTES * _STATES_AT_ONCE)
            self._unused_states += range(first, first + size, _STATE_BYTES)
        return self._unused_states.pop()

    def shortcut(self, kernel: Loaded) -> Mapping[str, Any] | None:
        if kernel.program.cooperative:  # Its state depends on the stream.
            return None
        return {**self._plain_shortcut(kernel), "widest": _WIDEST}
