"""PTX to a cubin, with no GPU. ptxas is a process of its own, so a crash stays outside Python."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
from functools import cache
from typing import NamedTuple

from lanewise.backends.protocols import Cached
from lanewise.diagnostics import CompileError


class Assembled(NamedTuple):
    cubin: bytes
    log: str

    def figure(self, pattern: str) -> int:
        return max(map(int, re.findall(pattern, self.log)), default=0)


@cache
def locate() -> str:
    """The ptxas of NVIDIA's wheel or toolkit, or else the one on the PATH."""
    try:
        from cuda.pathfinder import find_nvidia_binary_utility

        found = find_nvidia_binary_utility("ptxas")
    except ImportError:
        found = None
    if not (found := found or shutil.which("ptxas")):
        raise CompileError(
            "Making a cubin needs NVIDIA's ptxas, which was not found.",
            "Install Lanewise with its `nvidia` extra. Launching and `.asm` work without it.",
        )
    return str(found)


def _run(ptx: bytes, architecture: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        source, output = os.path.join(folder, "kernel.ptx"), os.path.join(folder, "kernel.cubin")
        with open(source, "wb") as file:
            file.write(ptx)
        command = [locate(), f"-arch={architecture}", "-v", source, "-o", output]
        done = subprocess.run(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
        )
        if done.returncode:
            log = done.stdout.decode(errors="replace").replace(folder + os.sep, "")
            raise CompileError(f"ptxas could not assemble the kernel for {architecture}:\n{log}")
        with open(output, "rb") as file:
            return done.stdout + b"\0" + file.read()


def assemble(ptx: bytes, architecture: str, cached: Cached) -> Assembled:
    tool = os.stat(locate())
    key = "cubin", locate(), tool.st_size, tool.st_mtime_ns, architecture, ptx
    log, _, cubin = cached(key, lambda: _run(ptx, architecture)).partition(b"\0")
    return Assembled(cubin, log.decode(errors="replace"))
