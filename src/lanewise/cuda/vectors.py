"""CUDA's vector types, such as float32x4 and its other name float4.

Each is a frozen dataclass of one to four numbers, made on first use.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

import numpy as np

from lanewise.cuda.vector_names import VECTORS
from lanewise.diagnostics import CompileError
from lanewise.frontend import elements, shapes
from lanewise.frontend.context import Macro
from lanewise.frontend.values import field_names, type_of
from lanewise.language.conversions import cast
from lanewise.language.registry import register


class Vector:
    """It is made from any numbers and vectors that have as many components in all as it has."""

    lanewise_element: elements.Compound

    def __init__(self, *items: Any) -> None:
        for name, item in _components(type(self), items, TypeError).items():
            object.__setattr__(self, name, self.lanewise_element.numpy[name].type(item))


def _components(cls: type, items: tuple[Any, ...], error: type[Exception]) -> dict[str, Any]:
    groups = (shapes.fields(x) if issubclass(type_of(x), Vector) else (x,) for x in items)
    names, parts = field_names(cls), [part for group in groups for part in group]
    if len(parts) != len(names):
        raise error(f"{cls.__name__} has {len(names)} components, and was given {len(parts)}.")
    return dict(zip(names, parts, strict=True))


@functools.cache
def _vector(base: str, count: int) -> type:
    names, traits = "xyzw"[:count], {"__module__": __name__}
    cls: Any = dataclasses.make_dataclass(
        f"{base}x{count}", names, bases=(Vector,), namespace=traits, frozen=True, init=False
    )
    layout = elements.of_numpy(np.dtype([(name, base) for name in names]))
    assert isinstance(layout, elements.Compound)
    cls.__module__, cls.lanewise_element = (
        __name__,
        elements.Compound(layout.numpy, layout.fields, cls),
    )

    def make(*items: Any) -> Any:
        parts = _components(cls, items, CompileError).values()
        return shapes.assemble(cls, names, [cast(base, part) for part in parts])

    register(Macro(make, cls.__name__), cls)
    return cls  # type: ignore[no-any-return]


def __getattr__(name: str) -> type:
    if name not in VECTORS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _vector(*VECTORS[name])
