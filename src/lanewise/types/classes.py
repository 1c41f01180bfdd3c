"""numba's type objects. They only describe values: the compiler has types of its own."""

from __future__ import annotations

import builtins
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from lanewise.frontend import dtypes


class Type:
    """`t[:]` is an array of it, `t(u, v)` a signature that returns it, and `t(1)` a cast."""

    __iter__: Any = None

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def key(self) -> Hashable:
        return self.name

    def __eq__(self, other: object) -> bool:
        try:
            return self.key == as_type(other).key
        except TypeError:
            return False

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *arguments: Any) -> Any:
        if all(map(is_type, arguments)):
            return Signature(self, tuple(map(as_type, arguments)))
        if len(arguments) != 1 or not isinstance(self, Element):
            raise TypeError(f"{self}() takes types, or one number to convert, not {arguments!r}.")
        return self.cast_python_value(*arguments)

    def __getitem__(self, subscript: Any) -> Any:
        axes = subscript if isinstance(subscript, tuple) else (subscript,)
        if not all(isinstance(each, slice) for each in axes):
            raise KeyError(f"Write an array's type as {self}[:] or {self}[:, ::1], with slices.")
        dense = [axis for axis, each in enumerate(axes) if each.step == 1]
        layout = "C" if dense == [len(axes) - 1] else "F" if dense == [0] else "A"
        return Array(self, len(axes), layout)


@dataclass(frozen=True)
class Signature:
    """With no `return_type`, that is inferred. It is no tuple, which would be one of arguments."""

    return_type: Type | None
    args: tuple[Type, ...]

    def __repr__(self) -> str:
        return f"{self.args} -> {self.return_type}"


def signature(return_type: Any, *args: Any) -> Signature:
    return Signature(as_type(return_type), tuple(map(as_type, args)))


class NoneType(Type):
    """That of a function that returns nothing."""


class Element(Type):
    """What an array can hold. NumPy takes it wherever it takes a dtype."""

    def __init__(self, dtype: Any, name: str = "") -> None:
        self.dtype: np.dtype[Any] = np.dtype(dtype)
        if self.dtype.kind in "iu":  # NumPy has two classes for 64 bits.
            self.dtype = np.dtype(self.dtype.name)
        super().__init__(name or self.dtype.name)

    @property
    def key(self) -> Hashable:
        return cast(Hashable, self.dtype.type if self.dtype.kind in "biufc" else self.dtype)

    def cast_python_value(self, value: Any) -> Any:
        return np.asarray(value).astype(self.dtype)[()]


class Boolean(Element):
    def cast_python_value(self, value: Any) -> builtins.bool:
        return builtins.bool(value)


class Number(Element):
    @property
    def bitwidth(self) -> int:
        return 8 * self.dtype.itemsize


class Integer(Number):
    @property
    def signed(self) -> bool:
        return self.dtype.kind == "i"

    @property
    def minval(self) -> int:
        return int(np.iinfo(self.dtype).min)

    @property
    def maxval(self) -> int:
        return int(np.iinfo(self.dtype).max)

    @classmethod
    def from_bitwidth(cls, bitwidth: int, signed: bool = True) -> Integer:
        return cls(f"{'' if signed else 'u'}int{bitwidth}")


class Float(Number):
    pass


class Complex(Number):
    @property
    def underlying_float(self) -> Float:
        return Float(f"float{self.bitwidth // 2}")


class NPDatetime(Element):
    def __init__(self, unit: str) -> None:
        super().__init__(f"M8[{unit}]" if unit else "M8")
        self.unit = unit


class NPTimedelta(Element):
    def __init__(self, unit: str) -> None:
        super().__init__(f"m8[{unit}]" if unit else "m8")
        self.unit = unit


class Record(Element):
    """An element of a structured array. Make one with `from_dtype`."""

    def __init__(self, dtype: np.dtype[Any]) -> None:
        super().__init__(np.dtype((np.void, dtype)), f"Record({dtype})")
        self.size = dtype.itemsize

    @classmethod
    def make_c_struct(cls, name_types: Sequence[tuple[str, Any]]) -> Record:
        return cls(np.dtype([(name, each.dtype) for name, each in name_types], align=True))


