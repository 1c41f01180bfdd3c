"""What an expression in a kernel evaluates to.

Anything known at compile time is the Python object itself: a number, a string, a function, a type.
Tuples and frozen dataclasses may hold run-time values. The classes here stand for the rest.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import operator
from collections import OrderedDict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from lanewise.diagnostics import CompileError, NeedsConstant
from lanewise.frontend import dtypes
from lanewise.frontend.context import current
from lanewise.frontend.dtypes import DType, NumberType
from lanewise.ir import Constant, Value
from lanewise.ir.nodes import next_serial
from lanewise.ir.types import I64, TileType

if TYPE_CHECKING:
    from lanewise.frontend.reads import Read


def _forward(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: current().call(function, *operands)


def _reflected(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda right, left: current().call(function, left, right)


class Number:
    """A run-time number. Its operators emit IR, so that builtins can use them as kernels do."""

    __slots__ = ("dtype", "parts", "type", "value")
    __array_ufunc__ = None

    def __init__(self, type_: NumberType, *parts: Value) -> None:
        self.type = type_
        self.dtype = type_.dtype
        self.parts = parts
        self.value = parts[0]

    __add__, __radd__ = _forward(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _forward(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _forward(operator.mul), _reflected(operator.mul)
    __floordiv__, __rfloordiv__ = _forward(operator.floordiv), _reflected(operator.floordiv)
    __mod__, __rmod__ = _forward(operator.mod), _reflected(operator.mod)
    __and__, __rand__ = _forward(operator.and_), _reflected(operator.and_)
    __or__, __ror__ = _forward(operator.or_), _reflected(operator.or_)
    __xor__, __rxor__ = _forward(operator.xor), _reflected(operator.xor)
    __lt__, __le__ = _forward(operator.lt), _forward(operator.le)
    __gt__, __ge__ = _forward(operator.gt), _forward(operator.ge)
    __neg__ = _forward(operator.neg)

    def __repr__(self) -> str:
        return f"a run-time {self.type}"

    def __bool__(self) -> bool:
        raise NeedsConstant("This value must be known at compile time.", MAKE_CONSTANT)


MAKE_CONSTANT = "Use a literal, a global, or a parameter annotated with lw.Const."
_STRONG = {part: NumberType(dtype) for part, dtype in dtypes.OF_PART.items()}
DICTS = (dict, OrderedDict)
FIXED_CONTAINERS = "Tuples, lists and dicts are fixed in a kernel. Use gpu.local(shape, dtype)."


def number(type_: NumberType, *parts: Value) -> Any:
    """A `Number`, or the Python number itself if it is weak and constant."""
    if type_.weak and type(parts[0]) is type(parts[-1]) is Constant:
        known = [part.number for part in parts if isinstance(part, Constant)]
        return dtypes.PYTHON_TYPE[type_.dtype.kind](*known)
    return Number(type_, *parts)


def weak_int(value: Value) -> Any:
    return number(dtypes.WEAK[int], value)


def strong(value: Value) -> Number:
    return Number(_STRONG[value.type], value)


def number_type(item: Any) -> NumberType | None:
    """The type of `item`, if it is a number of any sort."""
    if isinstance(item, Number):
        return item.type
    if (weak := dtypes.WEAK.get(type(item))) is not None:
        return weak
    if isinstance(item, np.generic):
        dtype = dtypes.of_numpy(item.dtype)
        return NumberType(dtype) if dtype else None
    return next((weak for cls, weak in dtypes.WEAK.items() if isinstance(item, cls)), None)


def known(item: Any) -> Any:
    """`item`, or the NumPy scalar that it is if it is a constant `Number`."""
    if isinstance(item, Number) and isinstance(item.value, Constant):
        if item.dtype.kind != "c" and not item.dtype.narrow_float:
            return item.dtype.scalar_type(item.value.number)
    return item


def constant_int(item: Any, what: str) -> int:
    item = known(item)
    type_ = number_type(item)
    if type_ is None or type_.dtype.kind not in "biu":
        raise CompileError(f"{what} must be an integer, not {describe(item)}.")
    if isinstance(item, Number):
        raise NeedsConstant(f"{what} must be known at compile time.", MAKE_CONSTANT)
    return int(item)


class Coded:
    """A run-time value that an int64 stands for. Its `sort` is an enum, or the dtype of a time."""

    __array_ufunc__ = None

    def __init__(self, sort: Any, code: Value) -> None:
        self.sort = sort
        self.code = code


class IntegerMember(Number, Coded):
    """A member of an enum that derives from int."""

    def __init__(self, sort: Any, code: Value) -> None:
        Number.__init__(self, dtypes.WEAK[int], code)
        Coded.__init__(self, sort, code)


TIMES = np.datetime64, np.timedelta64


@functools.lru_cache(256)
def is_coded_by_value(cls: Any) -> bool:
    values = [member.value for member in cls.__members__.values()]
    return all(type(each) is int and I64.lowest <= each <= I64.highest for each in values)


def codes_of(cls: Any) -> dict[Any, int]:
    """For each member of an enum."""
    members = enumerate(dict.fromkeys(cls.__members__.values()))
    return {each: each.value if is_coded_by_value(cls) else k for k, each in members}


def sort_of(item: Any) -> Any:
    """That of a `Coded` value, or of a constant that can become one. Anything else has None."""
    if isinstance(item, Coded):
        return item.sort
    if isinstance(item, enum.Enum):
        is_plain = not isinstance(item, int | float | complex | str | tuple | enum.Flag)
        return type(item) if is_plain or is_coded_by_value(type(item)) else None
    return item.dtype if isinstance(item, TIMES) else None


def is_time(item: Any) -> bool:
    return isinstance(sort_of(item), np.dtype)


def coded(sort: Any, code: Value) -> Any:
    """A `Coded` value, or the Python object itself if it is constant."""
    if not isinstance(code, Constant):
        is_integer = isinstance(sort, type) and issubclass(sort, int)
        return (IntegerMember if is_integer else Coded)(sort, code)
    if isinstance(sort, np.dtype):
        return np.int64(code.number).view(sort)
    if issubclass(sort, enum.Flag):
        return sort(code.number)
    # Where no path has given a value, the code is arbitrary.
    members = {own: member for member, own in codes_of(sort).items()}
    return members.get(int(code.number), next(iter(sort)))


class Storage(NamedTuple):
    """What is known at compile time about the memory behind an array."""

    dtype: DType
    unit: int  # Strides count in this many bytes, and every element is aligned to it.
    roots: frozenset[int] = frozenset()  # The launch words of the arguments that it may be part of.
    readonly: bool = False
    swizzle: int = 0  # The bytes in a row, if addresses are swizzled when they are used.


class Array:
    """A strided view of memory. Each size and stride is a Python int or a weak `Number`."""

    __slots__ = ("pointer", "shape", "storage", "strides")

    def __init__(
        self, storage: Storage, pointer: Value, shape: tuple[Any, ...], strides: tuple[Any, ...]
    ) -> None:
        self.storage = storage
        self.pointer = pointer
        self.shape = shape
        self.strides = strides

    @property
    def dtype(self) -> DType:
        return self.storage.dtype


class Tile:
    """An array of constant shape that a whole block holds, by value."""

    __slots__ = ("dtype", "shape", "value")

    def __init__(self, value: Value) -> None:
        assert isinstance(value.type, TileType)
        self.value = value
        self.dtype: DType = value.type.dtype
        self.shape = value.type.shape


class Tracked:
    """An object of the user's. Whatever a kernel reads from it is read again at each launch."""

    __slots__ = ("object", "read")

    def __init__(self, object_: Any, read: Read) -> None:
        self.object = object_
        self.read = read

    def __repr__(self) -> str:
        return repr(self.object)


