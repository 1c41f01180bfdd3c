"""What the written kernels call, in the kernel language.

A reduction carries a tuple: a tile of values, and for a search a tile of their positions. Whatever
combines the work of several blocks does so in an order that depends only on their numbers.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise import gpu, nvgpu, tile
from lanewise.dialects import core
from lanewise.frontend import dtypes
from lanewise.frontend.context import current, macro
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.values import Array, Tile, weak_int
from lanewise.ir import Constant, types
from lanewise.language import indexing
from lanewise.language.collectives import larger, smaller
from lanewise.language.conversions import convert
from lanewise.language.primitives import roughly as roughly
from lanewise.language.primitives import select
from lanewise.language.tiles.elementwise import converted
from lanewise.language.tiles.shaping import item

# So many blocks of a scan look at each other's totals, if that makes no more than so many in all.
_GROUP, _TOTALS = 256, 1024
_READY = 1 << 32
_LARGEST_TF32 = (2 - 2**-10) * 2.0**127


@macro
def at(location: Any) -> None:
    """What the kernel does next counts as called from this line of the user's."""
    frame: Any = current().frame
    frame.caller = location


@macro
def cast(value: Any, dtype: str) -> Any:
    if isinstance(value, Tile):
        return converted(value, dtype)
    return convert(value, NumberType(dtypes.parse(dtype)))


@macro
def number(value: Any) -> Any:
    return item(value) if isinstance(value, Tile) else value


