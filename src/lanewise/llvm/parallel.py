"""Lets several threads run LLVM at once.

llvmlite has one lock for all calls. So a thread that has a large module to compile, and finds LLVM
busy, hands it to another process. That takes about 50 ms to start.
"""

from __future__ import annotations

import contextlib
import marshal
import subprocess
import sys
from typing import Any

from lanewise.llvm import machine

_WORTH_A_PROCESS = 30_000  # Characters of LLVM's text.
# It runs `machine.py` alone, since importing the package would take several times as long.
_WORKER = """
import marshal, runpy, sys
sys.path[:], file, version, name, text, fields = marshal.load(sys.stdin.buffer)
machine = runpy.run_path(file)
if machine["VERSION"] == version:
    marshal.dump(machine[name](text, machine["Machine"](*fields)), sys.stdout.buffer)
"""


def _generate(name: str, text: str, chip: machine.Machine) -> Any:
    is_python = sys.executable and not hasattr(sys, "frozen")
    if machine._lock.locked() and len(text) >= _WORTH_A_PROCESS and is_python:
        request = list(map(str, sys.path)), machine.__file__, machine.VERSION, name, text, (*chip,)
        # Whatever goes wrong there, this process can do the work, or raise the proper error.
        with contextlib.suppress(OSError, subprocess.CalledProcessError, EOFError, ValueError):
            done = subprocess.run(
                [sys.executable, "-I", "-S", "-c", _WORKER],
                input=marshal.dumps(request),
                capture_output=True,
                check=True,
                start_new_session=True,  # Ctrl-C would otherwise hand all the work back.
            )
            return marshal.loads(done.stdout)
    return getattr(machine, name)(text, chip)


def assembly(text: str, chip: machine.Machine) -> str:
    return str(_generate("assembly", text, chip))


def object_code(text: str, chip: machine.Machine) -> bytes:
    return bytes(_generate("object_code", text, chip))
