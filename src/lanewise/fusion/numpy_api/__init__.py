"""NumPy and the Array API for traced arrays. Importing this gives them operators and methods."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

import numpy as np

from lanewise.frontend.calls import call_checked
from lanewise.fusion.numpy_api import (
    creation,
    elementwise,
    joining,
    products,
    reducing,
    shaping,
    subscripts,
)
from lanewise.fusion.numpy_api.operands import CREATORS, FUNCTIONS, as_array
from lanewise.fusion.tracing.scalars import is_scalar, on_host
from lanewise.fusion.tracing.values import Traced
from lanewise.fusion.tracing.watching import changing

MODULES = (creation, joining)  # Importing each of these registers its functions.


_call = functools.partial(call_checked, where="a fused function")


def call_function(function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if function not in FUNCTIONS:
        raise elementwise.unsupported(f"{function.__module__}.{function.__name__}")
    return _call(function.__name__, FUNCTIONS[function], arguments, keywords)


def call_ufunc(ufunc: Any, method: str, *items: Any, **keywords: Any) -> Any:
    name = ufunc.__name__
    if method == "__call__" and ufunc not in products.GENERALISED:
        if all(map(is_scalar, items)) and not keywords:
            return on_host(ufunc, *items)
        return _call(name, elementwise.apply, (ufunc, *items), keywords)
    if method == "outer":
        first, second = map(as_array, items)
        return ufunc(shaping.reshape(first, first.shape + (1,) * second.ndim), second, **keywords)
    if "out" in keywords:
        (keywords["out"],) = keywords["out"]
    tables: dict[str, Any] = {"reduce": reducing.REDUCERS, "accumulate": reducing.ACCUMULATORS}
    if method == "__call__":
        return _call(name, products.GENERALISED[ufunc], items, keywords)
    if ufunc not in tables.get(method, ()):
        raise elementwise.unsupported(f"{name}.{method}")
    return _call(f"{name}.{method}", tables[method][ufunc], items, {"axis": 0} | keywords)


class Namespace:
    """A module of NumPy's, as a fused function sees it."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return substitute(getattr(self._module, name))


def substitute(item: Any) -> Any:
    """NumPy hands a call to us only if it is given a traced array. These are given none."""
    if item is np.random or str(getattr(item, "__module__", "")).startswith("numpy.random"):
        raise changing("np.random")
    if item is np:
        return Namespace(item)
    if callable(item) and any(item is each for each in CREATORS):
        return functools.partial(call_function, item)
    return item


def _define(name: str, method: Any) -> None:
    setattr(Traced, name, method)


def _operator(name: str, ufunc: Any, reflects: bool = True) -> None:
    def forward(a: Traced, b: Any) -> Any:
        return (
            NotImplemented
            if b is None or isinstance(b, str)
            else call_ufunc(ufunc, "__call__", a, b)
        )

    def in_place(a: Traced, b: Any) -> Any:
        if not (a.ndim or a.lenses or a.storage.is_input):  # NumPy would have a scalar here.
            return forward(a, b)
        return call_ufunc(ufunc, "__call__", a, b, out=(a,))

    _define(f"__{name}__", forward)
    if reflects:
        _define(f"__r{name}__", lambda a, b: call_ufunc(ufunc, "__call__", b, a))
        _define(f"__i{name}__", in_place)


def _one_tuple(items: tuple[Any, ...]) -> Any:
    return items[0] if len(items) == 1 else items


for _name, _ufunc in {
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide},
    **{"floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul},
    **{"lshift": np.left_shift, "rshift": np.right_shift, "divmod": np.divmod},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor},
}.items():
    _operator(_name, _ufunc)
for _name, _ufunc in {
    **{"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
    **{"eq": np.equal, "ne": np.not_equal},
}.items():
    _operator(_name, _ufunc, reflects=False)
for _name, _ufunc in {
    **{"__neg__": np.negative, "__pos__": np.positive, "__abs__": np.absolute},
    **{"__invert__": np.invert, "conj": np.conjugate, "conjugate": np.conjugate},
}.items():
    _define(_name, functools.partialmethod(lambda a, ufunc: elementwise.apply(ufunc, a), _ufunc))
for _name in (
    "all any argmax argmin astype clip cumprod cumsum diagonal dot max mean min prod ravel "
    "repeat round squeeze std sum swapaxes take trace var"
).split():
    _define(
        _name,
        functools.partialmethod(
            lambda a, function, /, *given, **named: call_function(function, a, *given, **named),
            getattr(np, _name),
        ),
    )
for _name, _method in {
    "__array_function__": lambda _, function, __, given, named: call_function(
        function, *given, **named
    ),
    "__array_namespace__": lambda _, api_version=None: Namespace(np),
    "__array_ufunc__": lambda _, *given, **named: call_ufunc(*given, **named),
    "__getitem__": subscripts.get_item,
    "__setitem__": subscripts.set_item,
    "T": property(shaping.transpose),
    "mT": property(shaping.matrix_transpose),
    "real": property(elementwise.real_part),
    "imag": property(elementwise.imaginary_part),
    "copy": lambda a, order="C": shaping.copy(a, order),
    "fill": subscripts.copy_to,
    "flatten": lambda a, order="C": shaping.reshape(a, -1, order, copy=True),
    "reshape": lambda a, *shape, **named: shaping.reshape(a, _one_tuple(shape), **named),
    "to_device": lambda a, device: a,
    "transpose": lambda a, *axes: shaping.transpose(a, _one_tuple(axes) if axes else None),
    "view": elementwise.view,
}.items():
    _define(_name, _method)
