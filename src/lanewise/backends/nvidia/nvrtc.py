"""CUDA C++ to PTX or LTO-IR, through NVRTC, cached under every header that it may use."""

from __future__ import annotations

import codecs
import contextlib
import ctypes
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from lanewise.backends.nvidia import toolkit
from lanewise.backends.protocols import Cached
from lanewise.diagnostics import CompileError
from lanewise.language.externs import CudaSource

_NEED = "Compiling CUDA C++"
_NAMED_HEADER = re.compile(rb'(?:#\s*include(?:_next)?|__has_include\s*\()\s*[<"]([^>"\n]+)[>"]')
_COMPUTED_HEADER = re.compile(rb"^[ \t]*#[ \t]*include[ \t]+\w", re.MULTILINE)
_DIRECTORY_OPTION = re.compile(r"^(?:-I|--include-path)[=\s]*(.+)", re.MULTILINE)
_HEADER_OPTION = re.compile(r"^(?:--pre-include|-include)[=\s]+(.+)", re.MULTILINE)
# NVRTC has these headers' device functions built in, but fails on a line that includes one.
_STANDARD_HEADERS = {
    **dict.fromkeys(("math.h", "stdio.h", "stdlib.h", "string.h", "assert.h", "stddef.h"), b""),
    **dict.fromkeys(("cmath", "cstdio", "cstdlib", "cstring", "cassert", "cstddef"), b""),
    **dict.fromkeys(("stdint.h", "cstdint"), b"#include <cuda/std/cstdint>\n"),
    **dict.fromkeys(("limits.h", "climits"), b"#include <cuda/std/climits>\n"),
}


class _Header(NamedTuple):
    name: str  # As it is included.
    path: str
    text: bytes


def _encoded(source: CudaSource) -> bytes:
    return source.text.removeprefix("\ufeff").encode(errors="surrogateescape")


def _candidates(text: bytes, folders: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The name and the path of each file that `text` may include."""
    names = list(map(os.fsdecode, _NAMED_HEADER.findall(text)))
    for folder in folders:
        yield from ((name, os.path.join(folder, name)) for name in names)
        if _COMPUTED_HEADER.search(text):  # A macro could name any header, so they all count.
            for path in sorted(Path(folder).rglob("*.*")):
                if path.suffix.startswith((".h", ".cu", ".in")):
                    yield str(path.relative_to(folder)), str(path)


def _headers(source: CudaSource) -> Iterator[_Header]:
    """The user's headers that `source` may include, whatever its #if lines decide."""
    options = "\n".join(source.options)
    directories = [*source.include, *map(os.path.abspath, _DIRECTORY_OPTION.findall(options))]
    forced = "".join(f'#include "{name}"\n' for name in _HEADER_OPTION.findall(options))
    pending = [(os.fsencode(forced) + _encoded(source), os.path.abspath(source.name))]
    seen: set[tuple[str, str]] = set()
    while pending:
        text, includer = pending.pop()
        for name, path in _candidates(text, [os.path.dirname(includer), *directories]):
            # A link to a header stays where it is, since what it includes is looked for there.
            path = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
            if (name, path) not in seen and os.path.isfile(path) and os.access(path, os.R_OK):
                seen.add((name, path))
                header = _Header(name, path, Path(path).read_bytes())
                pending.append((header.text.removeprefix(codecs.BOM_UTF8), path))
                yield header


def _fetch(library: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> bytes:
    size = ctypes.c_size_t()
    getattr(library, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    getattr(library, f"nvrtcGet{what}")(program, buffer)
    return buffer.raw


def _strings(items: Sequence[str | bytes]) -> ctypes.Array[ctypes.c_char_p]:
    return (ctypes.c_char_p * len(items))(*map(os.fsencode, items))


def _run(
    source: CudaSource, headers: Sequence[_Header], options: Sequence[str], output: str
) -> bytes:
    library, program = ctypes.CDLL(toolkit.library("nvrtc", _NEED)), ctypes.c_void_p()
    # NVRTC cannot read a byte order mark, so such headers are handed over without theirs.
    marked = [each for each in headers if each.text.startswith(codecs.BOM_UTF8)]
    options = [*options, *(f"-I{os.path.dirname(each.path)}" for each in marked)]
    found = {each.name for each in headers}
    texts = {name: text for name, text in _STANDARD_HEADERS.items() if name not in found}
    texts |= {each.name: each.text.removeprefix(codecs.BOM_UTF8) for each in reversed(marked)}
    supplied = len(texts), _strings(list(texts.values())), _strings(list(texts))
    name = os.fsencode(source.name)
    library.nvrtcCreateProgram(ctypes.byref(program), _encoded(source), name, *supplied)
    try:
        if library.nvrtcCompileProgram(program, len(options), _strings(options)):
            log = _fetch(library, program, "ProgramLog").rstrip(b"\0\n").decode(errors="replace")
            raise CompileError(f"NVRTC could not compile {source.name}:\n{log}")
        return _fetch(library, program, output)
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))


def compile_source(
    source: CudaSource, architecture: str, cached: Cached, *, lto: bool = False
) -> bytes:
    options = [
        f"-arch={architecture.replace('sm_', 'compute_')}",
        "-rdc=true",
        "--no-cache",  # Its own cache would start the driver.
        *["-dlto"] * lto,
        *source.options,
        *(f"-I{directory}" for directory in (*source.include, *toolkit.include_directories())),
    ]
    headers, output = list(_headers(source)), "LTOIR" if lto else "PTX"

    def run() -> bytes:
        if "include" not in source.text and not source.options:
            # Small functions seldom use the runtime's declarations, which take a third of the time.
            with contextlib.suppress(CompileError):
                return _run(source, headers, [*options, "--minimal"], output)
        return _run(source, headers, options, output)

    tools = toolkit.library("nvrtc", _NEED), *toolkit.include_directories()
    identities = list(map(toolkit.identity, tools))
    return cached(("nvrtc", identities, options, source.name, source.text, headers), run)
