"""The optional annotations of a kernel's parameters."""

from __future__ import annotations

from collections.abc import Sequence
from types import FunctionType
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TypeVar

from lanewise.diagnostics import LaunchError
from lanewise.frontend import dtypes, elements, values
from lanewise.frontend.dtypes import DType, NumberType
from lanewise.frontend.reads import Alignment, ArraySignature

if TYPE_CHECKING:
    from lanewise.frontend.tracer import Tracer

_Item = TypeVar("_Item")
_COMPILED_IN = "compiled in"
Const = Annotated[_Item, _COMPILED_IN]


class ArrayType(NamedTuple):
    dtype: DType
    ndim: int

    def typical(self) -> ArraySignature:
        """The signature of a freshly allocated array of this type."""
        return ArraySignature(self.dtype, self.ndim, self.ndim - 1, Alignment.VECTOR)

    def __repr__(self) -> str:
        return f"lanewise.Array[{self.dtype}, {self.ndim}]"


class Array:
    """`Array[dtype, ndim]` annotates a parameter, and stands for an argument in `compile`."""

    def __class_getitem__(cls, spec: Any) -> ArrayType:
        if not (isinstance(spec, tuple) and len(spec) == 2 and spec[1] in range(65)):
            raise TypeError("Write Array[dtype, ndim], such as Array[float32, 2].")
        return ArrayType(elements.parse(spec[0]), spec[1])


def hints(function: FunctionType) -> dict[str, Any]:
    """The annotation of each parameter, evaluated if it is a string."""

    def evaluated(hint: Any) -> Any:
        try:
            return eval(hint, function.__globals__) if isinstance(hint, str) else hint
        except Exception:
            # It may be prose, or use names that are local or only for type checkers.
            return Const if hint.partition("[")[0].rpartition(".")[2] == "Const" else None

    return {name: evaluated(hint) for name, hint in function.__annotations__.items()}


def is_const(hint: Any) -> bool:
    return _COMPILED_IN in getattr(hint, "__metadata__", ())


def parameter_names(function: FunctionType, positional: int, keywords: Sequence[str]) -> list[str]:
    """The parameter that each argument of a call goes to."""
    code = function.__code__
    names = list(code.co_varnames[: min(positional, code.co_argcount)])
    rest = code.co_varnames[code.co_argcount + code.co_kwonlyargcount :][:1] or ("argument",)
    return [*names, *rest * (positional - len(names)), *keywords]


def conform(tracer: Tracer, name: str, item: Any, hint: Any) -> Any:
    """The argument `item`, checked against an array type or converted to a scalar type."""
    if isinstance(hint, ArrayType):
        if not isinstance(item, values.Array) or (item.dtype, len(item.shape)) != hint:
            wanted = f"a {hint.ndim}-D array of {hint.dtype}"
            raise LaunchError(f"`{name}` must be {wanted}, and is {values.describe(item)}.")
    elif dtypes.is_scalar_type(hint):
        if values.number_type(item) is None:
            raise LaunchError(f"`{name}` must be a number, and is {values.describe(item)}.")
        return tracer.language.convert(item, NumberType(dtypes.parse(hint)))
    return item
