"""The processor as a device. A launch ends before it returns, and reports at once."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise.backends import channels
from lanewise.backends.modules import Modules
from lanewise.backends.protocols import Cached, Device, Loaded, Program
from lanewise.backends.strands import pool, scheduler, signals
from lanewise.backends.strands.outcomes import check_outcome
from lanewise.diagnostics import CompileError
from lanewise.llvm import machine
from lanewise.targets import launch_record
from lanewise.targets.plugins import Place

_RUN, _DISPATCH = (ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + words)) for words in (3, 4))


def raise_failure(outcome: int, fault_channel: int) -> None:
    words: Any = (ctypes.c_int64 * launch_record.FAULT_WORDS).from_address(fault_channel)
    check_outcome(outcome, words)


class HostDevice(Device):
    """Runs, in this process, the objects that a `StrandBackend` makes for this kind of machine."""

    def __init__(self, place: Place, cached: Cached) -> None:
        super().__init__(place, cached)
        self._pool = pool.Pool(cached)
        self._libraries = Modules(lambda library: library.close())

    def load(self, code: bytes, program: Program, shared_bytes: int) -> Loaded:
        try:
            claim = self._libraries.claim(code, lambda _: machine.link(code, [program.symbol]))
        except RuntimeError as error:  # A declared op may call what this process lacks.
            raise CompileError(f"The kernel could not be linked: {error}") from None
        self._libraries.unload_dropped()
        return self.loaded(claim.module[program.symbol], program, shared_bytes)._replace(
            claim=claim
        )

    def launch(self, kernel: Loaded, words: list[int], stream: int) -> None:
        faults = (ctypes.c_int64 * (launch_record.FAULT_WORDS + 1))()
        words[launch_record.FAULTS] = ctypes.addressof(faults)
        faults[launch_record.DOORBELL] = ctypes.addressof(faults) + 8 * launch_record.FAULT_WORDS
        if kernel.prints:
            output = np.zeros(channels.OUTPUT_ALLOCATION, np.int64)  # Untouched pages cost nothing.
            words[launch_record.OUTPUT] = output.ctypes.data
        record, watch = (ctypes.c_int64 * len(words))(*words), signals.new_watch()
        record[launch_record.WATCH] = ctypes.addressof(watch)
        threads = math.prod(words[launch_record.EXTENT : launch_record.EXTENT + 3])
        if threads < (shared_from := self._shared_from(kernel)):
            outcome = _RUN(kernel.handle)(ctypes.addressof(record), 0, 1)
        else:
            job = kernel.handle, ctypes.addressof(record), shared_from
            outcome = _DISPATCH(self._pool.started())(self._pool.address, *job)
        if kernel.prints:
            requested = int(output[0])
            channels.print_output(
                requested, output[1 : 1 + channels.words_to_read(requested)].tolist()
            )
        signals.raise_kept(watch)
        raise_failure(outcome, ctypes.addressof(faults))

    def prepare(self, kernel: Loaded, words: list[int]) -> None:
        """Start the threads that this launch would need."""
        threads = math.prod(words[launch_record.EXTENT : launch_record.EXTENT + 3])
        if threads >= self._shared_from(kernel):
            self._pool.started()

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
            "interpreter": signals.interpreter,
        }

    def resident_blocks(self, kernel: Loaded, threads: int, shared_bytes: int) -> int:
        return int(scheduler.resident_blocks(threads, kernel.shared_bytes + shared_bytes))
