"""What `.flat` and `.flags` give. Dataclasses are slow to make, so this is imported on demand."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from lanewise.frontend.context import current, macro
from lanewise.frontend.values import Array
from lanewise.language import indexing
from lanewise.language.whole_arrays import unravelled


@macro
def _flat_index(array: Array, position: Any) -> Any:
    """The caller's line is the one that a bad position is checked for, and reported at."""
    build = current().build
    inside = build.location
    build.location = inside and inside.caller
    position = indexing.checked(position, (math.prod(array.shape),), 0)
    build.location = inside
    return current().call(unravelled, position, array.shape)


@dataclasses.dataclass(frozen=True)
class Flat:
    """`array.flat`. Its methods are in the kernel language."""

    base: Any

    def __len__(self) -> Any:
        return self.base.size

    def __getitem__(self, position: Any) -> Any:
        return self.base[_flat_index(self.base, position)]

    def __setitem__(self, position: Any, item: Any) -> None:
        self.base[_flat_index(self.base, position)] = item

    def __iter__(self) -> Any:
        return (self.base[index] for index in np.ndindex(self.base.shape))


def _is_dense(array: Any) -> Any:
    dense, step = True, array.itemsize
    for size, stride in reversed(tuple(zip(array.shape, array.strides))):  # noqa: B905
        dense &= (size == 1) | (stride == step)
        step *= size
    return dense | (array.size == 0)


@dataclasses.dataclass(frozen=True)
class Flags:
    """`array.flags`."""

    base: Any

    @property
    def c_contiguous(self) -> Any:
        return _is_dense(self.base)

    @property
    def f_contiguous(self) -> Any:
        return _is_dense(self.base.T)

    contiguous = c_contiguous

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name.lower())
