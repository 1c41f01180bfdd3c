"""The paths from which programs for numba import classes. The code is in `lanewise.cuda.host`."""

from lanewise.cuda.cudadrv import devicearray, devices, driver, error, runtime

__all__ = ["devicearray", "devices", "driver", "error", "runtime"]
