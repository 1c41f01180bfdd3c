"""Whether a kernel compiles for each of several targets. No code is generated unless it must be."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from lanewise.diagnostics import CompileError
from lanewise.kernels.ahead_of_time import annotated_examples, compile_job, make_job
from lanewise.kernels.kernel import Kernel
from lanewise.targets import Target


class Verdict(NamedTuple):
    target: Target
    features: frozenset[str]
    error: CompileError | None


def untyped_parameters(kernel: Kernel) -> list[str]:
    """Those that have neither a default nor an annotation that gives their type."""
    return [name for name, item in annotated_examples(kernel.function).items() if item is None]


def _verdict(kernel: Kernel, target: Target) -> Verdict:
    try:
        compiled = compile_job(make_job(kernel, (), {}, target))
        if compiled.survey.opaque:  # Only the vendor's tools can judge assembly and linked code.
            compiled.binary  # noqa: B018
    except CompileError as error:
        return Verdict(target, frozenset(), error)
    return Verdict(target, compiled.features, None)


def check(kernel: Kernel, targets: Iterable[Target]) -> list[Verdict]:
    """The outcome for each target, with the types that the kernel's annotations give."""
    return [_verdict(kernel, target) for target in targets]
