"""The types of IR values. Scalars and pointers are singletons, compared by identity.

There is no complex type and no float narrower than 32 bits: the front end splits the first into
two values, and keeps the second in an unsigned integer of its width.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple


class Scalar:
    """A bool, an integer or a float. `kind` is NumPy's letter: b, i, u or f."""

    __slots__ = ("bits", "highest", "integer", "kind", "lowest", "name")

    def __init__(self, name: str, kind: str, bits: int) -> None:
        self.name = name
        self.kind = kind
        self.bits = bits
        self.integer = kind in "iu"
        self.lowest = -(1 << (bits - 1)) if kind == "i" else 0
        self.highest = self.lowest + (1 << bits) - 1

    def wrap(self, number: int) -> int:
        """The value of this integer type that has the same low bits."""
        return ((number - self.lowest) & ((1 << self.bits) - 1)) + self.lowest

    def __repr__(self) -> str:
        return self.name


class TileType(Scalar):
    """An array that a whole block holds. Until it is lowered, it is one opaque value."""

    __slots__ = ("dtype", "shape")

    def __init__(self, dtype: Any, shape: tuple[int, ...]) -> None:
        super().__init__(f"{dtype}{list(shape)}", "t", 0)
        self.dtype = dtype  # The front end's, since it says more than a machine type.
        self.shape = shape


tile_type = cache(TileType)


class Pointer:
    """An address in one memory space."""

    __slots__ = ("space",)
    kind = "p"
    bits = 64
    integer = False

    def __init__(self, space: str) -> None:
        self.space = space

    def __repr__(self) -> str:
        return f"{self.space}*"


class Vector(NamedTuple):
    """One scalar or pointer for each lane of a SIMD register."""

    element: Scalar | Pointer
    lanes: int

    @property
    def kind(self) -> str:
        return self.element.kind

    @property
    def bits(self) -> int:
        return self.element.bits

    @property
    def integer(self) -> bool:
        return self.element.integer

    def __repr__(self) -> str:
        return f"{self.element}x{self.lanes}"


Type = Scalar | Pointer | Vector


class Struct(NamedTuple):
    """Fields that cross a call together, laid out as C lays them out."""

    fields: tuple[Type | Struct, ...]


BOOL = Scalar("bool", "b", 1)
I8, I16, I32, I64 = SIGNED = tuple(Scalar(f"i{bits}", "i", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = UNSIGNED = tuple(Scalar(f"u{bits}", "u", bits) for bits in (8, 16, 32, 64))
F32 = Scalar("f32", "f", 32)
F64 = Scalar("f64", "f", 64)

GLOBAL = Pointer("global")
SHARED = Pointer("shared")
LOCAL = Pointer("local")
CONSTANT = Pointer("constant")
CLUSTER = Pointer("cluster")  # The shared memory of any block of the cluster.
GENERIC = Pointer("generic")  # What C code passes. It may point into any space.


def signed(bits: int) -> Scalar:
    return SIGNED[bits.bit_length() - 4]


def unsigned(bits: int) -> Scalar:
    return UNSIGNED[bits.bit_length() - 4]


def element_of(type_: Type) -> Scalar | Pointer:
    """The type of one lane."""
    return type_.element if isinstance(type_, Vector) else type_


def shaped_like(model: Type, element: Scalar | Pointer) -> Type:
    """`element`, in as many lanes as `model` has."""
    return Vector(element, model.lanes) if isinstance(model, Vector) else element
