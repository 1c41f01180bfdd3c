"""Targets, chips and features by name, whichever back end declares them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from lanewise.diagnostics import CompileError
from lanewise.targets import registry
from lanewise.targets.plugins import Plugin
from lanewise.targets.records import Target, unknown_name


def require(name: object, *sorts: str) -> Any:
    """What `name` means as one of `sorts`: "target", "chip", "feature" or "vendor"."""
    if isinstance(name, str):
        for plugin in registry.plugins():
            for sort in sorts:
                if name in plugin.names[sort]:
                    return plugin.names[sort][name]
    known = frozenset(each for sort in sorts for each in registry.everything(sort))
    what = " or ".join(filter(None, (", ".join(sorts[:-1]), sorts[-1])))
    error = unknown_name(what, name, known)
    raise CompileError(error.message, "\n".join([error.remedy, *registry.problems()]))


def target(name: str | Target) -> Target:
    """The target called `name`, such as "sm_90a" or "cpu"."""
    found: Target = name if isinstance(name, Target) else require(name, "target")
    return found


def all_targets() -> list[Target]:
    return list(registry.everything("target").values())


def targets_of_chip(name: str) -> list[Target]:
    """The targets that a chip such as "sm_100" has, from the most portable to the least."""
    return list(require(str(name), "chip"))


def plugin_of(chosen: Target) -> Plugin:
    require(chosen.name, "target")
    return next(each for each in registry.plugins() if chosen.name in each.names["target"])


def known_features() -> frozenset[str]:
    return frozenset(registry.everything("feature"))


def feature_set(names: Iterable[str]) -> frozenset[str]:
    """What a `requires=` argument names."""
    if not isinstance(names, Iterable):
        raise CompileError(f"requires= takes a set of feature names, not {names!r}.")
    listed = [names] if isinstance(names, str) else list(names)
    for name in sorted(listed, key=str):
        require(name, "feature")
    return frozenset(listed)


def family_of(feature: str) -> str | None:
    """If `feature` only says that a target is of some family, that family in words."""
    plugin: Plugin = require(feature, "feature")
    return plugin.families.get(feature)


def availability(feature: str) -> str:
    """Which targets have `feature`, in words."""
    ways = []
    for plugin in (each for each in registry.plugins() if feature in each.names["feature"]):
        names = ", ".join(each.name for each in plugin.targets if feature in each.features)
        first = plugin.since.get(feature)
        ways.append(f"from {first} on" if first else f"on {names}")
    return ", and ".join(ways)
