"""What the matrix instructions compute, with the hardware's lane layouts. Ordering is not here.

A register is an array with a last axis of lanes: 32 for a warp, 128 for a warpgroup. Axes before
it are a batch. Products are summed exactly and rounded once, where the hardware may truncate.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from lanewise.backends.sim.arithmetic import TF32_BITS, narrow_dtype
from lanewise.layout import swizzles
from lanewise.layout.fragments import layout_of

Register = np.ndarray[Any, Any]
WGMMA_DEPTH_BYTES = 32
_ELEMENTS = {
    **{"f16": "float16", "bf16": "bfloat16", "tf32": "float32", "f32": "float32", "f64": "float64"},
    **{"s8": "int8", "u8": "uint8", "s32": "int32", "e4m3": "float8_e4m3fn", "e5m2": "float8_e5m2"},
}


def _dtype(name: str) -> np.dtype[Any]:
    return narrow_dtype(_ELEMENTS[name])


def _values(raw: Register, name: str) -> Register:
    """The elements whose bytes lie along the last axis, as float64."""
    raw = np.ascontiguousarray(raw)
    elements = raw.view(np.uint32) & TF32_BITS if name == "tf32" else raw
    return elements.view(_dtype(name)).astype(np.float64)


@cache
def _places(role: str, shape: tuple[int, int], itemsize: int) -> tuple[Register, Register]:
    """The row and the column of each element of each lane."""
    layout = layout_of(role, shape, itemsize)
    offsets, positions = layout.lane_offset(np.arange(32)[:, None]), np.array(layout.positions)
    return offsets[0] + positions[:, 0], offsets[1] + positions[:, 1]


def _matrix(
    registers: Sequence[Register], role: str, shape: tuple[int, int], name: str
) -> Register:
    values = _values(np.stack(registers, axis=-1), name)
    matrix = np.empty((*values.shape[:-2], *shape))
    rows, columns = _places(role, shape, _dtype(name).itemsize)
    matrix[..., rows, columns] = values
    return matrix


def _accumulate(a: Register, b: Register, c: Sequence[Register], name: str) -> list[Register]:
    with np.errstate(all="ignore"):
        product = a @ b
        rows, columns = _places("c", product.shape[-2:], 4)
        total = product[..., rows, columns] + np.stack(c, axis=-1)
        total = (total.astype(np.int64) if name == "s32" else total).astype(_dtype(name))
    return list(np.moveaxis(total, -1, 0))


def mma(registers: Sequence[Register], attributes: dict[str, Any]) -> list[Register]:
    """The results of an MMA op, given its operands."""
    (m, n, k), (a_type, b_type, c_type) = attributes["shape"], attributes["types"]
    a_count, b_count, _ = attributes["counts"]
    a = _matrix(registers[:a_count], "a", (m, k), a_type)
    b = _matrix(registers[a_count : a_count + b_count], "b", (k, n), b_type)
    return _accumulate(a, b, registers[a_count + b_count :], c_type)


def descriptor_addresses(descriptor: int, count: int, name: str, transposed: bool) -> Register:
    """The shared address of each element that a wgmma reads, as `count` rows (M or N) by K."""
    start, panel_bytes, group_bytes, width = swizzles.read_descriptor(descriptor)
    size = _dtype(name).itemsize
    outer, inner = np.ogrid[:count, : WGMMA_DEPTH_BYTES // size]
    if transposed:
        row, along = inner, outer * size // width * panel_bytes + outer * size % width
    else:
        row, along = outer, inner * size
    addresses: Register = swizzles.swizzled(
        start + row // 8 * group_bytes + row % 8 * width + along, width
    )
    return addresses


def element_bytes(name: str) -> int:
    return _dtype(name).itemsize


def wgmma(
    a: Register | Sequence[Register],
    b: Register,
    d: Sequence[Register],
    adds: bool,
    attributes: dict[str, Any],
) -> list[Register]:
    """The results of one warpgroup's WGMMA op. There is no batch here.

    `b` is the uint8 bytes at its descriptor's addresses, N rows of 32. `a` is the same for 64,
    or else a list of four registers.
    """
    a_type, b_type, d_type = attributes["types"]
    depth = WGMMA_DEPTH_BYTES // element_bytes(a_type)
    if isinstance(a, np.ndarray):
        left = _values(a.reshape(4, 16, WGMMA_DEPTH_BYTES), a_type)
    else:
        left = _matrix([register.reshape(4, 32) for register in a], "a", (16, depth), a_type)
    right = _values(b.reshape(-1, WGMMA_DEPTH_BYTES), b_type).T
    before = [(register if adds else np.zeros_like(register)).reshape(4, 32) for register in d]
    return [register.reshape(128) for register in _accumulate(left, right, before, d_type)]


def rows_to_registers(rows: Register, transpose: bool) -> list[Register]:
    """ldmatrix: `rows` is uint8 [..., 8 * matrices, 16], what the first lanes point at."""
    halves = np.ascontiguousarray(rows).view(np.uint16).reshape(*rows.shape[:-2], -1, 8, 8)
    halves = np.ascontiguousarray(halves.swapaxes(-1, -2) if transpose else halves)
    return list(np.moveaxis(halves.reshape(*halves.shape[:-2], 64).view(np.uint32), -2, 0))


def registers_to_rows(registers: Sequence[Register], transpose: bool) -> Register:
    """stmatrix: the inverse of `rows_to_registers`."""
    words = np.stack(registers, axis=-2)
    halves = np.ascontiguousarray(words).view(np.uint16).reshape(*words.shape[:-1], 8, 8)
    halves = np.ascontiguousarray(halves.swapaxes(-1, -2) if transpose else halves)
    return halves.reshape(*words.shape[:-2], -1, 8).view(np.uint8)
