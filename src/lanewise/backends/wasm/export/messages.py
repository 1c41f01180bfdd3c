"""What threads print and raise, in the form that `text.js` fills in."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.backends.wasm.export.kinds import ARRAY_CLASSES
from lanewise.extend import Field, Site, messages

_STYLES = {"b": "bool", "f": "float"}


class _Text(messages.Text):
    def number(self, field: Field, spell: Any) -> dict[str, Any]:
        dtype = self.dtype_of(field, "JavaScript")
        read = f"get{ARRAY_CLASSES[dtype.name].removesuffix('Array')}"
        part: dict[str, Any] = {"word": next(self.words), "read": read}
        if dtype.kind in _STYLES:
            part["style"], self.is_formatted = _STYLES[dtype.kind], True
        if dtype == np.float32 and (longest := messages.longest_single(spell)):
            part |= {"isSingle": True, "longest": longest}
        return part


def described(site: Site, words: int) -> tuple[dict[str, Any], bool]:
    """The site as data, and whether filling it in takes `formats.js`."""
    text = _Text(site)
    found = {"text": text.whole(), "words": words}
    if site.exception:
        line = site.location.chain()[-1].line if site.location else None
        found |= {"exception": site.exception, "line": line, "traceback": messages.traceback(site)}
    return found, text.is_formatted
