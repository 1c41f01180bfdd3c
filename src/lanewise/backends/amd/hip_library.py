"""Finds the one copy of HIP's library that this process should have.

Two copies would each have their own streams and allocations. A build of torch for ROCm brings its
own, so that one is taken even before torch has been imported.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import os
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_FILE = re.compile(r"libamdhip64(-\w+)?\.so[.\d]*")
_NAMES = (
    ("amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll")
    if sys.platform == "win32"
    else ("libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5")
)
_PACKAGES = "torch", "_rocm_sdk_core"  # Newer builds of torch keep ROCm in the second.
_DEVICE_FILES = "/dev/kfd", "/dev/dxg"  # Through which HIP reaches any GPU, on Linux and on WSL.


def _mapped() -> list[str]:
    """The copies that this process has loaded."""
    with contextlib.suppress(OSError):
        lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
        paths = dict.fromkeys(line.split(maxsplit=5)[-1] for line in lines if "amdhip64" in line)
        return [path for path in paths if _FILE.fullmatch(os.path.basename(path))]
    return []


def _inside(folder: str) -> list[str]:
    with contextlib.suppress(OSError):
        files = sorted(Path(folder, "lib").iterdir())
        return [str(file.resolve()) for file in files if _FILE.fullmatch(file.name)]
    return []


def _bundled() -> Iterator[str]:
    for package in _PACKAGES:
        with contextlib.suppress(ImportError, ValueError):
            spec = importlib.util.find_spec(package)
            for folder in (spec and spec.submodule_search_locations) or ():
                yield from _inside(folder)


def _candidates() -> Iterator[str]:
    bundled = list(_bundled())
    yield from sorted(_mapped(), key=lambda path: path not in bundled)
    yield from bundled
    if chosen := os.environ.get("ROCM_PATH"):
        yield from _inside(chosen)
    yield from _NAMES
    yield from _inside("/opt/rocm")


def load() -> ctypes.CDLL | None:
    for candidate in _candidates():
        with contextlib.suppress(OSError):
            return ctypes.CDLL(candidate)
    return None


@cache
def could_reach_a_gpu() -> bool:
    """Loading the library takes a tenth of a second, which this often saves."""
    return sys.platform == "win32" or any(map(os.path.exists, _DEVICE_FILES))


def has_been_started() -> bool:
    """Whether anything in this process has started HIP. Asking HIP itself would start it."""
    if not (could_reach_a_gpu() and _mapped()):
        return False
    descriptors = Path("/proc/self/fd")
    for name in os.listdir(descriptors):
        with contextlib.suppress(OSError):
            if os.readlink(descriptors / name) in _DEVICE_FILES:
                return True
    return False
