"""The C structures of DLPack, and its table for exchanging tensors without a Python call."""

from __future__ import annotations

import ctypes
from functools import cache, lru_cache
from typing import Any, NamedTuple

from lanewise.frontend import dtypes
from lanewise.frontend.dtypes import DType

HOST_DEVICES = (1, 3, 11)  # Ordinary memory, and that which CUDA or ROCm has pinned.
_READ_ONLY = 1
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_WHOLE_NAMES = {
    6: "bool",
    10: "float8_e4m3fn",
    11: "float8_e4m3fnuz",
    12: "float8_e5m2",
    13: "float8_e5m2fnuz",
}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_int64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_int64),
    )

    @property
    def dtype(self) -> DType | None:
        return _dtype(self.code, self.bits) if self.lanes == 1 else None


@cache
def _dtype(code: int, bits: int) -> DType | None:
    return dtypes.BY_NAME.get(_WHOLE_NAMES.get(code) or f"{_KINDS.get(code)}{bits}")


def code_of(dtype: DType) -> int:
    return next(
        code for code in (*_KINDS, *_WHOLE_NAMES) if _dtype(code, 8 * dtype.itemsize) is dtype
    )


class _Versioned(ctypes.Structure):
    _fields_ = (("header", ctypes.c_uint64 * 3), ("flags", ctypes.c_uint64), ("tensor", Tensor))


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def open_capsule(capsule: Any) -> tuple[Tensor, bool]:
    """The tensor, and whether it is read-only. The capsule stays its owner, and frees it."""
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name != b"dltensor_versioned":
        return Tensor.from_address(address), False
    managed = _Versioned.from_address(address)
    return managed.tensor, bool(managed.flags & _READ_ONLY)


_DESCRIBE = cache(ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p))
_STREAM = cache(ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int32, ctypes.c_int32, ctypes.c_void_p))


class Exchange(NamedTuple):
    """The addresses of two functions of a framework."""

    describe: int
    current_stream: int

    def tensor(self, item: Any) -> Tensor:
        result = Tensor()
        _DESCRIBE(self.describe)(item, ctypes.byref(result))
        return result

    def stream(self, tensor: Tensor) -> int:
        result = ctypes.c_uint64()
        _STREAM(self.current_stream)(tensor.device_type, tensor.device_id, ctypes.byref(result))
        return result.value


@lru_cache(256)
def exchange_of(cls: type) -> Exchange | None:
    capsule = getattr(cls, "__dlpack_c_exchange_api__", None)
    if type(capsule).__name__ != "PyCapsule":
        return None
    table = (ctypes.c_uint64 * 7).from_address(_capsule_pointer(capsule, b"dlpack_exchange_api"))
    major_version = table[0] & 0xFFFFFFFF
    return Exchange(table[5], table[6]) if major_version == 1 and table[5] else None
