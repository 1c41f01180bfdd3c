"""Kernels that say what a whole block computes, on tiles: small arrays of constant shape.

Tiles follow NumPy, so operators, `np.exp(t)`, `t.sum(axis)` and `t[:, None]` need no name here.
"""

from typing import TYPE_CHECKING

from lanewise import random
from lanewise.frontend.context import Macro
from lanewise.kernels.kernel import tile_kernel as kernel
from lanewise.language.tiles import numpy_names
from lanewise.language.tiles.elementwise import arange, call_on_elements, full, zeros
from lanewise.language.tiles.memory import (
    atomic_add,
    atomic_max,
    atomic_min,
    gather,
    load,
    scatter,
    store,
)
from lanewise.language.tiles.products import dot
from lanewise.language.tiles.reductions import topk
from lanewise.language.tiles.unpacking import unpack

if TYPE_CHECKING:  # Editors then see its signature.
    from lanewise.language.tiles.elementwise import call_on_elements as map
else:
    map = Macro(call_on_elements, "map")

numpy_names.define_elementwise(*(getattr(random, name) for name in random.__all__), in_tuples=True)

__all__ = [
    "arange",
    "atomic_add",
    "atomic_max",
    "atomic_min",
    "dot",
    "full",
    "gather",
    "kernel",
    "load",
    "map",
    "scatter",
    "store",
    "topk",
    "unpack",
    "zeros",
]
