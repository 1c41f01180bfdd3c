"""Pickling Lanewise's own objects by reference.

The compiler tells builtins, types and ops apart by identity, so a copy of one would mean nothing.
Many come from factories, under names that pickle cannot find. They are found by searching.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

Path = tuple[Any, ...]  # A module's name, then the names of attributes and positions in tuples.
_DEEPEST = 3


def is_ours(item: Any) -> bool:
    definer = item if isinstance(item, type | FunctionType) else type(item)
    return str(definer.__module__).partition(".")[0] == "lanewise"


def follow(module: str, *steps: str | int) -> Any:
    item: Any = importlib.import_module(module)
    for step in steps:
        item = getattr(item, step) if isinstance(step, str) else item[step]
    return item


def _members(item: Any) -> Iterator[tuple[str | int, Any]]:
    if type(item) is tuple:
        yield from enumerate(item)
    elif isinstance(item, ModuleType | SimpleNamespace) or is_ours(item):
        for name, member in list(getattr(item, "__dict__", {}).items()):
            if not name.startswith("__"):
                yield name, member.__func__ if type(member) is staticmethod else member


@functools.lru_cache(maxsize=1)
def _index(modules: tuple[str, ...]) -> dict[int, tuple[Any, Path]]:
    """The shortest path to each object. An entry keeps its object, and so its id, alive."""
    found: dict[int, tuple[Any, Path]] = {}
    level: list[tuple[Any, Path]] = [(sys.modules.get(name), (name,)) for name in modules]
    for _ in range(_DEEPEST):
        level, owners = [], level
        for owner, path in owners:
            for step, item in _members(owner):
                holds_more = type(item) in (tuple, SimpleNamespace)
                if id(item) not in found and (holds_more or is_ours(item)):
                    level.append(found.setdefault(id(item), (item, (*path, step))))
    return found


def reference_to(item: Any) -> tuple[Any, Path] | None:
    """What `__reduce__` should give for `item`, if one of Lanewise's modules holds it."""
    ours = tuple(sorted(name for name in list(sys.modules) if name.partition(".")[0] == "lanewise"))
    if found := _index(ours).get(id(item)):
        paths = [found[1]]
    else:  # A module may make it on demand.
        name = getattr(item, "__name__", None)
        paths = [(e, name) for e in ours if name in vars(sys.modules[e]).get("__all__", ())]
    for path in paths:
        # A variable may have another value by now.
        with contextlib.suppress(AttributeError, IndexError):
            if follow(*path) is item:
                return follow, path
    return None
