"""A Python function as a device function with the C calling convention, for CUDA C++ to call.

It is compiled as a kernel that takes its arguments from named registers and leaves its result in
others. That kernel's PTX becomes the body of a C++ function, so NVRTC settles the calling
convention, and can give LTO-IR as well as PTX.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from types import FunctionType
from typing import Any

from lanewise import targets
from lanewise.backends.nvidia import c_wrappers, nvrtc
from lanewise.compiler.cache import cached
from lanewise.compiler.pipeline import Compiled, Job
from lanewise.diagnostics import CompileError
from lanewise.dialects import core, gpu, nvgpu
from lanewise.frontend.annotations import Const
from lanewise.frontend.context import current, macro
from lanewise.frontend.options import Options
from lanewise.frontend.values import describe
from lanewise.kernels.kernel import kernel
from lanewise.language import c_values
from lanewise.language.externs import CudaSource, Signature
from lanewise.runtime import arrays
from lanewise.targets import Target, launch_record

_NEEDS_A_LAUNCH = {
    core.PRINT: "print",
    gpu.SHARED_BASE: "use shared arrays",
    core.CALL: "be recursive",
}


@macro
def _arguments(signature: Any) -> tuple[Any, ...]:
    def taken(position: int, layout: Any) -> Any:
        words = []
        for number, kind in enumerate(c_values.word_types(layout, layout.word_size)):
            text = f"mov.b{kind.bits} %0, {c_wrappers.argument_register(position, number)};"
            words.append(current().build(nvgpu.PURE_ASM, to=kind, text=text, cooperates=False))
        return c_values.from_words(words, layout)

    return tuple(taken(*pair) for pair in enumerate(signature.object.parameters))


@macro
def _give(signature: Any, result: Any) -> None:
    name, returns = signature.object.name, signature.object.returns
    if returns is None and result is not None:
        raise CompileError(f"{name} is declared to return nothing, and returns {describe(result)}.")
    words = c_values.to_words(result, returns, 4, f"The result of {name}", set()) if returns else []
    for number, word in enumerate(words):
        text = f"mov.b32 {c_wrappers.result_register(number)}, %0;"
        current().build.emit(nvgpu.ASM, [word], text=text, cooperates=False)


def _as_kernel(function: Const[Any], signature: Const[Any]) -> None:
    _give(signature, function(*_arguments(signature)))


class DeviceFunction:
    """`ptx` and `lto_ir` each define the function. `declaration` is its C++ header."""

    def __init__(self, compiled: Compiled, signature: Signature) -> None:
        self.name = signature.name
        self.target = compiled.target
        self.features = compiled.features
        self.declaration = c_wrappers.declaration(signature)
        words = [parameter.word for parameter in compiled.program.parameters]
        text = c_wrappers.definition(signature, compiled.asm, words)
        self._source = CudaSource(text, name=f"{self.name}.cu")

    @cached_property
    def ptx(self) -> str:
        return nvrtc.compile_source(self._source, self.target.name, cached).rstrip(b"\0").decode()

    @cached_property
    def lto_ir(self) -> bytes:
        return nvrtc.compile_source(self._source, self.target.name, cached, lto=True)

    def __repr__(self) -> str:
        return f"<device function {self.name} compiled for {self.target}>"


def _refusals(compiled: Compiled) -> Iterator[tuple[str, Any]]:
    for op in compiled.stages["traced"].walk():
        if op.kind in _NEEDS_A_LAUNCH:
            yield _NEEDS_A_LAUNCH[op.kind], op.location
    for parameter in compiled.program.parameters:
        if parameter.word >= launch_record.DYNAMIC_SHARED:
            yield f"use the array `{parameter.name.partition('.size')[0]}` from outside it", None


def compile_device(
    function: FunctionType,
    returns: Any,
    params: Sequence[Any] = (),
    *,
    target: str | Target,
    name: str | None = None,
    **options: Any,
) -> DeviceFunction:
    """Compile a function for CUDA C++ to call. The types are those that `extern` takes.

    A pointer arrives as a 1-D array whose indices are not checked. A failed assert or a raise
    traps. The options are those of `kernel`.
    """
    chosen, checked = targets.target(target), kernel(function, **options)
    signature = Signature(name or c_name(function), returns, params)
    return DeviceFunction(as_kernel(function, signature, chosen, checked.options), signature)


def c_name(function: FunctionType) -> str:
    return re.sub(r"[<>]", "", function.__name__)


def as_kernel(callee: Any, signature: Signature, target: Target, options: Options) -> Compiled:
    if not target.has(nvgpu.ASM.feature):
        raise CompileError(f"A device function is compiled for an NVIDIA target, not for {target}.")
    job = Job(_as_kernel, (callee, signature), arrays.signature_of, target, options)
    compiled = Compiled(job._replace(embedded=True))
    compiled.warn(set())
    for what, location in _refusals(compiled):
        raise CompileError(
            f"A function for CUDA C++ to call cannot {what}, which needs our launcher.",
            "Leave that to the caller, and pass pointers.",
            location,
        )
    return compiled
