"""Checks the options that users give to a kernel."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.frontend.options import Options, Overrides, three_sizes
from lanewise.frontend.overlays import Overlays
from lanewise.targets.records import unknown_name
from lanewise.targets.table import feature_set

_LARGEST_CLUSTER = 8  # The most that every chip with clusters allows.
_COMMON = frozenset({"fastmath", "boundscheck", "overlays", "requires", "cluster"})
_ALLOWED: dict[str, Any] = {
    "warps": range(1, 33),
    "stages": range(1, 17),
    "copy": ("tma", "async", "plain"),
    "matrix": ("warpgroup", "warp", "scalar"),
    "store": ("tma", "plain"),
    "late_stores": (False, True),
    "persistent": (False, True),
    "blocks": range(1, 1 << 16),
    "multicast": (False, True),
    "band": range(1, 1 << 10),
    "occupancy": range(1, 17),
}


def option_names(options: Options) -> frozenset[str]:
    """What a kernel of this sort takes."""
    if options.tiles is None:
        return frozenset(Options._fields) - {"tiles"}
    return _COMMON.union(Overrides._fields)


def _override(name: str, value: Any) -> Any:
    allowed = _ALLOWED[name]
    if value is None:
        return None
    if isinstance(value, str | int | np.integer | np.bool_) and value in allowed:
        return allowed[allowed.index(value)]
    if isinstance(allowed, range):
        raise CompileError(f"{name}= takes {allowed[0]} to {allowed[-1]:,}, not {value!r}.")
    raise CompileError(f"{name}= takes {' or '.join(map(repr, allowed))}, not {value!r}.")


def changed_options(options: Options, changes: dict[str, Any]) -> Options:
    for name in sorted(changes.keys() - option_names(options)):
        raise unknown_name("kernel option", name, option_names(options))
    chosen = options._replace(**{key: changes[key] for key in changes.keys() - _ALLOWED.keys()})
    if options.tiles is not None:
        overrides = {key: _override(key, changes[key]) for key in changes.keys() & _ALLOWED.keys()}
        chosen = chosen._replace(tiles=options.tiles._replace(**overrides))
    if not isinstance(chosen.overlays, Overlays | None):
        raise CompileError(f"overlays= takes a lanewise.Overlays, not {chosen.overlays!r}.")
    for name in ("fastmath", "boundscheck", "dependent"):
        if not isinstance(getattr(chosen, name), int | np.bool_):
            raise CompileError(f"{name}= takes True or False, not {getattr(chosen, name)!r}.")
    block, cluster = three_sizes(chosen.block, "block="), three_sizes(chosen.cluster, "cluster=")
    if cluster and math.prod(cluster) > _LARGEST_CLUSTER:
        raise CompileError(
            f"cluster={chosen.cluster} has {math.prod(cluster)} blocks, and a cluster can have "
            f"{_LARGEST_CLUSTER}."
        )
    return chosen._replace(requires=feature_set(chosen.requires), block=block, cluster=cluster)
