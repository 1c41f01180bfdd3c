"""The shapes that a loop's variables need, after a trip has shown what it makes of them.

`first` has their shapes on entry, and `shape` those that the trip was walked with.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from lanewise.frontend import shapes
from lanewise.frontend.joins import Bindings
from lanewise.frontend.shapes import Composite, Fixed, Mismatch, Unbound
from lanewise.frontend.values import Number


def widened(first: Composite, shape: Composite, last: Bindings, serial: int) -> Composite:
    def one(name: str, initial: Any, current: Any) -> Any:
        try:
            latest = shapes.shape_of(last[name])
            if shapes.escapes(latest, serial):
                raise Mismatch("an iterator, a function or a text made in an earlier trip")
            return shapes.join(current, shapes.join(initial, latest, accumulate=True))
        except Mismatch as mismatch:
            return shapes.join(current, Fixed(Unbound(f"`{name}` is {mismatch}.")))

    return shape._replace(items=tuple(map(one, shape.names, first.items, shape.items)))


def along_copies(first: Composite, shape: Composite, given: Bindings, last: Bindings) -> Any:
    """Widen each number that a trip only copies from another, as a delay line does.

    Otherwise a type would take as many walks as the line has numbers to reach its end.
    """
    leaves = list(_numbers(shape, first, given, last))
    types = {id(before): own for own, _, before, _ in leaves}
    copies: dict[int, list[tuple[Any, int]]] = {}
    for _, initial, before, after in leaves:
        copies.setdefault(id(after), []).append((initial, id(before)))
    pending = list(types)
    while pending:
        source = pending.pop()
        for initial, copy in copies.get(source, ()):
            with suppress(Mismatch):  # The next walk will explain it.
                arriving = shapes.join(initial, types[source], accumulate=True)
                if (wider := shapes.join(types[copy], arriving)) != types[copy]:
                    types[copy] = wider
                    pending.append(copy)

    def replaced(own: Any, item: Any) -> Any:
        if isinstance(own, Composite) and len(inside := shapes.fields(item)) == len(own.items):
            return own._replace(items=tuple(map(replaced, own.items, inside)))
        return types.get(id(item), own)

    return replaced(shape, given)


def _numbers(shape: Any, first: Any, before: Any, after: Any) -> Iterator[tuple[Any, ...]]:
    """For each carried number: its shapes now and on entry, and its values around a trip."""
    if type(before) is Number:
        yield shape, first, before, after
    elif isinstance(shape, Composite) and isinstance(first, Composite):
        inside = shape.items, first.items, shapes.fields(before), shapes.fields(after)
        for parts in zip(*inside, strict=True) if len(set(map(len, inside))) == 1 else ():
            yield from _numbers(*parts)
