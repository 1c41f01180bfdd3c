"""ptxas and nvJitLink. Neither needs a GPU, and each runs in a process of its own."""

from __future__ import annotations

import marshal
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from lanewise.backends.nvidia import toolkit
from lanewise.backends.nvidia.binaries import Binary
from lanewise.backends.protocols import Cached
from lanewise.diagnostics import CompileError


class Output(NamedTuple):
    code: bytes
    log: str

    @classmethod
    def unpack(cls, entry: bytes) -> Output:
        log, _, code = entry.partition(b"\0")
        return cls(code, log.decode(errors="replace"))

    def figure(self, pattern: str) -> int:
        return max(map(int, re.findall(pattern, self.log, re.IGNORECASE)), default=0)


def quote_lines(log: str, ptx: bytes) -> str:
    """`log`, with each line of PTX that it complains of. The user has no file to look them up in."""
    lines = ptx.decode(errors="replace").splitlines()

    def quoted(found: re.Match[str]) -> str:
        return "\n    ".join([found[0], *map(str.strip, lines[int(found[1]) - 1 : int(found[1])])])

    return re.sub(r".*\bline (\d+); (?:error|fatal).*", quoted, log.strip())


def _run_ptxas(program: str, ptx: bytes, architecture: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_bytes(ptx)
        command = [program, f"-arch={architecture}", "-v", "kernel.ptx", "-o", "kernel.cubin"]
        done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        log = done.stdout + done.stderr
        if done.returncode:
            details = quote_lines(log.decode(errors="replace"), ptx)
            raise CompileError(
                f"ptxas could not assemble the kernel for {architecture}:\n{details}"
            )
        return log + b"\0" + Path(folder, "kernel.cubin").read_bytes()


def assemble(ptx: bytes, architecture: str, cached: Cached) -> Output:
    program = toolkit.program("ptxas", "Making a cubin")
    key = "ptxas", toolkit.identity(program), architecture, ptx
    return Output.unpack(cached(key, lambda: _run_ptxas(program, ptx, architecture)))


def link(inputs: Sequence[Binary], options: Sequence[str], cached: Cached) -> Output:
    library = toolkit.library("nvJitLink", "Linking compiled code")
    flags = [option.encode() for option in (*options, "-no-cache", "-verbose")]
    request = library, flags, [(each.kind, each.data, os.fsencode(each.origin)) for each in inputs]

    def run() -> bytes:
        script = os.path.join(os.path.dirname(__file__), "jitlink_process.py")
        command = [sys.executable, "-I", "-S", script]
        done = subprocess.run(
            command, input=marshal.dumps(request), capture_output=True, check=False
        )
        if done.returncode or not done.stdout:
            names = ", ".join(each.origin for each in inputs)
            log = (
                done.stderr.decode(errors="replace").strip()
                or "It crashed, so an input is damaged."
            )
            raise CompileError(f"nvJitLink could not link {names}:\n{log}")
        return done.stderr.replace(b"\0", b"") + b"\0" + done.stdout

    return Output.unpack(cached(("nvJitLink", toolkit.identity(library), request), run))
