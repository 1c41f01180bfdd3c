"""The functions of CPython's C interface, for native code to call and for us to."""

from __future__ import annotations

import ctypes
from typing import Any


def api_address(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


def api_function(name: str, result: Any, *parameters: Any) -> Any:
    """It is called with Python's lock held, and raises any exception that it sets."""
    return ctypes.PYFUNCTYPE(result, *parameters)(api_address(name))
