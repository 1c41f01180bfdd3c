"""What threads print and raise, in the form that `text.js` fills in."""

from __future__ import annotations

import itertools
import os
from typing import Any

import numpy as np

from lanewise.backends.wasm.export.kinds import ARRAY_CLASSES
from lanewise.extend import CompileError, Field, Formatted, Site, Template

Piece = str | dict[str, Any]
_STYLES = {"b": "bool", "i": "integer", "u": "integer", "f": "float"}
_SPELL: dict[str, Any] = {"": str, "s": str, "r": repr, "a": ascii}


def _has_fields(item: Any) -> bool:
    return isinstance(item, Field) or (isinstance(item, tuple) and any(map(_has_fields, item)))


class _Text:
    def __init__(self, site: Site) -> None:
        self._site, self._words = site, itertools.count()
        self.is_formatted = False  # Whether it needs `formats.js`.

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
            part = self._number(item.item, format)
        else:
            part = {"text": self.pieces(item.item, item.conversion), "style": "text"}
        if spec := [each for each in self.pieces(item.spec) if each]:
            self.is_formatted = True
            return [{"style": "integer", **part, "spec": spec}]
        return list(part.get("text", [part]))

    def _converted(self, field: Field, conversion: str) -> list[Piece]:
        part = self._number(field, str)
        if field.weak or conversion not in ("r", "a"):
            return [part]
        name = np.dtype(field.scalar_type).name
        return ["np.", part, "_"] if name == "bool" else [f"np.{name}(", part, ")"]

    def _number(self, field: Field, spell: Any) -> dict[str, Any]:
        dtype = np.dtype(field.scalar_type)
        if dtype.kind not in _STYLES or (dtype.kind == "f" and dtype.itemsize < 4):
            raise CompileError(
                f"JavaScript cannot show this {dtype.name}.",
                "Convert it with float(), or give its .real and .imag.",
                self._site.location,
            )
        read = f"get{ARRAY_CLASSES[dtype.name].removesuffix('Array')}"
        part: dict[str, Any] = {"word": next(self._words), "read": read}
        if dtype.kind in "bf":
            part["style"], self.is_formatted = _STYLES[dtype.kind], True
        # How NumPy shows a float32 depends on its release.
        if dtype == np.float32 and spell(np.float32(0.1)) == "0.1":
            longest = next(n for n in itertools.count() if "e" in spell(np.float32(10.0**n)))
            part |= {"isSingle": True, "longest": longest}
        return part


def _joined(pieces: list[Piece]) -> list[Piece]:
    runs = itertools.groupby(pieces, lambda each: isinstance(each, str))
    return [
        part for is_text, run in runs for part in (["".join(map(str, run))] if is_text else run)
    ]


def described(site: Site, words: int) -> tuple[dict[str, Any], bool]:
    """The site as data, and whether filling it in takes `formats.js`."""
    text = _Text(site)
    found = {"text": _joined(text.pieces(site.template)), "words": words}
    if site.exception:
        frames = site.location.chain() if site.location else []
        traceback = site.location.render() if site.location else ""
        for frame in frames:  # An export is published, and its author's folders need not be.
            path = frame.source.file
            traceback = traceback.replace(f'"{path}"', f'"{os.path.basename(path)}"')
        line = frames[-1].line if frames else None
        found |= {"exception": site.exception, "line": line, "traceback": traceback}
    return found, text.is_formatted
