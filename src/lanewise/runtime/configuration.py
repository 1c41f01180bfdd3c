"""What stands between the brackets of a launch, or in `.over()`."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from lanewise.diagnostics import LaunchError
from lanewise.targets import launch_record


class Configuration(NamedTuple):
    words: list[int]  # The start of the launch record.
    exact_axes: int
    stream: int | None
    empty: bool


def _count(item: Any, what: str, least: int) -> int:
    try:
        count = operator.index(item)
    except TypeError:
        remedy = "lanewise.cdiv(n, size) divides and rounds up." if isinstance(item, float) else ""
        raise LaunchError(f"{what} takes integers, not {item!r}.", remedy) from None
    if not least <= count < 2**62:
        raise LaunchError(f"{what} cannot be {count}: it must be at least {least} and below 2**62.")
    return count


def _sizes(item: Any, what: str, least: int) -> list[int]:
    items = item if isinstance(item, tuple | list) else (item,)
    if not 1 <= len(items) <= 3:
        raise LaunchError(f"{what} has one to three axes, not {len(items)}.")
    return [_count(each, what, least) for each in items]


def _padded(sizes: list[int]) -> list[int]:
    return [*sizes, 1, 1][:3]


def stream_handle(stream: Any) -> int | None:
    """The driver's handle. None stands for the current stream of the arrays' framework."""
    if hasattr(stream, "__cuda_stream__"):
        protocol = stream.__cuda_stream__
        return int((protocol() if callable(protocol) else protocol)[1])
    for name in ("cuda_stream", "ptr"):
        if hasattr(stream, name):
            return int(getattr(stream, name))
    # Nothing lives in the first page, and the driver would crash on such a handle. 1 and 2 name
    # its legacy and per-thread streams.
    if stream is None or (type(stream) is int and (0 <= stream <= 2 or 4096 <= stream < 2**63)):
        return stream or None
    raise LaunchError(
        f"{stream!r} is not a stream.",
        "A launch is kernel[grid, block, stream, shared_bytes]. A stream of None is the current one.",
    )


def of_brackets(subscript: Any) -> Configuration:
    if not isinstance(subscript, tuple) or not 2 <= len(subscript) <= 4:
        raise LaunchError(
            "A launch needs a grid and a block.",
            "Write kernel[grid, block] or kernel[grid, block, stream, shared_bytes], "
            "or kernel.over(n) to have them chosen.",
        )
    grid, block, stream, shared = (*subscript, *(None, 0)[len(subscript) - 2 :])
    words = [
        *_padded(_sizes(grid, "The grid", 0)),
        *_padded(_sizes(block, "The block", 1)),
        1,
        1,
        1,
    ]
    words.append(_count(shared, "The size of dynamic shared memory", 0))
    return Configuration(words, 0, stream_handle(stream), 0 in words[: launch_record.BLOCK])


def of_extent(extent: Any) -> Configuration:
    sizes = _sizes(extent, "The extent", 0)
    return Configuration(
        [*[1] * launch_record.EXTENT, *_padded(sizes), 0], len(sizes), None, 0 in sizes
    )
