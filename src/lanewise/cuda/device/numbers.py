"""Operations on bits and numbers that Python has no spelling for."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.cuda.device.operands import cast, integer, typed
from lanewise.frontend import dtypes
from lanewise.frontend.context import current, macro
from lanewise.language import primitives
from lanewise.language.primitives import select


@macro
def popc(x: Any) -> Any:
    """How many bits of `x` are 1."""
    return primitives.popcount(integer(x, "The argument of popc()"))


@macro
def clz(x: Any) -> Any:
    """How many zeros there are above the top 1 of `x`."""
    return primitives.leading_zeros(integer(x, "The argument of clz()"))


@macro
def ffs(x: Any) -> Any:
    """The position of the lowest 1 of `x`, counted from 1, as a uint32; 0 if there is none."""
    x = integer(x, "The argument of ffs()")
    return cast(select(x, primitives.trailing_zeros(x) + 1, x), np.uint32)


@macro
def brev(x: Any) -> Any:
    """The bits of `x` in reverse order, as a uint32 or a uint64."""
    x = integer(x, "The argument of brev()")
    return primitives.reverse_bits(cast(x, np.uint64 if x.dtype.itemsize > 4 else np.uint32))


def _as_floats(*items: Any) -> list[Any]:
    """In float32 if that is the only float type among them, and else in float64."""
    sizes = {each.dtype.itemsize for each in map(typed, items) if each.dtype.kind == "f"}
    dtype = dtypes.FLOAT32 if max(sizes, default=8) < 8 else dtypes.FLOAT64
    return [cast(item, dtype) for item in items]


@macro
def fma(a: Any, b: Any, c: Any) -> Any:
    """a * b + c, rounded once."""
    return primitives.fma(*_as_floats(a, b, c))


@macro
def cbrt(a: Any) -> Any:
    """The cube root."""
    return current().call(np.cbrt, *_as_floats(a))


@macro
def selp(test: Any, a: Any, b: Any) -> Any:
    """`a if test else b`, with no branch."""
    return select(test, typed(a), typed(b))
