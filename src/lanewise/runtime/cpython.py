"""CPython's C interface, in the kernel language. An object is its address, and 0 is a failure."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.language.native import foreign, memory
from lanewise.language.primitives import Bool, Integer
from lanewise.language.threads import local

_HEADER = object.__basicsize__  # An object's type is the last word of it.
_TUPLE_ITEMS = tuple.__basicsize__
_EQUAL = 2


def unpack(cls: Any, address: Integer) -> Any:
    """A named tuple of the words at `address`. Only the fields that are used get loaded."""
    return cls(*memory(address)[: len(cls._fields)])


def type_of(item: Integer) -> Integer:
    return memory(item + _HEADER - 8)[0]


def fields(item: Integer) -> Any:
    """The words that follow an object's header."""
    return memory(item + _HEADER)


def length(tuple_: Integer) -> Integer:
    return fields(tuple_)[0]


def items(tuple_: Integer) -> Any:
    return memory(tuple_ + _TUPLE_ITEMS)


def hold(item: Integer) -> Integer:
    foreign("Py_IncRef", None, item)
    return item


def release(item: Integer) -> None:
    foreign("Py_DecRef", None, item)


def call(function: Integer, *arguments: Integer) -> Integer:
    vector = local(len(arguments), np.int64)
    vector[:] = arguments
    return foreign("PyObject_Vectorcall", int, function, vector, len(arguments), 0)


def call_with_numbers(function: Integer, *numbers: Integer) -> Bool:
    """Whether it returned. Its result is dropped."""
    objects = [foreign("PyLong_FromLongLong", int, each) for each in numbers]
    result = call(function, *objects)
    for each in (result, *objects):
        release(each)
    return result != 0


def equal(first: Integer, second: Integer) -> Bool:
    return foreign("PyObject_RichCompareBool", np.int32, first, second, np.int32(_EQUAL)) == 1


def as_int(item: Integer) -> Integer:
    """-1 after an error."""
    return foreign("PyLong_AsLongLong", int, item)


def take_int(item: Integer) -> Integer:
    """Like `take_truth`, it consumes the reference, and gives -1 after an error."""
    value = as_int(item) if item else -1
    release(item)
    return value


def take_truth(item: Integer) -> Integer:
    truth = foreign("PyObject_IsTrue", np.int32, item) if item else -1
    release(item)
    return truth
