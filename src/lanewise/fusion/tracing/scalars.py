"""Numbers that each call passes anew. Arithmetic on them is repeated on the host."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.frontend.reads import same_value
from lanewise.fusion.tracing.recording import Origin, recording

BINARY = "add sub mul truediv floordiv mod pow lshift rshift and or xor".split()
COMPARISONS = "lt le gt ge eq ne".split()


def is_number(item: Any) -> bool:
    return type(item) in (bool, int, float, complex) or (
        isinstance(item, np.generic) and item.dtype.kind in "biufcV"
    )


class Scalar:
    """Whatever needs its value gets today's, and a call with another is traced again."""

    __slots__ = ("value", "variable")

    def __init__(self, value: Any, variable: str) -> None:
        self.value, self.variable = value, variable

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self.value)

    def _decides(self, condition: str) -> None:
        active = recording()
        active.script.require(condition)
        if self.variable not in active.decisive:
            active.decisive[self.variable] = active.location()

    def pinned(self) -> Any:
        script = recording().script
        self._decides(f"{script.name(same_value)}({self.variable}, {script.name(self.value)})")
        return self.value

    def __bool__(self) -> bool:
        self._decides(f"{'' if self.value else 'not '}{self.variable}")
        return bool(self.value)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.pinned(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *items: Any, **keywords: Any) -> Any:
        from lanewise.fusion.numpy_api import call_ufunc

        return call_ufunc(ufunc, method, *items, **keywords)

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "shape", "ndim", "size") or name.startswith("__"):
            return getattr(self.value, name)
        return getattr(self.pinned(), name)


def is_scalar(item: Any) -> bool:
    return type(item) is Scalar or is_number(item)


def plain(item: Any) -> Any:
    """`item` with the scalars in it pinned."""
    if type(item) in (tuple, list):
        return type(item)(map(plain, item))
    return item.pinned() if type(item) is Scalar else item


def on_host(function: Callable[..., Any], *items: Any) -> Any:
    """`function` of scalars and numbers."""
    value = function(*(each.value if type(each) is Scalar else each for each in items))
    if Scalar not in map(type, items):
        return value
    if not is_number(value):
        return function(*map(plain, items))
    script = recording().script
    names = (each.variable if type(each) is Scalar else script.name(each) for each in items)
    variable = script.variable(f"{script.name(function)}({', '.join(names)})")
    script.require(f"type({variable}) is {script.name(type(value))}")  # As for 2 ** -1.
    recording().numbers[variable] = Origin(value, None, function, items, recording().location())
    return Scalar(value, variable)


def _define(name: str, function: Any, reflected: bool = False) -> None:
    def method(self: Scalar, *others: Any) -> Any:
        if not all(map(is_scalar, others)):
            # A list, as in [0] * n, takes its own turn.
            is_array = type(others[0]) is np.ndarray
            return function(*_ordered(self.pinned(), others)) if is_array else NotImplemented
        return on_host(function, *_ordered(self, others))

    def _ordered(own: Any, others: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*others, own) if reflected else (own, *others)

    setattr(Scalar, name, method)


def _define_pinning(name: str, function: Any) -> None:
    setattr(Scalar, f"__{name}__", lambda self, *others: function(self.pinned(), *others))


for _name in BINARY:
    _define(f"__{_name}__", getattr(operator, f"__{_name}__"))
    _define(f"__r{_name}__", getattr(operator, f"__{_name}__"), reflected=True)
for _name in (*COMPARISONS, "neg", "pos", "abs", "invert"):
    _define(f"__{_name}__", getattr(operator, _name))
for _function in (int, float, complex, hash, round, str, repr, format, divmod):
    _define_pinning(_function.__name__, _function)
for _rounding in (operator.index, math.floor, math.ceil, math.trunc):
    _define_pinning(_rounding.__name__, _rounding)
