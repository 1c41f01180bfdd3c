"""Which launches share a winner.

`of_arguments` is quick, and is asked at every launch. `of_choice` is the same in every process, and
is asked only when the first has given something new.
"""

from __future__ import annotations

import dataclasses
import enum
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from lanewise.diagnostics import LaunchError
from lanewise.frontend.reads import Check
from lanewise.kernels.tuning.trials import Launch
from lanewise.kernels.variants import Choice
from lanewise.runtime.arrays import framework_of, signature_of, view_of

_MOST_TYPES = 1024


def rounded(size: int) -> int:
    """Up to a power of two, or 1.5 times one. How evenly tiles fill a chip changes that fast."""
    step = 1 << max(size.bit_length() - 2, 0)
    return -(-size // step) * step if size > 0 else 0


def _of_anything(item: Any) -> Any:
    """An array of any framework, or an object that may hold some."""
    if not hasattr(item, "shape") and hasattr(item, "__dict__") and not callable(item):
        fields = vars(item).values()
        if shapes := [_of_anything(each) for each in fields if hasattr(each, "shape")]:
            return type(item), *shapes
    try:
        view = view_of(item)
    except LaunchError:  # The launch will say which argument is at fault.
        view = None
    return (*view.shape, *view.strides, view.dtype, view.place) if view else type(item)


def _of_tensor(item: Any) -> Hashable:
    try:
        return item.shape, item.stride(), item.dtype, item.get_device()
    except RuntimeError:  # It is not dense, which the launch will explain.
        return None


class _Marks(dict[type, Callable[[Any], Hashable]]):
    """For each type of argument, what gives its part of the key."""

    def __missing__(self, cls: type) -> Callable[[Any], Hashable]:
        mark: Callable[[Any], Hashable] = _of_anything
        if issubclass(cls, np.ndarray):
            mark = operator.attrgetter("shape", "strides", "dtype")
        elif framework_of(cls) == "cupy" and hasattr(cls, "strides"):
            mark = operator.attrgetter("shape", "strides", "dtype", "data.device_id")
        elif framework_of(cls) == "torch" and hasattr(cls, "stride"):
            mark = _of_tensor
        elif issubclass(cls, bool | float | complex | str | type | None):
            mark = type
        elif issubclass(cls, int):
            mark = rounded
        elif issubclass(cls, np.generic):
            mark = (lambda item: rounded(int(item))) if issubclass(cls, np.integer) else type
        elif issubclass(cls, tuple | list):
            mark = of_arguments
        elif dataclasses.is_dataclass(cls):
            mark = _of_fields
        if len(self) > _MOST_TYPES:
            self.clear()
        return self.setdefault(cls, mark)


_marks = _Marks()


def _of_fields(item: Any) -> Hashable:
    return of_arguments([getattr(item, field.name, None) for field in dataclasses.fields(item)])


def of_arguments(arguments: Iterable[Any]) -> tuple[Hashable, ...]:
    return tuple([_marks[type(item)](item) for item in arguments])


def of_constant(item: Any) -> Hashable:
    """Its value, if that is safe to keep and to compare. Otherwise a description."""
    return (type(item), item) if isinstance(item, int | str | type | FunctionType) else stable(item)


def stable(item: Any) -> Hashable:
    """A description of a constant that has no address in it."""
    if isinstance(item, FunctionType):
        return stable(item.__code__)
    if isinstance(item, CodeType):
        return item.co_code, item.co_names, item.co_varnames, stable(item.co_consts)
    if isinstance(item, tuple | list):
        return tuple(map(stable, item))
    if isinstance(item, frozenset | set):
        return tuple(sorted(map(stable, item), key=repr))
    if isinstance(item, Mapping):
        return stable(list(item.items()))
    if isinstance(item, int | float | complex | str | bytes | range | enum.Enum | None):
        return repr(item)
    if isinstance(item, np.generic | np.dtype):
        return repr(item)
    if dataclasses.is_dataclass(item) and not isinstance(item, type):
        return stable([getattr(item, field.name, None) for field in dataclasses.fields(item)])
    return str(getattr(item, "__name__", type(item).__name__))


def of_types(launch: Launch, given: Mapping[str, Any]) -> Hashable:
    """Roughly what decides whether a candidate compiles."""
    try:
        items = *launch.arguments, *launch.keywords.values()
        types: list[Any] = [signature_of(item) or type(item) for item in items]
    except LaunchError:
        return None
    return launch.place, launch.exact, stable(given), *types


def of_choice(choice: Choice) -> tuple[Hashable, ...]:
    """All that the kernel reads, helpers and globals included, with the sizes rounded."""
    parts: list[Hashable] = []
    for read, item in zip(choice.variant.compiled.trace.reads, choice.binding.objects, strict=True):
        if read.check == Check.ARRAY:
            dtype, _, *layout = read.expected
            parts.append((str(dtype), *layout, *map(rounded, choice.binding.views[read].shape)))
        elif read.check == Check.NUMBER:
            counts = read.from_argument and isinstance(item, int | np.integer)
            parts.append(rounded(int(item)) if counts and type(item) is not bool else None)
        elif read.check != Check.TYPE:
            parts.append(stable(item))
    return tuple(parts)


def described(choice: Choice) -> str:
    """The arrays of a launch, for people."""
    return ", ".join(
        f"{read.name}: {view.dtype}{list(view.shape)}" for read, view in choice.arrays.items()
    )
