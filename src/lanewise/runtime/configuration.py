"""What stands between the brackets of a launch, or in `.over()`."""

from __future__ import annotations

import math
import operator
import reprlib
from typing import Any, NamedTuple

import numpy as np

from lanewise.diagnostics import LaunchError
from lanewise.targets import launch_record

_LAST_SPECIAL_STREAM = 2  # 1 and 2 name the driver's legacy and per-thread streams.
# The driver would crash on a smaller handle. It is probably a size of shared memory, which comes
# before the stream in CUDA C++.
_LOWEST_ADDRESS = 1 << 20
_FORM = "A grid, a block or an extent is an int, or a tuple of up to three."


class Configuration(NamedTuple):
    words: list[int]  # The start of the launch record.
    exact_axes: int
    stream: int | None
    empty: bool

    @property
    def extent(self) -> list[int]:
        """How many global ids there are along each axis. The unused words are 1."""
        return [math.prod(self.words[axis : launch_record.DYNAMIC_SHARED : 3]) for axis in range(3)]


class KnownStream:
    """A stream whose handle the native launcher reads without calling Python."""

    __slots__ = ("cuda_stream",)
    cuda_stream: int


def _count(item: Any, what: str, least: int) -> int:
    try:
        count = operator.index(item)
    except TypeError:
        remedy = _FORM
        if isinstance(item, float | np.floating):
            remedy = "lanewise.cdiv(n, size) divides and rounds up."
        raise LaunchError(f"{what} takes integers, not {reprlib.repr(item)}.", remedy) from None
    if not least <= count < 2**62:
        raise LaunchError(
            f"{what} cannot be {count}.", f"It must be at least {least}, and below 2**62."
        )
    return count


def _sizes(item: Any, what: str, least: int) -> list[int]:
    items = item if isinstance(item, tuple | list) else (item,)
    if not 1 <= len(items) <= 3:
        raise LaunchError(f"{what} has one to three axes, not {len(items)}.", _FORM)
    return [_count(each, what, least) for each in items]


def _padded(sizes: list[int]) -> list[int]:
    return [*sizes, 1, 1][:3]


def stream_handle(stream: Any) -> int | None:
    """The driver's handle. None stands for the current stream of the arrays' framework."""
    try:
        if stream is None:
            return None
        if isinstance(stream, int | np.integer):
            if 0 <= stream <= _LAST_SPECIAL_STREAM or _LOWEST_ADDRESS <= stream < 2**63:
                return int(stream) or None
        elif hasattr(stream, "cuda_stream"):
            return operator.index(stream.cuda_stream)
        elif hasattr(stream, "ptr") and hasattr(stream, "wait_event"):  # Memory has a `ptr` too.
            return operator.index(stream.ptr)
        elif hasattr(stream, "__cuda_stream__"):
            protocol = stream.__cuda_stream__
            return operator.index((protocol() if callable(protocol) else protocol)[1])
    except (TypeError, LookupError):
        pass
    raise LaunchError(
        f"{reprlib.repr(stream)} is not a stream.",
        "A launch is kernel[grid, block, stream, shared_bytes]. None is the current stream.",
    )


def of_brackets(subscript: Any) -> Configuration:
    if not isinstance(subscript, tuple | list) or not 2 <= len(subscript) <= 4:
        raise LaunchError(
            "A launch needs a grid and a block.",
            "Write kernel[grid, block] or kernel[grid, block, stream, shared_bytes], "
            "or kernel.over(n) to have them chosen.",
        )
    parts: list[Any] = [*subscript, *(None, 0)[len(subscript) - 2 :]]
    grid, block, stream, shared = parts
    blocks, threads = _sizes(grid, "The grid", 0), _sizes(block, "The block", 1)
    words = [*_padded(blocks), *_padded(threads), 1, 1, 1]
    words.append(_count(shared, "The size of dynamic shared memory", 0))
    return Configuration(words, 0, stream_handle(stream), 0 in blocks)


def of_grid(subscript: Any) -> Configuration:
    """A tile kernel chooses its own block."""
    if isinstance(subscript, tuple) and any(isinstance(each, tuple | list) for each in subscript):
        raise LaunchError(
            "The subscript of a tile kernel is its grid alone.",
            "Write kernel[x], kernel[x, y] or kernel[x, y, z]. warps= sets the size of a block.",
        )
    sizes = _sizes(subscript, "The grid", 0)
    words = [*[1] * launch_record.DYNAMIC_SHARED, 0, 0, 0, *_padded(sizes)]
    return Configuration(words, 0, None, 0 in sizes)


def of_extent(arguments: tuple[Any, ...]) -> Configuration:
    if len(arguments) != 1:
        raise LaunchError(
            f".over() takes one extent, and was given {len(arguments)} arguments.",
            "Write kernel.over(n) or kernel.over((rows, columns)).",
        )
    sizes = _sizes(arguments[0], "The extent", 0)
    words = [*[1] * launch_record.EXTENT, *_padded(sizes), 0]
    return Configuration(words, len(sizes), None, 0 in sizes)
