"""The arguments that a function is exported for: from its annotations, and from `--like`."""

from __future__ import annotations

import ast
import inspect
import zlib
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, NamedTuple

from lanewise.backends.exports import ArrayParameter, NumberParameter
from lanewise.diagnostics import CompileError, Location
from lanewise.frontend import annotations as annotated
from lanewise.frontend import dtypes
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.reads import passed_as

_PYTHON_TYPES = {python.__name__: weak for python, weak in dtypes.WEAK.items()}
_FORM = (
    "Write NAME=float32[8, 64] for an array, NAME=float32[:, :] for one of any size, NAME=float or "
    "NAME=int32 for a number, and NAME=3 for a value to compile in. Put commas between them."
)


class Literal(NamedTuple):
    """A value that is compiled in. The caller does not pass it."""

    name: str
    value: Any


Example = ArrayParameter | NumberParameter | Literal


def _size(node: ast.expr) -> int | None:
    match node:
        case ast.Slice(None, None, None):
            return None
        case ast.Constant(int(size)) if type(size) is int:
            return size
    raise ValueError


def _example(name: str, node: ast.expr) -> Example:
    match node:
        case ast.Subscript(ast.Name(dtype), sizes):
            axes = sizes.elts if isinstance(sizes, ast.Tuple) else [sizes]
            return ArrayParameter(name, dtypes.parse(dtype), tuple(map(_size, axes)))
        case ast.Name(kind):
            return NumberParameter(name, _PYTHON_TYPES.get(kind) or NumberType(dtypes.parse(kind)))
    return Literal(name, ast.literal_eval(node))


def parse(text: str) -> dict[str, Example]:
    """`text` is like the keywords of a call: "x=float32[8, 64], scale=float, depth=3"."""
    try:
        match ast.parse(f"_({text})", mode="eval").body:
            case ast.Call(ast.Name(), [], keywords) if keywords:
                found = {k.arg: _example(k.arg, k.value) for k in keywords if k.arg}
                if len(found) == len(keywords):
                    return found
    except (SyntaxError, ValueError, TypeError):
        pass
    raise CompileError(f"{text!r} does not describe arguments.", _FORM)


def _of_declaration(parameter: inspect.Parameter, hint: Any) -> Example | None:
    name, default = parameter.name, parameter.default
    if isinstance(hint, annotated.ArrayType) and default is parameter.empty:
        return ArrayParameter(name, hint.dtype, (None,) * hint.ndim)
    declared = dtypes.WEAK.get(hint) if isinstance(hint, type) else None
    if declared is None and dtypes.is_scalar_type(hint):
        dtype = dtypes.parse(hint)  # A caller has no narrow float, and the kernel rounds anyway.
        declared = dtypes.WEAK[float] if dtype.narrow_float else NumberType(dtype)
    if default is parameter.empty:
        return declared and NumberParameter(name, declared)
    if annotated.is_const(hint) or (own := passed_as(default)) is None:
        return Literal(name, default)
    return NumberParameter(name, declared or own, default)


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return [
        each
        for each in inspect.signature(function).parameters.values()
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def examples_for(
    function: Callable[..., Any], name: str, given: Mapping[str, Example], where: Location | None
) -> list[Example]:
    """One for each of its parameters."""
    hints = annotated.hints(function) if isinstance(function, FunctionType) else {}
    found = {
        each.name: given.get(each.name) or _of_declaration(each, hints.get(each.name))
        for each in parameters_of(function)
    }
    for key, example in found.items():
        if annotated.is_const(hints.get(key)) and not isinstance(example, Literal):
            raise CompileError(
                f"`{name}` cannot be exported without the value of `{key}`, which is compiled in.",
                f'Give it a default, or export with --like "{key}=VALUE".',
                where,
            )
    if missing := [key for key, example in found.items() if example is None]:
        raise CompileError(
            f"`{name}` cannot be exported, since no type is given for {', '.join(missing)}.",
            "Annotate each with a type such as lw.Array[lw.float32, 2], lw.int32 or float, or "
            f'export with --like "{missing[0]}=float32[8, 64]".',
            where,
        )
    return [example for example in found.values() if example is not None]


def stand_in(parameter: NumberParameter) -> Any:
    """A number of its type. A trace may divide by it, or by its distance from 1 or from another."""
    dtype = parameter.type.dtype
    value = 3 + zlib.crc32(parameter.name.encode()) / 2**32
    return (dtypes.PYTHON_TYPE[dtype.kind] if parameter.type.weak else dtype.scalar_type)(value)


def as_call(
    function: Callable[..., Any], values: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The arguments and keywords that give each parameter its value."""
    named = [each.name for each in parameters_of(function) if each.kind == each.KEYWORD_ONLY]
    positional = tuple(value for name, value in values.items() if name not in named)
    return positional, {name: values[name] for name in named}
