"""Concatenation and padding: choices, by position, among views that overhang their sources."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.frontend import dtypes
from lanewise.fusion.graph import Node, Shape, along
from lanewise.fusion.numpy_api import shaping
from lanewise.fusion.numpy_api.operands import (
    as_array,
    axes_of,
    common_type,
    implements,
    node_of,
    result,
)
from lanewise.fusion.tracing.recording import graph
from lanewise.fusion.tracing.scalars import is_scalar, plain
from lanewise.fusion.tracing.values import Traced, fresh
from lanewise.fusion.tracing.watching import unwatched

_MOST_CHOICES = 8  # Each element costs as much as all choices, so more are written one by one.


def _placed(node: Node, shape: Shape, axis: int, start: int) -> Node:
    steps = [along(each, 1, -start * (each == axis)) for each in range(len(shape))]
    return graph().view(node, shape, steps, overhangs=True)


def _joined(nodes: Sequence[Node], axis: int) -> Node:
    edges = list(itertools.accumulate((node.shape[axis] for node in nodes), initial=0))
    shape = (*nodes[0].shape[:axis], edges[-1], *nodes[0].shape[axis + 1 :])
    pieces = [(node, edges[k], edges[k + 1]) for k, node in enumerate(nodes) if node.size]
    if len(pieces) < 2:
        return pieces[0][0] if pieces else graph().number(0, nodes[0].dtype, shape)
    if len(pieces) > _MOST_CHOICES:
        whole = fresh(graph().number(0, nodes[0].dtype, shape))
        for first in range(0, len(pieces), _MOST_CHOICES):
            some = pieces[first : first + _MOST_CHOICES]
            region = shaping.part(whole, axis, slice(some[0][1], some[-1][2]))
            region.write(_joined([node for node, _, _ in some], axis))
        return whole.node
    parts = [node for node, _, _ in pieces]
    positions, (node, start, _) = graph().positions(shape, axis), pieces.pop()
    joined = _placed(node, shape, axis, start)
    for node, start, end in reversed(pieces):
        limit = graph().number(end, dtypes.INT64, shape)
        before = graph().map("less", [positions, limit], dtypes.BOOL)
        joined = graph().map(
            "where", [before, _placed(node, shape, axis, start), joined], node.dtype
        )
    graph().pieces[joined] = axis, parts
    return joined


@implements(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Traced:
    arrays = list(map(as_array, arrays))
    if axis is None:
        arrays, axis = list(map(shaping.ravel, arrays)), 0
    (axis,) = axes_of(axis, arrays[0].ndim)
    if len({(a.ndim, a.shape[:axis], a.shape[axis + 1 :]) for a in arrays}) > 1:
        shapes = " and ".join(map(str, dict.fromkeys(each.shape for each in arrays)))
        raise CompileError(f"Arrays of shapes {shapes} cannot be joined along axis {axis}.")
    kind = common_type(arrays) if dtype is None else dtypes.parse(dtype)
    return result(_joined([node_of(each, kind) for each in arrays], axis), out)


@implements(np.stack)
def stack(arrays: Any, axis: Any = 0, out: Any = None, *, dtype: Any = None) -> Traced:
    arrays = list(map(as_array, arrays))
    if len(shapes := dict.fromkeys(each.shape for each in arrays)) > 1:
        raise CompileError(f"Arrays of shapes {' and '.join(map(str, shapes))} cannot be stacked.")
    return concatenate([shaping.expand_dims(a, axis) for a in arrays], axis, out, dtype=dtype)


@implements(np.vstack)
def vstack(tup: Any) -> Traced:
    return concatenate([np.atleast_2d(as_array(each)) for each in tup])


@implements(np.hstack)
def hstack(tup: Any) -> Traced:
    arrays = [np.atleast_1d(as_array(each)) for each in tup]
    return concatenate(arrays, int(arrays[0].ndim > 1))


@implements(np.column_stack)
def column_stack(tup: Any) -> Traced:
    return concatenate(
        [a if a.ndim > 1 else shaping.reshape(a, (-1, 1)) for a in map(as_array, tup)], 1
    )


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Traced:
    return concatenate([arr, values], axis)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Traced:
    if axis is None:
        return shaping.reshape(roll(shaping.ravel(a), shift, 0), a.shape)
    for distance, each in np.broadcast(plain(shift), plain(axis)):
        cut = -int(distance) % max(a.shape[each], 1)
        a = concatenate(
            [shaping.part(a, each, key) for key in (slice(cut, None), slice(cut))], each
        )
    return as_array(a)


def _margins(a: Traced, axis: int, before: int, after: int, mode: str) -> list[Any]:
    size = a.shape[axis]
    if mode == "edge":
        ends = (slice(1), before), (slice(-1, None), after)
        return [shaping.repeat(shaping.part(a, axis, key), count, axis) for key, count in ends]
    skipped = int(mode == "reflect")
    if max(before, after) > size - skipped:
        sources = np.pad(np.arange(size), (before, after), mode)  # type: ignore[call-overload]
        return [np.take(a, each, axis) for each in (sources[:before], sources[before + size :])]
    source = a if mode == "wrap" else shaping.flip(a, axis)
    keys = slice(size - skipped - before, size - skipped), slice(skipped, skipped + after)
    return [shaping.part(source, axis, key) for key in keys]


@implements(np.pad)
def pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Traced:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise CompileError(
            f"A fused function cannot pad in the mode {mode!r}.",
            "The modes are constant, edge, reflect, symmetric and wrap.",
        )
    a = as_array(array)
    widths = np.broadcast_to(np.array(plain(unwatched(pad_width))), (a.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise CompileError(f"The widths of padding are counts, and these are {widths.tolist()}.")
    fills: Any = [[constant_values] * 2] * a.ndim
    if not is_scalar(constant_values):
        fills = np.broadcast_to(np.array(plain(constant_values)), (a.ndim, 2))
    for axis, counts in enumerate(widths.tolist()):
        if mode == "constant":
            shapes = ((*a.shape[:axis], count, *a.shape[axis + 1 :]) for count in counts)
            values = (node_of(each, a.element) for each in fills[axis])
            margins = list(map(graph().broadcast, values, shapes))
        else:
            margins = [each.node for each in _margins(a, axis, counts[0], counts[1], mode)]
        a = fresh(_joined([margins[0], a.node, margins[1]], axis))
    return a
