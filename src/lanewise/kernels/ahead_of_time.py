"""Compiling a kernel for any target, with no launch and no GPU."""

from __future__ import annotations

from types import FunctionType
from typing import Any

import numpy as np

from lanewise import targets
from lanewise.compiler.pipeline import Compiled, Job
from lanewise.diagnostics import CompileError, LaunchError
from lanewise.frontend import annotations, dtypes
from lanewise.frontend.annotations import ArrayType
from lanewise.frontend.reads import ArraySignature
from lanewise.kernels.kernel import Kernel, kernel
from lanewise.kernels.variants import Variant
from lanewise.runtime import arrays
from lanewise.runtime.binding import Binding
from lanewise.targets import Target, launch_record
from lanewise.targets.table import targets_of_chip


def _example(item: Any) -> Any:
    """A value that stands for `item`, if that is a type."""
    if isinstance(item, ArrayType):
        return item.typical()
    if isinstance(item, tuple) and not isinstance(item, ArraySignature):
        return tuple.__new__(type(item), map(_example, item))
    if isinstance(item, type) and (
        item in dtypes.WEAK or (issubclass(item, np.generic) and dtypes.of_numpy(item))
    ):
        return item(0)
    return item


def _from_annotations(function: FunctionType, given: list[str]) -> dict[str, Any]:
    """Types for the parameters that have no argument and no default, where they are annotated."""
    code, hints = function.__code__, annotations.hints(function)
    required = code.co_varnames[: code.co_argcount - len(function.__defaults__ or ())]
    examples = {name: _example(hints.get(name)) for name in required if name not in given}
    return {name: item for name, item in examples.items() if item is not hints.get(name)}


def make_job(
    function: Kernel | FunctionType,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    target: Target,
) -> Job:
    chosen = function if isinstance(function, Kernel) else kernel(function)
    hints = annotations.hints(chosen.function)
    names = annotations.parameter_names(chosen.function, len(arguments), tuple(keywords))
    items = [
        item if annotations.is_const(hints.get(name)) else _example(item)
        for name, item in zip(names, (*arguments, *keywords.values()), strict=True)
    ]
    implied = _from_annotations(chosen.function, names)
    return Job(
        chosen.function,
        [*items, *implied.values()],
        arrays.signature_of,
        target,
        chosen.options,
        (*keywords, *implied),
    )


def compile_job(job: Job) -> Compiled:
    """Compile, without assuming anything that the example arguments already contradict."""
    while True:
        try:
            variant = Variant(Compiled(job), None, job.doubts)
        except LaunchError as error:
            raise CompileError(error.message, error.remedy, error.location) from None
        binding = Binding(variant.compiled.trace.reads, job.arguments, variant.size)
        if not binding.matches:  # Some arguments are only types.
            return variant.compiled
        binding.words[: launch_record.DYNAMIC_SHARED] = [1] * launch_record.DYNAMIC_SHARED
        clauses = variant.compiled.facts.clauses
        if not (
            failing := [
                clause for clause in variant.failing_facts(binding.words) if clauses[clause]
            ]
        ):
            return variant.compiled
        job = job._replace(doubts=job.doubts.union(failing))


def _compile_for_chip(job: Job, choices: list[Target]) -> Compiled:
    """The kernel sees the first of `choices` that has what `requires=` asks for, anywhere in it."""
    while True:
        compiled = compile_job(job._replace(target=choices[0], fallbacks=choices[1:]))
        if all(map(choices[0].has, compiled.trace.required)):
            return compiled
        choices = choices[1:]


def compile(
    function: Kernel | FunctionType,
    /,
    *arguments: Any,
    target: str | Target | None = None,
    chip: str | None = None,
    **keywords: Any,
) -> Compiled:
    """Compile a kernel, given example arguments or their types. No GPU is needed.

    target: exactly this target, such as "sm_90a". With neither this nor `chip`, the CPU.
    chip: the most portable of this chip's plain, `f` and `a` targets that has what the kernel needs.
    """
    if target is not None and chip is not None:
        raise CompileError("compile() takes target= or chip=, not both.")
    choices = [targets.target(target or "cpu")] if chip is None else targets_of_chip(chip)
    job = make_job(function, arguments, keywords, choices[0])
    enough = [each for each in choices if all(map(each.has, job.options.requires))]
    compiled = _compile_for_chip(job, enough or choices[-1:])
    compiled.warn(set())
    compiled.code  # noqa: B018
    return compiled
