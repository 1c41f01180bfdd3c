"""What a running thread can report: a printed line, or a failure.

A thread sends only a site's number and the bits of its run-time values. The host rebuilds Python
objects from them and lets Python do the formatting, so every format spec means what it always does.
"""

from __future__ import annotations

import builtins
import hashlib
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.diagnostics.errors import KernelError
from lanewise.diagnostics.locations import Location

Failure = str | type[BaseException]  # The class that a kernel raises, or a built-in one's name.
KNOWN: dict[int, tuple[Site, int]] = {}  # By number, with how many words follow it.
_CONVERSIONS: dict[str, Any] = {"": lambda item: item, "s": str, "r": repr, "a": ascii}


class Field(NamedTuple):
    """A number that a thread supplies, in one word or, if it is complex, in two."""

    scalar_type: Any
    weak: bool = False

    def read(self, words: Iterator[int]) -> Any:
        dtype = np.dtype(self.scalar_type)
        count = 2 if dtype.kind == "c" else 1
        size = dtype.itemsize // count
        raw = b"".join(struct.pack("<q", next(words))[:size] for _ in range(count))
        number = np.frombuffer(raw, dtype)[0]
        return number.item() if self.weak else number


class ArrayField(NamedTuple):
    """An array that a thread supplies: its address, shape, and strides in `unit` bytes."""

    scalar_type: Any
    ndim: int
    unit: int


class Formatted(NamedTuple):
    """One replacement field of an f-string."""

    item: Any
    conversion: str = ""
    spec: Any = ""


class Template(NamedTuple):
    """Text made of strings and `Formatted` items."""

    pieces: tuple[Any, ...]

    def fill(self, words: Sequence[int]) -> str:
        return str(_fill(self, iter(words)))


def _fill(item: Any, words: Iterator[int]) -> Any:
    if isinstance(item, Field):
        return item.read(words)
    if isinstance(item, Formatted):
        value = _CONVERSIONS[item.conversion](_fill(item.item, words))
        spec = _fill(item.spec, words)
        # ml_dtypes' scalars do not take float format specs.
        narrow = spec and isinstance(value, np.generic) and type(value).__module__ != "numpy"
        return format(float(value) if narrow else value, spec)
    if isinstance(item, Template):
        return "".join(_fill(piece, words) for piece in item.pieces)
    if isinstance(item, tuple):
        return tuple.__new__(type(item), [_fill(each, words) for each in item])
    return item


class Site:
    """A place that prints `template`, or fails with it as the message of `exception`."""

    __slots__ = ("cls", "exception", "location", "template")

    def __init__(
        self, template: Template, location: Location | None, exception: Failure = ""
    ) -> None:
        self.template = template
        self.location = location
        self.exception = exception if isinstance(exception, str) else exception.__name__
        self.cls = vars(builtins).get(exception) if isinstance(exception, str) else exception

    def number(self, words: int) -> int:
        """What a thread sends for this site, before `words` more. Every process gets the same."""
        frames = self.location.chain() if self.location else []
        places = [
            (f.source.file, f.line, f.span.col_offset, f.source.lines[f.line - 1 : f.line])
            for f in frames
        ]
        text = repr((self.template, self.exception, places))
        number = int.from_bytes(hashlib.blake2b(text.encode(), digest_size=7).digest()) + 1
        KNOWN[number] = self, words
        return number

    def error(self, words: Sequence[int]) -> KernelError:
        text = self.template.fill(words)
        message = f"{self.exception}: {text}" if text else self.exception
        error = KernelError(message, "", self.location)
        error.raised = self.cls
        return error

    def __str__(self) -> str:
        line = self.location.chain()[-1].line if self.location else 0
        return f"{self.exception or 'output'}@{line}"
