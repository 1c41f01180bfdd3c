"""What NumPy's ufuncs take beyond real numbers: output arrays, times and complex orderings."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.frontend.calls import call_checked
from lanewise.frontend.context import Macro, current, macro
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.values import Array, Number, is_time
from lanewise.language import assignment, codes, records
from lanewise.language import functions as functions  # It registers the ufuncs on numbers.
from lanewise.language.arrays import one_tuple
from lanewise.language.conversions import convert
from lanewise.language.primitives import common_type
from lanewise.language.registry import (
    IMPLEMENTATIONS,
    register,
)


def _apply(function: Any, items: Any, outputs: Any) -> None:
    if outputs[0].ndim:
        for k in range(len(outputs[0])):
            rows = [each[k, ...] if isinstance(each, np.ndarray) else each for each in items]
            _apply(function, rows, [each[k, ...] for each in outputs])
        return
    result = function(*[each[()] if isinstance(each, np.ndarray) else each for each in items])
    for output, each in zip(outputs, result if len(outputs) > 1 else (result,)):  # noqa: B905
        output[()] = each


_is_small: Any = macro(records.is_small)


def _operand(item: Any, outputs: Any) -> Any:
    if not isinstance(item, np.ndarray):
        return item
    if item.ndim == 0:
        return item[()]
    if _is_small(item):
        return np.broadcast_to(item.copy(), outputs[0].shape)
    item = np.broadcast_to(item, outputs[0].shape)
    for output in outputs:
        if assignment.overlaps(output, item) & (not assignment.is_apart_or_same(output, item)):
            raise ValueError("an output overlaps an input in another layout: use a loop")
    return item


def _into(function: Any, items: Any, outputs: Any) -> Any:
    for output in outputs[1:]:
        if output.shape != outputs[0].shape:
            raise ValueError(f"the outputs have the shapes {outputs[0].shape} and {output.shape}")
    _apply(function, [_operand(each, outputs) for each in items], outputs)
    return outputs if len(outputs) > 1 else outputs[0]


def in_place(function: Any, view: Array, item: Any) -> Any:
    """`view += item`, or the same for another operator."""
    return current().call(_into, function, (view, item), (view,))


def _precedes(x: Any, y: Any, or_equals: Any = False) -> Any:
    """NumPy orders complex numbers by their real parts, and then by their imaginary ones."""
    tie = (x.imag < y.imag) | ((x.imag == y.imag) & or_equals)
    return ((x.real < y.real) & ~np.isnan(x) & ~np.isnan(y)) | ((x.real == y.real) & tie)


_ON_COMPLEX_NUMBERS: dict[np.ufunc, Any] = {
    np.less: _precedes,
    np.less_equal: lambda x, y: _precedes(x, y, True),
    np.greater: lambda x, y: _precedes(y, x),
    np.greater_equal: lambda x, y: _precedes(y, x, True),
    np.minimum: lambda x, y: np.where(np.isnan(x) | _precedes(x, y, True), x, y),
    np.maximum: lambda x, y: np.where(np.isnan(x) | _precedes(y, x, True), x, y),
    np.fmin: lambda x, y: np.where(np.isnan(y) | _precedes(x, y, True), x, y),
    np.fmax: lambda x, y: np.where(np.isnan(y) | _precedes(y, x, True), x, y),
}


def _extend(ufunc: np.ufunc, plain: Any) -> None:
    """Let `plain`, which takes numbers, take output arrays and times as well."""

    def body(*items: Any, out: Any = ()) -> Any:
        outputs = () if out is None else (*items[ufunc.nin :], *one_tuple((out,)))
        if len(outputs) == ufunc.nout and all(isinstance(each, Array) for each in outputs):
            return current().call(_into, ufunc, items[: ufunc.nin], outputs)
        if outputs and len(items) <= ufunc.nin:
            raise CompileError(f"out= takes an array for each result of {ufunc.__name__}().")
        if any(type(item) is not Number and is_time(item) for item in items):
            return codes.operate(ufunc, *items)
        if ufunc in _ON_COMPLEX_NUMBERS and len(items) == 2:
            if (type_ := common_type(items)).dtype.kind == "c":
                operands = (convert(item, NumberType(type_.dtype)) for item in items)
                return current().call(_ON_COMPLEX_NUMBERS[ufunc], *operands)
        if isinstance(plain, Macro):
            return call_checked(plain.name, plain.body, items, {}, "a kernel")
        return current().call(plain, *items)

    register(Macro(body, ufunc.__name__), ufunc)


for _ufunc in {each for each in vars(np).values() if isinstance(each, np.ufunc)}:
    if id(_ufunc) in IMPLEMENTATIONS:
        _extend(_ufunc, IMPLEMENTATIONS[id(_ufunc)])


for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():
    _plain = getattr(operator, f"__{_name}__")
    register(
        Macro(lambda view, item, plain=_plain: in_place(plain, view, item), _name),
        getattr(operator, f"i{_name}"),
    )
