"""What a case is, and how one is declared and run."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lanewise.runtime import places

_Check = TypeVar("_Check", bound=Callable[..., None])


class Mismatch(AssertionError):
    """A kernel did not do what the same Python does."""


class Case(NamedTuple):
    name: str  # Such as "numbers.integers.int8".
    check: Callable[..., None]
    arguments: tuple[Any, ...] = ()

    @property
    def group(self) -> str:
        return self.name.partition(".")[0]

    def run(self, place: str) -> None:
        """Raise `Mismatch`, or whatever the back end raised, unless the case passes on `place`."""
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore", np.exceptions.ComplexWarning)
            self.check(place, *self.arguments)

    def __str__(self) -> str:
        return self.name


class Result(NamedTuple):
    case: Case
    error: Exception | None
    seconds: float


CASES: list[Case] = []


def case(*dtypes: Any) -> Callable[[_Check], _Check]:
    """Declare a function of a place as a case, or one of a place and a dtype as a case for each."""

    def declare(check: _Check) -> _Check:
        name = f"{check.__module__.rpartition('.')[2]}.{check.__name__}"
        each = [Case(f"{name}.{np.dtype(dtype).name}", check, (dtype,)) for dtype in dtypes]
        CASES.extend(each or [Case(name, check)])
        return check

    return declare


def run(place: str, chosen: Iterable[Case]) -> Iterator[Result]:
    """The result of each case, as it ends. A place that cannot be opened raises at once."""
    places.device(place)
    return (_attempt(each, place) for each in chosen)


def _attempt(chosen: Case, place: str) -> Result:
    start = time.perf_counter()
    try:
        chosen.run(place)
    except Exception as error:
        return Result(chosen, error, time.perf_counter() - start)
    return Result(chosen, None, time.perf_counter() - start)
