"""The element types of the language, and how they promote (NEP 50).

ml_dtypes is slow to import, so its types are known here by name and imported only on demand.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.ir import types
from lanewise.ir.types import Scalar


class DType:
    """One element type. `part` is the IR type of a number, or of each half of a complex one."""

    __slots__ = ("itemsize", "kind", "name", "narrow_float", "part", "unit")

    def __init__(self, name: str, kind: str, itemsize: int, part: Scalar) -> None:
        self.name = name
        self.kind = kind
        self.itemsize = itemsize
        self.unit = itemsize  # The power of two that the elements of a usual array are aligned to.
        self.part = part
        self.narrow_float = kind == "f" and itemsize < 4
        BY_NAME[name] = self

    @property
    def scalar_type(self) -> Any:
        """The NumPy or ml_dtypes class."""
        if hasattr(np, self.name):
            return getattr(np, self.name)
        import ml_dtypes

        return getattr(ml_dtypes, self.name)

    @property
    def real(self) -> DType:
        return OF_PART[self.part] if self.kind == "c" else self

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (self.name,)

    def __repr__(self) -> str:
        return self.name


BY_NAME: dict[str, DType] = {}
BOOL = DType("bool", "b", 1, types.BOOL)
INT8, INT16, INT32, INT64 = (DType(f"int{t.bits}", "i", t.bits // 8, t) for t in types.SIGNED)
UINT8, UINT16, UINT32, UINT64 = (
    DType(f"uint{t.bits}", "u", t.bits // 8, t) for t in types.UNSIGNED
)
FLOAT32 = DType("float32", "f", 4, types.F32)
FLOAT64 = DType("float64", "f", 8, types.F64)
OF_PART: dict[Any, DType] = {dtype.part: dtype for dtype in BY_NAME.values()}
COMPLEX64 = DType("complex64", "c", 8, types.F32)
COMPLEX128 = DType("complex128", "c", 16, types.F64)
FLOAT16 = DType("float16", "f", 2, types.U16)
BFLOAT16 = DType("bfloat16", "f", 2, types.U16)
FLOAT8 = tuple(
    DType(f"float8_{name}", "f", 1, types.U8) for name in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz")
)

OF_PYTHON: dict[Any, DType] = {bool: BOOL, int: INT64, float: FLOAT64, complex: COMPLEX128}
PYTHON_TYPE: dict[str, type] = {"b": bool, "i": int, "f": float, "c": complex}
_RANK = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


class NumberType(NamedTuple):
    """A dtype, or with `weak` the Python type that it stands for."""

    dtype: DType
    weak: bool = False

    def __str__(self) -> str:
        return PYTHON_TYPE[self.dtype.kind].__name__ if self.weak else self.dtype.name


WEAK = {python: NumberType(dtype, True) for python, dtype in OF_PYTHON.items()}


@cache
def of_numpy(dtype: Any) -> DType | None:
    """Our type for a NumPy dtype or scalar class, if there is one."""
    try:
        dtype = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        return None
    return BY_NAME.get(dtype.name) if dtype.isnative else None


def is_scalar_type(item: Any) -> bool:
    """Whether `item` is the NumPy or ml_dtypes class of one of our types."""
    is_numpy = isinstance(item, type) and issubclass(item, np.generic)
    return is_numpy and of_numpy(item) is not None


def parse(spec: Any) -> DType:
    """The type that a user's `dtype` argument names."""
    if isinstance(spec, DType):
        return spec
    found = None
    if isinstance(spec, str) and spec in BY_NAME:
        found = BY_NAME[spec]
    elif isinstance(spec, type | str | np.dtype):
        found = of_numpy(spec)
    elif type(spec).__module__ == "torch":
        found = BY_NAME.get(str(spec).removeprefix("torch."))
    if found is None:
        raise CompileError(
            f"{spec!r} is not an element type that kernels support.",
            f"The types are {', '.join(BY_NAME)}.",
        )
    return found


@cache
def promote(first: NumberType, second: NumberType) -> NumberType:
    """The type of arithmetic on both."""
    if first.weak == second.weak:
        return NumberType(_promote_strong(first.dtype, second.dtype), first.weak)
    weak, strong = (first.dtype, second.dtype) if first.weak else (second.dtype, first.dtype)
    if _RANK[weak.kind] <= _RANK[strong.kind]:
        return NumberType(strong)
    if weak.kind == "c" and strong.kind == "f":
        return NumberType(_promote_strong(strong, COMPLEX64))
    return NumberType(weak)


def _promote_strong(first: DType, second: DType) -> DType:
    if first is second:
        return first
    if first.narrow_float and second.narrow_float:
        return FLOAT32
    names = (FLOAT16.name if dtype.narrow_float else dtype.name for dtype in (first, second))
    result = BY_NAME[np.promote_types(*names).name]
    if result is FLOAT16:
        return first if first.narrow_float else second
    return result


def accumulator(dtype: DType) -> DType:
    """`dtype`, widened to 32 bits if it is a narrower number."""
    if dtype.itemsize >= 4 or dtype is BOOL:
        return dtype
    return {"i": INT32, "u": UINT32, "f": FLOAT32}[dtype.kind]
