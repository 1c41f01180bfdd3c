"""The classes of streams, events and devices, and copies of plain bytes."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.cuda.host.arrays import DeviceNDArray
from lanewise.cuda.host.contexts import Context as Context
from lanewise.cuda.host.errors import CudaAPIError as CudaAPIError
from lanewise.cuda.host.errors import CudaSupportError as CudaSupportError
from lanewise.cuda.host.memory import MemoryInfo as MemoryInfo
from lanewise.cuda.host.memory import MemoryPointer as MemoryPointer
from lanewise.cuda.host.queries import Device as Device
from lanewise.cuda.host.streams import Event as Event
from lanewise.cuda.host.streams import Stream as Stream
from lanewise.cuda.host.versions import driver_version

get_version = driver_version


def is_device_memory(obj: Any) -> bool:
    return bool(getattr(obj, "__cuda_memory__", False))


def _memory(obj: Any) -> MemoryPointer:
    if not is_device_memory(obj):
        raise TypeError(f"A {type(obj).__name__} is not device memory.")
    return obj if isinstance(obj, MemoryPointer) else obj.gpu_data


def device_pointer(obj: Any) -> int:
    return _memory(obj).device_pointer_value


def device_memory_size(devmem: Any) -> int:
    return _memory(devmem).size


def _device_bytes(obj: Any, size: int) -> DeviceNDArray:
    return DeviceNDArray(size, 1, np.uint8, gpu_data=_memory(obj))


def _host_bytes(obj: Any, size: int) -> Any:
    if isinstance(obj, np.ndarray):  # The buffer protocol takes neither Fortran's order nor dates.
        obj = (obj.T if obj.flags.fnc else obj).view(f"V{obj.itemsize}")
    return np.frombuffer(obj, np.uint8, size)


def host_to_device(dst: Any, src: Any, size: int, stream: Any = 0) -> None:
    _device_bytes(dst, size).copy_to_device(_host_bytes(src, size), stream)


def device_to_host(dst: Any, src: Any, size: int, stream: Any = 0) -> None:
    _device_bytes(src, size).copy_to_host(_host_bytes(dst, size), stream)


def device_to_device(dst: Any, src: Any, size: int, stream: Any = 0) -> None:
    _device_bytes(dst, size).copy_to_device(_device_bytes(src, size), stream)


def device_memset(dst: Any, val: int, size: int, stream: Any = 0) -> None:
    _device_bytes(dst, size).setitem(..., val & 0xFF, stream)
