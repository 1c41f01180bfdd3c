"""Runs nvJitLink once, as a script, so that a damaged input cannot crash the user's process.

It reads (library, options, inputs) from standard input, and writes the output or else the log.
"""

import ctypes
import marshal
import sys


def _fetch(library: ctypes.CDLL, handle: ctypes.c_void_p, what: str) -> bytes:
    size = ctypes.c_size_t()
    getattr(library, f"nvJitLinkGet{what}Size")(handle, ctypes.byref(size))
    buffer = ctypes.create_string_buffer(size.value + 1)
    getattr(library, f"nvJitLinkGet{what}")(handle, buffer)
    return buffer.raw[: size.value]


def main() -> int:
    path, options, inputs = marshal.load(sys.stdin.buffer)
    library, handle = ctypes.CDLL(path), ctypes.c_void_p()
    flags = (ctypes.c_char_p * len(options))(*options)
    failed = library.nvJitLinkCreate(ctypes.byref(handle), len(options), flags)
    for kind, data, name in inputs:
        failed = failed or library.nvJitLinkAddData(
            handle, kind, data, ctypes.c_size_t(len(data)), name
        )
    failed = failed or library.nvJitLinkComplete(handle)
    for log in ("ErrorLog", "InfoLog") if handle else ():
        if text := _fetch(library, handle, log).rstrip(b"\0"):
            sys.stderr.buffer.write(text + b"\n")
    if not failed:
        sys.stdout.buffer.write(
            _fetch(library, handle, "LinkedPtx" if b"-ptx" in options else "LinkedCubin")
        )
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
