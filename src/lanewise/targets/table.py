"""Every target, by name."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

from lanewise.diagnostics import CompileError
from lanewise.targets import amd, nvidia
from lanewise.targets.records import Target, unknown_name

CPU = Target(
    name="cpu",
    vendor="cpu",
    backend="cpu",
    generation="this machine's processor",
    features=frozenset(),
    shared_bytes=256 * 1024,
    local_bytes=480 * 1024,
    stack_bytes=384 * 1024,
    processors=16,
)

# The features that every chip of one vendor has, and no other.
VENDOR_FEATURES = {"baseline": "an NVIDIA GPU", "amdgpu": "an AMD GPU"}


@cache
def _by_name() -> dict[str, Target]:
    return {each.name: each for each in (CPU, *nvidia.targets(), *amd.targets())}


def all_targets() -> list[Target]:
    return list(_by_name().values())


@cache
def known_features() -> frozenset[str]:
    return frozenset().union(*(each.features for each in all_targets()))


def availability(feature: str) -> str:
    """Which targets have `feature`, in words."""
    if first := nvidia.first_with(feature):
        return f"from {first} on"
    return "on " + ", ".join(each.name for each in all_targets() if feature in each.features)


def feature_set(names: Iterable[str]) -> frozenset[str]:
    """What a `requires=` argument names."""
    if not isinstance(names, Iterable):
        raise CompileError(f"requires= takes a set of feature names, not {names!r}.")
    features = frozenset([names] if isinstance(names, str) else names)
    for name in sorted(features - known_features() if features else (), key=str):
        raise unknown_name("feature", name, known_features())
    return features


def targets_of_chip(name: str) -> list[Target]:
    """The targets that a chip such as "sm_100" has, from the most portable to the least."""
    chips = {f"sm_{number}": number for number in nvidia.CHIPS}
    alone = {CPU.name, *amd.CHIPS}
    if str(name) in alone:
        return [target(str(name))]
    if str(name) not in chips:
        raise unknown_name("chip", str(name), frozenset({*chips, *alone}))
    return list(map(target, nvidia.targets_of_chip(chips[str(name)])))


def target(name: str | Target) -> Target:
    """The target called `name`, such as "sm_90a" or "cpu"."""
    if isinstance(name, Target):
        return name
    if not isinstance(name, str) or name not in _by_name():
        raise unknown_name("target", name, frozenset(_by_name()))
    return _by_name()[name]
