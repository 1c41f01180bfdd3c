"""Lets several threads run LLVM at once, and lets Ctrl-C stop it.

llvmlite has one lock for all calls. So a thread that has a large module to compile, and finds LLVM
busy, hands it to another process. That takes about 50 ms to start. A huge module always goes
there, since a call of LLVM cannot be interrupted, and a process can be killed.
"""

from __future__ import annotations

import contextlib
from typing import Any

from lanewise.llvm import machine

# In characters of LLVM's text, of which it compiles about a million in a second.
_WORTH_A_PROCESS, _HUGE = 30_000, 1_000_000


def _generate(name: str, text: str, chip: machine.Machine) -> Any:
    if len(text) >= (_WORTH_A_PROCESS if machine._lock.locked() else _HUGE):
        from lanewise.llvm.workers import Died, Unavailable, Worker

        # Whatever goes wrong there, this process can do the work, or raise the proper error.
        with contextlib.suppress(Unavailable, Died), contextlib.closing(Worker()) as worker:
            return worker.run(name, text, chip)
    return getattr(machine, name)(text, chip)


def assembly(text: str, chip: machine.Machine) -> str:
    return str(_generate("assembly", text, chip))


def object_code(text: str, chip: machine.Machine) -> bytes:
    return bytes(_generate("object_code", text, chip))
