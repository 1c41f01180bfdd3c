"""What an export says, as text with gaps that a program with no Python fills in."""

from __future__ import annotations

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise.backends.strands.outcomes import check_outcome
from lanewise.diagnostics import CompileError, KernelError, LaunchError
from lanewise.diagnostics.sites import Field, Formatted, Site, Template
from lanewise.targets import launch_record

Piece = str | dict[str, Any]
_SPELL: dict[str, Any] = {"": str, "s": str, "r": repr, "a": ascii}
_MOST_OUTCOMES = 16


def _has_fields(item: Any) -> bool:
    return isinstance(item, Field) or (isinstance(item, tuple) and any(map(_has_fields, item)))


class Text(ABC):
    """The pieces of one site. A subclass says how its language reads a number."""

    def __init__(self, site: Site) -> None:
        self.site, self.words = site, itertools.count()
        self.is_formatted = False  # Whether it has a format spec.

    def pieces(self, item: Any, conversion: str = "s") -> list[Piece]:
        """Those of `item` once it has been converted to a string."""
        if not _has_fields(item):
            is_text = isinstance(item, Template | Formatted)
            text = Template((item,)).fill([]) if is_text else item
            return [_SPELL["s" if isinstance(item, Formatted) else conversion](text)]
        if isinstance(item, Field):
            return self._converted(item, conversion)
        if isinstance(item, Formatted):
            return self._formatted(item)
        if isinstance(item, Template):
            quotes: list[Piece] = ["'"] * (conversion in ("r", "a"))
            return [*quotes, *(part for each in item.pieces for part in self.pieces(each)), *quotes]
        names = [f"{name}=" for name in getattr(item, "_fields", ())]
        found: list[Piece] = [f"{type(item).__name__ * bool(names)}("]
        for position, each in enumerate(item):
            found += [", " * bool(position), *names[position : position + 1]]
            found += self.pieces(each, "r")
        return [*found, ",)" if len(item) == 1 and not names else ")"]

    def _formatted(self, item: Formatted) -> list[Piece]:
        if isinstance(item.item, Field) and not item.conversion:
            part = self.number(item.item, format)
        else:
            part = {"text": self.pieces(item.item, item.conversion), "style": "text"}
        if spec := [each for each in self.pieces(item.spec) if each]:
            self.is_formatted = True
            return [{"style": "integer", **part, "spec": spec}]
        return list(part.get("text", [part]))

    def _converted(self, field: Field, conversion: str) -> list[Piece]:
        part = self.number(field, str)
        if field.weak or conversion not in ("r", "a"):
            return [part]
        name = np.dtype(field.scalar_type).name
        return ["np.", part, "_"] if name == "bool" else [f"np.{name}(", part, ")"]

    def dtype_of(self, field: Field, language: str) -> np.dtype[Any]:
        """It refuses those that few languages have."""
        dtype: np.dtype[Any] = np.dtype(field.scalar_type)
        if dtype.kind not in "biuf" or (dtype.kind == "f" and dtype.itemsize < 4):
            raise CompileError(
                f"{language} cannot show this {dtype.name}.",
                "Convert it with float(), or give its .real and .imag.",
                self.site.location,
            )
        return dtype

    @abstractmethod
    def number(self, field: Field, spell: Any) -> dict[str, Any]:
        """The gap for a number, in the next of `words`. `spell` is `str` or `format`."""

    def whole(self) -> list[Piece]:
        return _joined(self.pieces(self.site.template))


def _joined(pieces: list[Piece]) -> list[Piece]:
    runs = itertools.groupby(pieces, lambda each: isinstance(each, str))
    return [
        part for is_text, run in runs for part in (["".join(map(str, run))] if is_text else run)
    ]


def longest_single(spell: Any) -> int | None:
    """The most digits before the point of a float32, or None if it is shown as a float64 is.

    Both depend on the release of NumPy.
    """
    if spell(np.float32(0.1)) != "0.1":
        return None
    return next(n for n in itertools.count() if "e" in spell(np.float32(10.0**n)))


def traceback(site: Site) -> str:
    """An export is published, and its author's folders need not be."""
    text = site.location.render() if site.location else ""
    for frame in site.location.chain() if site.location else []:
        path = frame.source.file
        text = text.replace(f'"{path}"', f'"{os.path.basename(path)}"')
    return text


def outcomes() -> Iterator[tuple[int, str]]:
    """What Python says for each way in which a run of strands can end badly."""
    for outcome in range(1, _MOST_OUTCOMES):
        try:
            check_outcome(outcome, [0] * launch_record.FAULT_WORDS)
        except (KernelError, LaunchError) as error:
            yield outcome, str(error)
