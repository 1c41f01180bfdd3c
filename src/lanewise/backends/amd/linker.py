"""Links an object into the shared library that HIP loads, with lld in a process of its own."""

from __future__ import annotations

import importlib.util
import os
import shutil
from collections.abc import Callable
from functools import cache
from pathlib import Path

from lanewise.backends import tools
from lanewise.diagnostics import CompileError


@cache
def _command() -> list[str]:
    """ziglang's comes first, since it is the one that the tests use."""
    package = importlib.util.find_spec("ziglang")
    folders = list(package.submodule_search_locations or ()) if package else []
    if zig := shutil.which("zig", path=os.pathsep.join(folders)):
        return [zig, "ld.lld"]
    rocm = Path(os.environ.get("ROCM_PATH") or "/opt/rocm", "llvm", "bin")
    if lld := shutil.which("ld.lld", path=rocm) or shutil.which("ld.lld"):
        return [lld]
    raise CompileError(
        "Making a code object for an AMD GPU needs the linker lld, which was not found.",
        "Install Lanewise with its `amd` extra, or put ld.lld on PATH, or set ROCM_PATH.",
    )


def link(generate: Callable[[], bytes]) -> bytes:
    """The object is asked for only once a linker has been found."""
    command = [*_command(), "-shared", "--no-undefined", "kernel.o", "-o", "kernel.hsaco"]
    return tools.run("link the kernel", {"kernel.o": generate()}, command, made="kernel.hsaco")
