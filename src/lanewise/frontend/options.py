"""The options of a kernel. They travel with each compilation, and none is global."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from lanewise.diagnostics import CompileError
from lanewise.frontend.hooks import Hooks, name_of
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
    overlays: tuple[Overlays, ...] = ()  # The first has precedence.
    hooks: tuple[Hooks, ...] = ()
    forbid: frozenset[str] = frozenset()
    cache: bool = True
    requires: frozenset[str] = frozenset()
    link: tuple[Any, ...] = ()  # For its externs, besides what they name themselves.
    block: Sizes | None = None
    cluster: Sizes | None = None
    dependent: bool = False
    literals: str = "weak"
    integers: str = "numpy"
    inline_limit: int | None = None
    unroll_limit: int | None = None
    recursion_limit: int | None = None
    frozen: Callable[[Any], Any] | None = None  # What to keep of each captured object.
    exceptions: bool = True
    decompiles: bool = False  # A function with no source is compiled from its bytecode.
    optionals: bool = False  # A value may be None on some paths, and a number unassigned.
    warp_order: bool = False  # A warp's lanes use shared memory in the order of the source.
    launch_bounds: tuple[int, ...] = ()
    opt_level: int | None = None  # LLVM's, from 0 to 3. With None, the back end chooses.
    max_registers: int | None = None
    lineinfo: bool = False
    simd: str = "threads"  # What a processor's SIMD lanes take: threads, or the trips of loops.
    merge: int | None = None  # How many threads one of a GPU runs. With None, the compiler chooses.
    tiles: Overrides | None = None  # Only a tile kernel has them.

    def changes(self) -> dict[str, Any]:
        """Those that are not the defaults, by the names that the decorators take."""
        own = {k: item for k, item in self._asdict().items() if item != self._field_defaults[k]}
        tiles = own.pop("tiles", Overrides())._asdict()
        return own | {name: item for name, item in tiles.items() if item is not None}

    def signature(self) -> tuple[Any, ...]:
        """The same in every process. The text of its functions is not part of it."""
        tables = [table.names() for table in self.overlays], [each.names() for each in self.hooks]
        sets = sorted(self.forbid), sorted(self.requires)
        plain = self._replace(overlays=(), hooks=(), forbid=frozenset(), requires=frozenset())
        return (
            *plain._replace(frozen=None, link=()),
            self.frozen and name_of(self.frozen),
            *tables,
            *sets,
        )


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
