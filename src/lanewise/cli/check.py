"""`lanewise check`."""

from __future__ import annotations

import json
from argparse import Namespace
from typing import Any

from lanewise.cli import loading
from lanewise.diagnostics import UnsupportedFeature
from lanewise.display import tables
from lanewise.kernels import checking
from lanewise.kernels.checking import Verdict
from lanewise.targets import all_targets


def _missing(verdict: Verdict) -> list[str]:
    error = verdict.error
    return (
        [each.feature for each in (error, *error.others)]
        if isinstance(error, UnsupportedFeature)
        else []
    )


def _as_json(name: str, verdict: Verdict) -> dict[str, Any]:
    entry = {"kernel": name, "target": verdict.target.name, "ok": verdict.error is None}
    if (error := verdict.error) is None:
        return entry | {"features": sorted(verdict.features)}
    place = error.location.chain()[-1] if error.location else None
    return entry | {
        "error": type(error).__name__,
        "missing": _missing(verdict),
        "file": place and place.source.file,
        "line": place and place.line,
        "reason": str(error),
    }


def _cell(verdict: Verdict) -> str:
    if verdict.error is None:
        return "ok"
    return f"lacks {', '.join(_missing(verdict))}" if _missing(verdict) else "error"


def _print_reasons(name: str, verdicts: list[Verdict]) -> None:
    """Each reason once, with all the targets that fail for it."""
    groups: dict[object, list[Verdict]] = {}
    for verdict in verdicts:
        if verdict.error is not None:
            text = str(verdict.error).replace(verdict.target.name, "")
            groups.setdefault(tuple(_missing(verdict)) or text, []).append(verdict)
    for first, *rest in groups.values():
        names = ", ".join(each.target.name for each in (first, *rest))
        print(f"\n{name} on {names}:\n{type(first.error).__name__}: {first.error}")


def run(options: Namespace) -> int:
    kernels, chosen = (
        loading.kernels_in(options.file),
        list(dict.fromkeys(options.targets or all_targets())),
    )
    skipped = {
        name: loading.how_to_annotate(untyped)
        for name, kernel in kernels.items()
        if (untyped := checking.untyped_parameters(kernel))
    }
    if len(skipped) == len(kernels):
        reasons = "".join(f"\n{name}: {reason}." for name, reason in skipped.items())
        raise loading.UsageError(f"there is no annotated kernel to check.{reasons}")
    results = {
        name: checking.check(k, chosen) for name, k in kernels.items() if name not in skipped
    }
    passed = all(verdict.error is None for verdicts in results.values() for verdict in verdicts)
    if options.json:
        entries = [
            _as_json(name, verdict) for name, verdicts in results.items() for verdict in verdicts
        ]
        print(json.dumps({"ok": passed, "results": entries, "skipped": skipped}, indent=2))
        return int(not passed)
    rows = [[row[0].target.name, *map(_cell, row)] for row in zip(*results.values(), strict=True)]
    print(tables.render([["target", *results], *rows]))
    for name, verdicts in results.items():
        _print_reasons(name, verdicts)
    for name, reason in skipped.items():
        print(f"\n{name} was not checked: {reason}.")
    return int(not passed)
