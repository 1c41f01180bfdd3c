"""The arithmetic and bitwise operators, with NumPy's types and results."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError
from lanewise.dialects import core
from lanewise.frontend import dtypes, limits
from lanewise.frontend.calls import evaluate_now
from lanewise.frontend.context import Macro, current, macro
from lanewise.frontend.dtypes import WEAK, NumberType
from lanewise.frontend.inference import needs_uint64
from lanewise.frontend.objects import special_method
from lanewise.frontend.values import (
    Array,
    Coded,
    Method,
    Number,
    Text,
    constant_int,
    describe,
    is_constant,
    is_time,
    known,
    number,
    number_type,
    strong,
)
from lanewise.ir import OpKind
from lanewise.language import compound
from lanewise.language.conversions import as_number, convert, finished, truth, working
from lanewise.language.primitives import apply, copied, float_flags
from lanewise.language.registry import NUMBER_ATTRIBUTES, macro_for, register

Rule = Callable[[NumberType, Any, Any], Any]


def is_python_number(item: Any) -> bool:
    return isinstance(item, (int, float, complex)) and not isinstance(item, np.generic)


def _fold(function: Callable[..., Any], left: Any, right: Any) -> Any:
    """Python's own result, or None where it would raise or change type and a kernel does not."""
    if isinstance(left, int) and isinstance(right, int):
        growth = {
            operator.pow: (abs(left) - 1).bit_length() * right,
            operator.lshift: left and right,
        }
        size = growth.get(function, left.bit_length() + right.bit_length())
        if size > limits.INTEGER_BITS:
            raise CompileError(
                f"This integer would have over {limits.INTEGER_BITS:,} bits.", "Use a float."
            )
    try:
        result = function(left, right)
    except (ArithmeticError, ValueError, TypeError):
        return None
    turned_complex = isinstance(result, complex) and complex not in (type(left), type(right))
    return None if turned_complex else result


def _is_vector(item: Any) -> bool:
    return isinstance(item, Array) and len(item.shape) == 1


def _on_objects(function: Callable[..., Any], symbol: str, left: Any, right: Any) -> Any:
    if function is operator.add and all(isinstance(each, tuple | str) for each in (left, right)):
        limits.require_length(len(left) + len(right))
        return evaluate_now(function, left, right)
    if function is operator.add and {type(left), type(right)} in ({Text}, {Text, str}):
        return Text([left, right])
    if function is operator.mul and any(isinstance(each, tuple | str) for each in (left, right)):
        items, count = (left, right) if isinstance(left, tuple | str) else (right, left)
        count = constant_int(count, "The number of repeats")
        limits.require_length(len(items) * count)
        return evaluate_now(function, items, count)
    if is_constant(left) and is_constant(right):
        return evaluate_now(function, left, right)
    if isinstance(left, Coded) or isinstance(right, Coded) or is_time(left) or is_time(right):
        return current().language.on_codes(function, left, right)
    if function is operator.matmul and all(_is_vector(each) for each in (left, right)):
        return current().call(np.dot, left, right)
    remedy = "Work on their fields, or give the class a method for the operator."
    if left is None or right is None:
        remedy = "Is a `return` missing?"
    elif isinstance(left, Array) or isinstance(right, Array):
        remedy = "A thread works on elements: index the array, or loop over it."
    elif isinstance(left, str):
        remedy = "Use an f-string."
    raise CompileError(f"`{symbol}` does not take {describe(left)} and {describe(right)}.", remedy)


def is_numeric(item: Any) -> bool:
    return number_type(item) is not None or (isinstance(item, Array) and not item.shape)


