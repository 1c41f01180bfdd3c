"""`compile` and `compile_ptx`: code for others to link or load, made with no GPU."""

from __future__ import annotations

import operator
import re
from typing import Any

import numpy as np

from lanewise import targets, types
from lanewise.compiler.pipeline import Job
from lanewise.cuda import config, conventions, settings, signatures
from lanewise.cuda.overloads import conforming
from lanewise.diagnostics import CompileError
from lanewise.frontend.context import Macro, current
from lanewise.frontend.dtypes import DType
from lanewise.frontend.options import Options
from lanewise.frontend.values import Array
from lanewise.kernels import device_functions
from lanewise.kernels.ahead_of_time import compile_job
from lanewise.kernels.kernel import require_function
from lanewise.language import externs
from lanewise.language.c_types import Layout, layout_of
from lanewise.runtime import arrays, places
from lanewise.targets import Target
from lanewise.types import Signature, Type
from lanewise.types.reading import as_signature, example_of


def _target(cc: Any) -> Target:
    match cc or config.CUDA_DEFAULT_PTX_CC:
        case (int(major), int(minor), *suffix) if suffix in ([], ["a"], ["f"], [""]):
            return targets.target(f"sm_{major}{minor}{''.join(suffix)}")
    raise CompileError(
        f'cc= takes a tuple such as (8, 0), (9, 0, "a") or (10, 0, "f"), not {cc!r}.'
    )


def _kernel(function: Any, signature: Signature, target: Target, options: Options) -> str:
    if signature.return_type not in (None, types.void):
        raise TypeError("CUDA kernel must have void return type.")
    examples = list(map(example_of, signature.args))
    job = Job(function, examples, arrays.signature_of, target, options)
    return compile_job(job._replace(conform=conforming(function.__name__, [signature], []))).asm


def _store(slot: Array, item: Any, layout: Layout) -> None:
    """Write `item` as C lays it out. `slot` is its bytes."""
    tracer = current()
    for member, (offset, field) in zip(item, layout.fields, strict=True) if layout.fields else ():
        _store(tracer.call(operator.getitem, slot, slice(offset, None)), member, field)
    if isinstance(leaf := layout.leaf, DType):
        typed = Array(slot.storage._replace(dtype=leaf, unit=leaf.itemsize), slot.pointer, (), ())
        tracer.call(operator.setitem, typed, (), item)
    elif leaf is not None:
        raise CompileError("With numba's ABI a function cannot return a pointer.", 'Use abi="c".')


class _Callee:
    """A Python function, between the parameters and the result of a C function."""

    def __init__(self, function: Any, signature: Signature, name: str) -> None:
        self._function, self._taken, self._name = function, signature.args, name
        self._parameters = [each for t in signature.args for each in conventions.c_parameters(t)]
        self.returns = signature.return_type

    def _result(self, *given: Any) -> Any:
        parts = iter(given)
        result = current().call(
            self._function, *(conventions.joined(parts, t) for t in self._taken)
        )
        self.returns = self.returns or conventions.type_of_result(result)
        return signatures.converted(result, self.returns, f"The result of {self._name}")

    def _infer(self, *given: Any) -> None:
        self._result(*given)

    def _with_status(self, slot: Any, *given: Any) -> Any:
        if (result := self._result(*given)) is not None:
            _store(slot, result, layout_of(conventions.c_result(self.returns or types.void)))
        return np.int32(0)

    def compile(self, abi: str, target: Target, options: Options) -> Any:
        def traced(body: Any, returns: Any, parameters: list[Any]) -> Any:
            signature = externs.Signature(self._name, returns, parameters)
            return device_functions.as_kernel(Macro(body), signature, target, options), signature

        if self.returns is None:
            traced(self._infer, None, self._parameters)
        returns = conventions.c_result(self.returns or types.void)
        if abi == "c":
            return device_functions.DeviceFunction(*traced(self._result, returns, self._parameters))
        found = traced(self._with_status, np.int32, [conventions.VOID_POINTER, *self._parameters])
        return device_functions.DeviceFunction(*found)


def compile(
    pyfunc: Any,
    sig: Any,
    debug: bool | None = None,
    lineinfo: bool = False,
    device: bool = True,
    fastmath: bool = False,
    cc: Any = None,
    opt: bool | None = None,
    abi: str = "c",
    abi_info: dict[str, str] | None = None,
    output: str = "ptx",
    forceinline: bool = False,
    launch_bounds: Any = None,
) -> tuple[Any, Type]:
    """PTX or LTO-IR for a device function, or PTX for a kernel, and the type of the result.

    cc: such as (8, 0), (9, 0, "a") or (10, 0, "f").
    abi: "c", or "numba" for a status and a result through a first pointer.
    abi_info: its "abi_name" names the function.
    """
    if output not in ("ptx", "ltoir") or (output == "ltoir" and not device):
        raise NotImplementedError(
            f"Unsupported output type: {output}{' for a kernel' * (not device)}"
        )
    if abi not in ("numba", "c"):
        raise NotImplementedError(f"Unsupported ABI: {abi}")
    if abi == "c" and not device:
        raise NotImplementedError("The C ABI is not supported for kernels")
    asked = {
        "debug": debug,
        "lineinfo": lineinfo,
        "fastmath": fastmath,
        "launch_bounds": launch_bounds,
    }
    own = getattr(pyfunc, "targetoptions", {}) if hasattr(pyfunc, "as_callee") else {}
    options = settings.options_of(own | {name: item for name, item in asked.items() if item})
    function, signature, target = getattr(pyfunc, "py_func", pyfunc), as_signature(sig), _target(cc)
    require_function(function, "cuda.compile")
    if not device:
        return _kernel(function, signature, target, options), types.void
    name = (abi_info or {}).get("abi_name") or device_functions.c_name(function)
    callee = _Callee(function, signature, name)
    # It has no launcher to report to, so a failure traps.
    compiled = callee.compile(abi, target, options._replace(exceptions=True, lineinfo=False))
    return compiled.ptx if output == "ptx" else compiled.lto_ir, callee.returns or types.void


def compile_all(pyfunc: Any, sig: Any, **options: Any) -> tuple[list[Any], Type]:
    """As `compile`, but LTO-IR by default, and in a list. Linked source is already part of it."""
    options.setdefault("output", "ltoir")
    code, returns = compile(pyfunc, sig, **options)
    return [code], returns


def compile_ptx(pyfunc: Any, sig: Any, *arguments: Any, **options: Any) -> tuple[str, Type]:
    """As `compile`, but for a kernel unless `device` says otherwise, and with numba's ABI."""
    names = "debug", "lineinfo", "device", "fastmath", "cc", "opt", "abi", "abi_info"
    given: dict[str, Any] = {"device": False, "abi": "numba"}
    return compile(pyfunc, sig, **given | dict(zip(names, arguments, strict=False)) | options)


def _current_cc() -> tuple[Any, ...]:
    from lanewise.cuda.host.devices import place

    name = places.device(place()).target.name
    if not (found := re.fullmatch(r"sm_(\d+)(\d)([af]?)", name)):
        raise CompileError(f"The current device is {name}, which has no PTX.", "Give cc= instead.")
    return int(found[1]), int(found[2]), found[3]


def compile_for_current_device(pyfunc: Any, sig: Any, **options: Any) -> tuple[Any, Type]:
    return compile(pyfunc, sig, cc=_current_cc(), **options)


def compile_ptx_for_current_device(pyfunc: Any, sig: Any, **options: Any) -> tuple[str, Type]:
    return compile_ptx(pyfunc, sig, cc=_current_cc(), **options)
