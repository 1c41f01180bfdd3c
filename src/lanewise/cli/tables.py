"""Plain-text tables."""

from __future__ import annotations

from collections.abc import Sequence


def render(rows: Sequence[Sequence[str]], gap: int = 2) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ((" " * gap).join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return "\n".join(lines)
