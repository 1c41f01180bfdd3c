"""Reading and assigning through subscripts: slices, and arrays of integers."""

from __future__ import annotations

import math
import operator
from typing import Any, NamedTuple

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.frontend import dtypes
from lanewise.fusion.graph import Kind, Node, Step, along
from lanewise.fusion.numpy_api import shaping
from lanewise.fusion.numpy_api.elementwise import data_dependent
from lanewise.fusion.numpy_api.operands import (
    as_array,
    axes_of,
    broadcast,
    broadcast_to,
    has_traced,
    implements,
    node_of,
    result,
)
from lanewise.fusion.tracing.recording import graph
from lanewise.fusion.tracing.scalars import is_scalar, plain
from lanewise.fusion.tracing.values import Traced, detached, fresh
from lanewise.fusion.tracing.watching import unwatched


def _entries(a: Traced, key: Any) -> list[Any]:
    """Each is None, an ellipsis, a slice, an int or an array of integers."""
    entries: list[Any] = []
    for entry in map(unwatched, key if isinstance(key, tuple) else (key,)):
        if entry is None or entry is Ellipsis or type(entry) is slice:
            entries.append(entry)
        elif is_scalar(entry) and not isinstance(entry, bool | np.bool_):
            entries.append(operator.index(entry))
        elif not has_traced(entry) and np.asarray(plain(entry)).dtype == bool and np.ndim(entry):
            entries += map(as_array, np.nonzero(plain(entry)))
        elif (array := as_array(entry)).element.kind == "b":
            raise data_dependent("a subscript of bools")
        elif array.element.kind in "iu" or not array.size:
            entries.append(array)
        else:
            raise CompileError(f"An array of {array.element} cannot be a subscript.")
    count = sum(each is not None and each is not Ellipsis for each in entries)
    if count > a.ndim or sum(each is Ellipsis for each in entries) > 1:
        raise CompileError(f"There are too many subscripts for an array of shape {a.shape}.")
    return entries


class _Selection(NamedTuple):
    """`source[indices]`, after which the axes of the indices move to `place`."""

    source: Traced
    indices: list[Node]
    place: int

    def of(self, source: Node) -> Node:
        first, count = self.indices[0].shape, len(self.indices)
        if math.prod(first) and 0 in source.shape[:count]:
            raise CompileError("An axis with no elements cannot be indexed.")
        shape = (*first, *source.shape[count:])
        return graph().add(Kind.GATHER, [source, *self.indices], shape, source.dtype)

    def order(self) -> list[int]:
        own = len(self.indices[0].shape)
        rest = list(range(own, own + self.source.ndim - len(self.indices)))
        return [*rest[: self.place], *range(own), *rest[self.place :]]


def _select(a: Traced, entries: list[Any]) -> _Selection:
    shape, steps, indices, axes = list[int](), list[Step](), list[Node](), list[int]()
    spare = a.ndim - sum(each is not None and each is not Ellipsis for each in entries)
    # With any array among them, NumPy counts the ints as arrays too.
    places = [k for k, each in enumerate(entries) if type(each) in (int, Traced)]
    place = 0
    for position, entry in enumerate([*entries, *[...] * all(e is not ... for e in entries)]):
        if places and position == places[0] == places[-1] - len(places) + 1:
            place = len(shape)
        for each in [slice(None)] * spare if entry is Ellipsis else [entry]:
            size = 1 if each is None else a.shape[len(steps)]
            if type(each) is int:
                if not -size <= each < size:
                    raise CompileError(
                        f"Index {each} is out of bounds for axis {len(steps)} of an array with "
                        f"shape {a.shape}."
                    )
                steps.append(Step(each % size))
                continue
            if type(each) is Traced:
                indices.append(each.node)
                axes.append(len(shape))
            span = range(size)[each] if type(each) is slice else range(size)
            steps += [along(len(shape), span.step, span.start)] * (each is not None)
            shape.append(len(span))
    # It is still dense if only the first axis that is left has been cut.
    kept = [(size, step) for size, step in zip(a.shape, steps, strict=True)]
    rest = next((kept[k:] for k, (_, s) in enumerate(kept) if s.terms), [])
    whole = all(s.terms and shape[s.terms[0][0]] == size for size, s in rest[1:])
    dense = a.dense and whole and all(s.terms[0][1] == 1 for _, s in rest)
    source = shaping.window(a, tuple(shape), steps, dense)
    if indices:
        source, indices = shaping.moveaxis(source, axes, range(len(axes))), broadcast(indices)
    return _Selection(source, indices, place)


