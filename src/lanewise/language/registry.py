"""Which builtin stands for which Python or NumPy function."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

from lanewise.frontend.context import Body, Macro

IMPLEMENTATIONS: dict[int, Any] = {}
# Attributes of numbers, arrays, dicts and tiles, by name. Each takes the owner.
NUMBER_ATTRIBUTES: dict[str, Callable[[Any], Any]] = {}
ARRAY_ATTRIBUTES: dict[str, Callable[[Any], Any]] = {}
DICT_ATTRIBUTES: dict[str, Callable[[Any], Any]] = {}
TILE_ATTRIBUTES: dict[str, Callable[[Any], Any]] = {}
# For the elements that are not numbers, by NumPy's letter for their kind. Each takes the cell.
ELEMENT_READERS: dict[str, Callable[[Any], Any]] = {}
ELEMENT_WRITERS: dict[str, Callable[[Any, Any], None]] = {}
TILE_IMPLEMENTATIONS: dict[int, Any] = {}  # For calls that have a tile among their arguments.
TAKE_TUPLES_OF_TILES: set[int] = set()  # For these, a tile in a tuple after the first counts too.


def register(implementation: Any, *functions: Any) -> None:
    for function in functions:
        IMPLEMENTATIONS[id(function)] = implementation


def macro_for(*functions: Any) -> Callable[[Body], Body]:
    """Make the decorated function a macro, and the meaning of `functions`."""

    def decorate(body: Body) -> Body:
        implementation = Macro(body, functions[0].__name__)
        register(implementation, *functions)
        return cast(Body, implementation)

    return decorate


def code_for(*functions: Any) -> Callable[[Body], Body]:
    """Make the decorated function, which is in the kernel language, the meaning of `functions`."""

    def decorate(body: Body) -> Body:
        register(body, *functions)
        return body

    return decorate
