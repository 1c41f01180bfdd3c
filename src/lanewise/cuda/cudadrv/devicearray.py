"""The classes of device arrays, and what programs ask of them."""

from __future__ import annotations

from typing import Any

from lanewise.cuda.host import regions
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


def array_core(ary: Any) -> Any:
    """`ary` without the axes along which it repeats an element."""
    index = tuple(slice(None) if stride else 0 for stride in ary.strides)
    return ary[index] if index and ary.size else ary


def is_contiguous(ary: Any) -> bool:
    """Whether its core is in C order."""
    region = regions.described(ary.shape, ary.dtype, ary.strides)
    return region.indexed(region.distinct())[0].is_contiguous("C")


def from_array_like(ary: Any, stream: Any = 0, gpu_data: Any = None) -> DeviceNDArray:
    return DeviceNDArray(ary.shape, ary.strides, ary.dtype, stream, gpu_data)


def from_record_like(rec: Any, stream: Any = 0, gpu_data: Any = None) -> DeviceRecord:
    return DeviceRecord(rec.dtype, stream, gpu_data)
