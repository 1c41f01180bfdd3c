"""The way in to the values that are not numbers: enums' members, dates, durations and strings.

Few kernels have any, so the modules that work on them are imported when one is met.
"""

from __future__ import annotations

import importlib
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError, MissingAttribute
from lanewise.frontend.calls import evaluate_now
from lanewise.frontend.context import Macro
from lanewise.frontend.values import Array, coded, describe, is_constant, is_time, known
from lanewise.ir import Value
from lanewise.language import indexing, records
from lanewise.language.registry import ELEMENT_READERS, ELEMENT_WRITERS, macro_for, register


def _module(name: str) -> Any:
    return importlib.import_module(f"{__package__}.{name}")


def operate(function: Any, *items: Any) -> Any:
    """What the front end and the builtins hand over when they meet a `Coded` value.

    `function` is an operator, a ufunc, `bool`, or else the enum or the dtype to convert to.
    """
    if isinstance(function, np.dtype):
        return _module("times").cast(function, *items)
    if isinstance(function, type) and function is not bool:
        return _module("enums").look_up(function, *items)
    return _module("times" if any(map(is_time, items)) else "enums").operate(function, *items)


def encode(item: Any, sort: Any) -> Value:
    if isinstance(sort, np.dtype):
        return _module("times").ticks_of(item, sort).value  # type: ignore[no-any-return]
    return indexing.index_value(_module("enums").code_of(item))


def attribute(owner: Any, name: str) -> Any:
    if not is_time(owner):
        return _module("enums").attribute(owner, name)
    if (found := _module("times").attribute(owner, name)) is None:
        raise MissingAttribute(f"In a kernel, {describe(owner)} has no attribute `{name}`.")
    return found


def _define_maker(cls: Any) -> None:
    def make(value: Any = 0, /, *unit: Any) -> Any:
        if is_constant(value := known(value)):
            return evaluate_now(cls, value, *unit)
        return operate(evaluate_now(cls, "NaT", *unit).dtype, value)

    register(Macro(make, cls.__name__), cls)


_define_maker(np.datetime64)
_define_maker(np.timedelta64)


@macro_for(np.isnat)
def _is_not_a_time(item: Any, /) -> Any:
    raise CompileError(f"isnat() takes a date or a duration, and this is {describe(item)}.")


def _read_time(cell: Array) -> Any:
    return coded(cell.dtype.scalar_type, indexing.load(records.field(cell, "")).value)


def _write_time(cell: Array, item: Any) -> None:
    if isinstance(item, Array) and not item.shape:
        item = indexing.load(item)
    indexing.store(records.field(cell, ""), _module("times").ticks_of(item, cell.dtype.scalar_type))


ELEMENT_READERS.update(dict.fromkeys("Mm", _read_time))
ELEMENT_WRITERS.update(dict.fromkeys("Mm", _write_time))
ELEMENT_READERS.update(dict.fromkeys("SU", lambda cell: _module("strings").read(cell)))
ELEMENT_WRITERS.update(dict.fromkeys("SU", lambda *pair: _module("strings").write(*pair)))
