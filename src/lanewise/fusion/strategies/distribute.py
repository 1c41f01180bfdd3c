"""Distribute takes anything. A block has a tile of the results, and a thread does its own sums.

The tile runs along whatever axes are dense in memory, so every access is coalesced.
"""

from __future__ import annotations

import math

from lanewise.fusion.planning.expressions import Access, Dispatch
from lanewise.fusion.planning.indices import Axis, Lookup, size_of
from lanewise.fusion.strategies.schedule import TINY_JOB, Schedule, covering, largest, numbers
from lanewise.targets import Target

_ELEMENTS, _ROW, _SQUARE, _MOST_AXES = 1024, 256, 64, 3


def _is_narrow_and_unaligned(access: Access) -> bool:
    """Each element then takes an instruction, and each row the arithmetic of an address."""
    size = access.buffer.node.dtype.itemsize
    steps = (step for step in access.address.terms.values() if step != size)
    return size < 4 and math.gcd(access.buffer.alignment, access.address.start, *steps) < 4


def _sizes(axes: list[Axis], elements: int, most: int) -> dict[Axis, int]:
    """The densest comes first. Each takes up to `most`, then what it can use of what is left."""
    sizes: dict[Axis, int] = {}
    for axis in axes[:_MOST_AXES]:
        if (room := elements // math.prod(sizes.values())) > 1:
            sizes[axis] = covering(axis.size, most=min(room, most))
    for axis, size in sizes.items():
        room = elements // math.prod(sizes.values()) * size
        sizes[axis] = room if axis is list(sizes)[-1] else covering(axis.size, size, room)
    return sizes


def schedule(dispatch: Dispatch, target: Target) -> Schedule:
    stored, on_gpu = dispatch.stores[0].access, target.register_bytes > 0
    axes = sorted(dispatch.rows, key=lambda axis: stored.stride(axis) or math.inf)
    if not axes:
        return Schedule((1,), ((),))
    terms = (term for each in dispatch.accesses for term in each.address.terms)
    looked_up = {axis for term in terms if isinstance(term, Lookup) for axis in term.axes}
    elements, most, warps = _ELEMENTS, _ROW, 4
    if looked_up and axes[0] not in looked_up and axes[0].size >= (_ROW if on_gpu else _SQUARE):
        axes = [axis for axis in axes if axis not in looked_up]  # Each block then copies a run.
        elements = covering(axes[0].size, most=_ELEMENTS)
        warps = elements // _ROW
    elif on_gpu and len(axes) > 1 and any(map(_is_narrow_and_unaligned, dispatch.loads)):
        elements *= 2
    elif on_gpu and all(each.buffer.node.dtype.itemsize == 1 for each in dispatch.accesses):
        elements *= 2  # A thread can then move 16 bytes at once.
    whole = (each for each in largest(dispatch.loads) if each.address.axes >= set(axes))
    if turned := next((axis for each in whole if (axis := each.dense_axis()) in axes[1:]), None):
        axes.insert(1, axes.pop(axes.index(turned)))
        widest = max(each.dtype.itemsize for each in dispatch.expressions)
        elements, most, warps = _SQUARE**2 // (2 if widest > 8 else 1), _SQUARE, 8
    if on_gpu and len(axes) > 1 and size_of(dispatch.rows) <= TINY_JOB:
        elements, warps = _ROW, 8
    sizes = _sizes(axes, elements, most)
    tile, own = tuple(sizes.values())[::-1], numbers(dispatch, *([axis] for axis in sizes))[::-1]
    return Schedule(tile, own, warps=warps if on_gpu else None)
