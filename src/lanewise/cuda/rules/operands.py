"""The types that numba converts operands to."""

from __future__ import annotations

from collections.abc import Callable, Container
from functools import reduce
from typing import Any

from lanewise.frontend import dtypes, inference
from lanewise.frontend.context import current
from lanewise.frontend.dtypes import DType, NumberType
from lanewise.language.conversions import as_number, finished

# The numbers of operands that a rule is for, and the rule.
Table = dict[Any, tuple[Container[int], Callable[..., Any]]]

# numba takes an unsigned integer to a float by way of the next signed type.
_SIGNED = {dtypes.UINT8: dtypes.INT16, dtypes.UINT16: dtypes.INT32}


def usual(function: Any, *items: Any) -> Any:
    """The core's meaning of a call, under the kernel's options."""
    tracer = current()
    function, items = inference.retyped(tracer, function, items)
    return tracer.call(function, *items)


def dtype_of(item: Any) -> DType:
    return dtypes.UINT64 if inference.needs_uint64(item) else as_number(item)[1].dtype


def kinds(*items: Any) -> set[str]:
    return {dtype_of(item).kind for item in items}


def are_integers(*items: Any) -> bool:
    return kinds(*items) <= set("biu")


def unified(*given: DType) -> DType:
    return reduce(dtypes.promote, map(NumberType, given)).dtype


def inexact(*items: Any, least: DType = dtypes.FLOAT32) -> DType:
    """The smallest float or complex type that numba thinks it safe to convert all of them to."""
    return unified(least, *(_SIGNED.get(own, own) for own in map(dtype_of, items)))


def as_type(dtype: DType, *items: Any) -> list[Any]:
    """Python's numbers stay so if they have this type, since constants then fold."""
    weak = dtype in dtypes.OF_PYTHON.values()
    return [finished(each, NumberType(dtype, weak and as_number(each)[1].weak)) for each in items]


def as_inexact(*items: Any) -> list[Any]:
    return as_type(inexact(*items), *items)
