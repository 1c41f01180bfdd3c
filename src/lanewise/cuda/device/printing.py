"""`print`, with the formats of C's printf that numba uses."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from lanewise.cuda.device.positions import Dim3
from lanewise.diagnostics.sites import Formatted
from lanewise.frontend.context import Macro, current
from lanewise.frontend.values import Text, number_type


def _pieces(item: Any) -> Iterator[Any]:
    if isinstance(item, type) and issubclass(item, Dim3):
        item = item.x(), item.y(), item.z()
    if isinstance(item, tuple):
        yield "("
        for position, each in enumerate(item):
            yield ", " * bool(position)
            yield from _pieces(each)
        yield ",)" if len(item) == 1 else ")"
    elif (type_ := number_type(item)) is not None and type_.dtype.kind == "f":
        yield Formatted(item, spec="f")
    else:
        yield item


def _print(*items: Any, **keywords: Any) -> None:
    current().call(print, *(Text(list(_pieces(item))) for item in items), **keywords)


print_line = Macro(_print, "print")
