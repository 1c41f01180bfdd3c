"""Compiling a kernel for any target, with no launch and no GPU."""

from __future__ import annotations

from types import FunctionType
from typing import Any

import numpy as np

from lanewise import targets
from lanewise.compiler.pipeline import Compiled, Job
from lanewise.diagnostics import CompileError, LaunchError
from lanewise.frontend import annotations as annotated
from lanewise.frontend import dtypes
from lanewise.frontend.annotations import ArrayType
from lanewise.frontend.reads import ArraySignature
from lanewise.kernels.kernel import Kernel, kernel, kernel_of
from lanewise.kernels.variants import Variant
from lanewise.runtime import arrays
from lanewise.runtime.binding import Binding
from lanewise.targets import Target, launch_record
from lanewise.targets.built_in import HOST
from lanewise.targets.table import targets_of_chip


def _example(item: Any) -> Any:
    """A value that stands for `item`, if that is a type."""
    if isinstance(item, ArrayType):
        return item.typical()
    if isinstance(item, tuple) and not isinstance(item, ArraySignature):
        return tuple.__new__(type(item), map(_example, item))
    if isinstance(item, type) and (
        item in dtypes.WEAK or (issubclass(item, np.generic) and dtypes.of_numpy(np.dtype(item)))
    ):
        return item(0)
    return item


def annotated_examples(function: FunctionType) -> dict[str, Any]:
    """For each parameter with no default, a stand-in of its annotated type, or else None."""
    code, hints = function.__code__, annotated.hints(function)
    required = code.co_varnames[: code.co_argcount - len(function.__defaults__ or ())]
    keyword_only = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    required += tuple(name for name in keyword_only if name not in (function.__kwdefaults__ or {}))
    examples = {name: _example(hints.get(name)) for name in required}
    return {name: None if item is hints.get(name) else item for name, item in examples.items()}


def make_job(
    function: Kernel | FunctionType,
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    target: Target,
) -> Job:
    chosen = kernel_of(function) or kernel(function)
    hints = annotated.hints(chosen.function)
    names = annotated.parameter_names(chosen.function, len(arguments), tuple(keywords))
    items = [
        item if annotated.is_const(hints.get(name)) else _example(item)
        for name, item in zip(names, (*arguments, *keywords.values()), strict=True)
    ]
    examples = annotated_examples(chosen.function).items()
    implied = {name: item for name, item in examples if item is not None and name not in names}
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
        binding.words[launch_record.WORK : launch_record.WORK + 3] = 2, 2, 2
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
    chip: the most portable of this chip's plain, `f` and `a` targets that suffices.
    """
    if target is not None and chip is not None:
        raise CompileError("compile() takes target= or chip=, not both.")
    choices = [targets.target(target or HOST)] if chip is None else targets_of_chip(chip)
    job = make_job(function, arguments, keywords, choices[0])
    enough = [each for each in choices if all(map(each.has, job.options.requires))]
    compiled = _compile_for_chip(job, enough or choices[-1:])
    compiled.warn(set())
    compiled.generate()
    return compiled
