"""How large a kernel may be, and the stack that the compiler needs to get that far.

docs/limits.md states these, with the limits of tiles and of fused functions.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from lanewise.diagnostics import CompileError, Location

STEPS = 100_000  # Statements and calls, after inlining and unrolling.
LEVELS = 256  # Of the user's calls, branches and loops, one inside another.
ITEMS = 1 << 16  # In a tuple or a string that a kernel builds.
INTEGER_BITS = 1 << 16
# Enough for `LEVELS`, and few enough for the machine's stack even if each passes through C.
_FRAMES = 7000

_lock = threading.Lock()
_usual_frames: list[int] = []  # Python's limit, as each compilation in progress found it.


def too_large(location: Location | None = None) -> CompileError:
    return CompileError(
        f"The kernel is too large: over {STEPS:,} statements and calls once its "
        "helpers are inlined and its loops over tuples are unrolled.",
        "Loop over a range or an array, which is compiled once. In a tile kernel, smaller tiles "
        "help too, since each statement is repeated for each element that a thread holds.",
        location,
    )


def too_deep(location: Location | None = None) -> CompileError:
    return CompileError(
        "The kernel nests its calls, branches, loops or expressions too deeply.",
        f"There can be {LEVELS} levels. Flatten it, or write the recursion as a loop.",
        location,
    )


def require_length(length: int) -> None:
    if length > ITEMS:
        raise CompileError(
            f"A tuple or a string can have at most {ITEMS:,} items.", "Use an array."
        )


@contextmanager
def deep_stack() -> Iterator[None]:
    """Raise Python's recursion limit, until the last thread that needs that is done."""
    with _lock:
        _usual_frames.append(sys.getrecursionlimit())
        sys.setrecursionlimit(max(_usual_frames[-1], _FRAMES))
    try:
        yield
    finally:
        with _lock:
            usual = _usual_frames.pop()
            if not _usual_frames and sys.getrecursionlimit() == _FRAMES:
                sys.setrecursionlimit(usual)
