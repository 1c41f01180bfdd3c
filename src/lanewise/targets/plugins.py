"""What a back end declares about itself. It is all data, so that declaring imports no compiler."""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Any, TypeAlias

from lanewise.targets.records import Target

# An object, or else its name as "package.module:attribute", which is imported on first use.
Reference: TypeAlias = str | object


def resolve(reference: Reference) -> Any:
    if not isinstance(reference, str):
        return reference
    module, _, path = reference.partition(":")
    return reduce(getattr, filter(None, path.split(".")), importlib.import_module(module))


@dataclass(frozen=True)
class Place:
    """A name for `.on(...)`, and the one device behind it."""

    name: str
    target: Target
    device: Reference  # A class of `Device`. It is called once, with this place and the cache.
    listed: bool = False  # Whether `available_places()` gives it. If not, it is chosen by name.


@dataclass(frozen=True)
class NumberedPlace:
    """Devices that a driver finds: "cuda:0", "cuda:1", and "cuda" for the current one."""

    name: str
    driver: Reference  # A `Driver`.
    # The DLPack device types of its arrays, each with what `__dlpack__` calls the default stream.
    dlpack: Mapping[int, int] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Plugin:
    """The object that an entry point of the group `lanewise.backends` names."""

    targets: Sequence[Target] = ()
    backend: Reference = None  # The `Backend` that compiles for them.
    places: Sequence[Place | NumberedPlace] = ()
    # For `chip=`: each chip's targets, the most portable first. By default each target is a chip.
    chips: Mapping[str, Sequence[str]] = field(default_factory=dict)
    # For the texts of refusals: the first chip with a feature, if all later ones have it too,
    since: Mapping[str, str] = field(default_factory=dict)
    # and for a feature that only says "one of these targets", their name, such as "an AMD GPU".
    families: Mapping[str, str] = field(default_factory=dict)
    # Its own names for "asm" and "disassembly", which `lanewise show --stage` then takes too.
    stages: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not all(isinstance(each, Target) for each in self.targets):
            raise TypeError(f"targets= takes Target records, not {self.targets!r}.")
        if not all(isinstance(each, Place | NumberedPlace) for each in self.places):
            raise TypeError(f"places= takes Place records, not {self.places!r}.")
        if self.targets and self.backend is None:
            raise TypeError("A Plugin with targets needs the backend= that compiles for them.")
        for sort, given in (("target", self.targets), ("place", self.places)):
            if len(self.names[sort]) < len(given):
                raise ValueError(f"Two {sort}s of a Plugin have the same name.")

    @cached_property
    def names(self) -> Mapping[str, Mapping[str, Any]]:
        """For each sort of name, those that this declares, with their meanings."""
        targets = {each.name: each for each in self.targets}
        chips = self.chips or {name: [name] for name in targets}
        return {
            "target": targets,
            "chip": {chip: [targets[name] for name in names] for chip, names in chips.items()},
            "place": {each.name: each for each in self.places},
            "feature": {name: self for each in self.targets for name in each.features},
            "vendor": {each.vendor: self for each in self.targets},
        }
