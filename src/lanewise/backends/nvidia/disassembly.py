"""A cubin as SASS, through nvdisasm."""

from __future__ import annotations

from lanewise.backends import tools
from lanewise.backends.nvidia import toolkit


def disassemble(cubin: bytes) -> str:
    command = toolkit.program("nvdisasm", "Showing SASS"), "-c", "kernel.cubin"
    return tools.run("read the cubin", {"kernel.cubin": cubin}, command).decode(errors="replace")
