"""C's types as users write them, and how a value of each lies in memory.

A type is a scalar type, `Pointer[dtype]`, `Vector[dtype, count]`, or a struct: a named tuple or a
dataclass with annotated fields, a tuple of types, or a NumPy structured dtype.
"""

from __future__ import annotations

import collections
import dataclasses
import sys
import typing
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.frontend import dtypes, elements
from lanewise.frontend.dtypes import DType

_LARGEST = 4096


class PointerType(NamedTuple):
    dtype: DType | None  # None is `void`.
    writable: bool

    def __repr__(self) -> str:
        return f"lanewise.{'' if self.writable else 'Const'}Pointer[{self.dtype}]"


class Pointer:
    """`Pointer[dtype]` is `dtype *`, and takes a dense array. `Pointer[None]` is `void *`."""

    writable = True

    def __class_getitem__(cls, dtype: Any) -> PointerType:
        return PointerType(None if dtype is None else elements.parse(dtype), cls.writable)


class ConstPointer(Pointer):
    """`const dtype *`. It also takes a read-only array."""

    writable = False


class VectorType(NamedTuple):
    dtype: DType
    lanes: int

    def __repr__(self) -> str:
        return f"lanewise.Vector[{self.dtype}, {self.lanes}]"


class Vector:
    """`Vector[float32, 4]` is CUDA's `float4`. In a kernel its value is a tuple."""

    def __class_getitem__(cls, spec: Any) -> VectorType:
        if not (isinstance(spec, tuple) and len(spec) == 2 and spec[1] in (1, 2, 3, 4)):
            raise CompileError("Write Vector[dtype, count], with a count from 1 to 4.")
        return VectorType(dtypes.parse(spec[0]), spec[1])


class Layout(NamedTuple):
    """Either `leaf` is a number's or a pointer's type, or `fields` lists offsets and layouts."""

    size: int
    alignment: int
    leaf: DType | PointerType | None = None
    fields: tuple[tuple[int, Layout], ...] = ()
    cls: Any = tuple  # What holds the fields in a kernel, and their names.
    names: tuple[str, ...] = ()

    @property
    def is_aggregate(self) -> bool:
        """Whether C passes it as bytes. Complex numbers and narrow floats are structs there."""
        leaf = self.leaf
        return leaf is None or (isinstance(leaf, DType) and (leaf.kind == "c" or leaf.narrow_float))

    @property
    def passed_size(self) -> int:
        """A scalar is widened to 32 bits when it is passed on its own."""
        return self.size if self.is_aggregate else max(self.size, 4)

    @property
    def word_size(self) -> int:
        """It crosses a call in words of this many bytes."""
        return 8 if self.alignment >= 8 else 4

    def leaves(self, start: int = 0) -> Iterator[tuple[int, DType | PointerType]]:
        if self.leaf is not None:
            yield start, self.leaf
        for offset, field in self.fields:
            yield from field.leaves(start + offset)


def _rounded(size: int, alignment: int) -> int:
    return -(-size // alignment) * alignment


def _struct(members: Sequence[Layout], least_alignment: int = 1, **holder: Any) -> Layout:
    if not members:
        raise CompileError("A struct needs at least one field.")
    end, fields = 0, []
    for member in members:
        fields.append((_rounded(end, member.alignment), member))
        end = fields[-1][0] + member.size
    if end > _LARGEST:
        raise CompileError(f"A struct can have at most {_LARGEST} bytes.", "Pass a pointer.")
    alignment = max(least_alignment, *(member.alignment for member in members))
    return Layout(_rounded(end, alignment), alignment, None, tuple(fields), **holder)


def _of_record_dtype(dtype: np.dtype[Any]) -> Layout:
    names, fields = dtype.names or (), typing.cast(Any, dtype.fields)
    cls = typing.cast(Any, collections.namedtuple)("Record", names, rename=True)
    result = _struct([layout_of(fields[name][0]) for name in names], cls=cls, names=cls._fields)
    offsets = [offset for offset, _ in result.fields]
    if offsets != [fields[name][1] for name in names] or result.size != dtype.itemsize:
        raise CompileError(
            f"{dtype} is not laid out as C would lay it out.", "Make it with align=True."
        )
    return result


def layout_of(spec: Any) -> Layout:
    if isinstance(spec, PointerType):
        return Layout(8, 8, spec)
    if isinstance(spec, VectorType):
        whole = spec.dtype.itemsize * spec.lanes
        return _struct(
            [layout_of(spec.dtype)] * spec.lanes, 1 if spec.lanes == 3 else min(whole, 16)
        )
    if isinstance(spec, np.dtype) and spec.names:
        return _of_record_dtype(spec)
    if isinstance(spec, np.dtype) and spec.subdtype:
        element, (count, *rest) = spec.subdtype
        return _struct([layout_of(np.dtype((element, tuple(rest))))] * min(count, _LARGEST + 1))
    if type(spec) is tuple:
        return _struct(list(map(layout_of, spec)))
    if isinstance(spec, type) and dataclasses.is_dataclass(spec):
        return _of_class(spec, tuple(field.name for field in dataclasses.fields(spec)))
    if isinstance(spec, type) and hasattr(spec, "_fields"):
        return _of_class(spec, spec._fields)
    if spec is int or spec is float:
        raise CompileError(
            f"Python's {spec.__name__} does not say which C type it is.",
            f"Use lw.{spec.__name__}32 or lw.{spec.__name__}64.",
        )
    dtype = dtypes.parse(spec)
    return Layout(dtype.itemsize, dtype.itemsize, dtype)


def _field_type(cls: type, name: str) -> Any:
    for owner in cls.__mro__:
        if name in (hints := getattr(owner, "__annotations__", {})):
            hint = getattr(hints[name], "__forward_arg__", hints[name])
            scope = getattr(sys.modules.get(owner.__module__), "__dict__", {})
            try:
                return eval(hint, scope) if isinstance(hint, str) else hint
            except (NameError, AttributeError, SyntaxError) as error:
                raise CompileError(
                    f"The annotation of {cls.__name__}.{name} cannot be read: {error}."
                ) from None
    raise CompileError(f"{cls.__name__}.{name} needs an annotation that names its C type.")


def _of_class(cls: type, names: tuple[str, ...]) -> Layout:
    alignment = 1 if "alignment" in names else getattr(cls, "alignment", 1)
    if not isinstance(alignment, int) or alignment < 1 or alignment.bit_count() != 1:
        raise CompileError(f"{cls.__name__}.alignment must be a power of two, not {alignment!r}.")
    members = [layout_of(_field_type(cls, name)) for name in names]
    return _struct(members, alignment, cls=cls, names=names)
