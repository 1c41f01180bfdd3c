"""Checks the options that users give to a kernel."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.frontend.captures import snapshot
from lanewise.frontend.hooks import Hooks
from lanewise.frontend.options import Options, Overrides, three_sizes
from lanewise.frontend.overlays import Overlays
from lanewise.language.externs import flat_link
from lanewise.passes.forbidden import FEATURES
from lanewise.targets.records import unknown_name
from lanewise.targets.table import feature_set

_LARGEST_CLUSTER = 8  # The most that every chip with clusters allows.
_ONLY_FOR_THREADS = frozenset(
    {"block", "dependent", "literals", "integers", "launch_bounds", "merge", "simd"}
)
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
    "literals": ("weak", "wide", "narrow"),
    "integers": ("numpy", "wide"),
    "inline_limit": range(1 << 10),
    "unroll_limit": range(1 << 17),
    "recursion_limit": range(1, 1 << 31),
    "simd": ("threads", "loops"),
    "merge": (1, 2, 4, 8, 16),
    "opt_level": range(4),
    "max_registers": range(1, 513),
}


def option_names(options: Options) -> frozenset[str]:
    """What a kernel of this sort takes."""
    names = frozenset(Options._fields) - {"tiles"}
    return names if options.tiles is None else (names - _ONLY_FOR_THREADS).union(Overrides._fields)


def _one_of(name: str, value: Any) -> Any:
    allowed = _ALLOWED[name]
    if value is None and Options._field_defaults.get(name) is None:
        return None
    plain = int(value) if isinstance(value, int | np.integer | np.bool_) else value
    # A range would search through all its numbers for anything but an int.
    if type(plain) is int or (isinstance(plain, str) and not isinstance(allowed, range)):
        if plain in allowed:
            return allowed[allowed.index(plain)]
    if isinstance(allowed, range):
        raise CompileError(f"{name}= takes {allowed[0]} to {allowed[-1]:,}, not {value!r}.")
    raise CompileError(f"{name}= takes {' or '.join(map(repr, allowed))}, not {value!r}.")


def _tables(name: str, given: Any, cls: type) -> tuple[Any, ...]:
    tables = tuple(given) if isinstance(given, list | tuple) else (given,) * (given is not None)
    if not all(isinstance(each, cls) for each in tables):
        raise CompileError(f"{name}= takes a lanewise.{cls.__name__} or several, not {given!r}.")
    return tables


def _forbidden(given: Any) -> frozenset[str]:
    if not isinstance(given, Iterable):
        raise CompileError(f"forbid= takes a set of names, not {given!r}.")
    names = [given] if isinstance(given, str) else list(given)
    for name in (name for name in names if not isinstance(name, str) or name not in FEATURES):
        raise unknown_name("part of the language to forbid", name, FEATURES)
    return frozenset(names)


def _keeper(given: Any) -> Any:
    if callable(given) or given is None:
        return given
    if not isinstance(given, bool):
        raise CompileError(f"frozen= takes True, False or a function, not {given!r}.")
    return snapshot if given else None


def _bounds(given: Any) -> tuple[int, ...]:
    bounds = tuple(given) if isinstance(given, tuple | list) else (given,) * (given is not None)
    if len(bounds) > 3 or not all(
        isinstance(n, int | np.integer) and 0 < n <= 1024 for n in bounds
    ):
        raise CompileError(
            f"launch_bounds= takes one to three numbers from 1 to 1,024, not {given!r}.",
            "They are the most threads in a block, the fewest blocks on a multiprocessor, and "
            "the most blocks in a cluster.",
        )
    return tuple(map(int, bounds))


def changed_options(options: Options, changes: dict[str, Any]) -> Options:
    for name in sorted(changes.keys() - option_names(options)):
        raise unknown_name("kernel option", name, option_names(options))
    changes = {
        key: _one_of(key, item) if key in _ALLOWED else item for key, item in changes.items()
    }
    overrides = {key: changes.pop(key) for key in Overrides._fields if key in changes}
    chosen = options._replace(
        **changes, tiles=options.tiles and options.tiles._replace(**overrides)
    )
    for name in ("fastmath", "boundscheck", "dependent", "lineinfo", "cache", "exceptions"):
        if not isinstance(getattr(chosen, name), int | np.bool_):
            raise CompileError(f"{name}= takes True or False, not {getattr(chosen, name)!r}.")
    block, cluster = three_sizes(chosen.block, "block="), three_sizes(chosen.cluster, "cluster=")
    if cluster and math.prod(cluster) > _LARGEST_CLUSTER:
        raise CompileError(
            f"cluster={chosen.cluster} has {math.prod(cluster)} blocks, and a cluster can have "
            f"{_LARGEST_CLUSTER}."
        )
    chosen = chosen._replace(
        overlays=_tables("overlays", chosen.overlays, Overlays),
        hooks=_tables("hooks", chosen.hooks, Hooks),
        forbid=_forbidden(chosen.forbid),
        link=tuple(flat_link(chosen.link)),
        frozen=_keeper(chosen.frozen),
        launch_bounds=_bounds(chosen.launch_bounds),
    )
    return chosen._replace(requires=feature_set(chosen.requires), block=block, cluster=cluster)
