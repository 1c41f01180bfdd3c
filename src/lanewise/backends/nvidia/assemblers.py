"""ptxas and nvJitLink. Neither needs a GPU, and each runs in a process of its own."""

from __future__ import annotations

import hashlib
import marshal
import os
import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from lanewise.backends import tools
from lanewise.backends.nvidia import binaries, toolkit
from lanewise.backends.nvidia.binaries import Binary
from lanewise.backends.nvidia.ptx_settings import Settings
from lanewise.backends.protocols import Cached
from lanewise.diagnostics import CompileError

# A short run of ptxas spends up to a third of its time on the page faults of its heap.
_HUGE_PAGES = "glibc.malloc.hugetlb=1:glibc.malloc.top_pad=16777216"
_NOISE = re.compile(r"@E@|^(?:ptxas )?(?:info +:| +\.) .*\n?", re.MULTILINE)
_REMEDIES = {
    "Undefined reference": 'Add its file to link=, declare it extern "C" __device__ there, and '
    "build that with -rdc=true.",
    "Prototype doesn't match": "Make the types given to lw.extern match the C types.",
}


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
    """`log`, with each line of PTX that it complains of. The user has no file to find them in."""
    lines = ptx.decode(errors="replace").splitlines()

    def quoted(found: re.Match[str]) -> str:
        return "\n    ".join([found[0], *map(str.strip, lines[int(found[1]) - 1 : int(found[1])])])

    return re.sub(r".*\bline (\d+); (?:error|fatal).*", quoted, log.strip())


def _run_ptxas(program: str, ptx: bytes, architecture: str) -> bytes:
    with tools.folder_with({"kernel.ptx": ptx}, "ptxas could not assemble the kernel") as folder:
        command = [program, f"-arch={architecture}", "-v", "kernel.ptx", "-o", "kernel.cubin"]
        command += Settings.of(ptx).flags
        environment = {"GLIBC_TUNABLES": _HUGE_PAGES, **os.environ}
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True)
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


def _linker(
    inputs: Sequence[Binary], options: Sequence[str]
) -> tuple[Sequence[object], Callable[[], bytes]]:
    """A cache key, and what runs the linker."""
    library = toolkit.library("nvJitLink", "Linking compiled code")
    flags = [option.encode() for option in (*options, "-no-cache", "-verbose")]
    request = library, flags, [(each.kind, each.data, os.fsencode(each.origin)) for each in inputs]

    def run() -> bytes:
        script = os.path.join(os.path.dirname(__file__), "jitlink_process.py")
        command = [sys.executable, "-I", "-S", script]
        done = subprocess.run(command, input=marshal.dumps(request), capture_output=True)
        # A prototype that does not match is logged as an error, but the link is said to succeed.
        if done.returncode or not done.stdout or b"error   :" in done.stderr:
            names = ", ".join(each.origin for each in inputs)
            log = _NOISE.sub("", done.stderr.decode(errors="replace")).strip()
            raise CompileError(
                f"nvJitLink could not link {names}:\n{log or 'It crashed on a damaged input.'}",
                next((remedy for words, remedy in _REMEDIES.items() if words in log), ""),
            )
        return done.stderr.replace(b"\0", b"") + b"\0" + done.stdout

    contents = [(each.kind, hashlib.blake2b(each.data).digest()) for each in inputs]
    return ("nvJitLink", toolkit.identity(library), flags, contents), run


def _options(inputs: Sequence[Binary], architecture: str) -> list[str]:
    groups = (images for each in inputs for images in each.groups)
    only_lto = (all(image.kind == binaries.LTO_IR for image in images) for images in groups)
    return [f"-arch={architecture}", *["-lto"] * any(only_lto)]


def link(inputs: Sequence[Binary], architecture: str, cached: Cached) -> Output:
    """The first of `inputs` is the kernel's PTX."""
    settings = Settings.of(inputs[0].data)
    flags = [f"-Xptxas={flag}" for flag in settings._replace(lineinfo=False).flags]
    flags += ["-lineinfo"] * settings.lineinfo
    return Output.unpack(cached(*_linker(inputs, [*_options(inputs, architecture), *flags])))


def lower_lto_ir(inputs: Sequence[Binary], architecture: str, cached: Cached) -> bytes:
    """The inputs, optimised together, as PTX."""
    return Output.unpack(cached(*_linker(inputs, [f"-arch={architecture}", "-lto", "-ptx"]))).code


def undefined_symbols(inputs: Sequence[Binary], architecture: str, cached: Cached) -> set[str]:
    key, run = _linker(inputs, _options(inputs, architecture))

    def listed() -> bytes:
        try:
            run()
        except CompileError as error:
            return " ".join(re.findall(r"Undefined reference to '(.+?)'", error.message)).encode()
        return b""

    return set(cached(("undefined", *key), listed).decode().split())
