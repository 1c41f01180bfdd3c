"""Arrays that are made from nothing. They take no memory unless they must."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.frontend import dtypes
from lanewise.fusion.numpy_api.elementwise import astype
from lanewise.fusion.numpy_api.operands import (
    as_array,
    broadcast_to,
    common_type,
    has_traced,
    implements,
    node_of,
    shape_of,
    type_of,
)
from lanewise.fusion.tracing.recording import graph
from lanewise.fusion.tracing.scalars import Scalar, is_scalar, plain
from lanewise.fusion.tracing.values import Traced, fresh
from lanewise.fusion.tracing.watching import unwatched


@implements(np.full, creates=True)
def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Traced:
    kind = None if dtype is None else dtypes.parse(dtype)
    return fresh(broadcast_to(node_of(fill_value, kind), shape_of(shape)), dense=True)


@implements(np.full_like)
def full_like(
    a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None, device: Any = None
) -> Traced:
    kind = type_of(a).dtype if dtype is None else dtype
    return full(np.shape(a) if shape is None else shape, fill_value, kind)


def _filling(value: int, make: Any, make_like: Any) -> None:
    @implements(make, creates=True)
    def filled(shape: Any, dtype: Any = None, *, device: Any = None) -> Traced:
        return full(shape, value, float if dtype is None else dtype)

    @implements(make_like)
    def filled_like(a: Any, dtype: Any = None, *, shape: Any = None, device: Any = None) -> Traced:
        return full_like(a, value, dtype, shape=shape)


_filling(0, np.zeros, np.zeros_like)
_filling(0, np.empty, np.empty_like)
_filling(1, np.ones, np.ones_like)


def _counting(count: int) -> Any:
    return fresh(graph().positions(shape_of(count), 0))


@implements(np.arange, creates=True)
def arange(
    start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Traced:
    start, stop, step = plain((0, start, step) if stop is None else (start, stop, step))
    if all(isinstance(each, int | np.integer) for each in (start, stop, step)):
        values, start, step = _counting(len(range(start, stop, step))), int(start), int(step)
    else:
        values = _counting(max(math.ceil((stop - start) / step), 0)).astype(float)
        start, step = float(start), float(start + step) - float(start)  # NumPy rounds it so.
    values = values if step == 1 else values * step
    return astype(values + start if start else values, dtype or values.dtype)


@implements(np.linspace, creates=True)
def linspace(
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    *,
    dtype: Any = None,
    device: Any = None,
) -> Traced:
    if np.ndim(start) or np.ndim(stop):
        raise CompileError("In a fused function, linspace() runs between two numbers.")
    counts, last = _counting(num), plain(num) - bool(endpoint)
    values = counts.astype(float) * ((stop - start) / max(last, 1)) + start
    values = np.where(counts == last, stop, values) if last > 0 else values
    kind = dtypes.parse(dtype or common_type([start, stop, 0.0]))
    return astype(np.floor(values) if kind.kind in "iu" else values, kind)


def _rows_and_columns(rows: int, columns: Any, k: Any) -> tuple[Any, Any]:
    """Each row's position, moved by `k`, and each column's."""
    down = _counting(rows)[:, None]
    return down + k if k else down, _counting(rows if columns is None else columns)


@implements(np.eye, creates=True)
def eye(N: int, M: Any = None, k: Any = 0, dtype: Any = None, *, device: Any = None) -> Traced:
    return astype(np.equal(*_rows_and_columns(N, M, k)), dtype or float)


implements(np.identity, creates=True)(lambda n, dtype=None: eye(n, dtype=dtype))


@implements(np.tri, creates=True)
def tri(N: int, M: Any = None, k: Any = 0, dtype: Any = None) -> Any:
    return astype(np.greater_equal(*_rows_and_columns(N, M, k)), dtype or float)


@implements(np.tril)
def tril(m: Any, k: Any = 0) -> Any:
    return np.where(tri(m.shape[-2:][0], m.shape[-1], k, bool), m, m.dtype.type(0))


@implements(np.triu)
def triu(m: Any, k: Any = 0) -> Any:
    return np.where(tri(m.shape[-2:][0], m.shape[-1], k - 1, bool), m.dtype.type(0), m)


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Any:
    if v.ndim != 1:
        return np.diagonal(v, k)
    padded = np.pad(v, (max(k, 0), max(-k, 0)))
    return np.where(eye(len(padded), k=k, dtype=bool), padded, v.dtype.type(0))


class _Table(np.ndarray[Any, Any]):
    """Numbers that the trace knows. It can work with them itself, or index them by an array."""

    def __getitem__(self, key: Any) -> Any:
        return as_array(self)[key] if has_traced(key) else super().__getitem__(key)  # type: ignore[index]


def _has_scalar(item: Any) -> bool:
    return any(map(_has_scalar, item)) if type(item) in (list, tuple) else type(item) is Scalar


@implements(np.asarray, np.asanyarray, np.ascontiguousarray, creates=True)
def asarray(a: Any, dtype: Any = None, *, device: Any = None, copy: Any = None) -> Any:
    a = unwatched(a)
    if not (has_traced(a) or _has_scalar(a)):
        return np.array(a, dtype).view(_Table)
    array = as_array(a if is_scalar(a) or type(a) is Traced else list(map(asarray, a)))
    return astype(array, dtype or array.dtype, copy=bool(copy))


implements(np.array, creates=True)(lambda a, dtype=None, copy=True: asarray(a, dtype, copy=copy))


def _typed(item: Any) -> Any:
    return item if type(item) is Traced or is_scalar(item) else dtypes.parse(item).scalar_type(0)


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> Any:
    return np.dtype(common_type(list(map(_typed, arrays_and_dtypes))).scalar_type)


implements(np.can_cast)(lambda from_, to, casting="safe": np.can_cast(from_.dtype, to, casting))
