"""The classes of device arrays, and what programs ask of them."""

from __future__ import annotations

from typing import Any

from lanewise.cuda.host.arrays import DeviceNDArray as DeviceNDArray
from lanewise.cuda.host.arrays import DeviceNDArrayBase as DeviceNDArrayBase
from lanewise.cuda.host.arrays import DeviceRecord as DeviceRecord
from lanewise.cuda.host.creation import auto_device as auto_device
from lanewise.cuda.host.host_arrays import ManagedNDArray as ManagedNDArray
from lanewise.cuda.host.host_arrays import MappedNDArray as MappedNDArray


def is_cuda_ndarray(obj: Any) -> bool:
    return bool(getattr(obj, "__cuda_ndarray__", False))


def require_cuda_ndarray(obj: Any) -> None:
    if not is_cuda_ndarray(obj):
        raise ValueError(f"A device array is needed, not a {type(obj).__name__}.")


verify_cuda_ndarray_interface = require_cuda_ndarray


def from_array_like(ary: Any, stream: Any = 0, gpu_data: Any = None) -> DeviceNDArray:
    return DeviceNDArray(ary.shape, ary.strides, ary.dtype, stream, gpu_data)


def from_record_like(rec: Any, stream: Any = 0, gpu_data: Any = None) -> DeviceRecord:
    return DeviceRecord(rec.dtype, stream, gpu_data)
