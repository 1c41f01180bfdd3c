"""Measure Lanewise against its peers, and print a Markdown table."""

import argparse
import multiprocessing
import sys
from pathlib import Path

from benchmarks import sections, table


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections",
        nargs="*",
        metavar="section",
        help=f"any of {', '.join(sections.SECTIONS)}; by default, all that this machine can run",
    )
    survey = parser.add_argument_group("options of the section survey")
    survey.add_argument("--seed", type=int, default=0, help="what its shapes are drawn from")
    survey.add_argument("--only", action="append", metavar="INTERFACE", help="may be repeated")
    survey.add_argument(
        "--record", type=Path, help="a file of results, which keeps those of other interfaces"
    )
    survey.add_argument("--svg", type=Path, help="where to write the chart")
    options = vars(parser.parse_args())
    chosen = options.pop("sections")
    for name in chosen:
        if name not in sections.SECTIONS:
            parser.error(
                f"there is no section {name!r}; choose from {', '.join(sections.SECTIONS)}"
            )
    print(table.HEADER, flush=True)
    failed = []
    for name in chosen or sections.SECTIONS:
        # A process each, so that no section warms another's caches or ends it by crashing.
        given = name, bool(chosen), options if name == "survey" else {}
        process = multiprocessing.get_context("spawn").Process(
            target=sections.run, args=given, name=name
        )
        process.start()
        process.join()
        if process.exitcode:
            failed.append(name)
    if failed:
        sys.exit(f"These sections failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
