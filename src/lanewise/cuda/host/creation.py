"""The functions that make device arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.cuda.host import regions
from lanewise.cuda.host.arrays import DeviceNDArray, DeviceRecord, on_device
from lanewise.cuda.host.contexts import Context, current_context
from lanewise.cuda.host.memory import MemoryPointer
from lanewise.cuda.host.regions import Region
from lanewise.runtime.arrays import Mapped


def _new(layout: Region, stream: Any) -> DeviceNDArray:
    return DeviceNDArray._new(current_context(), layout, stream)


def device_array(
    shape: Any, dtype: Any = np.float64, strides: Any = None, order: str = "C", stream: Any = 0
) -> DeviceNDArray:
    """An array on the thread's device, whose elements have no values yet."""
    return _new(regions.described(shape, dtype, strides, order), stream)


def device_array_like(ary: Any, stream: Any = 0) -> DeviceNDArray:
    return _new(regions.like(ary), stream)


def _layout_for(array: regions.HostArray) -> Region:
    """That of `array`, without its gaps. What it repeats by broadcasting is held once."""
    given = Region(0, array.shape, array.strides, regions.element_type(array.dtype))
    if array.flags.forc:
        return given
    compact = regions.of_host(array[given.distinct()]).compacted()
    strides = (new if old else 0 for new, old in zip(compact.strides, given.strides, strict=True))
    return given._replace(strides=tuple(strides))


def as_array(item: Any) -> Any:
    """`item` as one of our arrays if it is on a device, or else as NumPy's. Neither is a copy."""
    if isinstance(item, np.ndarray) and hasattr(item, "mask"):
        raise TypeError("A device array has no mask. Pass the array's .data and .mask.")
    return np.asarray(item) if (found := on_device(item)) is None else found


def placed_in(context: Context, array: Any, stream: Any, copy: bool = True) -> DeviceNDArray:
    """What `as_array` gave, where kernels of `context` reach it. The CPU's need no copy."""
    if isinstance(array, DeviceNDArray):
        return array
    if context.place is None:
        region = regions.of_host(array)
        memory = MemoryPointer(context, *region.span(), array)
        return DeviceNDArray._over(memory, region, stream, not array.flags.writeable)
    result = DeviceNDArray._new(context, _layout_for(array), stream)
    if copy:
        result._write(result._region, array, stream)
    return result


def auto_device(obj: Any, stream: Any = 0, copy: bool = True) -> tuple[Any, bool]:
    """`obj` on a device, and whether that took a new array."""
    if not isinstance(array := as_array(obj), np.ndarray):
        return obj if isinstance(obj, Mapped) else array, False
    is_record = isinstance(obj, np.void)
    result = DeviceRecord(obj.dtype, stream) if is_record else _new(_layout_for(array), stream)
    if copy:
        result._write(result._region, array, stream)
    return result, True


def to_device(obj: Any, stream: Any = 0, copy: bool = True, to: Any = None) -> Any:
    """A device array with the content of `obj`: an array, a record or a number.

    One that is on a device already is not copied. With `to`, that array is filled and given. With
    a `stream`, the copy is queued there, and it becomes the new array's own.
    """
    if to is None:
        return auto_device(obj, stream, copy)[0]
    if copy:
        to.copy_to_device(obj, stream=stream)
    return to
