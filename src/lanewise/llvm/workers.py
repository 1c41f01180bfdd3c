"""A process that runs the functions of `machine` on request, until its input ends."""

from __future__ import annotations

import contextlib
import io
import marshal
import subprocess
import sys
import tempfile
from typing import IO, Any, cast

from lanewise.llvm import machine

# It runs `machine.py` alone, since importing the package would take several times as long.
_SCRIPT = """
import marshal, runpy, sys
requests, replies = sys.stdin.buffer, sys.stdout.buffer
sys.path[:], file = marshal.load(requests)
machine = runpy.run_path(file)
reply = machine["VERSION"]
while True:
    marshal.dump(reply, replies)
    replies.flush()
    name, text, fields = marshal.load(requests)
    try:
        reply = machine[name](text, machine["Machine"](*fields))
    except RuntimeError as error:
        sys.exit(str(error))
"""


class Unavailable(Exception):
    """No Python with our llvmlite could be started."""


class Died(Exception):
    """The process ended during a request. The message is what it said."""


class Worker:
    """It takes about 50 ms to start, and does so while the caller goes on."""

    def __init__(self) -> None:
        if not sys.executable or hasattr(sys, "frozen"):
            raise Unavailable
        self._greeted = False
        with contextlib.ExitStack() as opened:
            try:
                self._log = opened.enter_context(tempfile.TemporaryFile())
                self._process = subprocess.Popen(
                    [sys.executable, "-I", "-S", "-c", _SCRIPT],
                    bufsize=0,  # A forked child then has nothing to flush.
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=self._log,
                    start_new_session=True,  # Ctrl-C is for this process to handle.
                )
            except OSError:
                raise Unavailable from None
            opened.pop_all()
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = io.BufferedReader(cast(io.RawIOBase, self._process.stdout))
        self._send((list(map(str, sys.path)), machine.__file__))

    def _send(self, message: Any) -> None:
        rest = memoryview(marshal.dumps(message))
        with contextlib.suppress(OSError):  # The missing reply will tell.
            while rest:
                rest = rest[self._requests.write(rest) :]

    def _receive(self) -> Any:
        try:
            return marshal.load(self._replies)
        except (OSError, EOFError, ValueError, TypeError):
            return None

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def run(self, name: str, text: str, chip: machine.Machine) -> Any:
        """After any exception, the worker is fit only to be closed."""
        if not self._greeted and self._receive() != machine.VERSION:
            raise Unavailable
        self._greeted = True
        self._send((name, text, (*chip,)))
        if (reply := self._receive()) is None:
            status = self._process.wait()
            self._log.seek(0)
            said = self._log.read().decode(errors="replace").strip()
            raise Died(said or f"It ended with status {status}.")
        return reply

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self.disown()

    def disown(self) -> None:
        """In a forked child, which must leave the process to its parent."""
        self._process.returncode = self._process.returncode or 0
        for file in (self._requests, self._replies, self._log):
            file.close()