def get_item(a: Traced, key: Any) -> Traced:
    entries = _entries(a, key)
    chosen = _select(a, entries)
    if chosen.indices:
        return fresh(graph().transpose(chosen.of(chosen.source.node), chosen.order()))
    is_view = chosen.source.ndim or any(each is Ellipsis for each in entries)
    return chosen.source if is_view else fresh(chosen.source.node)


def _fitted(value: Any, a: Traced, shape: tuple[int, ...]) -> Node:
    node = node_of(value, a.element)
    if (extra := len(node.shape) - len(shape)) > 0 and math.prod(node.shape[:extra]) == 1:
        node = graph().reshape(node, node.shape[extra:])
    return broadcast_to(node, shape)


def set_item(a: Traced, key: Any, value: Any) -> None:
    if type(key) is Traced and key.element.kind == "b":
        if key.shape != a.shape[: key.ndim] or np.ndim(value) > a.ndim - key.ndim:
            raise data_dependent("a subscript of bools")
        mask = shaping.reshape(key, key.shape + (1,) * (a.ndim - key.ndim))
        copy_to(a, value, where=mask)
        return
    chosen = _select(a, _entries(a, key))
    if not chosen.indices:
        chosen.source.write(_fitted(value, a, chosen.source.shape))
        return
    order, target = chosen.order(), chosen.source.viewed(chosen.of)
    values = _fitted(value, a, tuple(target.shape[axis] for axis in order))
    values = graph().transpose(values, np.argsort(order).tolist())
    indices = [detached(each) for each in chosen.indices]
    last = _last_to_arrive(chosen._replace(indices=indices), values.kind is not Kind.NUMBER)
    spread = graph().reshape(last, last.shape + (1,) * (target.ndim - len(last.shape)))
    target = chosen.source.viewed(chosen._replace(indices=indices).of)
    target.write(values, graph().broadcast(spread, target.shape))


def _last_to_arrive(chosen: _Selection, values_differ: bool) -> Node:
    """Which of the indices are in range, and are not followed by an equal one."""
    sizes, shape = chosen.source.shape[: len(chosen.indices)], chosen.indices[0].shape
    mask: Any = np.True_
    for index, size in zip(map(fresh, chosen.indices), sizes, strict=True):
        mask = mask & (index >= -size) & (index < size)  # type: ignore[operator]
    if not values_differ or math.prod(shape) < 2:
        return node_of(mask)
    ranks = graph().reshape(graph().positions((math.prod(shape),), 0), shape)
    latest = graph().own_copy(graph().number(-1, dtypes.INT64, sizes))
    latest = graph().assign(latest, chosen.of(latest), ranks, keeps_largest=True)
    return node_of(mask & (fresh(chosen.of(latest)) == fresh(ranks)))


@implements(np.copyto)
def copy_to(dst: Any, src: Any, *, where: Any = True) -> None:
    values: Any = fresh(_fitted(src, dst, dst.shape))
    result(node_of(values if where is True else np.where(where, values, dst)), dst)


@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: str = "raise") -> Traced:
    a, axis = (shaping.ravel(a), 0) if axis is None else (as_array(a), axis)
    if mode != "raise":
        size, wide = a.shape[axis], as_array(indices).astype(np.int64)
        indices = {"wrap": np.remainder, "clip": lambda i, n: np.clip(i, 0, n - 1)}[mode](
            wide, size
        )  # type: ignore[operator]
    return result(shaping.part(a, axis, indices).node, out)


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Traced:
    arr, indices = as_array(arr), as_array(indices)
    arr, (axis,) = (shaping.ravel(arr), (0,)) if axis is None else (arr, axes_of(axis, arr.ndim))
    if indices.ndim != arr.ndim:
        raise CompileError(f"The array has {arr.ndim} axes, and the indices have {indices.ndim}.")
    key = [
        indices if own == axis else fresh(graph().positions(_only(arr.shape, own), own))
        for own in range(arr.ndim)
    ]
    return get_item(arr, tuple(key))


def _only(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return tuple(size if own == axis else 1 for own, size in enumerate(shape))
