"""From a kernel's values to the operands of a vendor's instructions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.diagnostics import CompileError, NeedsConstant
from lanewise.dialects import core
from lanewise.frontend.context import current
from lanewise.frontend.values import Array, Number, constant_int, describe
from lanewise.ir import Op, OpKind, Value, types
from lanewise.ir.types import U32, Type
from lanewise.language.indexing import as_index, index_value


def emit(kind: OpKind, *operands: Value, results: Sequence[Type] = (), **attributes: Any) -> Op:
    return current().build.emit(kind, operands, results, cooperates=True, **attributes)


def integer(item: Any, what: str, to: Type = U32) -> Value:
    return current().build(core.CAST, index_value(as_index(item, what)), to=to)


def within(item: Any, what: str, allowed: range, to: Type = U32) -> Value:
    """An integer operand. A constant must be in `allowed`."""
    if not isinstance(item, Number):
        bounded(item, what, allowed)
    return integer(item, what, to)


def bounded(item: Any, what: str, allowed: range) -> int:
    number = constant_int(item, what)
    if number not in allowed:
        steps = f" in steps of {allowed.step}" * (allowed.step > 1)
        raise CompileError(
            f"{what} must be from {allowed[0]} to {allowed[-1]:,}{steps}, not {number}."
        )
    return number


def array_in(item: Any, space: types.Pointer, what: str) -> Array:
    if not isinstance(item, Array) or item.pointer.type is not space:
        raise CompileError(
            f"{what} must be an array in {space.space} memory, and is {describe(item)}."
        )
    return item


def static_layout(item: Any, what: str) -> tuple[Array, list[int], list[int]]:
    """A shared array, with its shape and its strides in bytes, which must be constants."""
    array = array_in(item, types.SHARED, what)
    if any(isinstance(each, Number) for each in (*array.shape, *array.strides)):
        remedy = "To pick a part at run time, reshape the array and index its first axes."
        raise NeedsConstant(
            f"The shape of {what[0].lower()}{what[1:]} must be known at compile time.", remedy
        )
    return array, list(array.shape), [stride * array.storage.unit for stride in array.strides]
