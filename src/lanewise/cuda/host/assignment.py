"""Fills a region as NumPy's assignment would: what is given is cast and broadcast."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.cuda.host import regions, transfers
from lanewise.cuda.host.contexts import Context
from lanewise.cuda.host.regions import HostArray, Region, Sizes
from lanewise.frontend import dtypes


def device_converts(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    numbers = dtypes.of_numpy(source) and dtypes.of_numpy(target)
    return source == target or bool(numbers and (source.kind != "c" or target.kind == "c"))


def from_device(context: Context, target: Region, source: Region, stream: int) -> None:
    """Both are in `context`, and the device converts between their dtypes."""
    fitted = source.viewed(lambda phantom: _fitted(phantom, target.shape))
    transfers.copy(context, target, fitted, stream)


def from_host(context: Context, target: Region, value: Any, stream: int) -> object:
    """Gives what must live until `stream` has done the copy."""
    if not (type(value) is np.ndarray and value.dtype == target.dtype):
        value = _converted(value, target.dtype)
    return transfers.upload(context, target, _fitted(value, target.shape), stream)


def _converted(value: Any, dtype: np.dtype[Any]) -> HostArray:
    if isinstance(value, np.ndarray) and 0 in value.strides:  # Casting would spell it all out.
        core = value[regions.of_host(value).distinct()]
        return np.broadcast_to(np.asarray(core, dtype), value.shape)
    return np.asarray(value, dtype)


def _fitted(array: HostArray, shape: Sizes) -> HostArray:
    if array.shape == shape:
        return array
    while array.ndim > len(shape) and array.shape[0] == 1:
        array = array[0, ...]
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        given, wanted = (str(each).replace(" ", "") for each in (array.shape, shape))
        raise ValueError(
            f"could not broadcast input array from shape {given} into shape {wanted}"
        ) from None
