"""NumPy arrays that a GPU reaches: pinned for quick copies, and mapped or managed for none."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise.cuda.host import regions
from lanewise.cuda.host.arrays import DeviceNDArray
from lanewise.cuda.host.contexts import current_context
from lanewise.cuda.host.memory import MemoryPointer
from lanewise.cuda.host.regions import HostArray, Region
from lanewise.runtime.arrays import Mapped

_OF_DEVICE_ARRAYS = frozenset(
    "__cuda_array_interface__ __cuda_memory__ __cuda_ndarray__ _maker_of_alike alloc_size "
    "copy_to_device copy_to_host device_ctypes_pointer gpu_data is_c_contiguous is_f_contiguous "
    "stream".split()
)


class _SharedArray(Mapped):
    """It and its views are device arrays too. Its copies have its class, and are ordinary."""

    _shared: tuple[MemoryPointer, Any] | None = None  # With its stream.

    def __array_finalize__(self, parent: Any) -> None:
        self._place = None
        if shared := getattr(parent, "_shared", None):
            offset = regions.of_host(self).address - shared[0].device_pointer_value
            if 0 <= offset < shared[0].size:
                self._share(*shared)

    def _share(self, memory: MemoryPointer, stream: Any) -> None:
        self._shared, self._place = (memory, stream), memory.context.place

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if array is self:
            return self
        return array[()] if return_scalar else np.asarray(array)

    def _on_device(self) -> DeviceNDArray | None:
        if self._shared is None:
            return None
        memory, stream = self._shared
        return DeviceNDArray._over(memory, regions.of_host(self), stream, not self.flags.writeable)

    def __getattr__(self, name: str) -> Any:
        if name not in _OF_DEVICE_ARRAYS or self._shared is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self._on_device(), name)


class MappedNDArray(_SharedArray):
    """An array in the host's memory, which kernels read and write over the bus."""


class ManagedNDArray(_SharedArray):
    """An array whose pages move to whichever of the host and the device touches them."""


def _allocated(layout: Region, kind: str) -> tuple[HostArray, MemoryPointer]:
    lowest, size = layout.span()
    memory = current_context().allocate_shared(size, kind)
    return layout._replace(address=memory.device_pointer_value - lowest).on_host(memory), memory


def _shared(cls: type[_SharedArray], layout: Region, kind: str, stream: Any) -> Any:
    plain, memory = _allocated(layout, kind)
    array = plain.view(cls)
    array._share(memory, stream)
    return array


def pinned_array(
    shape: Any, dtype: Any = np.float64, strides: Any = None, order: str = "C"
) -> HostArray:
    """An empty NumPy array that copies on a stream read and write while the host goes on."""
    return _allocated(regions.described(shape, dtype, strides, order), "pinned")[0]


def pinned_array_like(ary: Any) -> HostArray:
    return _allocated(regions.like(ary), "pinned")[0]


def mapped_array(
    shape: Any,
    dtype: Any = np.float64,
    strides: Any = None,
    order: str = "C",
    stream: Any = 0,
    portable: bool = False,
    wc: bool = False,
) -> Any:
    """An empty array that kernels use where it is. It is always portable, and never combined."""
    layout = regions.described(shape, dtype, strides, order)
    return _shared(MappedNDArray, layout, "pinned", stream)


def mapped_array_like(ary: Any, stream: Any = 0, portable: bool = False, wc: bool = False) -> Any:
    return _shared(MappedNDArray, regions.like(ary), "pinned", stream)


def managed_array(
    shape: Any,
    dtype: Any = np.float64,
    strides: Any = None,
    order: str = "C",
    stream: Any = 0,
    attach_global: bool = True,
) -> Any:
    """An empty array that both the host and kernels use, each in its own memory."""
    kind = "managed" if attach_global else "managed on the host"
    return _shared(ManagedNDArray, regions.described(shape, dtype, strides, order), kind, stream)


def managed_array_like(ary: Any, stream: Any = 0, attach_global: bool = True) -> Any:
    _, shape, strides, dtype = regions.like(ary)
    return managed_array(shape, dtype, strides, stream=stream, attach_global=attach_global)


@contextlib.contextmanager
def _pinning(array: Any, stream: Any) -> Iterator[DeviceNDArray]:
    if not isinstance(array, np.ndarray):
        array = np.asarray(memoryview(array))
    region = regions.of_host(array)._replace(dtype=regions.element_type(array.dtype))
    lowest, size = region.span()
    with current_context().pinning(lowest, size) as memory:
        memory.owner = array
        region = region._replace(address=memory.device_pointer_value + region.address - lowest)
        yield DeviceNDArray._over(memory, region, stream, not array.flags.writeable)


@contextlib.contextmanager
def mapped(*arylist: Any, stream: Any = 0) -> Iterator[Any]:
    """Gives a device array over the memory of each host array, which is valid while it is entered.

    Leaving it waits for the device.
    """
    with contextlib.ExitStack() as stack:
        arrays = [stack.enter_context(_pinning(each, stream)) for each in arylist]
        yield arrays[0] if len(arrays) == 1 else arrays


@contextlib.contextmanager
def pinned(*arylist: Any) -> Iterator[None]:
    """Pins host arrays while it is entered. Leaving it waits for the device."""
    with mapped(*arylist):
        yield
