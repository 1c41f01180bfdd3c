"""Measure Lanewise against its peers, and print a Markdown table."""

import argparse
import multiprocessing
import sys

from benchmarks import sections, table


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections",
        nargs="*",
        metavar="section",
        help=f"any of {', '.join(sections.SECTIONS)}; by default, all that this machine can run",
    )
    chosen = parser.parse_args().sections
    for name in chosen:
        if name not in sections.SECTIONS:
            parser.error(
                f"there is no section {name!r}; choose from {', '.join(sections.SECTIONS)}"
            )
    print(table.HEADER, flush=True)
    failed = []
    for name in chosen or sections.SECTIONS:
        # A process each, so that no section warms another's caches or ends it by crashing.
        process = multiprocessing.get_context("spawn").Process(
            target=sections.run, args=(name, bool(chosen)), name=name
        )
        process.start()
        process.join()
        if process.exitcode:
            failed.append(name)
    if failed:
        sys.exit(f"These sections failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
