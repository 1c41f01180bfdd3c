"""Types and signatures from all that users give for them: values, dtypes, text, numba's objects."""

from __future__ import annotations

import ast
import enum
from typing import Any

import numpy as np

from lanewise.runtime.arrays import view_of
from lanewise.runtime.strides import is_contiguous
from lanewise.types import classes, names
from lanewise.types.classes import (
    Array,
    Element,
    Opaque,
    Record,
    Signature,
    Tuple,
    Type,
    as_type,
    from_dtype,
    is_numbas,
)

_MAKERS = ("Array", "CPointer", "NPDatetime", "NPTimedelta", "Tuple", "UniTuple")


def _evaluate(node: ast.expr | None) -> Any:
    match node:
        case None:
            return None
        case ast.Constant(value):
            return value
        case ast.Name(name) if name in _MAKERS:
            return getattr(classes, name)
        case ast.Name(name) if isinstance(vars(names).get(name), Type):
            return getattr(names, name)
        case ast.Tuple(items) | ast.List(items):
            return tuple(map(_evaluate, items))
        case ast.Slice(start, stop, step):
            return slice(*map(_evaluate, (start, stop, step)))
        case ast.Subscript(owner, subscript):
            return _evaluate(owner)[_evaluate(subscript)]
        case ast.Call(callee, arguments, keywords):
            named = {str(each.arg): _evaluate(each.value) for each in keywords}
            return _evaluate(callee)(*map(_evaluate, arguments), **named)
    raise TypeError(f"`{ast.unparse(node)}` is not a type")


def is_signature(item: Any) -> bool:
    return isinstance(item, str | tuple | Signature) or is_numbas(item, "Signature")


def as_signature(given: Any) -> Signature:
    """From `void(int32[:])`, that as text, or a tuple of the arguments' types."""
    if isinstance(given, str):
        try:
            parsed = _evaluate(ast.parse(given.strip(), mode="eval").body)
        except (SyntaxError, TypeError, KeyError, ValueError, RecursionError) as error:
            raise TypeError(f"{given!r} is not a signature: {error}.") from None
    else:
        parsed = given
    if isinstance(parsed, Signature) or is_numbas(parsed, "Signature"):
        returns = None if parsed.return_type is None else as_type(parsed.return_type)
        return Signature(returns, tuple(map(as_type, parsed.args)))
    if not isinstance(parsed, tuple):
        raise TypeError(f"{given!r} is not a signature, such as 'void(float32[:], int32)'.")
    return Signature(None, tuple(map(as_type, parsed)))


def typeof(value: Any) -> Type:
    """The type that `value` has as a kernel's argument."""
    if value is None:
        return names.void
    if isinstance(value, enum.Enum):
        return Opaque(value)
    if isinstance(value, np.generic):
        return from_dtype(value.dtype)
    if isinstance(value, int | float | complex):
        return names.uint64 if type(value) is int and value >> 63 == 1 else from_dtype(type(value))
    if (view := view_of(value)) is None:
        return Tuple(list(map(typeof, value))) if isinstance(value, tuple) else Opaque(value)
    own = getattr(value, "dtype", None)
    element = from_dtype(own if isinstance(own, np.dtype) else view.dtype.scalar_type)
    if isinstance(element, Record) and not view.shape and not isinstance(value, np.ndarray):
        return element
    itemsize = element.dtype.itemsize
    dense = (order for order in "CF" if is_contiguous(view.shape, view.strides, itemsize, order))
    return Array(element, len(view.shape), next(dense, "A"), view.readonly)


def example_of(type_: Type) -> Any:
    """A typical argument of this type."""
    if isinstance(type_, Array):
        order: Any = type_.layout.replace("A", "C")
        return np.zeros((16,) * min(type_.ndim, 2) + (2,) * (type_.ndim - 2), type_.dtype, order)
    if isinstance(type_, Tuple):
        return tuple(map(example_of, type_))
    if isinstance(type_, Element):
        zero = np.zeros(1, type_.dtype)[0]
        return zero.item() if type_ in (names.int64, names.float64) else zero
    if isinstance(type_, classes.CPointer | classes.RawPointer):
        return 0
    return type_.example if isinstance(type_, Opaque) else None
