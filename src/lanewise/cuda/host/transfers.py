"""Copies between regions of equal shape, whatever their strides.

The driver copies runs of bytes. What is not such a run goes through a dense copy, which NumPy makes
on the host, or a kernel on the device. Bytes between a view's elements are never written.
"""

from __future__ import annotations

import operator

import numpy as np

from lanewise.cuda.host import regions
from lanewise.cuda.host.contexts import Context
from lanewise.cuda.host.memory import MemoryPointer
from lanewise.cuda.host.regions import HostArray, Region

_FEW_BYTES = 1 << 16  # Moving so many needlessly is quicker than launching a kernel.


def allocated(context: Context, region: Region) -> tuple[MemoryPointer, Region]:
    """New memory for a region at no address, and that region in it."""
    lowest, size = region.span()
    memory = context.memalloc(size)
    return memory, region._replace(address=memory.device_pointer_value - lowest)


def _broadcast(region: Region, shape: regions.Sizes) -> Region:
    return region.viewed(lambda phantom: np.broadcast_to(phantom, shape))


def _distinct(region: Region, by: Region) -> Region:
    return region.viewed(operator.itemgetter(by.distinct())) if 0 in by.strides else region


def _empty_like(region: Region) -> HostArray:
    """A host array with the same strides, and the bytes between its elements too."""
    lowest, size = region.span()
    block = np.empty(size, np.uint8)
    return np.ndarray(region.shape, region.dtype, block, region.address - lowest, region.strides)


def _lowest(array: HostArray) -> int:
    return regions.of_host(array).span()[0]


def upload(context: Context, target: Region, source: HostArray, stream: int) -> object:
    """Gives what must live until `stream` has done the copy."""
    if not target.nbytes:
        return None
    if context.place is None:
        target.on_host()[...] = source
        return None
    if 0 in target.strides:
        source, target = source[target.distinct()], _distinct(target, target)
    dense, (lowest, size) = target.is_dense(), target.span()
    if not (dense and target.lies_like(source.strides)):
        core = source[regions.of_host(source).distinct()]
        if dense and core.size == 1 and len(content := set(core.tobytes())) == 1:
            context.fill(lowest, content.pop(), size, stream)
            return None
        if not dense or size > core.nbytes + _FEW_BYTES:
            _memory, staged = allocated(context, regions.like(core))
            kept = upload(context, staged, core, stream)
            copy(context, target, _broadcast(staged, target.shape), stream)
            return kept
        source, given = _empty_like(target), source
        source[...] = given
    context.copy_in(lowest, _lowest(source), size, stream)
    return source


def download(context: Context, target: HostArray, source: Region, stream: int) -> None:
    """`target` is filled once `stream` has done the copy, or sooner."""
    if not source.nbytes:
        return
    if context.place is None:
        target[...] = source.on_host()
        return
    lowest, size = source.span()
    if source.is_dense() and source.lies_like(target.strides):
        context.copy_out(_lowest(target), lowest, size, stream)
    elif size <= 2 * source.nbytes + _FEW_BYTES:
        whole = _empty_like(source)
        context.copy_out(_lowest(whole), lowest, size, stream)
        context.wait(stream)
        target[...] = whole
    else:
        _memory, staged = allocated(context, regions.of_host(target).compacted())
        copy(context, staged, source, stream)
        download(context, target, staged, stream)


def copy(context: Context, target: Region, source: Region, stream: int) -> None:
    """Within one device. They may overlap, and their dtypes may differ if both are numbers."""
    if not target.nbytes or target == source:
        return
    if context.place is None:
        target.on_host()[...] = source.on_host()
        return
    source, target = _distinct(source, target), _distinct(target, target)
    if target.overlaps(source):
        _memory, staged = allocated(context, (core := _distinct(source, source)).compacted())
        copy(context, staged, core, stream)
        source = _broadcast(staged, target.shape)
    if target.dtype == source.dtype and target.is_dense() and target.lies_like(source.strides):
        context.copy_within(target.span()[0], *source.span(), stream)
    else:
        from lanewise.cuda.host import copy_kernel

        copy_kernel.launch(context.place, target, source, stream)
