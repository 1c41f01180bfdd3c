"""The options of a kernel. They travel with each compilation, and none is global."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.frontend.overlays import Overlays


class Options(NamedTuple):
    fastmath: bool = False
    boundscheck: bool = True
    overlays: Overlays | None = None
    requires: frozenset[str] = frozenset()
