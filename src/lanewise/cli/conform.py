"""`lanewise conform`."""

from __future__ import annotations

import json
import textwrap
from argparse import Namespace
from typing import Any

from lanewise.cli.loading import UsageError
from lanewise.diagnostics import LaunchError


def run(options: Namespace) -> int:
    from lanewise import conformance

    try:
        chosen = conformance.cases(*options.cases)
        results = conformance.run(options.place, [] if options.list else chosen)
    except (ValueError, LaunchError) as error:
        raise UsageError(str(error)) from None
    if options.list:
        names = [each.name for each in chosen]
        print(json.dumps(names, indent=2) if options.json else "\n".join(names))
        return 0
    entries: list[dict[str, Any]] = []
    for case in chosen:
        if not options.json:  # Before it runs, so that a crash or a hang shows where it happened.
            print(f"{case.name:<44}", end="", flush=True)
        _, failure, seconds = next(results)
        reason = None if failure is None else f"{type(failure).__name__}: {failure}"
        entries.append(
            {"case": case.name, "ok": not reason, "seconds": round(seconds, 3), "reason": reason}
        )
        if not options.json:
            print(
                f"FAILED\n{textwrap.indent(reason, '    ')}" if reason else f"ok {seconds:6.2f} s"
            )
    passed = sum(entry["ok"] for entry in entries)
    if options.json:
        report = {"place": options.place, "ok": passed == len(entries), "results": entries}
        print(json.dumps(report, indent=2))
    else:
        print(f"\n{passed} of {len(entries)} cases pass on {options.place}.")
    return int(passed < len(entries))
