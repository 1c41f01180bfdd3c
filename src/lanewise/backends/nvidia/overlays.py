"""Where NVIDIA's instructions stand in for the portable library."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from lanewise.backends.gpu.overlays import (
    add_powers,
    by_type,
    corrected_quotient,
    tanh,
    with_fastmath,
)
from lanewise.dialects import core, gpu, nvgpu
from lanewise.frontend.context import current, macro
from lanewise.frontend.overlays import Overlays
from lanewise.frontend.values import Number, strong, type_of
from lanewise.ir import types
from lanewise.language import (
    atomics,
    collectives,
    fragments,
    narrow_floats,
    primitives,
    scalars,
    threads,
    warps,
)
from lanewise.language.conversions import FLOAT32, cast, convert, truth
from lanewise.language.math import directed, double_word, hyperbolic, trigonometric
from lanewise.language.nvidia import matrices
from lanewise.language.primitives import Float, Integer, fastmath, fma, rounded_product
from lanewise.language.threads import has

OVERLAYS = Overlays()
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
def match_word(word: Integer, members: Integer) -> Integer:
    if members is None:
        return np.uint64(_native("match", word))
    return np.uint64(warps.match_in_hardware(word, members))


@OVERLAYS.replace(collectives.barrier_count)
@macro
def barrier_count(predicate: Any) -> Any:
    tracer = current()
    if tracer.options.tiles is not None:  # Its barriers may have to leave out producer warps.
        return tracer.call(collectives.barrier_count, predicate)
    return cast(np.int32, strong(tracer.build(gpu.BARRIER, truth(predicate), to=types.U32)))


@OVERLAYS.replace(threads.sleep)
@macro
def sleep(nanoseconds: Any) -> None:
    current().build.emit(nvgpu.SLEEP, [cast(np.uint32, nanoseconds).value])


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


@OVERLAYS.replace(directed.narrow_multiply_add)
@macro
def narrow_multiply_add(*operands: Any) -> Any:
    if type_of(operands[0]) is not np.float16:
        return current().call(directed.narrow_multiply_add, *operands)
    return Number(operands[0].type, current().build(nvgpu.HALF_FMA, *(x.value for x in operands)))


@OVERLAYS.replace(fragments.multiply)
def multiply(a: Any, b: Any, c: Any, tf32: bool) -> Any:
    if matrices.has_instruction(a, b, tf32):
        return matrices.mma(a, b, c)
    return fragments.multiply(a, b, c, tf32)


@OVERLAYS.replace(scalars.rsqrt)
def rsqrt(x: Float) -> Float:
    return approximate("rsqrt", x) if type(x) is np.float32 else scalars.rsqrt(x)


def _rough_sincos(x: Float) -> tuple[Float, Float]:
    return approximate("sin", x), approximate("cos", x)


def _flushing(function: str) -> Any:
    return macro(lambda x: approximate(function, x, flush=True))


def _double_reciprocal(x: Float) -> Float:
    """The instruction gives about 20 bits, and this triples them."""
    seed = approximate("rcp", x, flush=True)
    miss = fma(-x, seed, 1.0)
    return fma(fma(miss, miss, miss), seed, seed)


def _double_quotient(a: Float, b: Float) -> Float:
    seed = approximate("rcp", b, flush=True)
    return corrected_quotient(a, b, fma(fma(-b, seed, 1.0), seed, seed))


def _moderate_sqrt(x: Float) -> Float:
    # The small term keeps the inverse finite at zero, and is too small to change any other x.
    inverse = approximate("rsqrt", x + 2.0**-126, flush=True)
    root = rounded_product(x, inverse)
    return fma(fma(-root, root, x), 0.5 * inverse, root)


add_powers(
    OVERLAYS,
    _flushing("ex2"),
    _flushing("lg2"),
    _flushing("rcp"),
    _double_reciprocal,
    _double_quotient,
)
by_type(OVERLAYS, double_word.moderate_sqrt, _moderate_sqrt)
with_fastmath(OVERLAYS, trigonometric.sincos, _rough_sincos)


@OVERLAYS.replace(hyperbolic.tanh)
def _tanh(x: Float) -> Float:
    return approximate("tanh", x) if fastmath() and type(x) is np.float32 else tanh(x)
