"""What numba's kernels see of their globals: constants, fixed when they are compiled."""

from __future__ import annotations

import sys
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from lanewise import types
from lanewise.frontend.captures import snapshot
from lanewise.runtime import places
from lanewise.types.classes import Element, as_type, is_numbas


def literal_unroll(items: Any) -> Any:
    """A loop over a tuple is always unrolled, so this changes nothing."""
    return items


def _of_numba(item: Any) -> Any:
    if is_numbas(item, "Type"):
        return kept(as_type(item)) if type(item).__name__ != "Opaque" else item
    if is_numbas(item, "DUFunc"):
        return item._dispatcher.py_func
    if isinstance(item, FunctionType) and item.__name__ == "literal_unroll":
        return literal_unroll
    return range if getattr(item, "__name__", "") == "prange" else getattr(item, "py_func", item)


def kept(item: Any, place: str | None = None) -> Any:
    """With a `place`, host arrays are copied to it once, and not at each launch."""
    if isinstance(item, Element):
        return item.dtype.type if isinstance(item, types.Number | types.Boolean) else item.dtype
    if hasattr(type(item), "as_callee"):
        return item.as_callee()
    if isinstance(item, ModuleType):
        return sys.modules["lanewise.cuda"] if item.__name__ == "numba.cuda" else item
    if type(item).__name__ == "FFI" and "cffi" in type(item).__module__:
        return sys.modules["lanewise.cuda"].ffi
    definer = item if isinstance(item, type | FunctionType) else type(item)
    if str(definer.__module__).partition(".")[0] == "numba":
        return _of_numba(item)
    if type(item) is np.ndarray and place and not places.device(place).sees_host_memory:
        return sys.modules["lanewise.cuda"].to_device(item).as_readonly()
    return snapshot(item)


def frozen_copy(function: FunctionType, itself: Any) -> FunctionType:
    """`function` with today's globals and cells. Its own name is not bound yet, so it is given."""

    def cell(old: CellType) -> CellType:
        try:
            return CellType(old.cell_contents)
        except ValueError:  # It is still empty.
            return old

    code, is_global = function.__code__, function.__qualname__ == function.__name__
    cells = tuple(map(cell, function.__closure__ or ()))
    scope = (
        function.__globals__ | {function.__name__: itself}
        if is_global
        else dict(function.__globals__)
    )
    copy = FunctionType(code, scope, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    vars(copy).update(vars(function))
    return copy
