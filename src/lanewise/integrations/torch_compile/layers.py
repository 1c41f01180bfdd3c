"""Products, norms, convolution and the like, spelt as fusion does them best."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lanewise.frontend import dtypes
from lanewise.fusion.numpy_api import convolution, creation
from lanewise.fusion.tracing.values import blank, stored
from lanewise.integrations.torch_compile.operations import Call, memory_order, operation, typed
from lanewise.integrations.torch_compile.pointwise import scaled

_ALIGNMENT, _LEAST_ROWS, _LEAST_COLUMNS = 16, 256, 4096


def _wide(x: Any) -> Any:
    return typed(x, dtypes.accumulator(x.element))


operation("bmm mv dot")(lambda _, a, b: a @ b)


@operation("baddbmm")
def _biased_product(call: Call, bias: Any, a: Any, b: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    beta, alpha = typed(beta, call.dtype), typed(alpha, call.dtype)
    product = scaled(a @ b, alpha)
    return product if beta == 0 else product + scaled(bias, beta)


@operation("addmm")
def _linear(call: Call, bias: Any, a: Any, b: Any, beta: Any = 1, alpha: Any = 1) -> Any:
    """The rows of a result with an odd length, such as a vocabulary's, are slow to store.

    Every so many rows are out of line by the same amount. So each such set is a product of its own,
    over the columns that are aligned in it. Two more have the few columns at the edges.
    """
    (height, _), width, run = a.shape, b.shape[1], _ALIGNMENT // a.itemsize
    sets = run // math.gcd(width, run)
    is_large = height >= sets * _LEAST_ROWS and width >= _LEAST_COLUMNS
    # Only if its columns lie apart in memory do they stay aligned from any start.
    if sets == 1 or not is_large or memory_order(call.examples[-1]) != (1, 0):
        return _biased_product(call, bias, a, b, beta, alpha)
    result, bias = blank((height, width), call.dtype), np.broadcast_to(bias, (height, width))
    starts, count = (-first * width % run for first in range(sets)), (width // run - 1) * run
    parts = [np.s_[first::sets, start : start + count] for first, start in enumerate(starts)]
    for rows, columns in (np.s_[:, :run], *parts, np.s_[:, count:]):
        given = bias[rows, columns], a[rows], b[:, columns]
        result[rows, columns] = _biased_product(call, *given, beta, alpha)
    return result


operation("mm")(lambda call, a, b: _linear(call, creation.full((), 0), a, b, beta=0))


@operation("_softmax", accepts=lambda _, x, *rest: x.ndim)
def _softmax(call: Call, x: Any, axis: int, half_to_float: bool = False) -> Any:
    x = typed(x, call.dtype)
    if not x.size:
        return x
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def _normalised(x: Any, axes: tuple[int, ...], weight: Any, bias: Any, epsilon: float) -> Any:
    """With the mean and the inverse of the deviation."""
    mean = (wide := _wide(x)).mean(axes, keepdims=True)
    apart = wide - mean
    inverse = 1 / np.sqrt((apart * apart).mean(axes, keepdims=True) + epsilon)
    result = apart * inverse if weight is None else apart * inverse * weight
    return result if bias is None else result + bias, mean, inverse


@operation("native_layer_norm")
def _layer_norm(call: Call, x: Any, shape: Any, weight: Any, bias: Any, epsilon: float) -> Any:
    result, *statistics = _normalised(x, tuple(range(-len(shape), 0)), weight, bias, epsilon)
    # Its users are products and a residual. Each would otherwise work it out again.
    return stored(typed(result, call.dtype)), *statistics


@operation("native_group_norm", accepts=lambda _, x, *rest: x.numel())
def _group_norm(call: Call, x: Any, weight: Any, bias: Any, *sizes: Any) -> Any:
    count, _, pixels, groups, epsilon = sizes
    scale, shift = (
        None if each is None else each.reshape(groups, -1, 1) for each in (weight, bias)
    )
    grouped = x.reshape(count, groups, -1, pixels)
    result, *statistics = _normalised(grouped, (2, 3), scale, shift, epsilon)
    return result.reshape(x.shape), *(each.reshape(count, groups) for each in statistics)


def _is_forward_convolution(_: Call, x: Any, *rest: Any) -> bool:
    return x.ndim in (3, 4) and not rest[5]


@operation("convolution", accepts=_is_forward_convolution)
def _convolution(call: Call, x: Any, w: Any, bias: Any, *geometry: Any) -> Any:
    stride, padding, dilation, _, _, groups = geometry
    if x.ndim == 3:
        rows = x[:, :, None], w[:, :, None], (1, *stride), (0, *padding), (1, *dilation)
        result = convolution.conv2d(*rows, groups)[:, :, 0]
    else:
        result = convolution.conv2d(x, w, stride, padding, dilation, groups)
    return result if bias is None else result + bias.reshape(-1, *[1] * (x.ndim - 2))


def _windows(x: Any, size: Any, stride: Any, padding: Any, dilation: Any, fill: Any) -> Any:
    """The patches of images, in two new last axes."""
    size, stride, padding, dilation = (
        (np.ravel(each).tolist() * 2)[:2] for each in (size, stride or size, padding, dilation)
    )
    widths = [(0, 0)] * (x.ndim - 2) + [(each, each) for each in padding]
    spans = [gap * (count - 1) + 1 for gap, count in zip(dilation, size, strict=True)]
    patches: Any = sliding_window_view(np.pad(x, widths, constant_values=fill), spans, (-2, -1))
    return patches[(..., *(slice(None, None, step) for step in (*stride, *dilation)))]


def _is_plain_max_pool(call: Call, x: Any, *geometry: Any) -> bool:
    rounds_up = any(geometry[4:])
    return x.is_floating_point() and not rounds_up and call.needs_only_first_result()


@operation("max_pool2d_with_indices", accepts=_is_plain_max_pool)
def _max_pool(
    _: Call, x: Any, size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, *rest: Any
) -> Any:
    return (_windows(x, size, stride, padding, dilation, -np.inf).max((-2, -1)),)


@operation("avg_pool2d", accepts=lambda _, x, *geometry: x.is_floating_point() and not geometry[3:])
def _average_pool(_: Call, x: Any, size: Any, stride: Any = (), padding: Any = 0) -> Any:
    return _windows(x, size, stride, padding, 1, 0).mean((-2, -1))
