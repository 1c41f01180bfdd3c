"""The names of `math`, `cmath` and NumPy's scalar functions, and the types that they give.

NumPy's functions give NumPy's types. Those of `math` and `cmath` keep the precision of a float
argument, and give a Python number for anything else. Narrow floats are worked in float32.
"""

from __future__ import annotations

import cmath
import importlib
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError, NeedsConstant
from lanewise.dialects import core
from lanewise.frontend import dtypes
from lanewise.frontend.calls import evaluate_now
from lanewise.frontend.context import Macro, current
from lanewise.frontend.dtypes import WEAK, DType, NumberType
from lanewise.frontend.values import MAKE_CONSTANT, Method, Number, constant_int, known, number
from lanewise.ir import OpKind, Value
from lanewise.language import math as library
from lanewise.language import scalars
from lanewise.language.arithmetic import conjugate, is_python_number
from lanewise.language.conversions import as_number, convert, finished, working
from lanewise.language.indexing import as_index
from lanewise.language.primitives import apply, common_type, copied, fma
from lanewise.language.registry import NUMBER_ATTRIBUTES, macro_for, register

_INSTRUCTIONS: dict[str, OpKind] = {
    "sqrt": core.SQUARE_ROOT,
    "fabs": core.ABSOLUTE,
    "copysign": core.COPY_SIGN,
    "floor": core.FLOOR,
    "ceil": core.CEILING,
    "trunc": core.TRUNCATE,
    "rint": core.ROUND_EVEN,
    "fmin": core.MINIMUM,
    "fmax": core.MAXIMUM,
}
_OF_TWO = (
    "pow hypot atan2 fmod remainder copysign nextafter logaddexp logaddexp2 heaviside fmin fmax"
)


def _routine(name: str, type_: NumberType) -> Any:
    table = library.COMPLEX if type_.dtype.kind == "c" else library.REAL
    if name not in table:
        raise CompileError(f"{name}() does not take {type_}.")
    return getattr(importlib.import_module(f"{library.__name__}.{table[name]}"), name)


def _keep_rounded(value: Value) -> None:
    """A product must not fuse into a routine, which would then see two values of its argument."""
    if value.op is not None and value.op.kind is core.MULTIPLY:
        value.op.attributes = {"fuse": False}
    elif value.op is not None and value.op.kind in (core.NEGATE, core.ABSOLUTE):
        _keep_rounded(value.op.operands[0])


def require_takes(name: str, dtype: DType) -> None:
    """Refuse the few pairs of a function and a type that NumPy has and kernels lack."""
    if dtype.narrow_float and name in ("nextafter", "spacing", "ulp"):
        raise CompileError(f"{name}() does not take {dtype}.", "Step its bits, through .view().")
    if dtype.kind == "c" and name == "rint":
        raise CompileError(f"rint() does not take {dtype}.", "Round its .real and its .imag.")


def evaluate(name: str, type_: NumberType, *items: Any) -> Any:
    """The function `name` in the float or complex type `type_`."""
    if name in _INSTRUCTIONS and type_.dtype.kind == "f":
        return apply(_INSTRUCTIONS[name], type_, *items)
    require_takes(name, type_.dtype)
    operands = [working(item, NumberType(type_.dtype)) for item in items]
    for operand in operands:
        _keep_rounded(operand.value)
    result = copied(_routine(name, type_), *operands)

    def finish(part: Number) -> Any:
        if part.dtype.kind in "iu":
            return finished(part, WEAK[int] if type_.weak else NumberType(dtypes.INT32))
        return finished(
            part, type_._replace(dtype=type_.dtype.real) if part.dtype.kind == "f" else type_
        )

    return tuple(map(finish, result)) if isinstance(result, tuple) else finish(result)


def _numpy_type(items: tuple[Any, ...]) -> NumberType:
    type_ = common_type(items)
    current().warn_of_promotion([as_number(item)[1] for item in items], type_)
    return NumberType(type_.dtype)


def _numpy_float_type(items: tuple[Any, ...]) -> NumberType:
    type_ = _numpy_type(items)
    return type_ if type_.dtype.kind in "fc" else dtypes.promote(type_, NumberType(dtypes.FLOAT16))


def _math_type(items: tuple[Any, ...]) -> NumberType:
    inexact = [item for item in items if as_number(item)[1].dtype.kind in "fc"]
    type_ = common_type([0.0, *inexact])
    if type_.dtype.kind == "c":
        raise CompileError(f"The `math` module does not take {type_}.", "Use cmath or NumPy.")
    return type_


def _cmath_type(items: tuple[Any, ...]) -> NumberType:
    return common_type([0j, *(item for item in items if as_number(item)[1].dtype.kind in "fc")])


