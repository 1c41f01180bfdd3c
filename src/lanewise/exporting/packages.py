"""From kernels and fused functions to the files of an export."""

from __future__ import annotations

import contextlib
import inspect
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from lanewise.backends import backend_for
from lanewise.backends.exports import Files, Function, Package
from lanewise.backends.protocols import Backend
from lanewise.diagnostics import CompileError, LanewiseError
from lanewise.exporting import fused, kernels
from lanewise.exporting.collecting import Collection
from lanewise.exporting.examples import Example, examples_for, parameters_of
from lanewise.fusion.decorator import Fused
from lanewise.fusion.tracing.recording import location_of
from lanewise.kernels.kernel import Kernel, kernel_of
from lanewise.targets import Target

Like = Mapping[str, Example]
Items = Mapping[str, Kernel | Fused]


def exportable(item: object) -> Kernel | Fused | None:
    """A tuned kernel is exported with its defaults."""
    return item if isinstance(item, Fused) else kernel_of(item)


def _function(
    name: str, item: Kernel | Fused, likes: Sequence[Like], collection: Collection
) -> Function:
    where = location_of(item.function)
    names = {each.name for each in parameters_of(item.function)}
    cases: list[list[Example]] = []
    for like in [each for each in likes if names & each.keys()] or [{}]:
        if (examples := examples_for(item.function, name, like, where)) not in cases:
            cases.append(examples)
    summary = inspect.cleandoc(getattr(item.function, "__doc__", None) or "")
    try:
        if isinstance(item, Fused):
            planned = map(fused.Exporter(item, collection, where).case_of, cases)
            function = Function(name, "fused", summary, list(planned))
        else:
            kind = "threads" if item.options.tiles is None else "tiles"
            compiled = [kernels.case_of(item, each, collection) for each in cases]
            function = Function(name, kind, summary, compiled, item.options.block)
    except LanewiseError as error:
        error.locate(where)
        raise
    # A written array is the same to the caller as one that is not.
    seen = [[each[:3] for each in case.parameters] for case in function.cases]
    if any(own in seen[:position] for position, own in enumerate(seen)):
        raise CompileError(
            f"Two uses of --like give `{name}` the same arguments, so no call could choose.",
            "Values that are compiled in need an export each.",
            where,
        )
    return function


def _backend_of(targets: Sequence[Target]) -> Backend:
    backend = backend_for(first := targets[0])
    for target in targets:
        if type(backend_for(target)).export is Backend.export:
            raise CompileError(
                f"Nothing can be exported for {target}.",
                "Use --target with cpu, wasm, or NVIDIA's targets, such as sm_80.",
            )
    for other in targets[1:]:
        if backend_for(other) is not backend or not _exports_together(backend):
            raise CompileError(
                f"{first} and {other} cannot be in one export.", "Export for each on its own."
            )
    return backend


def _exports_together(backend: Backend) -> bool:
    return type(backend).export_together is not Backend.export_together


def _package(name: str, items: Items, likes: Sequence[Like], target: Target) -> Package:
    collection = Collection(target)
    functions = [_function(key, item, likes, collection) for key, item in items.items()]
    return collection.package(name, functions)


def _fallback(name: str, items: Items, likes: Sequence[Like], target: Target) -> Package | None:
    """It has those functions that need nothing which `target` lacks."""
    collection, functions = Collection(target), []
    for key, item in items.items():
        with contextlib.suppress(CompileError):
            functions.append(_function(key, item, likes, collection))
    try:
        return collection.package(name, functions)
    except CompileError:  # Linked machine code may be for the other targets alone.
        return None


def files_of(name: str, items: Items, likes: Sequence[Like], targets: Sequence[Target]) -> Files:
    """Each of `likes` describes one sort of call, for every function that has such parameters."""
    backend = _backend_of(targets := list(dict.fromkeys(targets)))
    known = {each.name for item in items.values() for each in parameters_of(item.function)}
    for stray in (key for like in likes for key in like if key not in known):
        raise CompileError(
            f"--like describes `{stray}`, which is no parameter of {' or '.join(items)}.",
            f"The parameters are {', '.join(sorted(known))}.",
        )
    packages = [_package(name, items, likes, target) for target in targets]
    if not _exports_together(backend):
        return backend.export(packages[0])
    portable = backend.fallback_for(targets)
    fallback = _fallback(name, items, likes, portable) if portable else None
    return backend.export_together(packages, fallback)


def save(files: Files, folder: Path) -> list[Path]:
    """No file appears in `folder`, or replaces one, until all have been written whole."""
    folder.mkdir(parents=True, exist_ok=True)
    contents = {**files.contents, **({} if any(folder.iterdir()) else files.scaffolding)}
    for path in (folder / name for name in contents if (folder / name).is_dir()):
        raise IsADirectoryError(0, f"{path.name} is a folder")
    with tempfile.TemporaryDirectory(prefix=".lanewise-", dir=folder) as scratch:
        for name, content in contents.items():
            Path(scratch, name).write_bytes(content)
        for name in contents:
            os.replace(Path(scratch, name), folder / name)
    return [folder / name for name in contents]
