"""Arrays that are in one memory on some paths, and in another on the rest.

Each memory has its own addresses and instructions, so a use of such an array is a branch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from lanewise.frontend import joins
from lanewise.frontend.context import Macro, current
from lanewise.frontend.shapes import Maybe, fields
from lanewise.frontend.values import Either, Method
from lanewise.layout.tiles import with_entry


def _present(item: Either) -> list[Maybe]:
    return [each for each in fields(item) if isinstance(each, Maybe)]


def applied(function: Callable[..., Any], items: Sequence[Any]) -> Any:
    """function(*items), with each `Either` among them replaced by the array that it stands for."""
    kinds = list(map(type, items))
    if Either not in kinds:
        return function(*items)
    position = kinds.index(Either)

    def among(first: Maybe, *rest: Maybe) -> Any:
        arm = partial(applied, function, with_entry(tuple(items), position, first.item))
        return joins.choose(current(), first.flag, arm, partial(among, *rest)) if rest else arm()

    return among(*_present(items[position]))


def attribute(owner: Either, name: str) -> Any:
    tracer = current()
    read = tracer.language.attribute

    def method(*items: Any, **keywords: Any) -> Any:
        return applied(lambda array: tracer.call(read(array, name), *items, **keywords), [owner])

    if isinstance(read(_present(owner)[0].item, name), Method):
        return Macro(method, name)
    return applied(read, [owner, name])
