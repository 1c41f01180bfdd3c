"""The processor as a device. A launch ends before it returns, and reports at once."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise.backends import channels
from lanewise.backends.cpu import pool
from lanewise.backends.protocols import Cached, Loaded, Program
from lanewise.backends.strands import scheduler
from lanewise.backends.strands.outcomes import check_outcome
from lanewise.diagnostics import CompileError
from lanewise.llvm import machine
from lanewise.targets import Target, launch_record
from lanewise.targets.table import CPU

_OF_THREE_WORDS = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)


def raise_failure(outcome: int, fault_channel: int) -> None:
    words: Any = (ctypes.c_int64 * launch_record.FAULT_WORDS).from_address(fault_channel)
    check_outcome(outcome, words)


class CpuDevice:
    """Runs, in this process, the objects that a `StrandBackend` makes for this kind of machine."""

    sees_host_memory = True
    runs_ir = False

    def __init__(self, cached: Cached, name: str = "cpu", target: Target = CPU) -> None:
        self.name, self.target, self.shared_bytes = name, target, target.shared_bytes
        self._pool = pool.Pool(cached)
        self._addresses: dict[bytes, int] = {}

    def load(self, code: bytes, program: Program, shared_bytes: int) -> Loaded:
        if code not in self._addresses:
            try:
                (self._addresses[code],) = machine.load(code, [program.symbol])
            except RuntimeError as error:  # A declared op may call what this process lacks.
                raise CompileError(f"The kernel could not be linked: {error}") from None
        words = {parameter.word for parameter in program.parameters}
        reports, prints = launch_record.FAULTS in words, launch_record.OUTPUT in words
        threads = self.target.block_threads
        return Loaded(self._addresses[code], program, threads, shared_bytes, reports, prints)

    def launch(self, kernel: Loaded, words: list[int], stream: int) -> None:
        faults = (ctypes.c_int64 * (launch_record.FAULT_WORDS + 1))()
        words[launch_record.FAULTS] = ctypes.addressof(faults)
        faults[launch_record.DOORBELL] = ctypes.addressof(faults) + 8 * launch_record.FAULT_WORDS
        if kernel.prints:
            output = np.zeros(channels.OUTPUT_ALLOCATION, np.int64)  # Untouched pages cost nothing.
            words[launch_record.OUTPUT] = output.ctypes.data
        record = (ctypes.c_int64 * len(words))(*words)
        threads = math.prod(words[launch_record.EXTENT : launch_record.EXTENT + 3])
        if threads < self._shared_from(kernel):
            outcome = _OF_THREE_WORDS(kernel.handle)(ctypes.addressof(record), 0, 1)
        else:
            dispatch = _OF_THREE_WORDS(self._pool.started())
            outcome = dispatch(self._pool.address, kernel.handle, ctypes.addressof(record))
        if kernel.prints:
            requested = int(output[0])
            channels.print_output(
                requested, output[1 : 1 + channels.words_to_read(requested)].tolist()
            )
        raise_failure(outcome, ctypes.addressof(faults))

    def _shared_from(self, kernel: Loaded) -> int:
        """The number of threads from which a launch goes to all cores."""
        return max(pool.WORTH_SHARING // kernel.program.cost, 2)

    def shortcut(self, kernel: Loaded) -> Mapping[str, Any] | None:
        if kernel.prints:
            return None
        return {
            "pool": self._pool.address,
            "shared_from": self._shared_from(kernel),
            "failed": raise_failure,
        }

    def resident_blocks(self, kernel: Loaded, threads: int, shared_bytes: int) -> int:
        return int(scheduler.resident_blocks(threads, kernel.shared_bytes + shared_bytes))

    def report(self, stream: int) -> None:
        pass

    def synchronize(self) -> None:
        pass