def _folding(function: Any, body: Callable[..., Any]) -> Callable[..., Any]:
    """`body`, except that Python itself works out constants, where it raises nothing."""

    def folded(*items: Any) -> Any:
        if all(map(is_python_number, items)):
            try:
                return function(*items)
            except (ArithmeticError, ValueError, TypeError):
                pass
        return body(*items)

    return folded


def _define(function: Any, body: Callable[..., Any], *counts: int) -> None:
    def checked(*items: Any) -> Any:
        if counts and len(items) not in counts:
            wanted = " or ".join(map(str, counts)) + " argument" + "s" * (counts != (1,))
            raise CompileError(f"{function.__name__}() takes {wanted}, not {len(items)}.")
        return body(*items)

    is_numpy = isinstance(function, np.ufunc) or function.__module__.startswith("numpy")
    register(
        Macro(checked if is_numpy else _folding(function, checked), function.__name__), function
    )


def _define_plain(function: Any, name: str, typing: Callable[[Any], NumberType]) -> None:
    count = 2 if name in _OF_TWO.split() else 1
    _define(function, lambda *items: evaluate(name, typing(items), *items), count)


_NUMPY_NAMES = {
    **{name: f"arc{name[1:]}" for name in "asin acos atan atan2 asinh acosh atanh".split()},
    "remainder": "",
}
for _name in {*library.REAL, *library.COMPLEX, *_INSTRUCTIONS} - {"absolute", "angle"}:
    if hasattr(math, _name):
        _define_plain(getattr(math, _name), _name, _math_type)
    if hasattr(cmath, _name):
        _define_plain(getattr(cmath, _name), _name, _cmath_type)
    if isinstance(_ufunc := getattr(np, _NUMPY_NAMES.get(_name, _name), None), np.ufunc):
        _define_plain(_ufunc, _name, _numpy_float_type)
_define_plain(np.deg2rad, "radians", _numpy_float_type)
_define_plain(np.rad2deg, "degrees", _numpy_float_type)
_define_plain(cmath.phase, "angle", _cmath_type)


def _define_numpy(function: Any, on_floats: Any, on_integers: Any = None, count: int = 1) -> None:
    """Each of the two is the name of a library function, or takes operands of one strong type."""

    def body(*items: Any) -> Any:
        type_ = _numpy_type(items)
        chosen = on_floats if type_.dtype.kind in "fc" else on_integers or on_floats
        if chosen is None:
            raise CompileError(f"{function.__name__}() does not take {type_}.")
        if isinstance(chosen, str):
            return evaluate(chosen, type_, *items)
        return current().call(chosen, *(convert(item, type_) for item in items))

    _define(function, body, count)


def _define_operator(function: Any, python: Any) -> None:
    def body(*items: Any) -> Any:
        type_ = common_type(items)
        strengthened = (
            [convert(item, NumberType(type_.dtype)) for item in items] if type_.weak else items
        )
        return current().call(python, *strengthened)

    _define(function, body, function.nin)


