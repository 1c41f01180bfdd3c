"""HTML in which all text is escaped, unless it is `Markup` that these functions have made.

Styles are inline and there are no scripts, since notebooks strip the rest. Text takes the page's
colour and every tint is translucent, so light and dark themes need no telling apart.
"""

from __future__ import annotations

import io
import keyword
import tokenize
from collections.abc import Iterable, Sequence
from html import escape

_RULE = "1px solid rgba(128,128,128,.35)"
_TINT = "rgba(128,128,128,.12)"
# Each has a contrast of at least 4 with both white and near black.
_BLUE, _GREEN, _ORANGE = "#3b7ddd", "#2f8f4e", "#c2620a"
_FAINT = "opacity:.72"
_EMPTY = frozenset({"img"})


class Markup(str):
    """Text that is already HTML."""


def joined(parts: Iterable[object]) -> Markup:
    return Markup("".join(e if isinstance(e, Markup) else escape(str(e)) for e in parts))


def element(tag: str, /, *parts: object, **attributes: object) -> Markup:
    """An attribute's underscores become hyphens."""
    pairs = (f' {key.replace("_", "-")}="{escape(str(item))}"' for key, item in attributes.items())
    opening = f"<{tag}{''.join(pairs)}>"
    return Markup(opening if tag in _EMPTY else f"{opening}{joined(parts)}</{tag}>")


def faint(*parts: object) -> Markup:
    return element("span", *parts, style=_FAINT)


def card(title: str, subtitle: str, *parts: object) -> Markup:
    heading = element("div", element("b", title), " ", faint(subtitle), style="margin-bottom:6px")
    frame = f"border:{_RULE};border-radius:6px;padding:10px 14px;margin:4px 0;overflow-x:auto"
    return element("div", heading, *parts, style=f"{frame};font:13px/1.45 system-ui,sans-serif")


def table(heading: Sequence[object] | None, rows: Iterable[Sequence[object]]) -> Markup:
    def row(tag: str, cells: Sequence[object]) -> Markup:
        style = f"text-align:left;vertical-align:top;padding:3px 16px 3px 0;border-bottom:{_RULE}"
        inside = (element(tag, each, style=style) for each in cells)
        return element("tr", *inside, style="background:none")

    lines = [row("th", heading)] if heading else []
    style = "border-collapse:collapse;margin:4px 0 8px;color:inherit;font:inherit;table-layout:auto"
    return element("table", *lines, *(row("td", each) for each in rows), style=style)


def folded(summary: str, *parts: object) -> Markup:
    label = element("summary", summary, style="cursor:pointer;display:list-item")
    return element("details", label, *parts, style="margin:3px 0")


def meter(share: float) -> Markup:
    """A bar that is full at 1."""
    filled = f"display:block;height:100%;width:{min(share, 1):.1%};background:{_BLUE}"
    track = "display:inline-block;width:140px;height:9px;background:rgba(128,128,128,.25)"
    return element("span", element("span", style=filled), style=track)


def code(*parts: object) -> Markup:
    box = f"background:{_TINT};padding:8px;margin:4px 0;border-radius:4px;max-height:32em"
    text = "color:inherit;font:12px/1.4 ui-monospace,monospace;white-space:pre"
    return element("pre", *parts, style=f"{box};overflow:auto;{text}")


def _style_of(token: tokenize.TokenInfo) -> str | None:
    if token.type == tokenize.NAME:
        return f"color:{_BLUE};font-weight:600" if keyword.iskeyword(token.string) else None
    colours = {tokenize.NUMBER: f"color:{_ORANGE}", tokenize.STRING: f"color:{_GREEN}"}
    return _FAINT if token.type == tokenize.COMMENT else colours.get(token.type)


def python(text: str, first_line: int = 1) -> Markup:
    """Source, coloured and with the numbers of its lines."""
    lines, styled = text.rstrip().split("\n"), dict[int, list[tuple[int, int, str]]]()
    try:
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if (style := _style_of(token)) and token.start[0] == token.end[0]:
                styled.setdefault(token.start[0], []).append((token.start[1], token.end[1], style))
    except (SyntaxError, tokenize.TokenError):  # A lambda's lines may be part of a statement.
        pass
    parts, width = list[object](), len(str(first_line + len(lines) - 1))
    for number, line in enumerate(lines):
        label, done = f"{first_line + number:>{width}}  ", 0
        parts.append(element("span", label, style="opacity:.55;user-select:none"))
        for start, end, style in styled.get(number + 1, ()):
            parts += line[done:start], element("span", line[start:end], style=style)
            done = end
        parts.append(f"{line[done:]}\n")
    return code(*parts)
