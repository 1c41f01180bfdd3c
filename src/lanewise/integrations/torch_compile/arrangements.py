"""Torch's views, and the operators that move elements about or reduce them."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from lanewise.frontend import dtypes
from lanewise.fusion.numpy_api import creation
from lanewise.fusion.numpy_api.shaping import part
from lanewise.integrations.torch_compile.operations import Call, Sort, operation, typed

operation("view _unsafe_view", Sort.VIEW)(lambda _, x, shape: np.reshape(x, shape))
operation("alias detach", Sort.VIEW)(lambda _, x: x)
operation("permute", Sort.VIEW)(lambda _, x, axes: np.transpose(x, axes))
operation("t", Sort.VIEW)(lambda _, x: x.T)
operation("transpose.int", Sort.VIEW)(lambda _, x, a, b: np.swapaxes(x, a, b) if x.ndim else x)
operation("unsqueeze", Sort.VIEW)(lambda _, x, axis: np.expand_dims(x, axis))
operation("select.int", Sort.VIEW)(lambda _, x, axis, index: part(x, axis, index))
operation("diagonal", Sort.VIEW)(lambda _, x, *axes: np.diagonal(x, *axes))
operation("repeat")(lambda _, x, counts: np.tile(x, counts))
operation("flip")(lambda _, x, axes: np.flip(x, tuple(axes)) if x.ndim else x)


@operation("squeeze squeeze.dim squeeze.dims", Sort.VIEW)
def _squeeze(_: Call, x: Any, axes: Any = None) -> Any:
    named = range(x.ndim) if axes is None else np.ravel(axes).tolist()
    return np.squeeze(x, tuple(axis for axis in named if x.ndim and x.shape[axis] == 1))


@operation("expand", Sort.VIEW)
def _expand(_: Call, x: Any, shape: Any, implicit: bool = False) -> Any:
    sizes = (x.shape[k] if n == -1 else n for k, n in enumerate(shape, -len(shape)))
    return np.broadcast_to(x, tuple(sizes))


@operation("slice.Tensor", Sort.VIEW)
def _slice(_: Call, x: Any, axis: int = 0, start: Any = 0, end: Any = None, step: int = 1) -> Any:
    return part(x, axis, slice(start, end, step))


@operation("split_with_sizes", Sort.VIEW)
def _split(_: Call, x: Any, sizes: Any, axis: int = 0) -> Any:
    return np.split(x, list(itertools.accumulate(sizes))[:-1], axis)


@operation("cat")
def _cat(call: Call, tensors: Any, axis: int = 0) -> Any:
    # An empty vector may be joined to anything.
    kept = [each for each in tensors if each.shape != (0,)] or tensors
    return np.concatenate([typed(each, call.dtype) for each in kept], axis)


@operation("constant_pad_nd")
def _pad(call: Call, x: Any, counts: Any, value: Any = 0) -> Any:
    pairs = [*zip(counts[::2], counts[1::2], strict=True), *[(0, 0)] * x.ndim][: x.ndim][::-1]
    widths = [(max(before, 0), max(after, 0)) for before, after in pairs]
    x = np.pad(x, widths, constant_values=typed(value, call.dtype)) if x.ndim else x
    return x[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in pairs)]


@operation("slice_scatter")
def _slice_scatter(call: Call, x: Any, source: Any, *where: Any) -> Any:
    result = x.copy()
    _slice(call, result, *where)[...] = typed(source, call.dtype)
    return result


@operation("select_scatter")
def _select_scatter(call: Call, x: Any, source: Any, axis: int, index: int) -> Any:
    along = np.moveaxis(x, axis, -1)
    chosen = creation.arange(x.shape[axis]) == index % x.shape[axis]
    return np.moveaxis(np.where(chosen, typed(source, call.dtype)[..., None], along), -1, axis)


def _never_negative(indices: Any, size: int) -> Any:
    """NumPy would count a negative index from the end. Here it is to be out of range."""
    wide = typed(indices, dtypes.INT64)
    return np.where((wide < 0) & (wide >= -size), wide - size, wide)


@operation("embedding")
def _embedding(_: Call, table: Any, indices: Any, *of_gradients: Any) -> Any:
    return table[_never_negative(indices, len(table))]


@operation("index_select", accepts=lambda _, x, *rest: x.ndim)
def _index_select(_: Call, x: Any, axis: int, indices: Any) -> Any:
    return part(x, axis, _never_negative(indices.reshape(-1), x.shape[axis]))


@operation("gather", accepts=lambda _, x, axis, indices, **__: x.ndim and indices.ndim == x.ndim)
def _gather(_: Call, x: Any, axis: int, indices: Any, sparse_grad: bool = False) -> Any:
    kept = (slice(None if k == axis % x.ndim else n) for k, n in enumerate(indices.shape))
    return np.take_along_axis(x[tuple(kept)], _never_negative(indices, x.shape[axis]), axis)


def _has_no_mask(_: Call, x: Any, indices: Any) -> bool:
    return all(each is None or each.dtype.is_signed for each in indices)


@operation("index.Tensor _unsafe_index.Tensor", accepts=_has_no_mask)
def _index(_: Call, x: Any, indices: Any) -> Any:
    return x[tuple(slice(None) if each is None else each for each in indices)]


def _axes(x: Any, axes: Any) -> Any:
    """To torch, no axes mean all, and a number has an axis 0."""
    return None if axes is None or not x.ndim else tuple(np.ravel(axes).tolist()) or None


def _reduction(names: str, function: Any) -> None:
    @operation(names)
    def body(call: Call, x: Any, axes: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
        return function(typed(x, call.dtype), _axes(x, axes), keepdims=keepdim)


_reduction("sum sum.dim_IntList", np.sum)
_reduction("mean mean.dim", np.mean)
_reduction("prod prod.dim_int", np.prod)
_reduction("amax max", np.max)
_reduction("amin min", np.min)
_reduction("any any.dim", np.any)
_reduction("all all.dim", np.all)


@operation("any.dims")
def _any(_: Call, x: Any, axes: Any = None, keepdim: bool = False) -> Any:
    return np.any(x, None if axes is None or not x.ndim else tuple(axes), keepdims=keepdim)


def _search(name: str, extreme: Any, position: Any) -> None:
    @operation(f"arg{name}")
    def where(_: Call, x: Any, axis: Any = None, keepdim: bool = False) -> Any:
        return position(x, axis if x.ndim else None, keepdims=keepdim)

    @operation(f"{name}.dim")
    def both(call: Call, x: Any, axis: int, keepdim: bool = False) -> Any:
        return extreme(x, _axes(x, axis), keepdims=keepdim), where(call, x, axis, keepdim)


_search("max", np.max, np.argmax)
_search("min", np.min, np.argmin)


@operation("var_mean.correction")
def _variance_and_mean(
    _: Call, x: Any, axes: Any = None, correction: Any = None, keepdim: bool = False
) -> Any:
    axes, lost = _axes(x, axes), 1 if correction is None else correction
    return np.var(x, axes, ddof=lost, keepdims=keepdim), np.mean(x, axes, keepdims=keepdim)


operation("var.correction")(lambda *given, **named: _variance_and_mean(*given, **named)[0])


def _running(name: str, function: Any) -> None:
    @operation(name, accepts=lambda _, x, *rest, **__: x.ndim)
    def body(call: Call, x: Any, axis: int, dtype: Any = None) -> Any:
        return function(typed(x, call.dtype), axis)


_running("cumsum", np.cumsum)
_running("cumprod", np.cumprod)
