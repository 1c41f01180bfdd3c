"""What threads print and raise, as the tables that `text.c` fills in."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise.backends import messages
from lanewise.backends.c.spelling import Data, braces, string
from lanewise.diagnostics import CompileError
from lanewise.diagnostics.sites import Field, Site

# The format specs that mean the same to Python and to printf.
_SPEC = re.compile(r"([<>]?)([-+ ]?)(0?)(\d{0,3})(\.\d{1,2})?([dxXoeEfFgG]?)")


class _Text(messages.Text):
    def number(self, field: Field, spell: Any) -> dict[str, Any]:
        dtype = self.dtype_of(field, "C")
        longest = messages.longest_single(spell) if dtype == np.float32 else None
        return {"word": next(self.words), "dtype": dtype, "longest": longest or 0}


def _format(piece: dict[str, Any], site: Site) -> str:
    """For printf. It is empty if the number is shown as `str` shows it."""
    if "spec" not in piece:
        return ""
    is_fixed = "dtype" in piece and all(isinstance(each, str) for each in piece["spec"])
    if is_fixed and (found := _SPEC.fullmatch("".join(piece["spec"]))):
        side, sign, zeros, width, precision, style = found.groups("")
        start = f"%{'-' * (side == '<')}{sign.strip('-')}{zeros}{width}"
        kind, is_plain = piece["dtype"].kind, not (side and zeros)
        if is_plain and style and style in "eEfFgG":
            return f"{start}{precision}{style}"
        if is_plain and kind != "f" and not precision:
            return f"{start}{style or 'd'}"
    raise CompileError(
        "An export for C takes only those format specs of numbers that printf has too.",
        "Use a fixed spec such as 8d, 04x, +.3f or <12.4e.",
        site.location,
    )


def _pieces(site: Site) -> Iterator[str]:
    text = _Text(site).whole()
    if site.exception:
        start = site.exception + ": " * any(text)
        text = [start, *text, f"\n{messages.traceback(site)}".rstrip()]
    for piece in filter(None, text):
        if isinstance(piece, str):
            yield braces(string(piece), 0, 0, 0, 0)
        else:
            spec, dtype = string(_format(piece, site)), piece["dtype"]
            yield braces(spec, f"'{dtype.kind}'", dtype.itemsize, piece["word"], piece["longest"])


def site_row(number: int, site: Site, words: int, data: Data) -> str:
    return braces(number, words, data.counted("lanewise_piece", _pieces(site)))
