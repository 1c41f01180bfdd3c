"""Chips and their features as data, and the registry of the back ends that declare them."""

from lanewise.targets.records import Target
from lanewise.targets.table import all_targets, known_features, target

__all__ = ["Target", "all_targets", "known_features", "target"]
