"""Distribute takes anything. A block has a tile of the results, and a thread does its own sums.

The tile runs along whatever axes are dense in memory, so every access is coalesced.
"""

from __future__ import annotations

import math
from dataclasses import replace

from lanewise.fusion.planning.expressions import COSTLY, Access, Dispatch, Op, weight
from lanewise.fusion.planning.indices import Axis, Lookup, size_of
from lanewise.fusion.strategies.schedule import (
    MOST_WASTE,
    SMALL_JOB,
    TINY_JOB,
    Schedule,
    alignment_of,
    covering,
    largest,
    numbers,
    waste,
)
from lanewise.language.scalars import cdiv
from lanewise.targets import Target

_ELEMENTS, _ROW, _SQUARE, _MOST_AXES = 1024, 256, 64, 3
_VECTOR_BYTES, _WARP_BYTES, _BLOCK_BYTES = 16, 512, 4096
_SHORT_ROW, _MOST_REPEATS = 128, 8


def _itemsize(access: Access) -> int:
    return access.buffer.node.dtype.itemsize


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


def _flat_axes(dispatch: Dispatch, axes: list[Axis]) -> list[Axis]:
    """The first of `axes`, if it is better to go through them as the result's memory does.

    Whatever lies as the result does then moves in whole vectors, and the rest is gathered.
    """
    stored, row = dispatch.stores[0].access, axes[0].size
    count = next((k for k in range(len(axes)) if not stored.is_dense_along(axes[: k + 1])), None)
    flat, whole = axes[:count], [a for a in dispatch.accesses if a.address.axes >= set(axes)]
    costly = (e for e in dispatch.of(Op.MAP) if weight(e.detail.body) >= COSTLY)
    # What is worked out once for a row or a column would be, instead, for each element.
    repeated = any(0 < len(o.axes & set(flat)) < len(flat) for e in costly for o in e.operands)
    if len(flat) < 2 or len(dispatch.stores) > 1 or repeated:
        return []
    is_aligned = row * _itemsize(stored) % _VECTOR_BYTES == 0
    if row < _SHORT_ROW and waste(row, covering(row)) > (1.5 if is_aligned else 1.1):
        return flat
    return flat if not is_aligned and all(each.is_dense_along(flat) for each in whole) else []


def _tiled(dispatch: Dispatch, sizes: dict[Axis, int], warps: int | None = None) -> Schedule:
    own = numbers(dispatch, *([axis] for axis in sizes))
    return Schedule(tuple(sizes.values())[::-1], own[::-1], warps=warps)


def _block(dispatch: Dispatch, has_rows: bool) -> tuple[int, int]:
    """The elements and the warps of a block on a GPU."""
    accesses, count = dispatch.accesses, size_of(dispatch.rows)
    # A plain line of elements has the same kernel at any length.
    is_line = len(dispatch.rows) == 1 and all(
        a.is_dense_along(dispatch.rows) for a in accesses if a.address.axes
    )
    if count <= TINY_JOB and not is_line:
        return _ROW, 8
    if count <= 8 * SMALL_JOB and not is_line:
        return _ELEMENTS // 2, 4
    if has_rows and any(_itemsize(each) < 4 and alignment_of(each) < 4 for each in accesses):
        return 2 * _ELEMENTS, 4  # Each takes an instruction, and each row those of an address.
    # A thread should be able to move 16 bytes at once.
    return _ELEMENTS * (2 if max(map(_itemsize, accesses)) == 1 else 1), 4


def _turning(dispatch: Dispatch, axes: list[Axis], on_gpu: bool) -> Schedule:
    """What is loaded is dense along the second axis, and what is stored along the first."""
    is_wide = any(each.dtype.itemsize > 8 for each in dispatch.expressions)
    elements, count = _SQUARE**2 // (2 if is_wide else 1), size_of(dispatch.rows)
    if not on_gpu:
        return _tiled(dispatch, _sizes(axes, elements, _SQUARE))
    if count <= TINY_JOB:
        return _tiled(dispatch, _sizes(axes, _ROW, _SQUARE), 8)
    if count > 64 * SMALL_JOB and all(waste(a.size, _SQUARE) <= MOST_WASTE for a in axes[:2]):
        return _tiled(dispatch, _sizes(axes, elements, _SQUARE), 8)
    first, second = (waste(each.size, _SQUARE) for each in axes[:2])
    most = _SQUARE // 2 if first > second and axes[0].size > _SQUARE else _SQUARE
    return _tiled(dispatch, _sizes(axes, elements // (2 if count > SMALL_JOB else 4), most), 4)


def _copying_rows(dispatch: Dispatch, axes: list[Axis], on_gpu: bool) -> Schedule:
    """A tile lies in one row of a table, so that it is a run. A block takes several short ones."""
    size = max(map(_itemsize, (each.access for each in dispatch.stores)))
    most = 2 * _BLOCK_BYTES // size if on_gpu else _ELEMENTS
    sizes = _sizes(axes, covering(size_of(axes), most=most), _ROW)
    if not on_gpu:
        return _tiled(dispatch, sizes)
    in_a_tile, is_small = math.prod(sizes.values()) * size, size_of(dispatch.rows) <= 8 * SMALL_JOB
    repeats = 1 if is_small or dispatch.heavy else min(cdiv(_BLOCK_BYTES, in_a_tile), _MOST_REPEATS)
    return replace(_tiled(dispatch, sizes, min(cdiv(in_a_tile, _WARP_BYTES), 4)), repeats=repeats)


def schedule(dispatch: Dispatch, target: Target) -> Schedule:
    stored, on_gpu = dispatch.stores[0].access, target.register_bytes > 0
    axes = sorted(dispatch.rows, key=lambda axis: stored.stride(axis) or math.inf)
    if not axes:
        return Schedule((1,), ((),))
    terms = (term for each in dispatch.accesses for term in each.address.terms)
    looked_up = {axis for term in terms if isinstance(term, Lookup) for axis in term.axes}
    if looked_up and axes[0] not in looked_up and axes[0].size >= _SQUARE:
        return _copying_rows(dispatch, [axis for axis in axes if axis not in looked_up], on_gpu)
    whole = (each for each in largest(dispatch.loads) if each.address.axes >= set(axes))
    if turned := next((axis for each in whole if (axis := each.dense_axis()) in axes[1:]), None):
        axes.insert(1, axes.pop(axes.index(turned)))
        return _turning(dispatch, axes, on_gpu)
    if not on_gpu:
        return _tiled(dispatch, _sizes(axes, _ELEMENTS, _ROW))
    flat, most = _flat_axes(dispatch, axes), _ROW
    elements, warps = _block(dispatch, has_rows=len(axes) > 1 and not flat)
    if flat:
        return Schedule((elements,), numbers(dispatch, flat[::-1]), warps=warps)
    while axes[0].size > most > _SQUARE and waste(axes[0].size, most) > MOST_WASTE:
        most //= 2
    return _tiled(dispatch, _sizes(axes, elements, most), warps)
