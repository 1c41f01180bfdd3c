"""A cubin as SASS, through nvdisasm."""

from __future__ import annotations

import subprocess
import tempfile
from pathlib import Path

from lanewise.backends.nvidia import toolkit
from lanewise.diagnostics import CompileError


def disassemble(cubin: bytes) -> str:
    program = toolkit.program("nvdisasm", "Showing SASS")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cubin").write_bytes(cubin)
        command = [program, "-c", "kernel.cubin"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise CompileError(f"nvdisasm could not read the cubin:\n{done.stderr}")
    return done.stdout
