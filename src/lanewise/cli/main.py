"""Parses the command line. The status is 0 for success, 1 for a kernel refused, 2 for bad usage."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence

from lanewise import targets
from lanewise.cli import cache, check, conform, export, features, show
from lanewise.cli.loading import UsageError
from lanewise.diagnostics import CompileError, LanewiseError
from lanewise.version import __version__


def _target(name: str) -> targets.Target:
    try:
        return targets.target(name)
    except CompileError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "lanewise", description="Inspect targets and kernels, with no GPU."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: object, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(run=run)
        sub.add_argument("--json", action="store_true", help="print JSON")
        return sub

    sub = command(
        "targets", features.run, "Print the features of each target, and this machine's devices."
    )
    sub.add_argument("targets", nargs="*", type=_target, metavar="TARGET", help="default: all")

    sub = command("check", check.run, "Check that the annotated kernels of a file compile.")
    sub.add_argument("file", metavar="FILE[:NAME]")
    sub.add_argument(
        "--target",
        dest="targets",
        type=_target,
        action="extend",
        nargs="+",
        metavar="TARGET",
        help="default: all",
    )

    sub = command("show", show.run, "Print a stage of a kernel, with the resources that it takes.")
    sub.add_argument("file", metavar="FILE[:NAME]")
    sub.add_argument("--target", type=_target, help="default: this machine's fastest device")
    sub.add_argument(
        "--stage",
        default="asm",
        help=f"{', '.join(show.STAGES)}, or a target's own, such as ptx; default: asm",
    )

    export.declare(command("export", export.run, "Write code that runs with no Python."), _target)

    sub = command("conform", conform.run, "Check that kernels compute on a place what NumPy does.")
    sub.add_argument("place", metavar="PLACE")
    sub.add_argument("cases", nargs="*", metavar="CASE", help="a group, a case or a pattern")
    sub.add_argument("--list", action="store_true", help="name the cases, and run none")

    sub = command("cache", cache.run, "Show or clear the cache of compiled code.")
    sub.add_argument("action", nargs="?", choices=("show", "clear"), default="show")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may hold what its encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    options = _parser().parse_args(arguments)
    try:
        status = int(options.run(options))
        sys.stdout.flush()
        return status
    except UsageError as error:
        print(f"lanewise: {error}", file=sys.stderr)
        return 2
    except LanewiseError as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # The reader has seen enough. Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
