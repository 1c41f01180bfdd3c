"""The table of NumPy's functions, and what they all do with their arguments and results."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lanewise.diagnostics import CompileError
from lanewise.frontend import dtypes
from lanewise.frontend.context import Body
from lanewise.frontend.dtypes import DType, NumberType
from lanewise.frontend.values import number_type
from lanewise.fusion.graph import Node, Number, Shape
from lanewise.fusion.tracing.recording import graph
from lanewise.fusion.tracing.scalars import Scalar, is_scalar, plain
from lanewise.fusion.tracing.values import Traced, constant, fresh
from lanewise.fusion.tracing.watching import unwatched
from lanewise.runtime.arrays import view_of

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
CREATORS: set[Any] = set()  # Those that are traced even if no argument is.


def implements(*functions: Any, creates: bool = False) -> Callable[[Body], Body]:
    def decorate(body: Body) -> Body:
        FUNCTIONS.update(dict.fromkeys(functions, body))
        CREATORS.update(functions if creates else ())
        return body

    return decorate


def has_traced(item: Any) -> bool:
    item = unwatched(item)
    return any(map(has_traced, item)) if type(item) in (list, tuple) else type(item) is Traced


def as_array(item: Any) -> Traced:
    item = unwatched(item)
    if type(item) is Traced:
        return item
    if is_scalar(item):
        return fresh(node_of(item))
    if has_traced(item):
        stacked: Traced = FUNCTIONS[np.stack](item)
        return stacked
    if not isinstance(item, np.ndarray | list | tuple | range):
        if view_of(item) is None:
            raise CompileError(f"An array is needed here, and this is a {type(item).__name__}.")
        raise CompileError(
            f"This {type(item).__name__} comes from code that the trace cannot see into.",
            "Pass it to the fused function as an argument.",
        )
    return fresh(constant(plain(item)))


def type_of(item: Any) -> NumberType:
    if is_scalar(item):
        found = number_type(item.value if type(item) is Scalar else item)
        return found or NumberType(dtypes.parse(item.dtype))
    array = as_array(item)
    if array.weak:
        return dtypes.WEAK[dtypes.PYTHON_TYPE.get(array.element.kind, int)]
    return NumberType(array.element)


def operand(item: Any) -> Any:
    """A scalar as it is, and anything else as an array."""
    return item if is_scalar(item) else as_array(item)


def common_type(items: Sequence[Any]) -> DType:
    return functools.reduce(dtypes.promote, map(type_of, items)).dtype


def node_of(item: Any, dtype: DType | None = None) -> Node:
    """A Python number is made in `dtype`, and anything else is converted to it."""
    node = None if is_scalar(item) else as_array(item).node
    own = node or type_of(item)
    dtype = dtype or own.dtype
    if own.dtype.kind == "c" != dtype.kind and dtype.kind != "b":
        raise CompileError(f"A complex number cannot become {dtype}.", "Take its .real.")
    if node:
        return graph().astype(node, dtype)
    if type(item) is Scalar:
        return graph().number(Number(None, item.variable), dtype)
    value = dtypes.PYTHON_TYPE.get(own.dtype.kind, int)(item)
    if dtype.kind in "iu":
        value = int(dtype.scalar_type(item))  # NumPy refuses a Python int that does not fit.
    return graph().number(dtypes.PYTHON_TYPE.get(dtype.kind, int)(value), dtype)


def broadcast(nodes: Sequence[Node]) -> list[Node]:
    shapes = {node.shape for node in nodes}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*(n.shape for n in nodes))
    return [graph().broadcast(node, shape) for node in nodes]


def broadcast_to(node: Node, shape: Shape) -> Node:
    if node.shape != shape and np.broadcast_shapes(node.shape, shape) != shape:
        raise CompileError(f"An array of shape {node.shape} does not broadcast to {shape}.")
    return graph().broadcast(node, shape)


def shape_of(given: Any) -> Shape:
    given = plain(unwatched(given))
    sizes = tuple(map(operator.index, given if np.iterable(given) else (given,)))
    if min(sizes, default=0) < 0:
        raise CompileError(f"The sizes of an array cannot be negative, and these are {sizes}.")
    return sizes


def axes_of(axis: Any, ndim: int) -> tuple[int, ...]:
    """Those that `axis` names: one, a tuple of them, or with None all."""
    return (
        tuple(range(ndim)) if axis is None else normalize_axis_tuple(plain(unwatched(axis)), ndim)
    )


def result(node: Node, out: Any = None) -> Traced:
    """A new array, or `out` once it has been written."""
    if out is None:
        return fresh(node)
    if type(out) is not Traced:
        raise CompileError(
            f"A fused function cannot write to this {type(out).__name__}.",
            "Make the array with np.zeros or np.empty, or pass it as an argument.",
        )
    order = "buifc"
    if order.index(node.dtype.kind) > order.index(out.element.kind):
        raise CompileError(
            f"A result of {node.dtype} cannot be written to an array of {out.element}.",
            "Convert it with .astype().",
        )
    out.write(broadcast_to(graph().astype(node, out.element), out.shape))
    return out
