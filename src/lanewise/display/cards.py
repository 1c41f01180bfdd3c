"""What a notebook shows of kernels, compiled kernels, schedules and plans.

They lie above this package, so it knows them only by their public attributes.
"""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lanewise.display import html
from lanewise.display.html import Markup

_MOST_LINES = 2000  # Of generated text, which would otherwise swell the notebook's file.
_MOST_PICTURES = 8
Source = tuple[Sequence[str], int]  # The lines of a function, and the number of the first.


def function(
    sort: str,
    name: str,
    place: str | None,
    settings: Mapping[str, str],
    source: Source | None,
    *more: Markup,
) -> Markup:
    details = [f"on {place}"] * bool(place) + [f"{key}={item}" for key, item in settings.items()]
    text = [html.python(textwrap.dedent("".join(source[0])), source[1])] if source else []
    return html.card(f"{sort} {name}", ", ".join(details), *text, *more)


def _listing(title: str, text: str) -> Markup:
    lines = text.splitlines()
    rest = f"\n... and {len(lines) - _MOST_LINES:,} more lines" * (len(lines) > _MOST_LINES)
    return html.folded(
        f"{title}, {len(lines):,} lines", html.code("\n".join(lines[:_MOST_LINES]), rest)
    )


def _choices(chosen: Any) -> list[Markup]:
    ordered = sorted(chosen.choices, key=lambda choice: choice.line or 0)
    rows = ([e.line or "", e.name, e.value, html.faint(e.reason)] for e in ordered)
    distinct: dict[object, Any] = {}
    for each in chosen.layouts:
        distinct.setdefault(each.held, each)
    pictures = (
        html.folded(f"Layout at {each!r}", Markup(each._repr_svg_()))
        for each in list(distinct.values())[:_MOST_PICTURES]
    )
    return [html.table(["line", "choice", "value", "reason"], rows), *pictures]


def schedule(chosen: Any) -> Markup:
    return html.card("Schedule", f"{chosen.block} threads in a block", *_choices(chosen))


def compiled(name: str, kernel: Any) -> Markup:
    """It shows nothing that needs a vendor's tool, which may be slow or missing."""
    facts = [
        ["features", ", ".join(sorted(kernel.features)) or "none"],
        ["shared memory", f"{kernel.shared.static_bytes:,} bytes"],
        ["local memory", f"{kernel.survey.local_bytes:,} bytes"],
    ]
    return html.card(
        name,
        f"compiled for {kernel.target} ({kernel.target.generation})",
        html.table(None, facts),
        *(_choices(kernel.schedule) if kernel.schedule else ()),
        _listing("IR", kernel.ir),
        _listing("Assembly", kernel.asm),
    )


def _step_row(number: int, step: Any) -> list[object]:
    declined = (f"{name} declined: {reason}" for name, reason in step.declined.items())
    notes = (html.element("div", html.faint(each)) for each in declined)
    lines = sorted({each.chain()[0].line for each in step.locations})
    return [
        number,
        html.joined([html.element("b", step.strategy), f" {step.schedule}", *notes]),
        "\N{NO-BREAK SPACE}x\N{NO-BREAK SPACE}".join(map(str, step.sizes)),
        ", ".join(map(str, lines)),
        f"{step.bytes:,}",
        f"{step.flops:,}",
    ]


def dispatches(title: str, subtitle: str, steps: Iterable[Any]) -> Markup:
    numbered = list(enumerate(steps, 1))
    heading = ["", "strategy", "sizes", "lines", "bytes", "FLOPs"]
    sources = (html.folded(f"Kernel {k}", html.python(step.source)) for k, step in numbered)
    table = html.table(heading, (_step_row(*pair) for pair in numbered))
    return html.card(title, subtitle, table, *sources)
