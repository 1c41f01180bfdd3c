"""What kernels and fused functions share: standing for a function, pickling, and places."""

from __future__ import annotations

import functools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from types import FunctionType
from typing import Any, Self

from lanewise.frontend.source import definition_of
from lanewise.runtime import dynamo, places


def _briefly(item: Any) -> str:
    if isinstance(item, tuple | list | frozenset | set):
        members = list(map(_briefly, item))
        return f"({', '.join(members if isinstance(item, tuple | list) else sorted(members))})"
    is_plain = item is None or isinstance(item, str | int | float)
    return repr(item) if is_plain else getattr(item, "__name__", type(item).__name__)


class Shipped(ABC):
    """It is pickled by its name if another process can import it, and otherwise by value.

    Like a function, it is its own copy.
    """

    __slots__ = ()
    __name__: str
    __qualname__: str

    @abstractmethod
    def _parts(self) -> tuple[Any, ...]:
        """All that `_assemble` needs. Nothing that has been compiled is among it."""

    def _assemble(self, *parts: Any) -> None:
        """Make an empty instance whole."""
        type(self).__init__(self, *parts)

    def _global_name(self) -> str | None:
        module, name = str(self.__module__), getattr(self, "__qualname__", "")
        found: Any = None if module in ("__main__", "__mp_main__") else sys.modules.get(module)
        for step in name.split("."):
            found = getattr(found, step, None)
        cloudpickle = sys.modules.get("cloudpickle")
        by_value = cloudpickle.list_registry_pickle_by_value() if cloudpickle else ()
        is_sent = any(f"{module}.".startswith(f"{package}.") for package in by_value)
        return name if found is self and not is_sent else None

    def __reduce__(self) -> str | tuple[Any, ...]:
        if name := self._global_name():
            return name
        from lanewise.kernels import shipping

        return shipping.reduced(self)

    def _card(self, sort: str, function: Any, settings: Mapping[str, Any], *more: Any) -> str:
        """What a notebook shows. Tables and functions among the settings go by their names."""
        from lanewise.display import cards

        source = None
        if isinstance(function, FunctionType) and (found := definition_of(function).excerpt()):
            first = function.__code__.co_firstlineno
            source = found[1].lines[first - 1 :], first
        name, place = getattr(self, "__name__", "function"), getattr(self, "place", None)
        shown = {key: _briefly(item) for key, item in settings.items()}
        return cards.function(sort, name, place, shown, source, *more)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, _: object) -> Self:
        return self


class Placed(Shipped):
    __iter__ = None

    def __init__(
        self, function: Callable[..., Any], place: str | None, unbound: Self | None
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self.place = place
        self._unbound = unbound
        self._bound: dict[str, Self] = {} if unbound is None else unbound._bound

    @abstractmethod
    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        """A kernel refuses, and says how to launch."""

    @abstractmethod
    def _at(self, place: str, unbound: Self) -> Self:
        """A new binding, which shares all that has been compiled."""

    @dynamo.hidden
    def on(self, place: str) -> Self:
        """The same kernel, bound to a place. Host arrays are copied there and back."""
        try:
            return self._bound[place]
        except (KeyError, TypeError):
            pass
        bound = self._at(places.check_name(place), self._unbound or self)
        return self._bound.setdefault(place, bound)

    def __reduce__(self) -> str | tuple[Any, ...]:
        return (Placed.on, (self._unbound, self.place)) if self._unbound else super().__reduce__()