def _binary(function: Any, symbol: str, rules: dict[str, OpKind | Rule]) -> None:
    """`rules` gives the op or the routine for each kind of promoted type that it takes."""
    by_kind = {kind: rule for kinds, rule in rules.items() for kind in kinds}
    logical = function in (operator.and_, operator.or_, operator.xor)
    modular = logical or function in (operator.add, operator.sub, operator.mul)

    def body(left: Any, right: Any, /) -> Any:
        if type(left) is not Number or type(right) is not Number:
            if not (is_numeric(left) and is_numeric(right)):
                return _on_objects(function, symbol, left, right)
            if is_python_number(left) and is_python_number(right):
                if (folded := _fold(function, left, right)) is not None:
                    return folded
        (left, first), (right, second) = as_number(left), as_number(right)
        type_ = dtypes.promote(first, second)
        if modular and type_ == WEAK[int] and (needs_uint64(left) or needs_uint64(right)):
            type_ = NumberType(dtypes.UINT64)  # As it would be if it were an argument.
        if type_ == WEAK[bool] and not logical:
            type_ = WEAK[int]
        if (rule := by_kind.get(type_.dtype.kind)) is None:
            raise CompileError(
                f"`{symbol}` does not take {first} and {second}.",
                "Convert them to one type that it takes.",
            )
        if first != second:
            current().warn_of_promotion((first, second), type_)
        return (
            apply(rule, type_, left, right)
            if isinstance(rule, OpKind)
            else rule(type_, left, right)
        )

    register(Macro(body, symbol), function)


def routine(function: Callable[..., Any]) -> Rule:
    """The rule that calls `function`, which is in the kernel language, on strong operands."""

    def rule(type_: NumberType, left: Any, right: Any) -> Any:
        inner = NumberType(type_.dtype)
        call = current().call if inner.dtype.kind in "iu" else copied  # An integer power may fail.
        return finished(call(function, working(left, inner), working(right, inner)), type_)

    return rule


def _by_parts(kind: OpKind) -> Rule:
    def rule(type_: NumberType, left: Any, right: Any) -> Any:
        pairs = zip(convert(left, type_).parts, convert(right, type_).parts, strict=True)
        return number(type_, *(current().build(kind, *pair, **float_flags()) for pair in pairs))

    return rule


def _as_int8(rule: OpKind | Rule) -> Rule:
    """NumPy has no such operation on bools, and takes the smallest type that has one."""
    type_ = NumberType(dtypes.INT8)
    if isinstance(rule, OpKind):
        return lambda _, left, right: apply(rule, type_, left, right)
    return lambda _, left, right: rule(type_, left, right)


def _divide_integers(type_: NumberType, left: Any, right: Any) -> Any:
    return apply(core.DIVIDE, NumberType(dtypes.FLOAT64, type_.weak), left, right)


def _integer_power(type_: NumberType, base: Any, exponent: Any) -> Any:
    constant = known(exponent)
    if isinstance(constant, Number):
        return routine(compound.integer_power)(type_, base, exponent)
    if constant < 0 and type_.weak:
        return _real_power(WEAK[float], base, exponent)
    if constant < 0:
        raise CompileError("An integer cannot be raised to a negative power.", "Make it a float.")
    convert(exponent, type_)
    return _multiply_out(convert(base, type_), int(constant), type_)


def _multiply_out(base: Number, exponent: int, type_: NumberType) -> Any:
    result: Any = base if exponent else 1
    for digit in bin(exponent)[3:]:
        result = result * result * base if digit == "1" else result * result
    return finished(result, type_)


def _real_power(type_: NumberType, base: Any, exponent: Any) -> Any:
    from lanewise.language.math import powers

    constant = known(exponent)
    if not isinstance(constant, Number):
        # Each product adds to the error, and the stated bound allows for three.
        limit = 64 if current().options.fastmath else 4
        if constant in range(limit + 1):
            return _multiply_out(working(base, type_), int(constant), type_)
        if constant == -1:
            return apply(core.DIVIDE, type_, 1, base)
        if constant == 0.5:
            return routine(compound.half_power)(type_, base, exponent)
    return routine(powers.pow)(type_, base, exponent)


def _complex_power(type_: NumberType, base: Any, exponent: Any) -> Any:
    from lanewise.language.math import complex_logarithm

    if is_python_number(exponent) and exponent in (0, 1, 2, 3):
        return _multiply_out(convert(base, type_), int(exponent.real), type_)
    return routine(complex_logarithm.pow)(type_, base, exponent)


