"""Torch's elementwise operators, and those that make a tensor from nothing."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from lanewise.frontend import dtypes
from lanewise.frontend.dtypes import DType
from lanewise.fusion.numpy_api import creation, elementwise
from lanewise.fusion.tracing.scalars import is_scalar, plain
from lanewise.fusion.writing.library import roughly
from lanewise.integrations.torch_compile.operations import (
    TYPES,
    Call,
    Sort,
    is_one,
    operation,
    typed,
)
from lanewise.language.primitives import polynomial

# log2 of the normal distribution's tail beyond x, from the lowest power up. Up to 6, where the
# tail is 1e-9, that errs by under 1e-5 of itself. From there it goes on falling.
_LOG2_TAIL: tuple[float, ...] = (
    -0.99999416,
    -1.1512722,
    -0.45840278,
    -0.054025564,
    0.0085403193,
    -0.00093860773,
)
_LOG2_TAIL += (6.2580053e-05, -1.8809785e-06)


def _in_result_type(names: str, function: Callable[..., Any], scales: bool = False) -> None:
    """Torch converts the operands of these to the type of the result.

    One that `scales` by a tensor with no axes does not, if that type is narrow.
    """

    def converted(item: Any, dtype: DType) -> Any:
        is_factor = scales and dtype.narrow_float and not is_scalar(item) and not item.ndim
        return typed(item, dtypes.FLOAT32 if is_factor and item.element is not dtype else dtype)

    @operation(names, Sort.POINTWISE)
    def body(call: Call, *operands: Any, **keywords: Any) -> Any:
        given = (None if each is None else converted(each, call.dtype) for each in operands)
        if "alpha" in keywords:
            keywords["alpha"] = typed(keywords["alpha"], call.dtype)
        return function(*given, **keywords)


def scaled(x: Any, factor: Any) -> Any:
    return x if is_one(factor) else x * factor


def _erf(x: Any, function: Any = math.erf) -> Any:
    return elementwise.apply_function(function, x)


def _rounding(function: Any) -> Callable[[Any], Any]:
    return lambda x: function(x) if x.element.kind == "f" else x


def _add(a: Any, b: Any, alpha: Any = 1) -> Any:
    b = scaled(b, alpha)
    # In one order, the residuals of a model share a kernel however each is spelt.
    is_swapped = not (is_scalar(a) or is_scalar(b)) and a.node.number > b.node.number
    return np.add(b, a) if is_swapped else np.add(a, b)


def _divide(a: Any, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "floor":
        return np.floor_divide(a, b)
    if rounding_mode is None:
        return np.divide(a, b)
    if a.element.kind != "f":
        return (a - np.fmod(a, b)) // b
    # A narrow quotient is rounded before it is cut, and never by an approximate division.
    return np.trunc(typed(typed(a, dtypes.accumulator(a.element)) / b, a.element))


# Torch has these special cases too. The roots differ from powers at -0 and -inf.
_PLAIN_POWERS: dict[float, Callable[[Any], Any]] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: np.sqrt,
    -0.5: lambda x: 1 / np.sqrt(x),
    -1: lambda x: 1 / x,
    -2: lambda x: 1 / (x * x),
}


def _power(base: Any, exponent: Any) -> Any:
    if type(exponent) in (int, float) and exponent in _PLAIN_POWERS:
        return _PLAIN_POWERS[exponent](base)
    if is_scalar(exponent) or exponent.element.kind != "i":
        return np.power(base, exponent)
    # NumPy refuses a negative power of an integer. Torch rounds it towards zero.
    power = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (base != 1) & (base != -1), 0, power)


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _gelu(x: Any, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))))
    if not x.element.narrow_float:
        return 0.5 * x * (1 + _erf(x * math.sqrt(0.5)))
    return elementwise.apply_function(_narrow_gelu, x)


def _narrow_gelu(x: Any) -> Any:
    """A third of the work of erf, which would keep a product's matrix units waiting."""
    size = min(abs(x), np.float32(16))
    return np.maximum(x, 0) - size * roughly(np.exp2, polynomial(size, _LOG2_TAIL))


