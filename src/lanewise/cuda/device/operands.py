"""How the arguments of numba's intrinsics are converted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.frontend import dtypes
from lanewise.frontend.context import Macro, current, macro
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.values import Number
from lanewise.language.conversions import as_number, convert, view
from lanewise.language.primitives import reproducibly


def typed(item: Any) -> Number:
    """`item` in the type that numba gives it: a Python number has 64 bits."""
    if type(item) is int and item >> 63 == 1:
        item = np.uint64(item)
    item, type_ = as_number(item)
    return convert(item, NumberType(type_.dtype))


def cast(item: Any, dtype: Any) -> Number:
    """`item` as `dtype`. A literal that does not fit wraps, as in 0xFFFFFFFF for an int32."""
    return convert(typed(item), NumberType(dtypes.parse(dtype)))


def integer(item: Any, what: str, kinds: str = "iu") -> Number:
    number = typed(item)
    if number.dtype.kind not in kinds:
        also = " or boolean" * ("b" in kinds)
        raise CompileError(f"{what} must be an integer{also}, not {number.dtype}.")
    return number


def named(name: str, summary: str, body: Callable[..., Any]) -> Any:
    """A macro that is made from a table."""
    body.__name__ = body.__qualname__ = name
    body.__doc__ = summary
    return Macro(body)


def with_signature(
    name: str, parameters: Sequence[Any], results: Sequence[Any], function: Callable[..., Any]
) -> Any:
    """`function`, between the conversions that a C prototype makes. Two results are a tuple."""

    def body(*arguments: Any) -> Any:
        if len(arguments) != len(parameters):
            raise CompileError(f"{name}() takes {len(parameters)} numbers, not {len(arguments)}.")
        given = current().call(function, *map(cast, arguments, parameters))
        return tuple(map(cast, given, results)) if len(results) > 1 else cast(given, results[0])

    taken, made = (
        ", ".join(np.dtype(each).name for each in side) for side in (parameters, results)
    )
    return named(name, f"{name}({taken}) -> {made}", body)


def rounding(function: Callable[..., Any], *settings: Any) -> Any:
    """`function` with its last arguments given, and with no operation fused into another."""
    return macro(lambda *operands: reproducibly(function, *operands, *settings))


def viewing(dtype: Any) -> Any:
    return macro(lambda number: view(number, dtype))
