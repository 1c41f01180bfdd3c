"""Every target, by name."""

from __future__ import annotations

from functools import cache

from lanewise.targets import nvidia
from lanewise.targets.records import Target, unknown_name

CPU = Target(
    name="cpu",
    vendor="cpu",
    backend="cpu",
    generation="this machine's processor",
    features=frozenset({"baseline"}),
    shared_bytes=256 * 1024,
    local_bytes=480 * 1024,
    stack_bytes=384 * 1024,
)


@cache
def _by_name() -> dict[str, Target]:
    return {each.name: each for each in (CPU, *nvidia.targets())}


def all_targets() -> list[Target]:
    return list(_by_name().values())


@cache
def known_features() -> frozenset[str]:
    return frozenset().union(*(each.features for each in all_targets()))


def target(name: str | Target) -> Target:
    """The target called `name`, such as "sm_90a" or "cpu"."""
    if isinstance(name, Target):
        return name
    if not isinstance(name, str) or name not in _by_name():
        raise unknown_name("target", name, frozenset(_by_name()))
    return _by_name()[name]
