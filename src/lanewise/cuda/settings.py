"""The options of `cuda.jit`, as those of the compiler."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from lanewise.cuda import captures, rules
from lanewise.frontend.options import Options
from lanewise.kernels.options import changed_options
from lanewise.targets.records import unknown_name

_OWN = frozenset({"debug", "fastmath", "boundscheck", "link", "extensions", "overlays", "hooks"})
_PASSED_ON = frozenset({"lineinfo", "max_registers", "launch_bounds", "requires", "forbid", "simd"})
# Every function is inlined, every kernel is cached, and linked LTO-IR is always optimised with it.
_WITHOUT_EFFECT = frozenset(
    "device inline forceinline opt cache lto shared_memory_carveout nopython nogil".split()
)


def options_of(given: Mapping[str, Any]) -> Options:
    """For a GPU. Anywhere else, indices are checked unless `boundscheck` is given as False."""
    known = _OWN | _PASSED_ON | _WITHOUT_EFFECT
    for name in sorted(given.keys() - known):
        raise unknown_name("option of cuda.jit", name, known)
    given = {name: item for name, item in given.items() if item is not None}
    debug = bool(given.get("debug"))
    changes = {name: given[name] for name in _PASSED_ON & given.keys()}
    if given.get("link"):
        from lanewise.cuda.linkables import link_items

        changes["link"] = link_items(given["link"])
    if debug:
        changes["lineinfo"] = True
    options = changed_options(
        Options(
            literals="wide", integers="wide", frozen=captures.kept, exceptions=debug, optionals=True
        ),
        changes
        | {name: given.get(name) for name in ("overlays", "hooks")}
        | {"fastmath": bool(given.get("fastmath")), "boundscheck": given.get("boundscheck", debug)},
    )
    return options._replace(hooks=(*options.hooks, rules.HOOKS), decompiles=True, warp_order=True)
