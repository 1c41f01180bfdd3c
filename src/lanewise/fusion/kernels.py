"""Turns written text into a tile kernel. Equal text gives the same kernel."""

from __future__ import annotations

import functools
import itertools
import linecache
import os
import weakref
from typing import Any

import numpy as np

from lanewise import gpu, tile
from lanewise.diagnostics import Location
from lanewise.fusion.writing import library, online
from lanewise.fusion.writing.kernel import Written
from lanewise.kernels.kernel import Kernel

_numbers = itertools.count()


class _ByText:
    """Each trace has its own object for a line of the user's."""

    def __init__(self, location: Location) -> None:
        self.location, self._text = location, location.render()

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ByText) and self._text == other._text


@functools.lru_cache(1024)
def _kernel(text: str, objects: tuple[Any, ...], options: tuple[Any, ...]) -> Kernel:
    # Inside the package, it counts as our own code: its indices are trusted, and its globals fixed.
    path = os.path.join(os.path.dirname(__file__), f"<fused kernel {next(_numbers)}>")
    linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
    scope: dict[str, Any] = {"np": np, "gpu": gpu, "tile": tile, "cast": library.cast}
    scope |= {"library": library, "online": online}
    scope |= {name: getattr(item, "location", item) for name, item in objects}
    exec(compile(text, path, "exec"), scope)
    kernel: Kernel = tile.kernel(scope.pop("fused"), **dict(options))
    weakref.finalize(kernel.function, linecache.cache.pop, path, None).atexit = False
    return kernel


def kernel_for(written: Written) -> Kernel:
    objects = tuple(
        (name, _ByText(item) if isinstance(item, Location) else item)
        for name, item in written.objects.items()
    )
    return _kernel(written.text, objects, tuple(written.options.items()))
