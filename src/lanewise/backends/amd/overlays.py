"""Where AMD's instructions stand in for the portable library."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lanewise.backends.gpu.overlays import add_powers, tanh, with_fastmath
from lanewise.dialects import amdgpu, gpu
from lanewise.frontend.context import current, macro
from lanewise.frontend.overlays import Overlays
from lanewise.frontend.values import strong
from lanewise.ir import types
from lanewise.language import fragments, narrow_floats, rings, scalars
from lanewise.language.amd import packing
from lanewise.language.math import hyperbolic, trigonometric
from lanewise.language.primitives import Float, Integer, fastmath, select
from lanewise.language.threads import has

OVERLAYS = Overlays()


@macro
def _approximate(function: str, x: Any) -> Any:
    return strong(current().build(amdgpu.APPROXIMATE, x.value, function=function))


@macro
def _is_own_float8(name: str) -> bool:
    return name.startswith("float8") and has(amdgpu.float8_feature(name))


@macro
def _convert_float8(value: Any, name: str) -> Any:
    narrows = value.value.type is types.F32
    kind, to = (amdgpu.NARROW_FLOAT8, types.U8) if narrows else (amdgpu.WIDEN_FLOAT8, types.F32)
    features = (amdgpu.float8_feature(name),)
    return strong(current().build(kind, value.value, to=to, format=name, features=features))


@OVERLAYS.replace(narrow_floats.widen)
def widen(bits: Integer, name: str) -> Float:
    if name == "float16":
        return narrow_floats.widen_in_hardware(bits, name)
    return _convert_float8(bits, name) if _is_own_float8(name) else narrow_floats.widen(bits, name)


@OVERLAYS.replace(narrow_floats.narrow)
def narrow(value: Float, name: str) -> Integer:
    if name == "float16":
        return narrow_floats.narrow_in_hardware(value, name)
    if name == "bfloat16" and has("convert_bf16"):
        return narrow_floats.narrow_in_hardware(value, name, ("convert_bf16",))
    if _is_own_float8(name):
        return _convert_float8(value, name)
    return narrow_floats.narrow(value, name)


@OVERLAYS.replace(scalars.rsqrt)
def rsqrt(x: Float) -> Float:
    if type(x) is not np.float32:
        return scalars.rsqrt(x)
    if fastmath():
        return _approximate("rsq", x)
    tiny = abs(x) < 2.0**-126  # The instruction would take a subnormal for zero.
    result = _approximate("rsq", select(tiny, x * 2.0**24, x))
    return select(tiny, result * 2.0**12, result)


@OVERLAYS.replace(rings.slot_barrier)
@macro
def slot_barrier() -> None:
    current().build.emit(gpu.BARRIER, shared_only=True)


def _rough_sincos(x: Float) -> tuple[Float, Float]:
    turns = x * (0.5 / math.pi)
    return _approximate("sin", turns), _approximate("cos", turns)


def _flushing(function: str) -> Any:
    return macro(lambda x: _approximate(function, x))


OVERLAYS.replace(fragments.pack)(packing.pack)
add_powers(OVERLAYS, _flushing("exp2"), _flushing("log2"), _flushing("rcp"))
with_fastmath(OVERLAYS, trigonometric.sincos, _rough_sincos)
OVERLAYS.replace(hyperbolic.tanh)(tanh)
