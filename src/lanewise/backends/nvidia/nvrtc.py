"""CUDA C++ to PTX or LTO-IR, through NVRTC. Results are cached under every header that they may use."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from lanewise.backends.nvidia import toolkit
from lanewise.backends.protocols import Cached
from lanewise.diagnostics import CompileError
from lanewise.language.externs import CudaSource

_NEED = "Compiling CUDA C++"
_INCLUDE = re.compile(
    rb'(?:#\s*include(?:_next)?|__has_include\s*\()\s*(?:[<"]([^>"\n]+)[>"]|(\w))'
)
_DIRECTORY_OPTION = re.compile(r"(?:-I|--include-path=)\s*(.+)")
_HEADER_OPTION = re.compile(r"(?:--pre-include|-include)=(.+)")


def _option_values(pattern: re.Pattern[str], options: Sequence[str]) -> list[str]:
    return [found[1] for option in options if (found := pattern.fullmatch(option))]


def _headers(source: CudaSource) -> Iterator[object]:
    """The user's headers that `source` may include, whatever its #if lines decide."""
    directories = [
        *source.include,
        *map(os.path.abspath, _option_values(_DIRECTORY_OPTION, source.options)),
    ]
    forced = "".join(
        f'#include "{name}"\n' for name in _option_values(_HEADER_OPTION, source.options)
    )
    pending = [
        (
            (forced + source.text).encode(errors="replace"),
            os.path.dirname(os.path.abspath(source.name)),
        )
    ]
    seen: set[str] = set()
    while pending:
        text, folder = pending.pop()
        for name, computed in _INCLUDE.findall(text):
            # A macro could name any file, so then they all count.
            paths = (
                [
                    str(path)
                    for each in (folder, *directories)
                    for path in sorted(Path(each).rglob("*.*h*"))
                ]
                if computed
                else [os.path.join(each, os.fsdecode(name)) for each in (folder, *directories)]
            )
            for path in map(os.path.realpath, paths):
                if path not in seen and os.path.isfile(path) and os.access(path, os.R_OK):
                    seen.add(path)
                    pending.append((Path(path).read_bytes(), os.path.dirname(path)))
                    yield path, pending[-1][0]


def _fetch(library: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> bytes:
    size = ctypes.c_size_t()
    getattr(library, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value)
    getattr(library, f"nvrtcGet{what}")(program, buffer)
    return buffer.raw


def _run(source: CudaSource, options: Sequence[str], output: str) -> bytes:
    library, program = ctypes.CDLL(toolkit.library("nvrtc", _NEED)), ctypes.c_void_p()
    text = source.text.removeprefix("\ufeff").encode(errors="surrogateescape")
    library.nvrtcCreateProgram(ctypes.byref(program), text, os.fsencode(source.name), 0, None, None)
    try:
        flags = (ctypes.c_char_p * len(options))(*map(os.fsencode, options))
        if library.nvrtcCompileProgram(program, len(options), flags):
            log = _fetch(library, program, "ProgramLog").rstrip(b"\0\n").decode(errors="replace")
            raise CompileError(f"NVRTC could not compile {source.name}:\n{log}")
        return _fetch(library, program, output)
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))


def compile_source(
    source: CudaSource, architecture: str, cached: Cached, *, lto: bool = False
) -> bytes:
    directories = [*source.include, *toolkit.include_directories()]
    options = [
        f"-arch={architecture.replace('sm_', 'compute_')}",
        "-rdc=true",
        *["-dlto"] * lto,
        *source.options,
        *(f"-I{directory}" for directory in directories),
    ]
    tools = [
        toolkit.identity(path)
        for path in (toolkit.library("nvrtc", _NEED), *toolkit.include_directories())
    ]
    key = "nvrtc", tools, options, source.name, source.text, list(_headers(source))
    return cached(key, lambda: _run(source, options, "LTOIR" if lto else "PTX"))