def _float_division(position: int) -> Rule:
    def rule(type_: NumberType, left: Any, right: Any) -> Any:
        from lanewise.language.math.remainders import fmod

        left, right = (working(each, NumberType(type_.dtype)) for each in (left, right))
        rest = current().call(fmod, left, right)
        return finished(current().call(compound.floor_divmod, left, right, rest)[position], type_)

    return rule


def _on_integers(rule: OpKind | Rule) -> dict[str, OpKind | Rule]:
    return {"b": _as_int8(rule), "iu": rule}


_binary(operator.add, "+", {"b": core.OR, "iuf": core.ADD, "c": _by_parts(core.ADD)})
_binary(operator.sub, "-", {"iuf": core.SUBTRACT, "c": _by_parts(core.SUBTRACT)})
_binary(operator.mul, "*", {"b": core.AND, "iuf": core.MULTIPLY, "c": routine(compound.multiply)})
_binary(
    operator.truediv,
    "/",
    {"biu": _divide_integers, "f": core.DIVIDE, "c": routine(compound.divide)},
)
_binary(operator.floordiv, "//", {**_on_integers(core.FLOOR_DIVIDE), "f": _float_division(0)})
_binary(operator.mod, "%", {**_on_integers(core.MODULO), "f": _float_division(1)})
_binary(operator.pow, "**", {**_on_integers(_integer_power), "f": _real_power, "c": _complex_power})
_binary(operator.lshift, "<<", _on_integers(core.SHIFT_LEFT))
_binary(operator.rshift, ">>", _on_integers(core.SHIFT_RIGHT))
_binary(operator.and_, "&", {"biu": core.AND})
_binary(operator.or_, "|", {"biu": core.OR})
_binary(operator.xor, "^", {"biu": core.XOR})
_binary(operator.matmul, "@", {})


def _operand(item: Any) -> tuple[Any, NumberType]:
    item, type_ = as_number(item)
    return item, WEAK[int] if type_ == WEAK[bool] else type_


@macro_for(operator.neg)
def negative(item: Any, /) -> Any:
    if is_python_number(item):
        return -item
    if is_time(item):
        return current().language.on_codes(operator.neg, item)
    item, type_ = _operand(item)
    if type_.dtype is dtypes.BOOL:
        raise CompileError("`-` does not take a NumPy bool.", "Use `not`, or convert it to int.")
    if type_.dtype.kind == "c":
        return number(type_, *(current().build(core.NEGATE, p) for p in convert(item, type_).parts))
    return apply(core.NEGATE, type_, item)


@macro_for(operator.pos)
def positive(item: Any, /) -> Any:
    if is_time(item):
        return item
    return +item if is_python_number(item) else finished(*_operand(item))


@macro_for(operator.invert)
def invert(item: Any, /) -> Any:
    if isinstance(item, int):
        return ~int(item)
    item, type_ = _operand(item)
    if type_.dtype.kind not in "biu":
        raise CompileError(f"`~` does not take {type_}.", "Take its bits first, with .view().")
    return apply(core.XOR, type_, item, type_.dtype.part.wrap(-1))


@macro_for(operator.not_)
def logical_not(item: Any, /) -> Any:
    return number(WEAK[bool], core.invert(current().build, truth(item)))


@macro_for(abs, operator.abs)
def absolute(item: Any, /) -> Any:
    if is_python_number(item) and not isinstance(item, complex):
        return abs(item)
    if is_time(item):
        return current().language.on_codes(abs, item)
    if method := special_method(current(), item, "__abs__"):
        return current().call(method)
    item, type_ = _operand(item)
    if type_.dtype.kind == "c":
        from lanewise.language.math import complex_logarithm

        size = current().call(complex_logarithm.absolute, convert(item, NumberType(type_.dtype)))
        return finished(size, type_._replace(dtype=type_.dtype.real))
    return item if type_.dtype.kind in "bu" else apply(core.ABSOLUTE, type_, item)


@macro
def conjugate(item: Any, /) -> Any:
    item, type_ = as_number(item)
    if type_.dtype.kind != "c":
        return item
    real, imaginary = convert(item, type_).parts
    return number(type_, real, negative(strong(imaginary)).value)


NUMBER_ATTRIBUTES["conjugate"] = NUMBER_ATTRIBUTES["conj"] = lambda owner: Method(conjugate, owner)