for _name in (
    "abs exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh reciprocal "
    "minimum maximum fmin fmax hypot"
).split():
    _in_result_type(_name, getattr(np, _name))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2"):
    _in_result_type(f"a{_name}", getattr(np, f"arc{_name}"))
for _name in ("floor", "ceil", "trunc"):
    _in_result_type(_name, _rounding(getattr(np, _name)))
for _name in ("bitwise_and", "bitwise_or", "bitwise_xor", "remainder", "fmod", "copysign"):
    _in_result_type(f"{_name}.Tensor {_name}.Scalar", getattr(np, _name))
for _name in ("logical_and", "logical_or", "logical_xor", "logical_not"):
    _in_result_type(_name, getattr(np, _name))
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "neg": np.negative,
    "round": _rounding(np.rint),
    "bitwise_not": np.invert,
    "sign": lambda x: (x > 0).astype(np.int8) - (x < 0).astype(np.int8),  # That of NaN is 0.
    "add.Tensor add.Scalar": _add,
    "sub.Tensor sub.Scalar": lambda a, b, alpha=1: np.subtract(a, scaled(b, alpha)),
    "pow.Tensor_Scalar pow.Scalar pow.Tensor_Tensor": _power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": _erf,
    "erfc": lambda x: _erf(x, math.erfc),
    "relu": lambda x: np.maximum(x, 0),
    "sigmoid": _sigmoid,
    "silu": lambda x: x * _sigmoid(x),
    "gelu": _gelu,
    "clamp clamp.Tensor": lambda x, min=None, max=None: elementwise.clip(x, min, max),
    "clone lift_fresh_copy _to_copy": lambda x, **_: x,
}
for _name, _function in _FUNCTIONS.items():
    _in_result_type(_name, _function)
_in_result_type("mul.Tensor mul.Scalar", np.multiply, scales=True)
_in_result_type(
    "div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode true_divide.Tensor", _divide, scales=True
)
operation("prims::convert_element_type", Sort.POINTWISE)(lambda _, x, dtype: x)


def _comparison(name: str, function: Any) -> None:
    @operation(f"{name}.Tensor {name}.Scalar", Sort.POINTWISE)
    def body(call: Call, a: Any, b: Any) -> Any:
        first, second = call.examples
        common = TYPES[torch.result_type(first, plain(b) if is_scalar(b) else second)]
        return function(typed(a, common), typed(b, common))


for _name, _function in {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}.items():
    _comparison(_name, _function)
operation("isnan", Sort.POINTWISE)(lambda _, x: x != x)
operation("isinf", Sort.POINTWISE)(lambda _, x: np.isinf(x))


@operation("where.self", Sort.POINTWISE)
def _where(call: Call, condition: Any, a: Any, b: Any) -> Any:
    return np.where(condition, typed(a, call.dtype), typed(b, call.dtype))


@operation("copy", Sort.POINTWISE)
def _copy(call: Call, x: Any, source: Any, non_blocking: bool = False) -> Any:
    return np.broadcast_to(typed(source, call.dtype), x.shape)


@operation("full", Sort.POINTWISE)
def _full(call: Call, shape: Any, value: Any, **_: Any) -> Any:
    return creation.full(shape, typed(value, call.dtype), call.dtype)


operation("empty.memory_format", Sort.POINTWISE)(lambda call, shape, **_: _full(call, shape, 0))
operation("scalar_tensor", Sort.POINTWISE)(lambda call, value, **_: _full(call, (), value))
operation("full_like fill.Scalar", Sort.POINTWISE)(
    lambda call, x, value, **_: _full(call, x.shape, value)
)


def _counts_integers(_: Call, *limits: Any, **__: Any) -> bool:
    return all(isinstance(each, int | torch.SymInt) for each in limits)


@operation("arange arange.start arange.start_step", Sort.POINTWISE, _counts_integers)
def _arange(_: Call, *limits: Any, **__: Any) -> Any:
    return creation.arange(*limits)