for _numpy_name, _python in {
    **{"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "power": "pow"},
    **{"floor_divide": "floordiv", "remainder": "mod", "negative": "neg", "positive": "pos"},
    **{"bitwise_and": "and_", "bitwise_or": "or_", "bitwise_xor": "xor", "invert": "invert"},
    **{"left_shift": "lshift", "right_shift": "rshift", "absolute": "abs"},
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
    **{"equal": "eq", "not_equal": "ne"},
}.items():
    _define_operator(getattr(np, _numpy_name), getattr(operator, _python))
_define_operator(np.divmod, divmod)

for _name in ("floor", "ceil", "trunc"):
    _define_numpy(getattr(np, _name), _name, scalars.unchanged)
_define_numpy(np.fmin, "fmin", min, 2)
_define_numpy(np.fmax, "fmax", max, 2)
_define_numpy(np.fmod, "fmod", scalars.truncated_remainder, 2)
_define_numpy(np.minimum, scalars.minimum, min, 2)
_define_numpy(np.maximum, scalars.maximum, max, 2)
_define_numpy(np.gcd, None, scalars.gcd, 2)
_define_numpy(np.lcm, None, scalars.lcm, 2)
_define_numpy(np.bitwise_count, None, scalars.bitwise_count)
_define_numpy(np.float_power, scalars.float_power, count=2)
_define_numpy(np.conjugate, conjugate, scalars.whole_number)
_define_numpy(np.square, scalars.square)
_define_numpy(np.reciprocal, scalars.reciprocal, scalars.integer_reciprocal)
_define_numpy(np.sign, scalars.sign)
_define_numpy(np.signbit, scalars.signbit, scalars.is_negative)
for _name in ("isnan", "isinf", "isfinite"):
    _test = getattr(scalars, _name)
    _define_numpy(getattr(np, _name), _test)
    for _module in (math, cmath):
        _define(
            getattr(_module, _name),
            lambda x, t=_test: current().call(bool, current().call(t, x)),
            1,
        )


def _define_rounding(function: Any, kind: OpKind) -> Callable[[Any], Any]:
    def body(item: Any) -> Any:
        item, type_ = as_number(item)
        if type_.dtype.kind in "biu":
            return finished(item, WEAK[int])
        rounded = working(apply(kind, _math_type((item,)), item), NumberType(type_.dtype))
        whole = convert(rounded, WEAK[int]).value
        # x - math.floor(x) then needs no trip through an integer.
        zero = convert(0, rounded.type)
        current().recorder.forms[whole, rounded.value.type] = (rounded + zero).value
        return number(WEAK[int], whole)

    def folded(item: Any, /) -> Any:
        if is_python_number(item) and not isinstance(item, complex):
            # A float saturates, as it does at run time.
            if isinstance(item, int) or abs(item) < 2**63:
                return function(item)
            return finished(item, WEAK[int])
        return body(item)

    register(Macro(folded, function.__name__), function)
    return folded


_define_rounding(math.floor, core.FLOOR)
_define_rounding(math.ceil, core.CEILING)
_define_rounding(math.trunc, core.TRUNCATE)
_round_to_integer = _define_rounding(round, core.ROUND_EVEN)


@macro_for(round)
def python_round(item: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _round_to_integer(item)
    ndigits = as_index(ndigits, "The second argument of round()")
    if is_python_number(item) and not isinstance(ndigits, Number):
        return evaluate_now(round, item, ndigits)
    return finished(current().call(scalars.round_decimals, item, ndigits), as_number(item)[1])


def _with_base(module: Any, typing: Callable[[Any], NumberType]) -> None:
    def body(*items: Any) -> Any:
        logs = [evaluate("log", typing(items), item) for item in items]
        return current().call(operator.truediv, *logs) if len(logs) == 2 else logs[0]

    _define(module.log, body, 1, 2)


_with_base(math, _math_type)
_with_base(cmath, _cmath_type)


def _hypot(*items: Any) -> Any:
    type_ = _math_type(items)
    result = evaluate("fabs", type_, items[0] if items else 0)
    for item in items[1:]:
        result = evaluate("hypot", type_, result, item)
    return result


def _ldexp(typing: Callable[[Any], NumberType]) -> Callable[[Any, Any], Any]:
    def body(item: Any, exponent: Any) -> Any:
        exponent, exponent_type = as_number(exponent)
        if exponent_type.dtype.kind not in "biu":
            raise CompileError(
                f"The exponent of ldexp() must be an integer, not {exponent_type}.", "Use int()."
            )
        type_, call = typing((item,)), current().call
        operands = working(item, NumberType(type_.dtype)), call(scalars.modest_exponent, exponent)
        return finished(call(_routine("ldexp", type_), *operands), type_)

    return body


def _math_frexp(item: Any) -> Any:
    mantissa, exponent = evaluate("frexp", _math_type((item,)), item)
    return mantissa, finished(exponent, WEAK[int])


def _cmath_exp(item: Any) -> Any:
    type_ = _cmath_type((item,))
    return evaluate(
        "exp", type_, current().call(scalars.without_sign_of_infinity, finished(item, type_))
    )


_define(cmath.exp, _cmath_exp, 1)
_define(math.hypot, _hypot)
_define(math.ldexp, _ldexp(_math_type), 2)
_define(np.ldexp, _ldexp(_numpy_float_type), 2)
_define(math.frexp, _math_frexp, 1)
_define(np.angle, lambda z: evaluate("angle", _cmath_type((z,))._replace(weak=False), z), 1)
_IN_KERNEL_CODE: dict[Any, Any] = {
    math.gcd: scalars.python_gcd,
    math.lcm: scalars.python_lcm,
    math.isqrt: scalars.integer_square_root,
    cmath.polar: scalars.polar,
    cmath.rect: scalars.rectangular,
    divmod: scalars.divide_with_remainder,
    pow: scalars.python_power,
}
for _function, _code in _IN_KERNEL_CODE.items():
    _define(_function, lambda *items, code=_code: current().call(code, *items))
if hasattr(math, "fma"):
    register(fma, math.fma)


def _constant_only(function: Any) -> None:
    def body(*items: Any) -> Any:
        if any(isinstance(known(item), Number) for item in items):
            raise NeedsConstant(f"{function.__name__}() takes only constants here.", MAKE_CONSTANT)
        if any(constant_int(item, "The argument") > 10_000 for item in items):
            raise CompileError(f"{function.__name__}() takes numbers up to 10,000 here.")
        return evaluate_now(function, *map(known, items))

    macro_for(function)(body)


for _function in (math.factorial, math.comb, math.perm):
    _constant_only(_function)

NUMBER_ATTRIBUTES.update(
    bit_count=lambda owner: Method(scalars.bit_count, owner),
    bit_length=lambda owner: Method(scalars.bit_length, owner),
    is_integer=lambda owner: Method(scalars.is_integer, owner),
)
