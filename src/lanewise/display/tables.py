"""Plain-text tables."""

from __future__ import annotations

from collections.abc import Callable, Sequence


def render(
    rows: Sequence[Sequence[str]], gap: int = 2, pad: Callable[[str, int], str] = str.ljust
) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join((" " * gap).join(map(pad, row, widths)).rstrip() for row in rows)
