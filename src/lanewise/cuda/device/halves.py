"""The intrinsics that float16 and bfloat16 both have."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from lanewise.cuda.device.operands import cast, rounding, viewing, with_signature
from lanewise.frontend.context import current, macro
from lanewise.language import scalars
from lanewise.language.math import directed, exponential, special
from lanewise.language.primitives import Bool, Float, Integer, select


def _rectified(x: Float) -> Float:
    return select(x <= 0, type(x)(0), x)


def _extreme(larger: bool, keeps_nan: bool) -> Any:
    return macro(lambda a, b: current().call(_choose, a, b, larger, keeps_nan))


def _choose(a: Float, b: Float, larger: bool, keeps_nan: bool) -> Float:
    """-0 counts as less than 0."""
    a_is_less = (a < b) | ((a == b) & np.signbit(a))
    ordered = select(a_is_less == larger, b, a)
    return select(np.isnan(a) | np.isnan(b), select(np.isnan(a) == keeps_nan, a, b), ordered)


def _differ(a: Float, b: Float) -> Bool:
    return (a < b) | (a > b)


def _infinity_sign(x: Float) -> Integer:
    return np.int32(x == np.inf) - np.int32(x == -np.inf)


def _then(first: Callable[..., Any], second: Callable[[Any], Any]) -> Any:
    return macro(lambda *operands: current().call(second, current().call(first, *operands)))


def _in_single(function: Callable[[Any], Any]) -> Any:
    return macro(lambda x: current().call(function, cast(x, np.float32)))


_ARITHMETIC = {"hadd": operator.add, "hsub": operator.sub, "hmul": operator.mul}
_UNARY = {
    **{f"h{name}": getattr(np, name) for name in "ceil cos exp exp2 floor log log10 log2".split()},
    **{f"h{name}": getattr(np, name) for name in "rint sin sqrt tanh trunc".split()},
    **{"habs": abs, "hneg": operator.neg, "hexp10": exponential.exp10},
    **{"hrcp": scalars.reciprocal, "hrsqrt": scalars.rsqrt, "htanh_approx": np.tanh},
}
_BINARY = {
    **_ARITHMETIC,
    **{f"{name}_rn": rounding(function) for name, function in _ARITHMETIC.items()},
    **{f"{name}_sat": _then(function, special.saturate) for name, function in _ARITHMETIC.items()},
    **{f"h{name}": _extreme(name == "max", keeps_nan=False) for name in ("max", "min")},
    **{f"h{name}_nan": _extreme(name == "max", keeps_nan=True) for name in ("max", "min")},
    "hdiv": operator.truediv,
}
_TERNARY = {
    "hfma": directed.narrow_multiply_add,
    "hfma_sat": _then(directed.narrow_multiply_add, special.saturate),
    "hfma_relu": _then(directed.narrow_multiply_add, _rectified),
}
# These are false if either side is NaN. The form that ends with u is true then.
_ORDERED = {"ne": _differ} | {name: getattr(operator, name) for name in "eq ge gt le lt".split()}
_OPPOSITES = {"eq": "ne", "ne": "eq", "ge": "lt", "gt": "le", "le": "gt", "lt": "ge"}


def arithmetic(half: Any) -> Iterator[Any]:
    for name, function in _UNARY.items():
        yield with_signature(name, [half], [half], _in_single(function))
    for count, functions in ((2, _BINARY), (3, _TERNARY)):
        for name, function in functions.items():
            yield with_signature(name, [half] * count, [half], function)
    for name, test in _ORDERED.items():
        yield with_signature(f"h{name}", [half] * 2, [np.bool_], test)
        unordered = _then(_ORDERED[_OPPOSITES[name]], operator.not_)
        yield with_signature(f"h{name}u", [half] * 2, [np.bool_], unordered)
    yield with_signature("hisnan", [half], [np.bool_], np.isnan)
    yield with_signature("hisinf", [half], [np.int32], _infinity_sign)


def conversions(half: Any, own: str, link: str, spelled: Mapping[Any, str]) -> Iterator[Any]:
    """`own` is what `half` is called, and `link` stands between two types in a name."""
    for type_, other in spelled.items():
        dtype, inward, outward = np.dtype(type_), f"{other}{link}{own}", f"{own}{link}{other}"
        if dtype.kind == "f":
            yield with_signature(inward, [type_], [half], operator.pos)
            yield with_signature(outward, [half], [type_], operator.pos)
        elif dtype.itemsize == 2:
            yield with_signature(f"{other}_as_{own}", [type_], [half], viewing(half))
            yield with_signature(f"{own}_as_{other}", [half], [type_], viewing(type_))
        for mode in directed.MODES:
            rounded = rounding(directed.to_float, half, mode)
            yield with_signature(f"{inward}_{mode}", [type_], [half], rounded)
            if dtype.kind != "f":
                rounded = _in_single(rounding(directed.to_integer, type_, mode))
                yield with_signature(f"{outward}_{mode}", [half], [type_], rounded)
