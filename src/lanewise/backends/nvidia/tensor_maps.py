"""From an array of the launch record to the arguments of cuTensorMapEncodeTiled.

A plan is the words that say how to make one map, and that remember the last one made. `describe`
and `_arguments` are both ordinary Python and kernel code, so that both launchers share them.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.backends.nvidia.driver import DRIVER
from lanewise.diagnostics import LaunchError
from lanewise.dialects.nvgpu import TENSOR_MAP_WORDS, TensorMapParameter
from lanewise.ir import Parameter
from lanewise.language.native import foreign, memory
from lanewise.language.primitives import Integer
from lanewise.targets.launch_record import POINTER, SHAPE

Words = Any  # A list of ints, or an array of int64.

# The words of a plan. Those from AXES on have room for five axes, the innermost first.
_WORD, _ROOT, _RANK, _ITEMSIZE, _DATA_TYPE, _SWIZZLE, _IF_EMPTY, _STALE, _ADDRESS = range(9)
_AXES, _SIZES, _STRIDES = 9, 14, 19
_BOX, _STEPS = 24, 27  # These two are of uint32.
_MAP, _MAP_ALIGNMENT = 30, 64  # The map is at the first aligned address from here.
_PLAN_WORDS = _MAP + _MAP_ALIGNMENT // 8 + TENSOR_MAP_WORDS

# A map cannot be empty. That of an empty array covers one element of spare memory: of its first
# half, which stays zero, or of its second if the map is written through.
SPARE_BYTES = 512
_LONGEST_AXIS = 2**31  # A coordinate is an int32.
_STRIDE_LIMIT, _STRIDE_UNIT = 2**40, 16

# The numbers of cuda.h. Any other type moves as unsigned integers.
_DATA_TYPES = {"int32": 3, "int64": 5, "float16": 6, "float32": 7, "float64": 8, "bfloat16": 9}
_UNSIGNED_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}
_SWIZZLES = {0: 0, 32: 1, 64: 2, 128: 3}
_NOT_INTERLEAVED, _PROMOTE_128_BYTES, _FILL_WITH_ZEROS = 0, 2, 0


def among(parameters: Sequence[Parameter]) -> list[TensorMapParameter]:
    return [each for each in parameters if isinstance(each, TensorMapParameter)]


def _plan(parameter: TensorMapParameter, spare: int) -> list[int]:
    spec, plan = parameter.spec, [0] * _PLAN_WORDS
    rank = len(spec.axes)
    plan[:_ADDRESS] = (
        parameter.word,
        spec.root,
        rank,
        spec.itemsize,
        _DATA_TYPES.get(spec.dtype) or _UNSIGNED_TYPES[spec.itemsize],
        _SWIZZLES[spec.swizzle],
        spare + spec.written * SPARE_BYTES // 2,
        True,
    )
    plan[_AXES : _AXES + rank] = spec.axes
    halves = [*spec.box, *[0] * (6 - rank), *[1] * 6]
    plan[_BOX:_MAP] = struct.unpack("=6q", struct.pack("=12I", *halves))
    return plan


def plans(parameters: Sequence[TensorMapParameter], spare: int) -> ctypes.Array[ctypes.c_int64]:
    """Their number, and then the plan of each. `spare` is SPARE_BYTES of zeros on the device."""
    words = [len(parameters), *(word for each in parameters for word in _plan(each, spare))]
    return (ctypes.c_int64 * len(words))(*words)


def _note(plan: Words, position: int, value: int) -> None:
    if plan[position] != value:
        plan[position], plan[_STALE] = value, 1


def describe(words: Words, plan: Words) -> int:
    """Bring `plan` up to date with its array. Gives an axis that no map can describe, or -1."""
    shape, rank, itemsize = plan[_ROOT] + SHAPE, plan[_RANK], plan[_ITEMSIZE]
    empty = False
    for axis in range(rank):
        empty = empty or words[shape + axis] == 0
    _note(plan, _ADDRESS, plan[_IF_EMPTY] if empty else words[plan[_ROOT] + POINTER])
    for position in range(rank):
        axis = plan[_AXES + position]
        size = 1 if empty else words[shape + axis]
        stride = min(max(words[shape + rank + axis], -_STRIDE_LIMIT), _STRIDE_LIMIT) * itemsize
        if position == 0 or not 0 <= stride < _STRIDE_LIMIT or stride % _STRIDE_UNIT:
            if position and size > 1:
                return int(axis)
            stride = _STRIDE_UNIT  # Nothing is ever multiplied by it.
        if size > _LONGEST_AXIS:
            return int(axis)
        _note(plan, _SIZES + position, size)
        _note(plan, _STRIDES + position, stride)
    return -1


def check(parameter: TensorMapParameter, words: list[int], name: str) -> None:
    """Refuse an array that no map can describe."""
    spec = parameter.spec
    if (axis := describe(words, _plan(parameter, 0))) < 0:
        return
    size, stride = (words[spec.root + SHAPE + first + axis] for first in (0, len(spec.axes)))
    if size > _LONGEST_AXIS:
        raise LaunchError(
            f"`{name}` has {size:,} elements along axis {axis}, and a tensor map allows 2**31.",
            "Split that axis in two, or launch on a part of the array at a time.",
        )
    raise LaunchError(
        f"`{name}` has a stride of {stride * spec.itemsize:,} bytes along axis {axis}. "
        "Those of a tensor map cannot be negative, and must be below 2**40.",
        "Pass a contiguous copy.",
    )


def _arguments(address: int, plan: Words) -> tuple[Any, ...]:
    """Those of the driver, for the plan at `address`. The first is where the map goes."""
    return (
        (address + 8 * _MAP + _MAP_ALIGNMENT - 1) & -_MAP_ALIGNMENT,
        plan[_DATA_TYPE],
        plan[_RANK],
        plan[_ADDRESS],
        address + 8 * _SIZES,
        address + 8 * (_STRIDES + 1),
        address + 8 * _BOX,
        address + 8 * _STEPS,
        _NOT_INTERLEAVED,
        plan[_SWIZZLE],
        _PROMOTE_128_BYTES,
        _FILL_WITH_ZEROS,
    )


def fill(all_plans: ctypes.Array[ctypes.c_int64], words: list[int]) -> None:
    """Put the maps in the launch record. Their arrays have passed `check`."""
    for number in range(all_plans[0]):
        plan = (ctypes.c_int64 * _PLAN_WORDS).from_buffer(all_plans, 8 + 8 * _PLAN_WORDS * number)
        describe(words, plan)
        arguments = _arguments(ctypes.addressof(plan), plan)
        if plan[_STALE]:
            DRIVER.call("cuTensorMapEncodeTiled", *arguments)
            plan[_STALE] = 0
        made = (ctypes.c_int64 * TENSOR_MAP_WORDS).from_address(arguments[0])
        words[plan[_WORD] : plan[_WORD] + TENSOR_MAP_WORDS] = made[:]


def fill_natively(all_plans: Integer, record: Integer, encode: Integer) -> Integer:
    """`fill` for the native launcher, which holds Python's lock. It gives 1 if it could not."""
    words = memory(record)
    for number in range(memory(all_plans)[0]):
        address = all_plans + 8 + 8 * _PLAN_WORDS * number
        plan = memory(address)
        if describe(words, plan) >= 0:
            return 1
        arguments = _arguments(address, plan)
        if plan[_STALE] and foreign(encode, np.int32, *arguments):
            return 1
        plan[_STALE] = 0
        for position in range(TENSOR_MAP_WORDS):
            words[plan[_WORD] + position] = memory(arguments[0])[position]
    return 0


def fill_copy(all_plans: Integer, record: Integer, encode: Integer, spare: Integer) -> Integer:
    """`fill_natively` for a fresh copy of plans that were made before `spare` was known."""
    for number in range(memory(all_plans)[0]):
        memory(all_plans + 8 + 8 * _PLAN_WORDS * number)[_IF_EMPTY] += spare
    return fill_natively(all_plans, record, encode)
