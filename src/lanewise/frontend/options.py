"""The options of a kernel. They travel with each compilation, and none is global."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

from lanewise.diagnostics import CompileError
from lanewise.frontend.overlays import Overlays

Sizes = tuple[int, int, int]


class Overrides(NamedTuple):
    """The choices of a tile kernel's schedule. The compiler makes those that are None."""

    warps: int | None = None
    stages: int | None = None
    copy: str | None = None
    matrix: str | None = None
    store: str | None = None
    late_stores: bool | None = None
    persistent: bool | None = None
    blocks: int | None = None
    multicast: bool | None = None
    band: int | None = None
    occupancy: int | None = None


class Options(NamedTuple):
    fastmath: bool = False
    boundscheck: bool = True
    overlays: Overlays | None = None
    requires: frozenset[str] = frozenset()
    block: Sizes | None = None
    cluster: Sizes | None = None
    dependent: bool = False
    opt_level: int | None = None  # LLVM's, from 0 to 3. With None, the back end chooses.
    max_registers: int | None = None
    lineinfo: bool = False
    tiles: Overrides | None = None  # Only a tile kernel has them.


def three_sizes(given: Any, what: str) -> Sizes | None:
    """The shape of a block or a cluster, from an int or a tuple of up to three."""
    if given is None:
        return None
    try:
        sizes = list(map(operator.index, given if isinstance(given, tuple | list) else (given,)))
    except TypeError:
        sizes = []
    if not 1 <= len(sizes) <= 3 or min(sizes) < 1:
        raise CompileError(f"{what} must be one to three sizes, not {given!r}.")
    x, y, z, *_ = *sizes, 1, 1
    return x, y, z