@macro
def aligned(array: Any, size: int) -> Any:
    """The same argument. Its address and its outer strides are multiples of `size` bytes."""
    array.pointer.alignment = max(array.pointer.alignment, size)
    mask = Constant(types.I64, -size // array.storage.unit)
    strides = tuple(
        each if type(each) is int else weak_int(current().build(core.AND, each.value, mask))
        for each in array.strides
    )
    return Array(array.storage, array.pointer, array.shape, strides)


def _if_wanted(wanted: Any, check: Any, index: Any) -> Any:
    return check(index) if wanted else 0


@macro
def checked(index: Any, wanted: Any, axis: int, shape: Any, location: Any) -> Any:
    """A subscript of the user's, counted from the start."""

    @macro
    def check(element: Any) -> Any:
        current().build.location = location
        return indexing.checked(element, shape, axis)

    return cast(tile.map(_if_wanted, wanted, check, index), "int64")


def divided(positions: Any, divisor: int, inverse: int, shift: int) -> Any:
    """For positions below 2**31. `inverse` is 2**(32 + shift) / divisor, rounded up."""
    whole = cast(positions, "uint32")
    product = cast(whole, "uint64") * np.uint64(cast(inverse, "uint32"))
    quotient = cast(product >> 32, "uint32") >> cast(shift % 32, "uint32")
    return cast(quotient, "int32"), cast(whole - quotient * cast(divisor, "uint32"), "int32")


def _scale_for(divisor: Any) -> Any:
    size = abs(divisor)
    return np.float32(select(size > 2.0**96, 2.0**-32, select(size < 2.0**-96, 2.0**32, 1.0)))


def quotient(dividend: Any, divisor: Any) -> Any:
    """To within 3 ulp. What is broadcast is inverted only once."""
    scale = tile.map(_scale_for, divisor)
    return dividend * scale * roughly(np.reciprocal, divisor * scale)


def _exp(operation: str, exponent: Any) -> Any:
    return roughly(np.exp, exponent) if operation == "rough logsum" else np.exp(exponent)


def _beats(operation: str, a: Any, i: Any, b: Any, j: Any, in_order: bool) -> Any:
    if in_order:
        return ~(b <= a if operation == "argmax" else b >= a) & (a == a)
    better = (b > a if operation == "argmax" else b < a) | (b != b)
    return np.where((a == b) | ((a != a) & (b != b)), j < i, better)


def combine(operation: str, first: Any, second: Any, in_order: bool = False) -> Any:
    """With `in_order`, the elements of `second` come later in their rows."""
    if operation == "sum":
        return (first[0] + second[0],)
    if operation == "prod":
        return (first[0] * second[0],)
    if operation in ("max", "min"):
        return (tile.map(larger if operation == "max" else smaller, first[0], second[0]),)
    if operation.endswith("logsum"):
        rise = second[0] - first[0]
        decay = _exp(operation, -abs(rise))
        total = np.where(rise > 0, first[1] * decay + second[1], second[1] * decay + first[1])
        return tile.map(larger, first[0], second[0]), total
    wins = _beats(operation, first[0], first[1], second[0], second[1], in_order)
    return np.where(wins, second[0], first[0]), np.where(wins, second[1], first[1])


def _powers(operation: str, values: Any, axis: int) -> Any:
    top = np.maximum(values.max(axis, keepdims=True), np.finfo(values.dtype).min)
    return top, _exp(operation, values - top)


def collapse(operation: str, tiles: Any, axis: int) -> Any:
    values = tiles[0]
    if operation in ("sum", "prod"):
        return (getattr(values, operation)(axis, values.dtype, keepdims=True),)
    if operation.endswith("logsum"):
        top, powers = _powers(operation, values, axis)
        return top, (powers * tiles[1]).sum(axis, keepdims=True)
    best = (values.max if operation.endswith("max") else values.min)(axis, keepdims=True)
    if len(tiles) == 1:
        return (best,)
    nowhere = np.iinfo(tiles[1].dtype).max
    found = np.where((values == best) | (values != values), tiles[1], nowhere)
    return best, found.min(axis, keepdims=True)


def settled(top: Any, total: Any) -> Any:
    """What NumPy has for a row of nothing but minus infinity."""
    return np.where(total == 0, -np.inf, top), np.where(total == 0, np.nan, total)


def enter_cluster(numbers: int) -> Any:
    """Where the blocks of a cluster give each other so many numbers."""
    slots = gpu.shared((numbers, nvgpu.cluster_size(), 2), np.uint64)
    for word in range(gpu.thread_id(0), slots.size, gpu.block_dim(0)):
        slots.ravel()[word] = 0
    nvgpu.cluster_arrive()
    return slots


def _exchange(operation: str, tiles: Any, slots: Any, first: int) -> Any:
    """Each block writes to all the others. None can end before all have written to it."""
    count, thread, values = nvgpu.cluster_size(), gpu.thread_id(0), [number(each) for each in tiles]
    if first == 0:
        nvgpu.cluster_wait()
    if thread < count:
        for k, value in enumerate(values):
            _publish(nvgpu.remote(slots, thread)[first + k, nvgpu.cluster_rank()], value)
    ranks = tile.arange(count)[None]
    given = [tile.map(_awaited, slots[first + k], ranks, True, x) for k, x in enumerate(values)]
    return collapse(operation, given, 1)


def across_cluster(operation: str, terms: Any, slots: Any, first: int) -> Any:
    return _exchange(operation, collapse(operation, terms, 1), slots, first)


def powers_across_cluster(operation: str, terms: Any, slots: Any, first: int) -> Any:
    """A logsum in one exchange, and the exponentials that it is the sum of."""
    top, powers = _powers(operation, terms[0], 1)
    found = _exchange(operation, (top, powers.sum(1, keepdims=True)), slots, first)
    return found, powers * _exp(operation, top - settled(*found)[0])


def is_last(counters: Any, group: Any, parts: Any) -> Any:
    gpu.fence("device")
    arrived = gpu.atomic_add(counters, group, 1)
    gpu.fence("device")
    return arrived == parts - 1


def _corner(position: Any, axis: int) -> Any:
    return (0, position) if axis else (position, 0)


def store_part(arrays: Any, tiles: Any, part: Any, axis: int) -> None:
    for array, each in zip(arrays, tiles):  # noqa: B905
        tile.store(array, _corner(part, axis), each)


def join_parts(operation: str, arrays: Any, identities: Any, shape: Any, axis: int) -> Any:
    found = [tile.full(shape, each) for each in identities]
    for start in range(0, arrays[0].shape[axis], shape[axis]):
        pairs = zip(arrays, identities)  # noqa: B905
        parts = [tile.load(array, _corner(start, axis), shape, fill) for array, fill in pairs]
        found = combine(operation, found, parts)
    return collapse(operation, found, axis)


def sum_of_parts(parts: Any, shape: Any) -> Any:
    total = tile.zeros(shape, parts.dtype)
    for part in range(len(parts)):
        total += tile.load(parts[part], (0, 0), shape)
    return total


def _publish(words: Any, value: Any) -> None:
    """Each half carries its own flag, so no fence is needed."""
    bits = np.uint64(value.view(f"u{value.itemsize}"))
    for half in (0, 1)[: value.itemsize // 4]:
        gpu.atomic_store(words, half, (bits >> 32 * half) % _READY + _READY)


def _awaited(words: Any, part: Any, wanted: Any, identity: Any) -> Any:
    if not wanted:
        return identity
    bits = np.uint64(0)
    for half in (0, 1)[: identity.itemsize // 4]:
        while (word := gpu.atomic_load(words, (part, half))) < _READY:
            pass
        bits |= word % _READY << 32 * half
    return bits.astype(f"u{identity.itemsize}").view(identity.dtype)


def _publish_at(words: Any, slot: Any, value: Any) -> None:
    _publish(words[slot], value)


def scan_in_parts(
    operation: str, terms: Any, axis: int, identity: Any, words: Any, part: Any
) -> Any:
    """The running totals of this part of some rows, which has waited for the earlier ones.

    A part publishes its own totals. The last of each group publishes those of all up to itself
    instead, so a part needs only those of the group before, and those of its own group.
    """
    count = terms.shape[1 - axis]
    group = min(_GROUP, _TOTALS // count)
    own, ends_group = collapse(operation, (terms,), axis), part % group == group - 1
    rows = tile.arange(count).reshape(own[0].shape)
    if not ends_group:
        tile.map(_publish_at, words, part * count + rows, own[0])
    running = (terms.cumsum if operation == "sum" else terms.cumprod)(axis, terms.dtype)
    earlier = part - part % group - 1 + tile.arange(group).reshape((1, -1) if axis else (-1, 1))
    wanted = (earlier >= 0) & (earlier < part)
    totals = tile.map(_awaited, words, earlier * count + rows, wanted, identity)
    before = collapse(operation, (totals,), axis)
    if ends_group:
        tile.map(_publish_at, words, part * count + rows, combine(operation, before, own)[0])
    return combine(operation, before, (running,))[0]


def _leading(value: Any) -> Any:
    """The nearest finite number that tensor cores take whole.

    An infinity stays in what is left. Its leading part is small, so no product of that overflows.
    """
    finite = np.fmin(np.fmax(value, -_LARGEST_TF32), _LARGEST_TF32)
    rounded = ((finite.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)
    return select(abs(value) == np.inf, rounded * 2.0**-127, rounded)


def split_dot(a: Any, b: Any, sums: Any) -> Any:
    """A float32 product, as three of the operands' leading and trailing bits.

    Tensor cores round their sums towards zero, so each step is added to `sums` outside them.
    """
    a_leading, b_leading = tile.map(_leading, a), tile.map(_leading, b)
    small = tile.dot(a - a_leading, b_leading, precision="tf32")
    small = tile.dot(a_leading, b - b_leading, small, precision="tf32")
    step = tile.dot(a_leading, b_leading, small, precision="tf32")
    return step if sums is None else sums + step
