"""Inline PTX."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import Any

from lanewise.diagnostics import CompileError
from lanewise.dialects import core, nvgpu
from lanewise.frontend import dtypes
from lanewise.frontend.context import current, macro
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.values import Array, Number, describe
from lanewise.ir import Value, types
from lanewise.language.conversions import as_number, convert, truth
from lanewise.targets import ptx_features
from lanewise.targets.table import feature_set


def _register_type(dtype: dtypes.DType) -> types.Scalar:
    if dtype.kind == "c":
        raise CompileError("No register holds a complex number.", "Use its .real and .imag.")
    return types.U16 if dtype.part.bits == 8 else dtype.part


def _operand(item: Any) -> Value:
    build = current().build
    if isinstance(item, Array):
        address = build(core.BITCAST, item.pointer, to=types.U64)
        return build(
            core.CAST, address, to=types.U32 if item.pointer.type is types.SHARED else types.U64
        )
    item, type_ = as_number(item)
    if type_.weak and type_.dtype.kind != "b":
        raise CompileError(
            f"A Python {type_} does not say how wide its register is.",
            "Convert it, for example with lw.int32() or lw.float32().",
        )
    return build(core.CAST, convert(item, type_).value, to=_register_type(type_.dtype))


@macro
def asm(
    text: str,
    /,
    *operands: Any,
    returns: Any = None,
    pure: bool = False,
    requires: Iterable[str] = (),
) -> Any:
    """Inline PTX. As in CUDA C++, %0, %1, ... name the results and then the operands.

    `returns` is a dtype or a tuple of them. An array operand is its address: 32 bits in shared
    memory, else 64. With `pure`, the text touches no memory, and may be moved or removed. The
    features that it needs are inferred, and `requires` states more.
    """
    if not isinstance(text, str):
        raise CompileError(
            f"The text of nvgpu.asm must be a constant string, not {describe(text)}."
        )
    code = ptx_features.without_comments(text).replace("%%", "%")
    if not re.fullmatch(r"[\t\n\r -~]*", code) or code.count("{") != code.count("}"):
        raise CompileError("Inline PTX must be ASCII, with its braces in pairs.")
    several = isinstance(returns, tuple)
    results = [
        dtypes.parse(each) for each in (returns if several else [returns]) if each is not None
    ]
    count = len(results) + len(operands)
    for number in re.findall(r"%(\d+)", code):
        if len(number) > 4 or int(number) >= count:
            raise CompileError(
                f"The text uses %{number}, and there are {count} results and operands."
            )
    tracer = current()
    tracer.require(feature_set(requires), "nvgpu.asm")
    arrays = [each.storage for each in operands if isinstance(each, Array)]
    is_pure = bool(getattr(truth(pure), "number", False))
    op = tracer.build.emit(
        nvgpu.PURE_ASM if is_pure else nvgpu.ASM,
        list(map(_operand, operands)),
        list(map(_register_type, results)),
        text=code,
        features=ptx_features.needed_by(code),
        cooperates=ptx_features.cooperates(code),
        roots=frozenset().union(*(storage.roots for storage in arrays)),
    )
    values = tuple(
        Number(NumberType(dtype), tracer.build(core.CAST, result, to=dtype.part))
        for dtype, result in zip(results, op.results, strict=True)
    )
    return values if several else next(iter(values), None)
