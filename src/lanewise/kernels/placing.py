"""What kernels and fused functions share: standing for a function, and being bound to a place."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Self

from lanewise.runtime import places


class Placed(ABC):
    __iter__ = None
    __name__: str
    __qualname__: str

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

    def on(self, place: str) -> Self:
        """The same kernel, bound to a place. Host arrays are copied there and back."""
        try:
            return self._bound[place]
        except (KeyError, TypeError):
            pass
        bound = self._at(places.check_name(place), self._unbound or self)
        return self._bound.setdefault(place, bound)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """Like a function, a kernel is pickled by its name, and is its own copy."""
        return (Placed.on, (self._unbound, self.place)) if self._unbound else self.__qualname__