class Scoped:
    """A compile-time object that may refer to run-time values, and so cannot leave their region."""

    def __init__(self) -> None:
        self.serial = next_serial()


@dataclasses.dataclass(frozen=True)
class Either:
    """An array whose memory depends on the path. Each field is as a variable that may be unset."""

    in_global: Any
    in_shared: Any
    in_local: Any


class Iteration(Scoped):
    """What a `for` loop can run over: `item(counter)` for each counter of a range."""

    def __init__(
        self, start: Any, stop: Any, step: Any = 1, item: Callable[[Any], Any] | None = None
    ) -> None:
        super().__init__()
        self.start, self.stop, self.step = start, stop, step
        self.item = item

    def at(self, counter: Any) -> Any:
        return self.item(counter) if self.item else counter

    def counters(self) -> range | None:
        """The range, if it is known at compile time."""
        bounds = (self.start, self.stop, self.step)
        return None if any(isinstance(each, Number) for each in bounds) else range(*bounds)


class Text(Scoped):
    """An f-string with run-time fields: strings, and (value, conversion, spec) for each field."""

    def __init__(self, pieces: list[Any]) -> None:
        super().__init__()
        self.pieces = pieces


class Method(Scoped):
    """A function with its first argument given."""

    def __init__(self, function: Any, receiver: Any) -> None:
        super().__init__()
        self.function = function
        self.receiver = receiver


