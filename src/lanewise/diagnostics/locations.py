"""Places in Python source, and how a chain of them is shown.

A location keeps the text that was compiled, so it reads the same after the file has been edited.
"""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple


class SourceText(NamedTuple):
    """The lines of the file that holds a function."""

    file: str
    function: str
    lines: Sequence[str]
    internal: bool  # Part of Lanewise, and so left out of what users read.


class Span(NamedTuple):
    """A range of text, with the field names of an AST node. Columns count UTF-8 bytes."""

    lineno: int
    col_offset: int = 0
    end_lineno: int = 0
    end_col_offset: int = 0


class Location:
    """A span of source, and the call through which it was reached."""

    __slots__ = ("caller", "source", "span")

    def __init__(self, source: SourceText, span: Any, caller: Location | None = None) -> None:
        self.source = source
        self.span = span
        self.caller = caller

    @property
    def line(self) -> int:
        return int(self.span.lineno)

    def chain(self) -> list[Location]:
        """The user's frames, outermost first."""
        frames = []
        frame: Location | None = self
        while frame is not None:
            if not frame.source.internal:
                frames.append(frame)
            frame = frame.caller
        return frames[::-1] or [self]

    def render(self) -> str:
        """The chain in the form of a traceback."""
        frames = [frame._render_frame() for frame in self.chain()]
        if len(frames) > 12:
            frames[6:-6] = [f"  [{len(frames) - 12} more calls]"]
        return "\n".join(frames)

    def _render_frame(self) -> str:
        heading = f'  File "{self.source.file}", line {self.line}, in {self.source.function}'
        if not 0 < self.line <= len(self.source.lines):
            return heading
        text = self.source.lines[self.line - 1].rstrip()
        shown = f"{heading}\n    {text.lstrip()}"
        if not self.span.end_lineno:
            return shown
        raw = text.encode()
        end = self.span.end_col_offset if self.span.end_lineno == self.line else len(raw)
        before = raw[: self.span.col_offset].decode(errors="replace").lstrip()
        marked = raw[self.span.col_offset : end].decode(errors="replace")
        return f"{shown}\n    {' ' * _width(before)}{'^' * _width(marked)}"


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)
