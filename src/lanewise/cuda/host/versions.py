"""The releases of NVIDIA's software. Lanewise itself needs only a driver."""

from __future__ import annotations

import ctypes

from lanewise.backends.nvidia import driver, toolkit
from lanewise.cuda.host import devices
from lanewise.cuda.host.errors import CudaSupportError
from lanewise.diagnostics import CompileError


def driver_version() -> tuple[int, int]:
    """The newest release of CUDA that the driver supports."""
    if driver.unstarted() is None:
        raise CudaSupportError("There is no NVIDIA driver here, so CUDA has no version.")
    major, rest = divmod(driver.DRIVER.fetch("cuDriverGetVersion"), 1000)
    return major, rest // 10


def get_version() -> tuple[int, int]:
    """That of the toolkit that compiles linked source, or with none that of the driver."""
    try:
        library = ctypes.CDLL(toolkit.library("nvrtc", "Its version"))
    except CompileError:
        return driver_version()
    major, minor = ctypes.c_int(), ctypes.c_int()
    library.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    return major.value, minor.value


def is_supported_version() -> bool:
    """Whether kernels can run with what is installed. The CPU needs nothing."""
    return devices.cuda_error() is None
