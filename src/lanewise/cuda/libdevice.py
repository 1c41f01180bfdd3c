"""The functions of NVIDIA's libdevice, on Lanewise's own math library and so for every target.

A signature has a letter for each parameter, then a colon and one for each result. As in numba, a
result that C gives through a pointer is part of a tuple, and an unsigned one comes back signed.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from lanewise.cuda.device import numbers
from lanewise.cuda.device.operands import rounding, viewing, with_signature
from lanewise.frontend.context import current, macro
from lanewise.language import primitives, scalars
from lanewise.language.math import bessel, directed, exponential, special, trigonometric
from lanewise.language.primitives import Float, Integer, select

_TYPES = {
    **{"f": np.float32, "d": np.float64, "h": np.int16},
    **{"i": np.int32, "u": np.uint32, "l": np.int64, "q": np.uint64},
}
_Row = tuple[str, str, Any]  # A name, its signature and its meaning.


def _fast(function: Any) -> Any:
    return macro(lambda *arguments: primitives.roughly(function, *arguments))


def _in_double(function: Any, *order: int) -> Any:
    return macro(
        lambda *given: current().call(
            function, *order, *given[:-1], current().call(np.float64, given[-1])
        )
    )


def _integer_power(x: Float, n: Integer) -> Float:
    return np.float64(x) ** np.float64(n)


def _rough_quotient(x: Float, y: Float) -> Float:
    return x * scalars.reciprocal(y)


def _rough_exp10(x: Float) -> Float:
    return np.exp2(x * math.log2(10))


def _rough_log10(x: Float) -> Float:
    return np.log2(x) * math.log10(2)


def _rough_tan(x: Float) -> Float:
    return _rough_quotient(*trigonometric.sincos(x))


def _nearest_rsqrt(x: Float) -> Float:
    return 1 / np.sqrt(np.float64(x))


def _half_sum(x: Integer, y: Integer) -> Integer:
    return (np.int64(x) + np.int64(y)) >> 1


def _rounded_half_sum(x: Integer, y: Integer) -> Integer:
    return (np.int64(x) + np.int64(y) + 1) >> 1


def _product_of_24_bits(x: Integer, y: Integer) -> Integer:
    return (x << 8 >> 8) * (y << 8 >> 8)


def _distance_plus(x: Integer, y: Integer, z: Integer) -> Integer:
    return select(x < y, y - x, x - y) + z


def _joined(high: Integer, low: Integer) -> Integer:
    return np.uint64(high) << 32 | np.uint64(low)


def _permuted_bytes(x: Integer, y: Integer, selector: Integer) -> Integer:
    choices = [np.uint8(_joined(y, x) >> 8 * (selector >> 4 * k & 7)) for k in (0, 1, 2, 3)]
    return sum([np.uint32(byte) << 8 * k for k, byte in enumerate(choices)])


def _double_of_words(high: Integer, low: Integer) -> Float:
    return _joined(high, low).view(np.float64)


def _high_word(x: Float) -> Integer:
    return x.view(np.int64) >> 32


def _half_bits(x: Float) -> Integer:
    return np.float16(x).view(np.int16)


# Each has a float64 form, and a float32 one whose name ends with f. In its signature, x is either.
_BOTH_WIDTHS: dict[str, dict[str, Any]] = {
    "x:x": {
        **{name: getattr(np, f"arc{name[1:]}") for name in ("acos", "acosh", "asin", "asinh")},
        **{name: getattr(np, name) for name in "cbrt ceil cos cosh exp exp2 expm1 fabs".split()},
        **{name: getattr(np, name) for name in "floor log log10 log1p log2 rint sin".split()},
        **{name: getattr(np, name) for name in "sinh sqrt tan tanh trunc".split()},
        **{name: getattr(math, name) for name in "atan atanh erf erfc lgamma".split()},
        **{name: getattr(special, name) for name in "cospi erfcinv erfcx erfinv logb".split()},
        **{name: getattr(special, name) for name in "normcdf normcdfinv rcbrt sinpi".split()},
        **{f"j{order}": _in_double(bessel.jn, order) for order in (0, 1)},
        **{f"y{order}": _in_double(bessel.yn, order) for order in (0, 1)},
        "exp10": exponential.exp10,
        "nearbyint": np.rint,
        "round": special.round_away,
        "rsqrt": scalars.rsqrt,
        "tgamma": math.gamma,
    },
    "xx:x": {
        **{name: getattr(np, name) for name in "copysign fmax fmin fmod hypot nextafter".split()},
        "atan2": np.arctan2,
        "fdim": special.fdim,
        "pow": np.power,
        "remainder": math.remainder,
    },
    "xxx:x": {"fma": primitives.fma},
    "ix:x": {"jn": _in_double(bessel.jn), "yn": _in_double(bessel.yn)},
    "xi:x": {"ldexp": np.ldexp, "scalbn": np.ldexp, "powi": _integer_power},
    "x:i": {"ilogb": special.ilogb},
    "x:l": {"llrint": np.rint, "llround": special.round_away},
    "x:xi": {"frexp": np.frexp},
    "x:xx": {"modf": np.modf, "sincos": trigonometric.sincos, "sincospi": special.sincospi},
    "xx:xi": {"remquo": special.remquo},
}
_ROUGH = {
    "f:f": {
        **{name: getattr(np, name) for name in ("cos", "exp", "log", "log2", "sin")},
        **{"exp10": _rough_exp10, "log10": _rough_log10, "tan": _rough_tan},
    },
    "ff:f": {"fdivide": _rough_quotient, "pow": np.power},
    "f:ff": {"sincos": trigonometric.sincos},
}
# For each meaning, its names with their signatures.
_OTHERS: dict[Any, str] = {
    abs: "abs i:i llabs l:l",
    max: "max ii:i umax uu:i llmax ll:l ullmax qq:l",
    min: "min ii:i umin uu:i llmin ll:l ullmin qq:l",
    np.isfinite: "finitef f:i isfinited d:i",
    np.isinf: "isinff f:i isinfd d:i",
    np.isnan: "isnanf f:i isnand d:i",
    np.signbit: "signbitf f:i signbitd d:i",
    operator.pos: "int2double_rn i:d uint2double_rn u:d",
    numbers.brev: "brev i:i brevll l:l",
    numbers.clz: "clz i:i clzll l:i",
    numbers.ffs: "ffs i:i ffsll l:i",
    numbers.popc: "popc i:i popcll l:i",
    primitives.multiply_high: "mulhi ii:i umulhi uu:i mul64hi ll:l umul64hi qq:l",
    special.saturate: "saturatef f:f",
    viewing(np.float16): "half2float h:f",
    viewing(np.float32): "int_as_float i:f",
    viewing(np.float64): "longlong_as_double l:d",
    viewing(np.int32): "float_as_int f:i",
    viewing(np.int64): "double_as_longlong d:l double2loint d:i",
    _distance_plus: "sad iii:i usad uuu:i",
    _double_of_words: "hiloint2double uu:d",
    _half_bits: "float2half_rn f:h",
    _half_sum: "hadd ii:i uhadd uu:i",
    _high_word: "double2hiint d:i",
    _nearest_rsqrt: "frsqrt_rn f:f",
    _permuted_bytes: "byte_perm uuu:i",
    _product_of_24_bits: "mul24 ii:i umul24 uu:i",
    _rounded_half_sum: "rhadd ii:i urhadd uu:i",
}
# Each of these names has a form for each direction of rounding.
_DIRECTED: dict[Any, str] = {
    directed.add: "fadd ff:f dadd dd:d",
    directed.subtract: "fsub ff:f",
    directed.multiply: "fmul ff:f dmul dd:d",
    directed.divide: "fdiv ff:f ddiv dd:d",
    directed.reciprocal: "frcp f:f drcp d:d",
    directed.square_root: "fsqrt f:f dsqrt d:d",
    directed.multiply_add: "fmaf fff:f fma ddd:d",
}
_C_NAMES = {"float": "f", "double": "d", "int": "i", "uint": "u", "ll": "l", "ull": "q"}


def _pairs(names: str) -> Iterator[tuple[str, str]]:
    words = names.split()
    return zip(words[::2], words[1::2], strict=True)


def _conversions(mode: str) -> Iterator[_Row]:
    for source, a in _C_NAMES.items():
        for result, b in _C_NAMES.items():
            name, signed = f"{source}2{result}_{mode}", {"u": "i", "q": "l"}.get(b, b)
            if a in "fd" and b not in "fd":
                yield name, f"{a}:{signed}", rounding(directed.to_integer, _TYPES[b], mode)
            elif (b == "f" and a != "f") or (b == "d" and a in "lq"):
                yield name, f"{a}:{b}", rounding(directed.to_float, _TYPES[b], mode)


def _rows() -> Iterator[_Row]:
    for signature, functions in _BOTH_WIDTHS.items():
        for name, function in functions.items():
            yield name, signature.replace("x", "d"), function
            yield f"{name}f", signature.replace("x", "f"), function
    for signature, functions in _ROUGH.items():
        yield from ((f"fast_{name}f", signature, _fast(each)) for name, each in functions.items())
    for function, names in _OTHERS.items():
        yield from ((name, signature, function) for name, signature in _pairs(names))
    for mode in directed.MODES:
        yield from _conversions(mode)
        for function, names in _DIRECTED.items():
            for name, signature in _pairs(names):
                yield f"{name}_{mode}", signature, rounding(function, mode)


_TABLE = {name: (signature, function) for name, signature, function in _rows()}
__all__ = sorted(_TABLE)


# Names such as `abs` and `round` must not become globals, where they would hide Python's.
@functools.cache
def __getattr__(name: str) -> Any:
    if name not in _TABLE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    signature, function = _TABLE[name]
    parameters, results = ([_TYPES[code] for code in side] for side in signature.split(":"))
    return with_signature(name, parameters, results, function)


def __dir__() -> list[str]:
    return __all__
