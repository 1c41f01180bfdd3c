"""Everything that a compilation reads from the running program, as a list that a launch replays.

A read takes one step from an earlier read: an attribute, an item. It starts from an argument or
from a fixed object such as the kernel's function. Its result is either compiled in, and then
checked at each launch, or passed to the kernel in the launch record.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Sequence
from types import BuiltinFunctionType, CodeType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.dialects import core
from lanewise.frontend import dtypes, elements
from lanewise.frontend.captures import Kept, kept_form
from lanewise.frontend.dtypes import DType, NumberType
from lanewise.frontend.values import (
    TIMES,
    Array,
    Coded,
    Number,
    Storage,
    Tracked,
    number_type,
    weak_int,
)
from lanewise.ir import Builder, Constant, Parameter, Value, types
from lanewise.targets import launch_record


class Step:
    ARGUMENT, FIXED, ATTRIBUTE, ITEM, CONTAINS, APPLY = range(6)


class Check:
    """What a launch does with the result of a read, given the read's `expected`."""

    TYPE, IDENTITY, VALUE, NUMBER, ARRAY = range(5)


class Alignment:
    """What an array's address and strides are multiples of."""

    BYTE, ELEMENT, VECTOR = range(3)  # VECTOR is 16 bytes, for all strides but the unit one.


class ArraySignature(NamedTuple):
    """What a kernel is specialised on, for one array."""

    dtype: DType
    ndim: int
    unit_axis: int  # The axis whose elements are adjacent, or -1.
    alignment: int

    @property
    def unit(self) -> int:
        return 1 if self.alignment == Alignment.BYTE else self.dtype.unit


class Read:
    """One step, and the check of its result. `path` names it across compilations."""

    __slots__ = ("check", "expected", "index", "key", "name", "parent", "path", "step", "word")

    def __init__(self, index: int, parent: Read | None, step: int, key: Any, name: str) -> None:
        self.index = index
        self.parent = parent
        self.step = step
        self.key = key
        self.name = name
        self.path: tuple[Hashable, ...] = _path(parent, step, key)
        self.check = Check.TYPE
        self.expected: Any = None
        self.word = -1

    @property
    def from_argument(self) -> bool:
        return bool(self.path[0] == Step.ARGUMENT)


def _path(parent: Read | None, step: int, key: Any) -> tuple[Hashable, ...]:
    return (*(parent.path if parent else ()), step, id(key) if step == Step.FIXED else key)


def take_step(step: int, key: Any, parent: Any) -> Any:
    """The result of a step. The parent of an argument is the sequence of all of them."""
    if step == Step.ATTRIBUTE:
        return getattr(parent, key)
    if step in (Step.ITEM, Step.ARGUMENT):
        return parent[key]
    if step == Step.CONTAINS:
        return key in parent
    return key(parent) if step == Step.APPLY else key


