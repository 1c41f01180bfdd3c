"""Lets several threads run LLVM at once.

llvmlite has one lock for all calls. So a thread that has a large module to compile, and finds LLVM
busy, hands it to another process. That takes about 50 ms to start.
"""

from __future__ import annotations

import contextlib
from typing import Any

from lanewise.llvm import machine

_WORTH_A_PROCESS = 30_000  # Characters of LLVM's text.


def _generate(name: str, text: str, chip: machine.Machine) -> Any:
    if machine._lock.locked() and len(text) >= _WORTH_A_PROCESS:
        from lanewise.llvm.workers import Died, Unavailable, Worker

        # Whatever goes wrong there, this process can do the work, or raise the proper error.
        with contextlib.suppress(Unavailable, Died), contextlib.closing(Worker()) as worker:
            return worker.run(name, text, chip)
    return getattr(machine, name)(text, chip)


def assembly(text: str, chip: machine.Machine) -> str:
    return str(_generate("assembly", text, chip))


def object_code(text: str, chip: machine.Machine) -> bytes:
    return bytes(_generate("object_code", text, chip))
