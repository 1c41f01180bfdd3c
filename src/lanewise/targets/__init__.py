"""Chips and their features as data, and what a back end and its driver must provide."""

from lanewise.targets.records import Target
from lanewise.targets.table import all_targets, known_features, target

__all__ = ["Target", "all_targets", "known_features", "target"]
