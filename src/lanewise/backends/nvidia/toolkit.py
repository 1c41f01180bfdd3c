"""Finds NVIDIA's compilers and headers, in their wheels or in an installed toolkit."""

from __future__ import annotations

import os
import shutil
from functools import cache
from typing import Any

from lanewise.diagnostics import CompileError

_REMEDY = "Install Lanewise with its `nvidia` extra."


def _pathfinder(need: str) -> Any:
    try:
        from cuda import pathfinder
    except ImportError:
        raise CompileError(f"{need} needs the package cuda-pathfinder.", _REMEDY) from None
    return pathfinder


@cache
def program(name: str, need: str) -> str:
    try:
        found = _pathfinder(need).find_nvidia_binary_utility(name)
    except CompileError:
        found = None
    if not (found := found or shutil.which(name)):
        raise CompileError(f"{need} needs NVIDIA's {name}, which was not found.", _REMEDY)
    return str(found)


@cache
def library(name: str, need: str) -> str:
    try:
        return str(_pathfinder(need).load_nvidia_dynamic_lib(name).abs_path)
    except (RuntimeError, OSError):
        raise CompileError(
            f"{need} needs NVIDIA's {name} library, which was not found.", _REMEDY
        ) from None


@cache
def include_directories() -> list[str]:
    find = _pathfinder("Compiling CUDA C++").find_nvidia_header_directory
    return [found for name in ("cudart", "cccl") if (found := find(name))]


def identity(path: str) -> tuple[str, int, int]:
    """Changes when the tool at `path` is replaced."""
    status = os.stat(path)
    return path, status.st_size, status.st_mtime_ns
