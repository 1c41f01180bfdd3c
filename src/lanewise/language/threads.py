"""Where a thread is, the memory that it shares or owns, and barriers."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

from lanewise.diagnostics import CompileError
from lanewise.diagnostics.errors import BadValue
from lanewise.dialects import core, gpu
from lanewise.frontend import elements
from lanewise.frontend.context import current, macro
from lanewise.frontend.entry import extent
from lanewise.frontend.values import constant_int, describe, weak_int
from lanewise.ir import types
from lanewise.language.indexing import dense_array
from lanewise.layout import swizzles
from lanewise.targets import launch_record

_SCOPES = ("block", "device", "system")
_MOST_ALIGNMENT = 256  # That of a block's shared memory, on every target.


def constant_axis(axis: Any) -> int:
    number = constant_int(axis, "The axis")
    if number not in (0, 1, 2):
        raise CompileError(f"The axis must be 0, 1 or 2, not {number}.")
    return number


def _size(first_word: int, name: str, axis: int) -> Any:
    label = f"{name}.{'xyz'[axis]}"
    return weak_int(current().recorder.parameter(first_word + axis, types.I64, label, natural=True))


@macro
def thread_id(axis: int = 0) -> Any:
    """This thread's position in its block."""
    return weak_int(current().everywhere(gpu.THREAD_ID, types.I64, axis=constant_axis(axis)))


@macro
def block_id(axis: int = 0) -> Any:
    """This block's position in the grid."""
    return weak_int(current().everywhere(gpu.BLOCK_ID, types.I64, axis=constant_axis(axis)))


@macro
def global_id(axis: int = 0) -> Any:
    """block_id * block_dim + thread_id."""
    return weak_int(current().everywhere(gpu.GLOBAL_ID, types.I64, axis=constant_axis(axis)))


@macro
def block_dim(axis: int = 0) -> Any:
    """How many threads a block has along `axis`."""
    block, number = current().options.block, constant_axis(axis)
    return block[number] if block else _size(launch_record.BLOCK, "block", number)


@macro
def grid_dim(axis: int = 0) -> Any:
    """How many blocks the grid has along `axis`."""
    return _size(launch_record.GRID, "grid", constant_axis(axis))


@macro
def global_size(axis: int = 0) -> Any:
    """How many global ids there are along `axis`."""
    return weak_int(extent(current(), constant_axis(axis)))


@macro
def lane_id() -> Any:
    """This thread's position in its warp."""
    return weak_int(current().everywhere(gpu.LANE_ID, types.I64))


@macro
def warp_size() -> int:
    """How many lanes a warp has. It is a compile-time constant."""
    return current().target.warp_size


@macro
def warp_id() -> Any:
    """This warp's position in its block. Threads fill warps along x, then y, then z."""
    return weak_int(current().everywhere(gpu.WARP_ID, types.I64))


@macro
def has(feature: str) -> bool:
    """Whether the target has `feature`. The branch that is not taken is not compiled."""
    if not isinstance(feature, str):
        raise CompileError(f"The name of a feature is a constant string, not {describe(feature)}.")
    return current().target.has(feature)


def _static_shape(shape: Any) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, tuple) else (shape,)
    result = tuple(constant_int(size, "The shape of a shared or local array") for size in sizes)
    if any(size < 0 for size in result):
        raise CompileError(f"The shape {result} has a negative size.")
    return result


def _aligned(alignment: Any) -> dict[str, int]:
    if alignment is None:
        return {}
    size = constant_int(alignment, "alignment=")
    if not 0 < size <= _MOST_ALIGNMENT or size & (size - 1):
        raise BadValue(f"Alignment must be a power of two up to {_MOST_ALIGNMENT}, not {size}.")
    return {"alignment": max(size, 16)}


@macro
def shared(shape: Any, dtype: Any, swizzle: bool = False, alignment: int | None = None) -> Any:
    """An array that the threads of a block share. It starts with arbitrary contents.

    With `swizzle`, its rows are permuted in memory so that columns spread over the banks.
    """
    return shared_array(shape, dtype, swizzle, alignment)


def shared_array(shape: Any, dtype: Any, swizzle: Any, alignment: Any, *origin: Hashable) -> Any:
    """With an `origin`, calls that have the same arguments give the same array."""
    sizes, element = _static_shape(shape), elements.parse(dtype)
    size, label = math.prod(sizes) * element.itemsize, f"{element}{list(sizes)}"
    width = math.prod(sizes[-1:]) * element.itemsize if constant_int(swizzle, "swizzle=") else 0
    if swizzle:
        elements.require_numbers(element, label, "swizzle=True")
    if swizzle and (width not in swizzles.WIDTHS or size % 128):
        raise CompileError(
            f"{label} cannot be swizzled: it has rows of {width} bytes, and {size} bytes in all.",
            "Rows take 32, 64 or 128 bytes, and the whole a multiple of 128. Split a wider tile "
            "into panels along a first axis.",
        )
    traits: dict[str, Any] = {"bytes": size, "label": label, "swizzle": width} | _aligned(alignment)
    if origin:
        pointer = current().everywhere(gpu.SHARED, types.SHARED, *origin, **traits)
    else:
        pointer = current().build(gpu.SHARED, to=types.SHARED, **traits)
    return dense_array(element, pointer, sizes, swizzle=width)


@macro
def dynamic_shared(dtype: Any, alignment: int | None = None) -> Any:
    """The shared bytes that the launch asks for, as a 1-D array. Every call gives the same ones."""
    tracer, element = current(), elements.parse(dtype)
    pointer = tracer.everywhere(
        gpu.SHARED, types.SHARED, bytes=None, label="dynamic", **_aligned(alignment)
    )
    size = tracer.recorder.parameter(
        launch_record.DYNAMIC_SHARED, types.I64, "shared", natural=True
    )
    count = weak_int(size) // element.itemsize
    return dense_array(element, pointer, (count,))


@macro
def local(shape: Any, dtype: Any, alignment: int | None = None) -> Any:
    """An array that only this thread sees. It starts with arbitrary contents."""
    sizes, element = _static_shape(shape), elements.parse(dtype)
    size = math.prod(sizes) * element.itemsize
    pointer = current().build(
        core.ALLOCATE, to=types.LOCAL, bytes=size, unit=element.itemsize, **_aligned(alignment)
    )
    return dense_array(element, pointer, sizes)


@macro
def barrier() -> None:
    """Wait for the block's other threads, and see what they wrote. Ended threads do not count."""
    current().build.emit(gpu.BARRIER)


@macro
def grid_barrier() -> None:
    """Wait for all the launch's threads, and see what they wrote. Ended threads do not count."""
    tracer, size = current(), gpu.GRID_BARRIER_BYTES
    scratch = tracer.everywhere(gpu.SHARED, types.SHARED, bytes=size, label="grid barriers")
    tracer.build.emit(gpu.GRID_BARRIER, [scratch])


def sleep(nanoseconds: Any) -> None:
    """Give way to other threads for about that long, on a target that can."""


@macro
def fence(scope: str = "device") -> None:
    """Order this thread's accesses, as seen from its "block", the "device" or the "system"."""
    if not isinstance(scope, str) or scope not in _SCOPES:
        raise CompileError(f"The scope of a fence is one of {', '.join(map(repr, _SCOPES))}.")
    current().build.emit(core.FENCE, scope=scope)
