"""Shares device arrays with other libraries, by the CUDA array interface (version 3) and DLPack."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise.cuda import config
from lanewise.cuda.host import regions
from lanewise.cuda.host.arrays import DeviceNDArray, DeviceNDArrayBase, own_array
from lanewise.cuda.host.contexts import context_at, current_context
from lanewise.cuda.host.memory import MemoryPointer
from lanewise.cuda.host.streams import LEGACY, Stream, handle_of, ordering_handle
from lanewise.frontend import dtypes
from lanewise.runtime import dlpack, places
from lanewise.runtime.arrays import interface_dtype

_NO_ORDER = -1  # What a consumer passes to `__dlpack__` when it sees to that itself.
_NUMPY_HAS_VERSIONS = np.lib.NumpyVersion(np.__version__) >= "2.1.0"


def describe(array: DeviceNDArrayBase) -> dict[str, Any]:
    context = array._owner.context
    if not context.is_gpu:
        raise AttributeError(
            f"This array is on {context.runtime.name}, so it has no __cuda_array_interface__."
        )
    interface = {
        "shape": array.shape,
        "strides": None if array.is_c_contiguous() else array.strides,
        "data": (array._region.address, array._readonly),
        "typestr": array.dtype.str,
        "stream": handle_of(array.stream) or LEGACY if array.stream else None,
        "version": 3,
    }
    return interface | {"descr": array.dtype.descr} if array.dtype.names else interface


def from_cuda_array_interface(
    desc: Mapping[str, Any], owner: object = None, sync: bool = True
) -> DeviceNDArray:
    """The array that `desc` describes, which keeps `owner` alive.

    The stream that it names becomes the array's own, and with `sync` it is waited for.
    """
    if desc.get("mask") is not None:
        raise NotImplementedError("Masked arrays are not supported.")
    pointer, readonly = desc["data"]
    region = regions.described(desc["shape"], interface_dtype(desc), desc.get("strides"))
    region = region._replace(address=int(pointer or 0))
    if region.size and not region.address:
        raise ValueError(
            "The CUDA array interface gives a null pointer for an array with elements."
        )
    context = context_at(places.holding(region.address)) if region.size else current_context()
    stream: Any = 0
    if desc.get("stream") is not None:
        stream = Stream(context, handle_of(desc["stream"]), external=True)
        if sync and config.CUDA_ARRAY_INTERFACE_SYNC:
            stream.synchronize()
    memory = MemoryPointer(context, *region.span(), owner)
    return DeviceNDArray._over(memory, region, stream, bool(readonly))


def as_cuda_array(obj: Any, sync: bool = True) -> DeviceNDArray:
    """A view of any array that has the CUDA array interface, or that is one of ours."""
    if (own := own_array(obj)) is not None:
        if sync and own.stream and config.CUDA_ARRAY_INTERFACE_SYNC:
            own._owner.context.wait(handle_of(own.stream))
        return own._view(own._region)
    if (interface := getattr(obj, "__cuda_array_interface__", None)) is not None:
        return from_cuda_array_interface(interface, obj, sync)
    raise TypeError(f"This {type(obj).__name__} does not have the CUDA array interface.")


def is_cuda_array(obj: Any) -> bool:
    """Whether `as_cuda_array` takes it. Our own arrays count wherever they are."""
    return own_array(obj) is not None or hasattr(obj, "__cuda_array_interface__")


def dlpack_device(array: DeviceNDArray) -> tuple[int, int]:
    if (place := array._owner.context.place) is None:
        return dlpack.HOST_DEVICES[0], 0
    kind, _, ordinal = place.partition(":")
    if (declared := places.numbered(kind)) and declared.dlpack:
        return next(iter(declared.dlpack)), int(ordinal)
    raise BufferError(f"No other library can reach the memory of {place}. Use copy_to_host().")


def to_dlpack(
    array: DeviceNDArray,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    device = dlpack_device(array)
    if dl_device is not None and tuple(dl_device) != device:
        if copy is False or dl_device[0] != dlpack.HOST_DEVICES[0]:
            raise BufferError(f"The array is on the device {device}, not on {tuple(dl_device)}.")
        host = array.copy_to_host()
        return _capsule(regions.of_host(host), host, False, dl_device, max_version)
    if dtypes.of_numpy(array.dtype) is None:
        raise BufferError(f"DLPack has no way to describe elements of {array.dtype}.")
    if copy:
        array = array.__deepcopy__(None)
    earlier, later = ordering_handle(array.stream), 0 if stream in (None, LEGACY) else stream
    if later is not None and later not in (earlier, _NO_ORDER):
        array._owner.context.order(earlier, later)
    return _capsule(array._region, array, array._readonly, device, max_version)


def _capsule(
    region: regions.Region, owner: object, readonly: bool, device: tuple[int, int], version: Any
) -> Any:
    """NumPy makes it, for an array that it takes to be the host's, and so its C code frees it."""
    dtype = dtypes.parse(region.dtype)
    if dtype.narrow_float:  # NumPy exports only one of those.
        region = region._replace(dtype=np.dtype(f"u{dtype.itemsize}"))
    capsule = _exported(region, owner, readonly, version)
    tensor = dlpack.open_capsule(capsule)[0]
    (tensor.device_type, tensor.device_id), tensor.code = device, dlpack.code_of(dtype)
    tensor.data *= bool(region.size)
    return capsule


def _exported(region: regions.Region, owner: object, readonly: bool, version: Any) -> Any:
    # The array has no name, since a debugger that showed it would read the device's address.
    options = {"max_version": version} if version and _NUMPY_HAS_VERSIONS else {}
    return region.on_host(owner, readonly).__dlpack__(**options)
