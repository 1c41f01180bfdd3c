"""float16, bfloat16 and the float8 types, to and from float32, in integer arithmetic.

Narrowing rounds to nearest, ties to even. What is too large becomes infinity, or NaN in a format
that has none. A target with conversion instructions replaces `widen` and `narrow` by overlays.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from lanewise.dialects import core
from lanewise.frontend import dtypes
from lanewise.frontend.context import current, macro
from lanewise.frontend.dtypes import DType, NumberType
from lanewise.frontend.values import Number, strong
from lanewise.ir import Constant, types
from lanewise.language.primitives import Float, Integer, select


class Format(NamedTuple):
    bits: Any
    sign: int
    fraction_bits: int
    bias: int
    largest: int  # The bits of the largest finite value. The next code is what overflow gives.
    nan: int
    infinities: bool = False
    signed_zero: bool = True  # Without one, the code of negative zero is the only NaN.


FORMATS = {
    "float16": Format(np.uint16, 0x8000, 10, 15, 0x7BFF, 0x7E00, infinities=True),
    "float8_e5m2": Format(np.uint8, 0x80, 2, 15, 0x7B, 0x7E, infinities=True),
    "float8_e4m3fn": Format(np.uint8, 0x80, 3, 7, 0x7E, 0x7F),
    "float8_e5m2fnuz": Format(np.uint8, 0x80, 2, 16, 0x7F, 0x80, signed_zero=False),
    "float8_e4m3fnuz": Format(np.uint8, 0x80, 3, 8, 0x7F, 0x80, signed_zero=False),
}


def widen(bits: Integer, name: str) -> Float:
    """The float32 with the value of `bits` in the format `name`."""
    code = np.uint32(bits)
    if name == "bfloat16":
        return (code << 16).view(np.float32)
    form = FORMATS[name]
    size = code & (form.sign - 1)
    normal = ((size << (23 - form.fraction_bits)) + ((127 - form.bias) << 23)).view(np.float32)
    subnormal = np.float32(size) * 2.0 ** (1 - form.bias - form.fraction_bits)
    value = select(size < (1 << form.fraction_bits), subnormal, normal)
    if form.infinities:
        value = select(size == form.largest + 1, np.inf, value)
    is_nan = size > form.largest + form.infinities if form.signed_zero else code == form.nan
    value = select(is_nan, np.nan, value)
    return select(code >= form.sign, -value, value)


def _round_off(bits: Integer, count: int) -> Integer:
    return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count


def narrow(value: Float, name: str) -> Integer:
    """The bits of the float32 `value` in the format `name`."""
    bits = value.view(np.uint32)
    if name == "bfloat16":
        return np.uint16(select(value != value, (bits >> 16) | 0x40, _round_off(bits, 16)))
    form = FORMATS[name]
    size = abs(value)
    normal = _round_off(size.view(np.uint32) - ((127 - form.bias) << 23), 23 - form.fraction_bits)
    # Adding this leaves the multiple of the smallest subnormal, rounded, in the low bits.
    shifter = np.float32(2.0 ** (24 - form.bias - form.fraction_bits))
    subnormal = (size + shifter).view(np.uint32) - shifter.view(np.uint32)
    code = select(size < 2.0 ** (1 - form.bias), subnormal, min(normal, form.largest + 1))
    code = select(value != value, form.nan, code)
    signed = code | select(np.signbit(value), np.uint32(form.sign), 0)
    return form.bits(signed if form.signed_zero else select(code == 0, code, signed))


def subtract_pairs(first: Integer, second: Integer, name: str) -> Integer:
    """Each uint32 holds two 16-bit floats in the format `name`."""
    halves = [[widen(np.uint16(word >> n), name) for word in (first, second)] for n in (0, 16)]
    low, high = [np.uint32(narrow(a - b, name)) for a, b in halves]
    return low | high << 16


def round_to_odd(value: Float) -> Float:
    """A float64 as a float32 that rounds to a narrower type just as the float64 itself would."""
    nearest = np.float32(value)
    back = np.float64(nearest)
    toward_zero = nearest.view(np.uint32) - np.uint32(abs(back) > abs(value))
    return (toward_zero | np.uint32(back != value)).view(np.float32)


def fold(number: Any, source: DType, wanted: DType) -> Any:
    """One step of converting a constant: out of a narrow float, or else into one."""
    with np.errstate(all="ignore"):
        if source.narrow_float:
            return np.float32(np.array(number, f"u{source.itemsize}").view(source.scalar_type))
        value = source.scalar_type(number)
        single = round_to_odd(value) if source is dtypes.FLOAT64 else np.float32(value)
        if not single.view(np.uint32):  # The usual fill is not worth the import of ml_dtypes.
            return Number(NumberType(wanted), Constant(wanted.part, 0))
        return wanted.scalar_type(single)


@macro
def widen_in_hardware(bits: Any, name: str) -> Any:
    return strong(current().build(core.WIDEN_FLOAT, bits.value, to=types.F32, format=name))


@macro
def narrow_in_hardware(value: Any, name: str, features: tuple[str, ...] = ()) -> Any:
    to = dtypes.BY_NAME[name].part
    build = current().build
    return strong(build(core.NARROW_FLOAT, value.value, to=to, format=name, features=features))
