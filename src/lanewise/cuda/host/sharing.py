"""Shares a GPU's memory with another process on the same machine."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator
from typing import Any

from lanewise.backends.gpu.drivers import Numbers
from lanewise.cuda.host import regions
from lanewise.cuda.host.arrays import DeviceNDArray, DeviceNDArrayBase
from lanewise.cuda.host.contexts import Context, current_context
from lanewise.cuda.host.errors import CudaSupportError
from lanewise.cuda.host.gpu_contexts import GpuContext
from lanewise.cuda.host.memory import MemoryPointer
from lanewise.cuda.host.regions import Region

_HANDLE_BYTES = 64


class _DriversHandle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_uint8 * _HANDLE_BYTES),)


def _gpu(context: Context) -> GpuContext:
    if not isinstance(context, GpuContext):
        raise CudaSupportError(
            f"Only a GPU's memory can be shared between processes, not {context.runtime.name}'s.",
            "Use multiprocessing.shared_memory.",
        )
    return context


class IpcArrayHandle:
    """It is pickled and sent. There, `with handle as array:` gives the array while it is entered.

    The array must stay alive in its own process for as long.
    """

    def __init__(self, handle: bytes, region: Region, original: object = None) -> None:
        """The address of `region` counts from the start of the allocation that `handle` names."""
        self.handle, self._region, self._original = handle, region, original
        self._opened: MemoryPointer | None = None

    @property
    def offset(self) -> int:
        return self._region.address

    def __reduce__(self) -> Any:
        return type(self), (self.handle, self._region)

    def open(self) -> DeviceNDArray:
        if self._original is not None:
            raise ValueError("An IPC handle is opened in another process than its array's.")
        if self._opened is not None:
            raise ValueError("This IpcHandle is already opened.")
        context, handle = _gpu(current_context()), _DriversHandle.from_buffer_copy(self.handle)
        base = context.runtime.fetch(context.names.import_memory, handle, Numbers.LAZY_PEER_ACCESS)
        self._opened = MemoryPointer(context, base, sum(self._region.span()))
        return DeviceNDArray._over(self._opened, self._region._replace(address=base + self.offset))

    def close(self) -> None:
        """Wait for the device, and give up the array."""
        if (memory := self._opened) is not None:
            self._opened, context = None, _gpu(memory.context)
            context.runtime.drain()
            context.runtime.call(context.names.close_import, memory.device_pointer_value)

    def __enter__(self) -> DeviceNDArray:
        return self.open()

    def __exit__(self, *_: object) -> None:
        self.close()


def export(array: DeviceNDArrayBase) -> IpcArrayHandle:
    context, region = _gpu(array._owner.context), array._region
    if not region.size:
        raise ValueError("An empty array has no memory to share.")
    size, handle = ctypes.c_uint64(), _DriversHandle()
    base = context.runtime.fetch(context.names.allocation_range, ctypes.byref(size), region.address)
    context.runtime.call(context.names.export_memory, ctypes.byref(handle), base)
    return IpcArrayHandle(bytes(handle), region._replace(address=region.address - base), array)


@contextlib.contextmanager
def open_ipc_array(
    handle: Any, shape: Any, dtype: Any, strides: Any = None, offset: int = 0
) -> Iterator[DeviceNDArray]:
    """The array at `offset` in the allocation that the 64 bytes of a driver's handle name."""
    if len(content := bytes(handle)) != _HANDLE_BYTES:
        raise ValueError(f"An IPC handle has {_HANDLE_BYTES} bytes, not {len(content)}.")
    region = regions.described(shape, dtype, strides)._replace(address=offset)
    with IpcArrayHandle(content, region) as array:
        yield array
