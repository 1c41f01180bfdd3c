"""Reductions and running totals."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.frontend import dtypes
from lanewise.frontend.dtypes import DType
from lanewise.fusion.graph import Along, Kind, Node
from lanewise.fusion.numpy_api.operands import as_array, axes_of, implements, node_of, result
from lanewise.fusion.tracing.recording import graph
from lanewise.fusion.tracing.values import Traced, fresh

_IDENTITIES = {"sum": 0, "prod": 1}


def loosely(node: Node, dtype: DType) -> Node:
    """As `dtype`, except that a narrow float is rounded only when it has to be."""
    if dtype.narrow_float and node.dtype is dtypes.FLOAT32:
        return graph().map("copy", [node], dtype)
    return graph().astype(node, dtype)


def _reduced(node: Node, operation: str, axis: Any, keepdims: Any, dtype: DType) -> Node:
    axes = axes_of(axis, len(node.shape))
    if node.dtype.kind == "c" and operation not in _IDENTITIES:
        raise CompileError("Complex numbers have no order.", "Take abs(), or the real part.")
    count = math.prod(node.shape[each] for each in axes)
    shape = tuple(size for each, size in enumerate(node.shape) if each not in axes)
    if count == 0 and operation not in _IDENTITIES:
        raise CompileError(f"An array of shape {node.shape} has no {operation} along axes {axes}.")
    if count == 0 or (count == 1 and operation.startswith("arg")):
        reduced = graph().number(_IDENTITIES.get(operation, 0), dtype, shape)
    elif count == 1:
        reduced = loosely(graph().reshape(node, shape), dtype)
    else:
        own = dtypes.accumulator(dtype) if operation in _IDENTITIES else dtype
        reduced = loosely(graph().reduce(node, operation, axes, own), dtype)
    return graph().kept(reduced, node.shape, axes) if keepdims else reduced


def _terms(a: Any, dtype: Any) -> tuple[Node, DType]:
    """What is added or multiplied, and the type of the result."""
    node = node_of(a, None if dtype is None else dtypes.parse(dtype))
    wide = {"b": dtypes.INT64, "i": dtypes.INT64, "u": dtypes.UINT64}
    return node, wide.get(node.dtype.kind, node.dtype) if dtype is None else node.dtype


def _total(operation: str, ufunc: Any) -> Callable[..., Any]:
    def total(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Traced:
        a = as_array(a)
        if where is not True:
            a = np.where(where, a, a.dtype.type(_IDENTITIES[operation]))
        node, kind = _terms(a, dtype)
        found = fresh(_reduced(node, operation, axis, keepdims, kind))
        return result(node_of(found if initial is None else ufunc(found, initial), kind), out)

    return total


def _extreme(operation: str, ufunc: Any) -> Callable[..., Any]:
    def extreme(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: Any = False,
        initial: Any = None,
        where: Any = True,
    ) -> Traced:
        a = as_array(a)
        if initial is not None:
            start = fresh(node_of(initial, a.element))
            if not a.size:
                return result(
                    node_of(np.zeros_like(a).sum(axis, a.dtype, None, keepdims) + start), out
                )
            a = ufunc(a if where is True else np.where(where, a, start), start)
        elif where is not True:
            raise CompileError(f"With where=, {operation}() needs initial= too.")
        return result(_reduced(a.node, operation, axis, keepdims, a.element), out)

    return extreme


def _search(operation: str) -> Callable[..., Any]:
    def search(a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Traced:
        one = axis if axis is None else axis.__index__()
        return result(_reduced(node_of(a), operation, one, keepdims, dtypes.INT64), out)

    return search


def _logical(extreme: Callable[..., Any], identity: bool) -> Callable[..., Any]:
    def logical(
        a: Any, axis: Any = None, out: Any = None, keepdims: Any = False, *, where: Any = True
    ) -> Any:
        return extreme(fresh(node_of(a, dtypes.BOOL)), axis, out, keepdims, identity, where)

    return logical


total = implements(np.sum)(_total("sum", np.add))
product = implements(np.prod)(_total("prod", np.multiply))
largest = implements(np.max, np.amax)(_extreme("max", np.maximum))
smallest = implements(np.min, np.amin)(_extreme("min", np.minimum))
any_true = implements(np.any)(_logical(largest, False))
all_true = implements(np.all)(_logical(smallest, True))
implements(np.argmax)(_search("argmax"))
implements(np.argmin)(_search("argmin"))


def _count(a: Traced, axis: Any) -> int:
    return math.prod(a.shape[each] for each in axes_of(axis, a.ndim))


def _inexact(a: Any, dtype: Any) -> tuple[Traced, DType]:
    """In the type that means are worked in, and the type of their result."""
    a = as_array(a)
    kind = dtypes.parse(dtype or (a.element if a.element.kind in "fc" else dtypes.FLOAT64))
    return fresh(node_of(a, dtypes.accumulator(kind))), kind


@implements(np.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, keepdims: Any = False
) -> Traced:
    wide, kind = _inexact(a, dtype)
    quotient = total(wide, axis, keepdims=keepdims) / _count(wide, axis)
    return result(loosely(quotient.node, kind), out)


def _spread(root: bool) -> Callable[..., Any]:
    def spread(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: Any = False,
        *,
        correction: Any = None,
    ) -> Traced:
        wide, kind = _inexact(a, dtype)
        apart: Any = wide - mean(wide, axis, keepdims=True)  # type: ignore[operator]
        squares = apart.real**2 + apart.imag**2 if kind.kind == "c" else apart * apart
        freedom = max(_count(wide, axis) - (ddof if correction is None else correction), 0)
        variance = total(squares, axis, keepdims=keepdims) / freedom
        return result(loosely((np.sqrt(variance) if root else variance).node, kind.real), out)

    return spread


implements(np.var)(_spread(root=False))
implements(np.std)(_spread(root=True))


def _running(operation: str) -> Callable[..., Any]:
    def running(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Traced:
        node, kind = _terms(a, dtype)
        if axis is None or not node.shape:
            node, axis = graph().reshape(node, (node.size,)), axis or 0
        axes = axes_of(axis.__index__(), len(node.shape))
        if node.shape[axes[0]] > 1:
            wide = dtypes.accumulator(kind) if kind is not dtypes.BOOL else dtypes.INT64
            node = graph().add(Kind.SCAN, [node], node.shape, wide, Along(operation, axes))
        return result(loosely(node, kind), out)

    return running


def _cumulative(running: Callable[..., Any], identity: int) -> Callable[..., Any]:
    def cumulative(
        x: Any,
        *,
        axis: Any = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: Any = False,
    ) -> Traced:
        if axis is None and as_array(x).ndim > 1:
            raise CompileError("An array with several axes needs axis= here.")
        totals = running(x, axis, dtype)
        if include_initial:
            widths = [(int(k in axes_of(axis or 0, totals.ndim)), 0) for k in range(totals.ndim)]
            totals = np.pad(totals, widths, constant_values=identity)
        return result(totals.node, out)

    return cumulative


cumsum = implements(np.cumsum)(_running("sum"))
cumprod = implements(np.cumprod)(_running("prod"))
if hasattr(np, "cumulative_sum"):
    implements(np.cumulative_sum)(_cumulative(cumsum, 0))
    implements(np.cumulative_prod)(_cumulative(cumprod, 1))

REDUCERS = {
    np.add: total,
    np.multiply: product,
    np.maximum: largest,
    np.minimum: smallest,
    np.logical_or: any_true,
    np.logical_and: all_true,
}
ACCUMULATORS = {np.add: cumsum, np.multiply: cumprod}


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return total(a != 0, axis, keepdims=keepdims)


@implements(np.ptp)
def peak_to_peak(a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return largest(a, axis, keepdims=keepdims) - smallest(a, axis, keepdims=keepdims)


@implements(np.nansum)
def nansum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    return total(a, axis, dtype, keepdims=keepdims, where=a == a)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Traced:
    wide, kind = _inexact(x, None)
    size: Any = np.abs(wide)
    if ord in (np.inf, -np.inf):
        norm = (largest if ord > 0 else smallest)(size, axis, keepdims=keepdims)
    else:
        norm = total(size != 0 if ord == 0 else size**ord, axis, keepdims=keepdims)
        norm = norm if ord in (0, 1) else norm ** (1 / ord)
    return fresh(loosely(norm.node, kind.real))


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Traced:
    if ord not in (None, "fro") and len(axes_of(axis, x.ndim)) != 1:
        raise CompileError("The only norm of a matrix in a fused function is Frobenius's.")
    return vector_norm(x, axis=axis, keepdims=keepdims, ord=2 if ord in (None, "fro") else ord)
