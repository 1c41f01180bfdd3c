"""numba's operators: the types of mixed operands, powers, and division by zero."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from lanewise.cuda.rules.operands import (
    Table,
    are_integers,
    as_inexact,
    as_type,
    dtype_of,
    inexact,
    kinds,
    unified,
    usual,
)
from lanewise.dialects import core
from lanewise.frontend import dtypes
from lanewise.frontend.context import current, macro
from lanewise.frontend.values import Number, known, number_type, sort_of, strong
from lanewise.language import compound, scalars
from lanewise.language.arithmetic import is_python_number
from lanewise.language.conversions import truth
from lanewise.language.primitives import Float, Integer, like, select

_LONGEST_PRODUCT = 1 << 16  # A larger exponent goes to pow(), which loses less.


def _mixed(left: Any, right: Any) -> list[Any]:
    """An integer beside a float becomes a float that holds it."""
    if are_integers(left) == are_integers(right):
        return [left, right]
    own = dtype_of(right if are_integers(left) else left)
    return as_type(inexact(left, right, least=own), left, right)


def _arithmetic(function: Any, left: Any, right: Any) -> Any:
    return usual(function, *_mixed(left, right))


@macro
def _check_divisor(divisor: Any, message: str) -> None:
    """Only in debug mode."""
    if (tracer := current()).options.exceptions:
        tracer.fail_unless(truth(divisor), ZeroDivisionError, lambda: [message])


def _rough_reciprocal(item: Number) -> Any:
    if (op := item.value.op) is not None and op.kind is core.SQUARE_ROOT:
        return current().call(scalars.rsqrt, strong(op.operands[0]))
    return current().call(scalars.reciprocal, item)


def _divide(function: Any, left: Any, right: Any) -> Any:
    left, right = _mixed(left, right)
    if current().options.fastmath and dtype_of(left) is dtype_of(right) is dtypes.FLOAT32:
        if isinstance(known(right), Number):
            return left * _rough_reciprocal(right)
    else:
        _check_divisor(right, "division by zero")
    return usual(function, left, right)


def _floor_divide(function: Any, left: Any, right: Any) -> Any:
    """Also the remainder, and both at once."""
    what = {operator.floordiv: "division", operator.mod: "modulo", divmod: "divmod"}[function]
    _check_divisor(right, "integer " * are_integers(left, right) + f"{what} by zero")
    return usual(
        function, *((left, right) if are_integers(left, right) else as_inexact(left, right))
    )


def _divmod(function: Any, left: Any, right: Any) -> Any:
    """Unlike the two operators, it takes both operands in one type."""
    if are_integers(left, right):
        widest = dtypes.INT64 if "i" in kinds(left, right) else dtypes.UINT8
        if kinds(left, right) != {"b"}:
            left, right = as_type(unified(widest, dtype_of(left), dtype_of(right)), left, right)
    return _floor_divide(function, left, right)


@macro
def _by_squaring(base: Any, exponent: Any) -> Any:
    """In numba's order of products, on which the last bits of a float depend."""
    if isinstance(exponent := known(exponent), Number):
        return current().call(compound.by_squaring, base, exponent)
    result = None
    for position in range(int(exponent).bit_length()):
        base = base * base if position else base
        if int(exponent) >> position & 1:
            result = base if result is None else result * base
    return like(base, 1) if result is None else result


def _whole_power(base: Integer, exponent: Integer) -> Integer:
    result = _by_squaring(base, np.uint64(abs(exponent)))
    if exponent < 0:
        _check_divisor(base, "0 cannot be raised to a negative power")
        result = like(base, select(abs(base) == 1, result, select(base == 0, -(2**63), 0)))
    return result


def float_power(base: Float, exponent: Integer) -> Float:
    result = _by_squaring(base, np.uint64(abs(exponent)))
    return 1 / result if exponent < 0 else result


def _any_float_power(base: Float, exponent: Integer) -> Float:
    if exponent > _LONGEST_PRODUCT or exponent < -_LONGEST_PRODUCT:
        return like(base, math.pow(np.float64(base), exponent))
    return float_power(base, exponent)


def _power(function: Any, base: Any, exponent: Any) -> Any:
    call = current().call
    if are_integers(base, exponent):
        if is_python_number(base) and is_python_number(exponent):
            return usual(function, base, exponent)  # Python folds 10**-6 before numba sees it.
        dtype = dtypes.UINT64 if kinds(base, exponent) == {"u"} else dtypes.INT64
        return call(_whole_power, *as_type(dtype, base, exponent))
    if kinds(base) == {"f"} and are_integers(exponent):
        whole = dtypes.UINT64 if dtype_of(exponent) is dtypes.UINT64 else dtypes.INT64
        return call(_any_float_power, *as_inexact(base), *as_type(whole, exponent))
    # A constant exponent stays as it is, since the core has quicker ways for some.
    wide_base, wide_exponent = as_inexact(base, exponent)
    return call(function, wide_base, exponent if is_python_number(exponent) else wide_exponent)


def _unary(function: Any, item: Any) -> Any:
    """A narrow integer is negated or inverted in its own type, and only then widened."""
    dtype = dtype_of(item)
    if dtype.kind not in "iu" or dtype.itemsize == 8:
        return usual(function, item)
    return usual(operator.pos, current().call(function, item))


def _is(function: Any, left: Any, right: Any) -> Any:
    """A number has no identity, so it is any other of the same type and value."""
    if sort_of(left) or sort_of(right):  # A member of an IntEnum does have one.
        return current().call(function, left, right)
    return dtype_of(left) is dtype_of(right) and usual(operator.eq, left, right)


def _contains(function: Any, container: Any, item: Any) -> Any:
    """A Python number in a tuple has 64 bits, as it has anywhere."""
    if isinstance(item, Number) and item.dtype.kind in "fc" and isinstance(container, tuple):
        given = map(dtype_of, filter(number_type, container))
        (item,) = as_type(unified(item.dtype, *given), item)
    return current().call(function, container, item)


def _as_written(function: Any, *items: Any) -> Any:
    """operator.iadd and its kin, since a number cannot change in place."""
    return current().call_as_written(_IN_PLACE[function], items, {})


_IN_PLACE = {
    getattr(operator, f"__i{name}__"): getattr(operator, f"__{name}__")
    for name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split()
}
_RULES = {
    **dict.fromkeys((operator.add, operator.sub, operator.mul), _arithmetic),
    **dict.fromkeys((operator.floordiv, operator.mod), _floor_divide),
    **dict.fromkeys((operator.pow, pow), _power),
    **dict.fromkeys(_IN_PLACE, _as_written),
    operator.truediv: _divide,
    divmod: _divmod,
    operator.is_: _is,
}
OF_NUMBERS: Table = {function: ((2,), rule) for function, rule in _RULES.items()}
OF_NUMBERS |= dict.fromkeys((operator.neg, operator.invert), ((1,), _unary))
OF_ANYTHING: Table = {operator.contains: ((2,), _contains)}
