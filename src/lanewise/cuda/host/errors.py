"""numba's names for what goes wrong on the host."""

from lanewise.backends.gpu.drivers import DriverError
from lanewise.diagnostics import LaunchError

CudaAPIError = CudaDriverError = DriverError


class CudaSupportError(LaunchError, ImportError):
    """There is a GPU that cannot be used, or something needs one where there is none."""

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message, remedy)
        self.msg = message


class NoGpuWarning(UserWarning):
    """Kernels and device arrays are on the CPU, since there is no GPU."""
