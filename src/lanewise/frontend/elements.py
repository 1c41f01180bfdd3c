"""The element types that are not plain numbers: records, dates, durations and strings.

The IR never sees them. Each is read and written through views whose elements are numbers. Equal
layouts give one object, so they are compared by identity, as the number types are.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.frontend import dtypes
from lanewise.frontend.dtypes import DType

_CODES = {"M": dtypes.INT64, "m": dtypes.INT64, "S": dtypes.UINT8, "U": dtypes.UINT32}
OTHERS = "datetime64, timedelta64, fixed-width strings and records of any of these"


class Field(NamedTuple):
    dtype: DType
    offset: int
    shape: tuple[int, ...] = ()  # That of a subarray.


def _name(numpy: np.dtype[Any], fields: dict[str, Field]) -> str:
    if not numpy.names:
        return str(numpy)
    listed = (f"{name}: {each.dtype}{list(each.shape) or ''}" for name, each in fields.items())
    return f"({', '.join(listed)}; {numpy.itemsize} bytes)"


class Compound(DType):
    """A record of `fields`. Any other kind has one field with no name: its ticks or characters.

    Reading a record gives a reference to it, or with `value_class` an instance of that.
    """

    __slots__ = ("fields", "numpy", "value_class")

    def __init__(self, numpy: np.dtype[Any], fields: dict[str, Field], value_class: Any = None):
        self.numpy, self.fields, self.value_class = numpy, fields, value_class
        self.name = value_class.__name__ if value_class else _name(numpy, fields)
        self.kind, self.itemsize, self.narrow_float = numpy.kind, numpy.itemsize, False
        widest = max(field.dtype.real.unit for field in fields.values())
        self.unit = min(widest, self.itemsize & -self.itemsize)

    @property
    def scalar_type(self) -> Any:
        """No class says as much as the dtype does."""
        return self.numpy

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (self.value_class or self.numpy,)

    @property
    def part(self) -> Any:  # type: ignore[override]
        raise CompileError(f"Numbers are needed here, and these elements are {self}.")


_KNOWN: dict[Any, Compound] = {}


def of_numpy(dtype: Any) -> DType | None:
    """Our type for the elements of an array of `dtype`, if there is one."""
    if not isinstance(dtype, np.dtype):
        try:
            dtype = np.dtype(dtype)
        except (TypeError, ValueError, SyntaxError):
            return None
    return dtypes.of_numpy(dtype) or _KNOWN.get(dtype) or _compound(dtype)


def _compound(dtype: np.dtype[Any]) -> Compound | None:
    if not dtype.itemsize:
        return None
    if dtype.names:
        fields, formats = {}, []
        for name in dtype.names:
            own, offset = dtype.fields[name][:2]  # type: ignore[index]
            if (element := of_numpy(own.base)) is None:
                return None
            fields[name] = Field(element, offset, own.shape)
            formats.append((element.scalar_type, own.shape))
        # A copy, since the names of the user's dtype can be changed in place.
        offsets = [field.offset for field in fields.values()]
        layout: Any = {"names": list(fields), "formats": formats, "offsets": offsets}
        dtype = np.dtype(layout | {"itemsize": dtype.itemsize})
    elif dtype.kind in _CODES and dtype.isnative:
        code = _CODES[dtype.kind]
        fields = {"": Field(code, 0, (dtype.itemsize // code.itemsize,) * (dtype.kind in "SU"))}
    else:
        return None
    return _KNOWN.setdefault(dtype, Compound(dtype, fields))


def parse(spec: Any) -> DType:
    """The element type that a user's `dtype` argument names, for an array."""
    if isinstance(spec, type) and hasattr(spec, "lanewise_element"):
        spec = spec.lanewise_element
    return (isinstance(spec, np.dtype | str) and of_numpy(spec)) or dtypes.parse(spec)


def require_numbers(dtype: DType, name: str, user: str) -> None:
    if isinstance(dtype, Compound):
        raise CompileError(
            f"{user} takes arrays of numbers, and the elements of {name} are {dtype}.",
            "Pass a field or a view of it, or use lw.kernel.",
        )


def is_structured(dtype: DType) -> bool:
    return dtype.kind == "V"
