"""Refuses one of AMD's builtins at once, since its operands may make sense only on another chip."""

from __future__ import annotations

from lanewise.frontend.context import current
from lanewise.passes.legality import check_features


def require(feature: str, what: str) -> None:
    tracer = current()
    check_features({feature: (what, tracer.build.location)}, tracer.target)
    tracer.require(frozenset({feature}), what)