def same_value(first: Any, second: Any) -> bool:
    """Whether two constants compile to the same code. 1 and 1.0 differ, as do 0.0 and -0.0."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, tuple):
        return len(first) == len(second) and all(map(same_value, first, second))
    if isinstance(first, float | complex | np.generic):
        left, right = np.asarray(first), np.asarray(second)
        return left.tobytes() == right.tobytes() and left.dtype == right.dtype
    return is_immutable(first) and bool(first == second)


_IMMUTABLE = (int, float, complex, str, bytes, range, frozenset, np.generic, np.dtype, enum.Enum)


def is_immutable(item: Any) -> bool:
    if isinstance(item, tuple):
        return all(map(is_immutable, item))
    return item is None or (isinstance(item, _IMMUTABLE) and not isinstance(item, np.void))


def passed_as(item: Any) -> NumberType | None:
    """The type that the number `item` has when it is passed at run time."""
    type_ = None if isinstance(item, enum.Enum) else number_type(item)
    if type_ == dtypes.WEAK[int] and not types.I64.lowest <= item <= types.I64.highest:
        return NumberType(dtypes.UINT64) if 0 < item <= types.U64.highest else None
    return type_


def _ticks(time: Any) -> Any:
    return time.view(np.int64)


_BY_IDENTITY = type | ModuleType | CodeType | BuiltinFunctionType | np.ufunc
_LONGEST_LOOSE_TUPLE = 64
NUMBER_WORDS = 4  # The real and imaginary parts, then both of a Python number as float32.


class Recorder:
    """Makes the reads of one compilation, and gives the front end's value for each."""

    def __init__(
        self,
        prologue: Builder,
        signature_of: Callable[[Any], ArraySignature | None],
        is_builtin: Callable[[Any], bool],
        changing: frozenset[Hashable],
        aligns: bool,
        keep: Callable[[Any], Any] | None = None,
    ) -> None:
        """Without `aligns`, the code is the same whether or not rows are aligned to 16 bytes.

        With `keep`, captured objects are read once, and launches see what it made of them.
        """
        self._keep = keep
        self.kept: Kept = {}
        self._aligns = aligns
        self.for_tiles = False
        self.reads: list[Read] = []
        self.parameters: dict[tuple[int, Any], Parameter] = {}
        # Values that are at hand in another type already, so that converting them is free.
        self.forms: dict[tuple[Value, Any], Value] = {}
        self.arrays: dict[int, Array] = {}  # Those that are passed, by their first word.
        self.words = launch_record.FIRST_ARGUMENT
        self._prologue = prologue
        self._signature_of = signature_of
        self._is_builtin = is_builtin
        self._changing = changing
        self._results: dict[Hashable, Any] = {}
        self._pinned: dict[int, Tracked] = {}

    def argument(self, arguments: Sequence[Any], position: int, name: str, constant: bool) -> Any:
        read = self._add(None, Step.ARGUMENT, position, name)
        return self._interpret(read, arguments[position], loose=not constant)

    def tracked(self, item: Any) -> Tracked:
        """`item` as the start of further reads."""
        if isinstance(item, Tracked):
            return item
        if id(item) not in self._pinned:
            read = self._add(None, Step.FIXED, item, getattr(item, "__name__", "object"))
            read.expected = type(item)
            self._pinned[id(item)] = Tracked(item, read)
        return self._pinned[id(item)]

    def read(self, owner: Any, step: int, key: Any, *, whole: bool = False, name: str = "") -> Any:
        """One step from `owner`. With `whole`, a container is not opened, but only tracked."""
        owner = self.tracked(owner)
        path = _path(owner.read, step, key)
        if (path, whole) not in self._results:
            suffix = {Step.ITEM: f"[{key!r}]", Step.ATTRIBUTE: f".{key}"}.get(step, "")
            name = name or owner.read.name + suffix
            if self._keep and not owner.read.from_argument:
                if path not in self.kept:
                    item = take_step(step, key, owner.object)
                    self.kept[path] = item if whole else self.as_kept(item), owner.object
                owner, step, key = self.tracked(self.kept[path]), Step.ITEM, 0
            item = take_step(step, key, owner.object)
            read = self._add(owner.read, step, key, name)
            read.expected = type(item)
            result = Tracked(item, read) if whole else self._interpret(read, item, loose=False)
            self._results[path, whole] = result
        return self._results[path, whole]

    def as_kept(self, item: Any) -> Any:
        return kept_form(self._keep, item) if self._keep else item

    def pin(self, item: Tracked) -> Any:
        """The object itself, which a launch will then check by identity."""
        item.read.check, item.read.expected = Check.IDENTITY, item.object
        return item.object

    def parameter(self, word: int, type_: Any, name: str, **traits: Any) -> Parameter:
        if (word, type_) not in self.parameters:
            self.parameters[word, type_] = Parameter(type_, word, name, **traits)
        return self.parameters[word, type_]

    def _add(self, parent: Read | None, step: int, key: Any, name: str) -> Read:
        self.reads.append(Read(len(self.reads), parent, step, key, name))
        return self.reads[-1]

    def _interpret(self, read: Read, item: Any, loose: bool) -> Any:
        """With `loose`, the numbers in `item` are passed at run time."""
        changing = read.path in self._changing
        if (loose or changing) and (type_ := passed_as(item)) is not None:
            return self._pass_number(read, type_)
        if loose and isinstance(item, TIMES):
            read.expected = type(item)
            sort = self._interpret(
                self._add(read, Step.ATTRIBUTE, "dtype", read.name), item.dtype, False
            )
            ticks = self._add(read, Step.APPLY, _ticks, read.name)
            return Coded(sort, self._interpret(ticks, _ticks(item), True).value)
        if isinstance(item, _BY_IDENTITY) or self._is_builtin(item):
            read.check, read.expected = Check.IDENTITY, item
            if isinstance(item, type | ModuleType):
                self._pinned.setdefault(id(item), Tracked(item, read))
            return item
        if isinstance(item, ArraySignature):
            return self._pass_array(read, item)
        is_tuple = isinstance(item, tuple)
        if is_tuple and (signature := self._signature_of(item)) is not None:
            return self._pass_array(read, signature)
        opened = is_tuple and (loose or changing) and len(item) <= _LONGEST_LOOSE_TUPLE
        if is_immutable(item) and not opened:
            read.check, read.expected = Check.VALUE, item
            return item
        read.expected = type(item)
        if isinstance(item, list):
            return self._interpret(
                self._add(read, Step.APPLY, tuple, read.name), tuple(item), loose
            )
        if is_tuple:
            self.read(Tracked(item, read), Step.APPLY, len)
            places = [self._add(read, Step.ITEM, k, f"{read.name}[{k}]") for k in range(len(item))]
            items = map(self._interpret, places, item, [loose] * len(item))
            return tuple.__new__(type(item), items)
        if (signature := self._signature_of(item)) is not None:
            return self._pass_array(read, signature)
        return Tracked(item, read)

    def _reserve(self, read: Read, check: int, expected: Any, count: int) -> int:
        read.check, read.expected, read.word = check, expected, self.reserve(count)
        return read.word

    def reserve(self, count: int) -> int:
        """The first of `count` new words of the launch record."""
        self.words += count
        if self.words > launch_record.CAPACITY // 2:
            raise CompileError(
                f"The kernel's arguments take more than {launch_record.CAPACITY // 2} words.",
                "Gather many numbers, or many small arrays, into one array.",
            )
        return self.words - count

    def _pass_number(self, read: Read, type_: NumberType) -> Number:
        dtype = type_.dtype
        word = self._reserve(read, Check.NUMBER, type_, NUMBER_WORDS)
        if dtype is dtypes.BOOL:
            byte = self.parameter(word, types.U8, read.name)
            return Number(type_, core.compare(self._prologue, byte, "!=", 0))
        names = [f"{read.name}.real", f"{read.name}.imag"] if dtype.kind == "c" else [read.name]
        parts = [self.parameter(word + k, dtype.part, name) for k, name in enumerate(names)]
        if type_.weak and dtype.kind in "fc":
            # The host rounds it too, so that a float32 kernel has no float64 instruction.
            for part in parts:
                single = self.parameter(part.word + 2, types.F32, f"{part.name}.single")
                self.forms[part, types.F32] = single
        return Number(type_, *parts)

    def _pass_array(self, read: Read, signature: ArraySignature) -> Array:
        dtype, ndim, unit = signature.dtype, signature.ndim, signature.unit
        if self.for_tiles:
            elements.require_numbers(dtype, f"`{read.name}`", "A tile kernel")
        word = self._reserve(read, Check.ARRAY, signature, launch_record.SHAPE + 2 * ndim)
        first = word + launch_record.SHAPE
        is_aligned = self._aligns and signature.alignment == Alignment.VECTOR

        def stride(axis: int) -> Any:
            if axis == signature.unit_axis:
                return dtype.itemsize // unit
            value: Value = self.parameter(
                first + ndim + axis, types.I64, f"{read.name}.stride{axis}"
            )
            if is_aligned and unit < 16:
                # This changes nothing, but shows LLVM that rows start on a boundary.
                value = self._prologue(core.AND, value, Constant(types.I64, -16 // unit))
            return weak_int(value)

        alignment = 16 if is_aligned else unit
        sizes = (
            self.parameter(first + axis, types.I64, f"{read.name}.size{axis}", natural=True)
            for axis in range(ndim)
        )
        self.arrays[word] = Array(
            Storage(dtype, unit, frozenset({word})),
            self.parameter(word, types.GLOBAL, read.name, alignment=alignment),
            tuple(map(weak_int, sizes)),
            tuple(map(stride, range(ndim))),
        )
        return self.arrays[word]
