"""The CUDA driver's library, through ctypes. Nothing else is needed to load PTX and launch it."""

from __future__ import annotations

import ctypes
import os
import sys
from functools import cache
from typing import Any

from lanewise.diagnostics import LaunchError

NOT_READY = 600
_NAME = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_initialized_in: list[int] = []


class DriverError(LaunchError):
    """A call of the driver failed."""

    code = 0


@cache
def _unstarted() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL(_NAME)
    except OSError:
        return None


@cache
def _library() -> ctypes.CDLL:
    remedy = 'Install the NVIDIA driver, or run on "cpu". lanewise.compile() needs no GPU.'
    if (library := _unstarted()) is None:
        raise LaunchError(f"There is no NVIDIA driver here: {_NAME} was not found.", remedy)
    if code := library.cuInit(0):
        if code == 3:  # It says so when another library used it before a fork.
            raise _forked()
        raise LaunchError(f"The NVIDIA driver did not start: {_describe(library, code)}.", remedy)
    _initialized_in.append(os.getpid())
    return library


def _forked() -> LaunchError:
    return LaunchError(
        "CUDA cannot be used in a process that was forked after CUDA had been used.",
        'Start workers with the "spawn" method: multiprocessing.get_context("spawn").',
    )


def library() -> ctypes.CDLL:
    found = _library()
    if _initialized_in[0] != os.getpid():
        raise _forked()
    return found


def _describe(found: ctypes.CDLL, code: int) -> str:
    name, text = ctypes.c_char_p(), ctypes.c_char_p()
    found.cuGetErrorName(code, ctypes.byref(name))
    found.cuGetErrorString(code, ctypes.byref(text))
    return f"{(text.value or b'unknown error').decode()} ({(name.value or b'').decode() or code})"


def status(name: str, *arguments: Any) -> int:
    """Call the driver. A Python int is passed as 64 bits, which suits narrower parameters too."""
    passed = (ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments)
    return int(getattr(library(), name)(*passed))


def call(name: str, *arguments: Any) -> None:
    if code := status(name, *arguments):
        error = DriverError(f"{name} failed: {_describe(library(), code)}.")
        error.code = code
        raise error


def fetch(name: str, *arguments: Any) -> int:
    """The result that a call leaves in its first parameter."""
    result = ctypes.c_uint64()
    call(name, ctypes.byref(result), *arguments)
    return result.value


def address_of(name: str) -> int:
    return ctypes.cast(getattr(library(), name), ctypes.c_void_p).value or 0


def current_ordinal() -> int:
    """The device that this thread's frameworks are using, or else the first."""
    return fetch("cuCtxGetDevice") if fetch("cuCtxGetCurrent") else 0


def ordinals_in_use() -> list[int]:
    """The devices that any library in this process has used. Asking does not start the driver."""
    found, count = _unstarted(), ctypes.c_int()
    if found is None or found.cuDeviceGetCount(ctypes.byref(count)):
        return []

    def is_active(ordinal: int) -> bool:
        flags, active = ctypes.c_uint(), ctypes.c_int()
        handle = fetch("cuDeviceGet", ordinal)
        call("cuDevicePrimaryCtxGetState", handle, ctypes.byref(flags), ctypes.byref(active))
        return bool(active.value)

    return list(filter(is_active, range(count.value)))


def ordinal_of(pointer: int) -> int:
    """The device that holds `pointer`."""
    return fetch("cuPointerGetAttribute", 9, pointer) if pointer else current_ordinal()
