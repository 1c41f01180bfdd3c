"""The same elements in another arrangement. What NumPy makes a view is a view here too."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lanewise.diagnostics import CompileError
from lanewise.fusion.graph import Shape, Step, along
from lanewise.fusion.numpy_api.operands import as_array, axes_of, implements, shape_of
from lanewise.fusion.numpy_api.operands import broadcast_to as broadcast_node
from lanewise.fusion.tracing.recording import graph, recording
from lanewise.fusion.tracing.scalars import plain
from lanewise.fusion.tracing.values import Traced, fresh
from lanewise.fusion.tracing.watching import unwatched


def window(a: Traced, shape: Shape, steps: Sequence[Step], dense: bool = False) -> Traced:
    return a.viewed(lambda node: graph().view(node, shape, steps), dense)


def _read_only(a: Traced) -> Traced:
    a.readonly = True
    return a


def _like(a: Traced) -> Any:
    """Takes no memory, and lets NumPy check arguments and work out a shape."""
    return np.broadcast_to(False, a.shape)


@implements(np.copy)
def copy(a: Any, order: Any = "K") -> Traced:
    return fresh(as_array(a).node, order == "C")


@implements(np.reshape)
def reshape(a: Any, shape: Any, order: str = "C", *, copy: Any = None) -> Traced:
    a = as_array(a)
    wanted = _like(a).reshape(plain(unwatched(shape))).shape
    if order == "F":
        return transpose(reshape(transpose(a), wanted[::-1], copy=copy))
    if order != "C":
        raise CompileError(f'A fused function reshapes in the order "C" or "F", not {order!r}.')
    if copy:
        return fresh(graph().reshape(a.node, wanted), dense=True)
    result: Traced = a.viewed(lambda node: graph().reshape(node, wanted), a.dense)
    # An axis can always be split, and whether two can be merged depends on their strides.
    old, new = ({math.prod(s[:k]) for k in range(len(s) + 1)} for s in (a.shape, wanted))
    if not (a.dense or old <= new or result.doubtful is not None):
        result.doubtful = a.storage.writes
    return result


@implements(np.ravel)
def ravel(a: Any, order: str = "C") -> Traced:
    return reshape(a, -1, order)


@implements(np.transpose)
def transpose(a: Any, axes: Any = None) -> Traced:
    order = axes_of(axes, a.ndim)[:: -1 if axes is None else 1]
    if len(order) != a.ndim:
        raise CompileError(f"{order} does not name each of {a.ndim} axes.")
    same = order == tuple(range(a.ndim))
    recording().has_transposes |= not same
    return as_array(a).viewed(lambda node: graph().transpose(node, order), a.dense and same)


@implements(np.moveaxis)
def moveaxis(a: Any, source: Any, destination: Any) -> Traced:
    moves = list(zip(axes_of(destination, a.ndim), axes_of(source, a.ndim), strict=True))
    order = [axis for axis in range(a.ndim) if axis not in dict(moves).values()]
    for place, axis in sorted(moves):
        order.insert(place, axis)
    return transpose(a, order)


@implements(np.swapaxes)
def swapaxes(a: Any, axis1: Any, axis2: Any) -> Traced:
    order = list(range(a.ndim))
    (first,), (second,) = axes_of(axis1, a.ndim), axes_of(axis2, a.ndim)
    order[first], order[second] = second, first
    return transpose(a, order)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any) -> Traced:
    return swapaxes(x, -1, -2)


@implements(np.squeeze)
def squeeze(a: Any, axis: Any = None) -> Traced:
    return reshape(a, _like(a).squeeze(plain(axis)).shape)


@implements(np.expand_dims)
def expand_dims(a: Any, axis: Any = 0) -> Traced:
    return reshape(a, np.expand_dims(_like(a), plain(axis)).shape)


def _at_least(function: Any) -> None:
    implements(function)(lambda a: reshape(a, function(_like(a)).shape))


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _at_least(_function)


@implements(np.flip)
def flip(m: Any, axis: Any = None) -> Traced:
    axes = axes_of(axis, m.ndim)
    steps = [along(k, -1, n - 1) if k in axes else along(k) for k, n in enumerate(m.shape)]
    return window(m, m.shape, steps)


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.broadcast_to, creates=True)
def broadcast_to(array: Any, shape: Any) -> Traced:
    wanted = shape_of(shape)
    return _read_only(as_array(array).viewed(lambda node: broadcast_node(node, wanted)))


@implements(np.broadcast_arrays)
def broadcast_arrays(*arrays: Any) -> tuple[Traced, ...]:
    shape = np.broadcast_shapes(*map(np.shape, arrays))
    return tuple(broadcast_to(each, shape) for each in arrays)


@implements(np.meshgrid)
def meshgrid(*vectors: Any, indexing: str = "xy", sparse: bool = False) -> tuple[Traced, ...]:
    axes = list(range(len(vectors)))
    axes[:2] = axes[1::-1] if indexing == "xy" else axes[:2]
    shapes = ([-1 if axis == own else 1 for axis in sorted(axes)] for own in axes)
    grids = tuple(map(reshape, vectors, shapes))
    return tuple(map(copy, grids if sparse else broadcast_arrays(*grids)))


@implements(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: Any = 0, axis2: Any = 1) -> Traced:
    shape = _like(a).diagonal(*plain((offset, axis1, axis2))).shape
    last, (first, second) = len(shape) - 1, axes_of((axis1, axis2), a.ndim)
    steps = [along(axis) for axis in range(last)]
    offset = operator.index(offset)
    for axis, start in sorted(((first, max(-offset, 0)), (second, max(offset, 0)))):
        steps.insert(axis, along(last, 1, start))
    return _read_only(window(a, shape, steps))


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(sliding_window_view)
def sliding_windows(x: Any, window_shape: Any, axis: Any = None) -> Traced:
    shape = sliding_window_view(_like(x), shape_of(window_shape), plain(axis)).shape
    axes = range(x.ndim) if axis is None else [each % x.ndim for each in np.ravel(plain(axis))]
    steps = [
        Step(0, ((own, 1), *((x.ndim + k, 1) for k, each in enumerate(axes) if each == own)))
        for own in range(x.ndim)
    ]
    return _read_only(window(x, shape, steps))


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    a, axis = (ravel(a), 0) if axis is None else (a, *axes_of(axis, a.ndim))
    if np.ndim(repeats):
        return np.take(a, np.repeat(np.arange(a.shape[axis]), np.array(repeats)), axis)
    before, after, count = a.shape[:axis], a.shape[axis + 1 :], operator.index(repeats)
    copies = broadcast_to(expand_dims(a, axis + 1), (*before, a.shape[axis], count, *after))
    return reshape(copies, (*before, a.shape[axis] * count, *after), copy=True)


@implements(np.tile)
def tile(A: Any, reps: Any) -> Traced:
    counts = shape_of(reps)
    counts, sizes = (1,) * (A.ndim - len(counts)) + counts, (1,) * (len(counts) - A.ndim) + A.shape
    pairs = list(zip(counts, sizes, strict=True))
    spread = reshape(A, [each for size in sizes for each in (1, size)])
    copies = broadcast_to(spread, [each for pair in pairs for each in pair])
    return reshape(copies, list(map(math.prod, pairs)), copy=True)


def part(a: Any, axis: Any, key: Any) -> Any:
    return a[(slice(None),) * axes_of(axis, a.ndim)[0] + (key,)]


def _splitter(function: Any) -> None:
    def split(ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Any]:
        ary, cuts = as_array(ary), plain(unwatched(indices_or_sections))
        if np.iterable(cuts):
            edges = [0, *cuts, None]
        else:
            lengths = (each.shape[axis] for each in function(_like(ary), cuts, plain(axis)))
            edges = np.cumsum([0, *lengths]).tolist()
        return [part(ary, axis, slice(*edges[k : k + 2])) for k in range(len(edges) - 1)]

    implements(function)(split)


_splitter(np.split)
_splitter(np.array_split)
if hasattr(np, "unstack"):
    implements(np.unstack)(lambda x, axis=0: tuple(moveaxis(x, axis, 0)))


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: Any = -1) -> Any:
    for _ in range(n):
        later, earlier = part(a, axis, slice(1, None)), part(a, axis, slice(-1))
        a = later != earlier if a.element.kind == "b" else later - earlier
    return a


implements(np.shape)(lambda a: a.shape)
implements(np.ndim)(lambda a: a.ndim)
implements(np.size)(lambda a, axis=None: np.size(_like(a), axis))
implements(np.iscomplexobj)(lambda x: x.element.kind == "c")
implements(np.isrealobj)(lambda x: x.element.kind != "c")
