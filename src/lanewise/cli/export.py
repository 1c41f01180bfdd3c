"""`lanewise export`."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from lanewise.cli import loading
from lanewise.diagnostics import CompileError


def declare(parser: ArgumentParser, target: Callable[[str], object]) -> None:
    parser.add_argument("file", metavar="FILE[:NAME,...]", help="kernels and fused functions")
    parser.add_argument(
        "--target",
        dest="targets",
        type=target,
        action="append",
        required=True,
        metavar="TARGET",
        help="cpu, wasm, or one of NVIDIA's. Give it once for each GPU that the export is for",
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--like",
        dest="likes",
        action="append",
        default=[],
        metavar="ARGUMENTS",
        help='what annotations leave open, as in "x=float32[8, 64], scale=float, depth=3". '
        "Give it once for each sort of call",
    )


def run(options: Namespace) -> int:
    from lanewise.exporting import examples, packages

    try:
        likes = [examples.parse(text) for text in options.likes]
    except CompileError as error:
        raise loading.UsageError(f"--like: {error}") from None
    items = loading.defined_in(options.file, packages.exportable, "kernel or fused function")
    file, wanted = loading.file_and_names(options.file)
    name = wanted[0] if len(wanted) == 1 else Path(file).stem
    files = packages.files_of(name, items, likes, options.targets)
    try:
        sizes = {str(path): path.stat().st_size for path in packages.save(files, options.output)}
    except OSError as error:
        reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise loading.UsageError(f"nothing can be written to {options.output}: {reason}.") from None
    lines = (f"{size:>9,} bytes  {path}" for path, size in sizes.items())
    print(json.dumps(sizes, indent=2) if options.json else "\n".join(lines))
    return 0