class Raised(Scoped):
    """An exception that has been made and waits for `raise`."""

    def __init__(self, cls: type[BaseException], arguments: tuple[Any, ...]) -> None:
        super().__init__()
        self.cls = cls
        self.arguments = arguments


def is_record(item: Any) -> bool:
    """Whether `item` is an instance of a dataclass."""
    return hasattr(type(item), "__dataclass_fields__")


def is_reference(item: Any) -> bool:
    """Whether `item` is an element of a structured array. It stands for the memory, as in NumPy."""
    return type(item) is Array and not item.shape and item.dtype.kind == "V"


def field_names(cls: type) -> tuple[str, ...]:
    """The fields of a named tuple or a dataclass. Any other class has none."""
    if hasattr(cls, "__dataclass_fields__"):
        return tuple(field.name for field in dataclasses.fields(cls))
    return getattr(cls, "_fields", ()) if issubclass(cls, tuple) else ()


def is_frozen(item: Any) -> bool:
    return is_record(item) and bool(item.__dataclass_params__.frozen)


def type_of(item: Any) -> Any:
    """What `type(item)` gives in a kernel."""
    if isinstance(item, Coded):
        return item.sort.type if is_time(item) else item.sort
    if isinstance(item, Number):
        return dtypes.PYTHON_TYPE[item.dtype.kind] if item.type.weak else item.dtype.scalar_type
    if isinstance(item, Tracked):
        return type(item.object)
    if is_reference(item):
        return np.void
    return {Array: np.ndarray, Tile: np.ndarray, Text: str}.get(type(item), type(item))


def is_constant(item: Any) -> bool:
    """Whether `item` is an ordinary Python object through and through."""
    if isinstance(item, tuple):
        return all(map(is_constant, item))
    if isinstance(item, dict):
        return all(map(is_constant, item.values()))
    if isinstance(item, slice):
        return is_constant((item.start, item.stop, item.step))
    if is_record(item):
        return all(is_constant(getattr(item, name, None)) for name in field_names(type(item)))
    return not isinstance(item, Number | Array | Tile | Scoped | Tracked | Coded)


def describe(item: Any) -> str:
    """What sort of thing `item` is, for an error message."""
    if (sort := sort_of(item)) is not None:
        return str(sort) if is_time(item) else f"a member of {sort.__name__}"
    if (type_ := number_type(item)) is not None:
        return str(type_)
    if isinstance(item, Either):
        return "an array whose memory depends on a branch"
    if isinstance(item, Array):
        space = getattr(item.pointer.type, "space", "")
        where = f" in {space} memory" if space != "global" else ""
        where += " with a swizzle" * bool(item.storage.swizzle)
        sort = "record" if is_reference(item) else f"{len(item.shape)}-D array"
        return f"a {sort} of {item.dtype}{where}"
    if isinstance(item, Tile):
        return f"a tile of {item.dtype} with shape {item.shape}"
    if isinstance(item, Tracked):
        return describe(item.object)
    if isinstance(item, tuple):
        return f"a {type(item).__name__} of {len(item)}"
    if item is None:
        return "None"
    if hasattr(item, "__name__"):
        return f"`{item.__name__}`"
    names = {Iteration: "iterator", Text: "str", Raised: "exception"}
    return f"an object of type {names.get(type(item), type(item).__name__)}"
