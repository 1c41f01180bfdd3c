"""Keeps Python's cycle collector out of a compilation.

A compilation makes many objects that last, which sets off full collections. In a process that has
imported torch, those take longer than the compilation itself.
"""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused() -> Iterator[None]:
    """Whichever thread paused it lets it run again, so it is never left off."""
    was_running = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_running:
            gc.enable()
