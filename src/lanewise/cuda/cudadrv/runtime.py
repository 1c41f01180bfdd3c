import sys

from lanewise.cuda.host.versions import get_version, is_supported_version

runtime = sys.modules[__name__]  # numba has an object of that name with the same functions.

__all__ = ["get_version", "is_supported_version", "runtime"]