class Array(Type):
    """`layout` is "C", "F" or "A", for any. A kernel takes any strides, whatever it says."""

    def __init__(
        self, dtype: Any, ndim: int, layout: str, readonly: bool = False, aligned: bool = True
    ) -> None:
        self.dtype, self.ndim, self.layout = as_type(dtype), ndim, layout
        self.mutable, self.aligned = not readonly, aligned
        if not isinstance(self.dtype, Element):
            raise TypeError(f"An array cannot hold {self.dtype}.")
        super().__init__(f"{'readonly ' * readonly}array({self.dtype}, {ndim}d, {layout})")

    @property
    def key(self) -> Hashable:
        return self.dtype, self.ndim, self.layout, self.mutable


class CPointer(Type):
    """`dtype *`. A kernel takes it as an integer address, and indexes it with no checks."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = as_type(dtype)
        super().__init__(f"{self.dtype}*")


class RawPointer(Type):
    """`void *`."""


class Tuple(Type):
    def __init__(self, types: Sequence[Any]) -> None:
        self.types = tuple(map(as_type, types))
        super().__init__(f"Tuple({', '.join(map(str, self.types))})")

    @property
    def key(self) -> Hashable:
        return self.types

    def __len__(self) -> int:
        return len(self.types)

    def __iter__(self) -> Iterator[Type]:
        return iter(self.types)


class UniTuple(Tuple):
    def __init__(self, dtype: Any, count: int) -> None:
        super().__init__([dtype] * count)
        self.dtype, self.count = dtype, count


class Opaque(Type):
    """That of an object which only the compiler knows, such as an enum's member."""

    def __init__(self, example: Any) -> None:
        super().__init__(type(example).__name__)
        self.example = example

    @property
    def key(self) -> Hashable:
        return cast(Hashable, self.example if is_type(self.example) else type(self.example))


_OF_KINDS = {"b": Boolean, "i": Integer, "u": Integer, "c": Complex}
_TIMES = {"M": NPDatetime, "m": NPTimedelta}


def from_dtype(dtype: Any) -> Element:
    """The type of the elements of a NumPy dtype."""
    dtype = np.dtype(dtype)
    if dtype.names:
        return Record(dtype)
    if dtype.kind in _TIMES:
        return _TIMES[dtype.kind](np.datetime_data(dtype)[0].replace("generic", ""))
    if dtype.kind in "SU":
        return Element(dtype, str(dtype))
    if dtypes.of_numpy(dtype) is None:
        raise TypeError(f"Kernels have no type for {dtype}.")
    return _OF_KINDS.get(dtype.kind, Float)(dtype)


def as_dtype(given: Any) -> np.dtype[Any]:
    """The NumPy dtype of a number's or a record's type."""
    if not isinstance(type_ := as_type(given), Element):
        raise TypeError(f"NumPy has no dtype for {type_}.")
    return type_.dtype


def is_numbas(item: Any, base: str) -> bool:
    """Whether `item` is an instance of numba's class of that name. This does not import numba."""
    bases = type(item).__mro__
    return any(e.__name__ == base and e.__module__.startswith("numba") for e in bases)


def is_type(item: Any) -> bool:
    is_scalar = isinstance(item, type) and issubclass(item, np.generic)
    return is_scalar or isinstance(item, Type | np.dtype) or is_numbas(item, "Type")


def _of_numba(given: Any) -> Type:
    if is_numbas(given, "Array"):
        return Array(given.dtype, given.ndim, given.layout, not given.mutable)
    if is_numbas(given, "CPointer"):
        return CPointer(given.dtype)
    if is_numbas(given, "BaseTuple"):
        return Tuple(given.types)
    if is_numbas(given, "Record"):
        return Record(given.dtype)
    if is_numbas(given, "EnumMember"):
        return Opaque(next(iter(given.instance_class)))
    special = {"none": NoneType("none"), "void*": RawPointer("void*")}
    try:
        return special.get(given.name) or from_dtype(given.name.replace("[]", ""))
    except TypeError:
        raise TypeError(f"Kernels have no type for numba's {given}.") from None


def as_type(given: Any) -> Type:
    if isinstance(given, Type):
        return given
    if not is_type(given):
        raise TypeError(f"{given!r} is not a type. Use one of lanewise.types, such as float32[:].")
    return _of_numba(given) if is_numbas(given, "Type") else from_dtype(given)
