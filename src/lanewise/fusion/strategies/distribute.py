"""Distribute takes anything. A block has a tile of the results, and a thread does its own sums.

The tile runs along whatever axes are dense in memory, so every access is coalesced.
"""

from __future__ import annotations

import math

from lanewise.fusion.planning.expressions import Dispatch, Op
from lanewise.fusion.planning.indices import Axis, Lookup, size_of
from lanewise.fusion.strategies.schedule import Schedule, covering, largest, numbers
from lanewise.targets import Target

_ELEMENTS, _ROW, _SQUARE = 1024, 256, 64
_MOST_AXES, _ELEMENTS_IN_A_WARP = 3, 256


def schedule(dispatch: Dispatch, target: Target) -> Schedule:
    stored = dispatch.stores[0].access
    free = sorted(dispatch.rows, key=lambda axis: stored.stride(axis) or math.inf)
    terms = (term for each in dispatch.accesses for term in each.address.terms)
    looked_up = {axis for term in terms if isinstance(term, Lookup) for axis in term.axes}
    if free and free[0] not in looked_up and free[0].size >= _ROW:
        free = [axis for axis in free if axis not in looked_up]  # Each block then copies a run.
        budget = covering(free[0].size, most=_ELEMENTS) if looked_up else _ELEMENTS
    else:
        budget = _ELEMENTS
    whole = [each for each in largest(dispatch.loads) if each.address.axes >= set(free)]
    other = next((a for each in whole if (a := each.dense_axis()) in free[1:]), None)
    sizes: dict[Axis, int] = {}
    if other is not None:
        budget = _SQUARE**2 // (2 if max(e.dtype.itemsize for e in dispatch.expressions) > 8 else 1)
        free.insert(1, free.pop(free.index(other)))
    for axis in free[:_MOST_AXES]:
        room = budget // math.prod(sizes.values())
        if room > 1:
            sizes[axis] = covering(axis.size, most=min(room, _SQUARE if other else _ROW))
    for axis in sizes:  # What is left goes to the first that can use it, or else to the first.
        sizes[axis] = covering(axis.size, sizes[axis], budget // size_without(sizes, axis))
    for axis in list(sizes)[-1:]:
        sizes[axis] = budget // size_without(sizes, axis)
    if dispatch.of(Op.SCAN) or not sizes:
        budget = math.prod(sizes.values())
    order = list(sizes)[::-1]
    warps = covering(max(budget // _ELEMENTS_IN_A_WARP, 1), most=8) if size_of(order) > 1 else 1
    return Schedule(
        tuple(sizes[axis] for axis in order) or (1,),
        numbers(dispatch, *([axis] for axis in order)) or ((),),
        warps=warps if target.register_bytes else None,
    )


def size_without(sizes: dict[Axis, int], axis: Axis) -> int:
    return math.prod(sizes.values()) // sizes[axis]
