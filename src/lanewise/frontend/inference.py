"""How the options `literals` and `integers` change the types in the user's own code.

They convert the operands of an operator or a builtin, which then follows NumPy's rules as ever. So
Lanewise's own functions mean the same under any of them.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from lanewise.frontend import dtypes
from lanewise.frontend.dtypes import WEAK, NumberType
from lanewise.frontend.values import Number, number_type
from lanewise.layout.tiles import with_entry

if TYPE_CHECKING:
    from lanewise.frontend.tracer import Tracer

_SHIFTS = operator.lshift, operator.rshift
_LOGICAL = operator.and_, operator.or_, operator.xor, operator.invert
_WRAPPING = operator.add, operator.sub, operator.mul
_POWERS = operator.pow, pow
_ARITHMETIC = (
    *(*_WRAPPING, operator.floordiv, operator.mod, divmod),
    *(operator.neg, operator.pos, *_POWERS, *_SHIFTS, *_LOGICAL),
)
_OF_INTEGERS = math.gcd, math.lcm, math.isqrt, math.factorial, math.comb, math.perm
_UINT64 = NumberType(dtypes.UINT64)
_NARROW = {"f": NumberType(dtypes.FLOAT32), "c": NumberType(dtypes.COMPLEX64)}


def literal_type(tracer: Tracer, type_: NumberType) -> NumberType:
    """What a Python number of this type counts as, beside a number that is not a constant."""
    if not type_.weak or tracer.options.literals == "weak" or not tracer.in_user_code:
        return type_
    if tracer.options.literals == "wide":
        return NumberType(type_.dtype)
    return _NARROW.get(type_.dtype.kind, type_)


def _wide_integers(callee: Any, types: Sequence[NumberType]) -> Sequence[NumberType]:
    kinds = {each.dtype.kind for each in types}
    if callee not in _ARITHMETIC or not kinds <= set("biu"):
        return types
    if kinds == {"b"} and callee in _LOGICAL:
        return types
    unsigned = types[0].dtype.kind == "u" if callee in _SHIFTS else kinds == {"u"}
    return [_UINT64 if unsigned else NumberType(dtypes.INT64)] * len(types)


def needs_uint64(item: Any) -> bool:
    return type(item) is int and item >> 63 == 1


def _python_would_differ(callee: Any, items: Sequence[Any]) -> bool:
    """Whether Python's numbers alone give another result than wide integers do."""
    if any(isinstance(each, Number) for each in items):
        return callee is operator.invert or any(map(needs_uint64, items))
    if callee in _WRAPPING and len(items) == 2 and all(map(_fits_int64, items)):
        return not _fits_int64(callee(*items))
    return callee is operator.invert and type(items[0]) is bool


def _fits_int64(item: Any) -> bool:
    return type(item) is int and item >> 63 in (0, -1)


def _wanted(tracer: Tracer, callee: Any, types: Sequence[NumberType]) -> Sequence[NumberType]:
    options = tracer.options
    if callee in _POWERS and types[0].dtype.kind in "fc" and types[-1].dtype.kind in "iu":
        base = literal_type(tracer, types[0])
        return [base, WEAK[int] if options.integers == "wide" else types[-1]]
    if options.literals == "narrow" and all(t.weak and t.dtype.kind in "bi" for t in types):
        is_math = getattr(callee, "__module__", "") == "math" and callee not in _OF_INTEGERS
        if is_math or callee in (operator.truediv, float):
            return [_NARROW["f"]] * len(types)
    types = [literal_type(tracer, each) for each in types]
    return _wide_integers(callee, types) if options.integers == "wide" else types


def retyped(tracer: Tracer, callee: Any, items: tuple[Any, ...]) -> tuple[Any, tuple[Any, ...]]:
    """The callee and the arguments of a call in the user's code, under the options."""
    types = [each for each in map(number_type, items) if each is not None]
    if id(callee) not in tracer.language.implementations or len(types) < len(items):
        return callee, items
    is_known = not any(isinstance(each, Number) for each in items)
    if all(each.weak for each in types) and (is_known or tracer.options.literals != "narrow"):
        if not (
            items and tracer.options.integers == "wide" and _python_would_differ(callee, items)
        ):
            return callee, items
    if isinstance(callee, type) and callee not in (float, complex):
        return callee, items
    for position, item in enumerate(items):
        if needs_uint64(item):
            types[position], items = _UINT64, with_entry(items, position, np.uint64(item))
    triples = zip(items, types, _wanted(tracer, callee, types), strict=False)
    results = [x if own == to else tracer.language.convert(x, to) for x, own, to in triples]
    narrows = callee is float and tracer.options.literals == "narrow"
    return np.float32 if narrows else callee, (*results, *items[len(results) :])
