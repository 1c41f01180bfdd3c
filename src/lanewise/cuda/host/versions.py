"""The releases of NVIDIA's software. Lanewise itself needs only a driver."""

from __future__ import annotations

from lanewise.backends.nvidia import driver
from lanewise.cuda.host import devices
from lanewise.cuda.host.errors import CudaSupportError


def get_version() -> tuple[int, int]:
    """The newest release of CUDA that the driver supports, which is what limits a kernel."""
    if driver.unstarted() is None:
        raise CudaSupportError("There is no NVIDIA driver here, so CUDA has no version.")
    major, rest = divmod(driver.DRIVER.fetch("cuDriverGetVersion"), 1000)
    return major, rest // 10


def is_supported_version() -> bool:
    """Whether kernels can run with what is installed. The CPU needs nothing."""
    return devices.cuda_error() is None
