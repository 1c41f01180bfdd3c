"""Where NVIDIA's instructions stand in for the portable library."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from lanewise.dialects import core, nvgpu
from lanewise.frontend.context import current, macro
from lanewise.frontend.overlays import Overlays
from lanewise.frontend.values import strong, type_of
from lanewise.ir import types
from lanewise.language import (
    atomics,
    collectives,
    fragments,
    narrow_floats,
    primitives,
    scalars,
    warps,
)
from lanewise.language.conversions import FLOAT32, convert
from lanewise.language.math import exponential, hyperbolic, logarithm, powers, trigonometric
from lanewise.language.nvidia import matrices
from lanewise.language.primitives import Float, Integer, fastmath, fma, rounded_product, select
from lanewise.language.threads import has

OVERLAYS = Overlays()
_LOG2_E = math.log2(math.e)
_LOG2_E_REST = _LOG2_E - float(np.float32(_LOG2_E))
_HARDWARE_FLOAT8 = ("float8_e4m3fn", "float8_e5m2")
_REDUCTIONS = {operator.add: "add", collectives.smaller: "minimum", collectives.larger: "maximum"}


@macro
def approximate(function: str, x: Any, flush: bool = False) -> Any:
    flush = flush or (fastmath() and function != "tanh")
    return strong(current().build(nvgpu.APPROXIMATE, x.value, function=function, flush=flush))


@macro
def _native(name: str, value: Any, **attributes: Any) -> Any:
    kind, to = {
        "narrow": (nvgpu.NARROW_FLOAT8, types.U8),
        "widen": (nvgpu.WIDEN_FLOAT8, types.F32),
        "move": (nvgpu.MOVE, types.U32),
        "match": (nvgpu.MATCH, types.U32),
        "reduce": (nvgpu.REDUCE, value.value.type),
    }[name]
    return strong(current().build(kind, value.value, to=to, **attributes))


@OVERLAYS.replace(narrow_floats.widen)
def widen(bits: Integer, name: str) -> Float:
    if name == "float16":
        return narrow_floats.widen_in_hardware(bits, name)
    if name in _HARDWARE_FLOAT8 and has("cvt_fp8"):
        return _native("widen", bits, format=name)
    return narrow_floats.widen(bits, name)


@OVERLAYS.replace(narrow_floats.narrow)
def narrow(value: Float, name: str) -> Integer:
    if name == "float16":
        return narrow_floats.narrow_in_hardware(value, name)
    if name == "bfloat16" and has("cvt_bf16"):
        return narrow_floats.narrow_in_hardware(value, name, ("cvt_bf16",))
    if name in _HARDWARE_FLOAT8 and has("cvt_fp8"):
        # The instruction saturates. The code after the largest is what overflow should give.
        overflows = abs(value) > 464 if name == "float8_e4m3fn" else abs(value) >= 61440
        return _native("narrow", value, format=name) + np.uint8(overflows)
    return narrow_floats.narrow(value, name)


@OVERLAYS.replace(atomics.add_narrow_float)
def add_narrow_float(cell: Any, value: Any) -> Any:
    if value.dtype.name == "float16" or (value.dtype.name == "bfloat16" and has("atom_bf16")):
        return atomics.add_in_hardware(cell, value)
    return atomics.add_narrow_float(cell, value)


@OVERLAYS.replace(primitives.opaque)
def opaque(value: Any) -> Any:
    if value.itemsize > 4 or value.dtype.kind == "b":
        return value
    bits = f"u{value.itemsize}"
    return _native("move", np.uint32(value.view(bits))).astype(bits).view(value.dtype)


@OVERLAYS.replace(warps.match_word)
def match_word(word: Integer) -> Integer:
    return np.uint64(_native("match", word))


@OVERLAYS.replace(collectives.warp_reduce, when="redux_int")
def warp_reduce(value: Any, combine: Any) -> Any:
    if isinstance(value, (np.int32, np.uint32)) and _reduction(combine):
        return _native("reduce", value, operation=_reduction(combine))
    return collectives.warp_reduce(value, combine)


@macro
def _reduction(combine: Any) -> str:
    return next((name for known, name in _REDUCTIONS.items() if known is combine), "")


def _in_one_instruction(function: Any, name: str, always: bool) -> None:
    """It may give the other of two zeros, which a reduction, in its free order, may do anyway."""

    @macro
    def replacement(a: Any, b: Any) -> Any:
        if not ((always or fastmath()) and type_of(a) is type_of(b) is np.float32):
            return current().call(function, a, b)
        operands = (convert(each, FLOAT32).value for each in (a, b))
        return strong(current().build(nvgpu.EXTREME, *operands, function=name))

    OVERLAYS.replace(function, when=nvgpu.EXTREME.feature)(replacement)


_in_one_instruction(collectives.larger, "max", always=True)
_in_one_instruction(collectives.smaller, "min", always=True)
_in_one_instruction(scalars.maximum, "max", always=False)
_in_one_instruction(scalars.minimum, "min", always=False)


@OVERLAYS.replace(fragments.pack, when="cvt_bf16")
@macro
def pack(run: Any) -> Any:
    """One instruction converts two floats and packs them."""
    sources = [value.value.op for value in run]
    if len(run) != 2 or not all(op and op.kind is core.NARROW_FLOAT for op in sources):
        return current().call(fragments.pack, run)
    floats, name = (op.operands[0] for op in sources), run[0].dtype.name
    return strong(current().build(nvgpu.NARROW_PAIR, *floats, to=types.U32, format=name))


@OVERLAYS.replace(narrow_floats.subtract_pairs)
@macro
def subtract_pairs(first: Any, second: Any, name: str) -> Any:
    features = ("bf16_fma",) * (name == "bfloat16")
    if not all(map(has, features)):
        return current().call(narrow_floats.subtract_pairs, first, second, name)
    operands = first.value, second.value
    return strong(current().build(nvgpu.SUBTRACT_PAIRS, *operands, format=name, features=features))


@OVERLAYS.replace(fragments.multiply)
def multiply(a: Any, b: Any, c: Any, tf32: bool) -> Any:
    if matrices.has_instruction(a, b, tf32):
        return matrices.mma(a, b, c)
    return fragments.multiply(a, b, c, tf32)


@OVERLAYS.replace(scalars.rsqrt)
def rsqrt(x: Float) -> Float:
    return approximate("rsqrt", x) if type(x) is np.float32 else scalars.rsqrt(x)


def _power_of_two(x: Float) -> Float:
    if fastmath():
        return approximate("ex2", x)
    # The instruction's own way to reach subnormals is to square, which spoils exact powers.
    tiny = x < -126
    result = approximate("ex2", select(tiny, x + 64, x), flush=True)
    return select(tiny, result * 2.0**-64, result)


@OVERLAYS.replace(exponential.exp2)
def exp2(x: Float) -> Float:
    return _power_of_two(x) if type(x) is np.float32 else exponential.exp2(x)


@OVERLAYS.replace(exponential.exp)
def exp(x: Float) -> Float:
    if type(x) is not np.float32:
        return exponential.exp(x)
    power = rounded_product(x, _LOG2_E)
    result = _power_of_two(power)
    if fastmath():
        return result
    # What the product lost, put back to first order, unless the result is 0 or infinity.
    lost = fma(x, _LOG2_E_REST, fma(x, _LOG2_E, -power)) * math.log(2)
    return select(abs(power + 16) < 144, fma(result, lost, result), result)


def _with_fastmath(function: Any, rough: Any) -> None:
    @macro
    def replacement(*arguments: Any) -> Any:
        chosen = rough if fastmath() and type_of(arguments[0]) is np.float32 else function
        return current().call(chosen, *arguments)

    OVERLAYS.replace(function)(replacement)


def _rough_reciprocal(x: Float) -> Float:
    return approximate("rcp", x)


def _rough_log(x: Float) -> Float:
    return approximate("lg2", x) * math.log(2)


def _rough_log2(x: Float) -> Float:
    return approximate("lg2", x)


def _rough_sincos(x: Float) -> tuple[Float, Float]:
    return approximate("sin", x), approximate("cos", x)


def _rough_tanh(x: Float) -> Float:
    return approximate("tanh", x)


def _rough_pow(x: Float, y: Float) -> Float:
    return approximate("ex2", y * approximate("lg2", x)) if x > 0 else powers.pow(x, y)


_with_fastmath(scalars.reciprocal, _rough_reciprocal)
_with_fastmath(logarithm.log, _rough_log)
_with_fastmath(logarithm.log2, _rough_log2)
_with_fastmath(trigonometric.sincos, _rough_sincos)
_with_fastmath(hyperbolic.tanh, _rough_tanh)
_with_fastmath(powers.pow, _rough_pow)
