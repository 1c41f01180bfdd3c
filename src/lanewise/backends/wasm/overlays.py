"""The math library's fast paths, for a processor with no fused multiply-add."""

from __future__ import annotations

from lanewise.extend import Overlays

OVERLAYS = Overlays()
