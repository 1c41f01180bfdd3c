"""Finds the kernels of a user's file, by importing it."""

from __future__ import annotations

import contextlib
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from lanewise.kernels.kernel import Kernel, kernel_of

_Found = TypeVar("_Found")


class UsageError(Exception):
    """The command line asks for something that is not there."""


def _import(path: Path) -> ModuleType:
    # A file in a package is imported as a part of it, so that its relative imports work.
    root, parts = path.parent, [path.stem]
    while (root / "__init__.py").exists() and root != root.parent:
        root, parts = root.parent, [root.name, *parts]
    sys.path[:0] = [str(root), os.getcwd()]
    name = ".".join(parts)
    name += "_checked" * (name in sys.modules)
    spec = importlib.util.spec_from_file_location(
        name, path, loader=SourceFileLoader(name, str(path))
    )
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # Standard output is for the report.
            spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != str(path):
            frames = frames.tb_next
        details = "".join(traceback.format_exception(type(error), error, frames))
        raise UsageError(f"importing {path} failed.\n{details.rstrip()}") from None
    return module


def file_and_names(argument: str) -> tuple[str, list[str]]:
    """The parts of FILE, FILE:NAME or FILE:NAME,NAME."""
    file, _, names = (argument, "", "") if os.path.isfile(argument) else argument.rpartition(":")
    if not os.path.isfile(file):
        raise UsageError(f"there is no file {file or argument}.")
    return file, [name.strip() for name in names.split(",") if name.strip()]


def defined_in(
    argument: str, recognise: Callable[[Any], _Found | None], what: str
) -> dict[str, _Found]:
    """All that `recognise` finds in the file of `argument`, or those that it names."""
    file, wanted = file_and_names(argument)
    module = _import(Path(file).absolute())
    found = {name: own for name, item in vars(module).items() if (own := recognise(item))}
    if not found:
        raise UsageError(f"{file} defines no {what}.")
    for name in (name for name in wanted if name not in found):
        raise UsageError(f"{file} has no {what} named {name}. It has {', '.join(found)}.")
    return {name: found[name] for name in wanted or found}


def kernels_in(argument: str) -> dict[str, Kernel]:
    return defined_in(argument, kernel_of, "kernel")


def how_to_annotate(names: list[str]) -> str:
    return (
        f"no type is given for {', '.join(names)}. Annotate each with a type such as "
        "lw.Array[lw.float32, 2], lw.int32 or float, or give it a default"
    )
