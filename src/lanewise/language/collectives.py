"""Reductions and scans over a warp or a block. Every thread that takes part gets the result.

Threads that have ended, or that a partial warp lacks, add nothing. Values may be tuples of numbers.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.dialects import core
from lanewise.frontend import dtypes, shapes
from lanewise.frontend.context import current, macro
from lanewise.frontend.dtypes import NumberType
from lanewise.frontend.values import strong
from lanewise.language import indexing
from lanewise.language.atomics import atomic_or
from lanewise.language.conversions import as_number, convert
from lanewise.language.primitives import leading_zeros, like, select, trailing_zeros
from lanewise.language.threads import barrier, block_dim, lane_id, shared, warp_id, warp_size
from lanewise.language.warps import ballot, shuffle, shuffle_up, shuffle_xor, split

Combine = Callable[[Any, Any], Any]


@macro
def _summand(value: Any) -> Any:
    """`value` in at least 32 bits."""
    value, type_ = as_number(value)
    dtype = dtypes.INT32 if type_.dtype is dtypes.BOOL else dtypes.accumulator(type_.dtype)
    return convert(value, NumberType(dtype, type_.weak and dtype is type_.dtype))


@macro
def _distances() -> tuple[int, ...]:
    return tuple(1 << power for power in range(warp_size().bit_length() - 1))


def warp_reduce(value: Any, combine: Combine) -> Any:
    """`value` combined over the warp. `combine` must be associative and commutative."""
    lanes = ballot(True)
    if lanes == (1 << warp_size()) - 1:
        for distance in _distances():
            value = combine(value, shuffle_xor(value, distance))
        return value
    result = shuffle(value, trailing_zeros(lanes))
    while lanes := lanes & (lanes - 1):
        result = combine(result, shuffle(value, trailing_zeros(lanes)))
    return result


def warp_scan(value: Any, combine: Combine) -> Any:
    """`value` combined over this lane and those below it. `combine` must be associative."""
    lanes, lane = ballot(True), lane_id()
    if lanes & (lanes + 1) == 0:  # No lane below the highest is missing.
        for distance in _distances():
            value = select(lane >= distance, combine(shuffle_up(value, distance), value), value)
        return value
    result = shuffle(value, trailing_zeros(lanes))
    while lanes := lanes & (lanes - 1):
        source = trailing_zeros(lanes)
        result = select(source <= lane, combine(result, shuffle(value, source)), result)
    return result


@macro
def _slots_for(value: Any) -> tuple[Any, ...]:
    """Shared arrays that can hold one such value for each warp."""
    warps = current().target.block_threads // warp_size()
    return tuple(shared(warps, dtypes.OF_PART[part.type]) for part in split(value)[1])


@macro
def _put(slots: Any, position: Any, value: Any) -> None:
    for slot, part in zip(slots, split(value)[1], strict=True):
        indexing.store(indexing.subscript(slot, position), strong(part))


@macro
def _get(slots: Any, position: Any, model: Any) -> Any:
    return shapes.rebuild(split(model)[0], (indexing.read(slot, position).value for slot in slots))


def _highest(lanes: Any) -> Any:
    return 63 - int(leading_zeros(lanes))


def _combine_slots(slots: Any, warps: Any, total: Any, combine: Combine) -> tuple[Any, Any]:
    found, result = warps != 0, total
    if found:
        result = _get(slots, trailing_zeros(warps), total)
        while warps := warps & (warps - 1):
            result = combine(result, _get(slots, trailing_zeros(warps), total))
    return found, result


@macro
def _everyone_comes_once() -> bool:
    """Whether this point is outside all branches and loops, and no thread can have left yet."""
    tracer = current()
    if tracer.build.region is not tracer.body:
        return False
    inner = (region for op in tracer.body.walk() for region in op.regions)
    return all(region.terminated and region.ops[-1].kind is not core.EXIT for region in inner)


def _across_all_warps(total: Any, combine: Combine, earlier_only: bool) -> tuple[Any, Any]:
    """`_across_warps` with one barrier, for when it is known which warps there are."""
    slots, warp, lane = _slots_for(total), warp_id(), lane_id()
    threads = block_dim(0) * block_dim(1) * block_dim(2)
    if lane == min(threads - warp * warp_size(), warp_size()) - 1:
        _put(slots, warp, total)
    barrier()
    count = warp if earlier_only else (threads - 1) // warp_size() + 1
    if threads % warp_size() == 0 and combine is operator.add:
        part = _get(slots, lane, total) if lane < count else -like(total, 0)
        return count > 0, warp_reduce(part, combine)
    return _combine_slots(slots, np.uint32((1 << count) - 1), total, combine)


def _across_warps(total: Any, combine: Combine, earlier_only: bool) -> tuple[Any, Any]:
    """Whether there is any such warp, and `total` combined over all warps or the earlier ones.

    The highest lane of each warp supplies its total.
    """
    if _everyone_comes_once():
        return _across_all_warps(total, combine, earlier_only)
    slots, present = _slots_for(total), shared(1, np.uint32)
    warp, supplies = warp_id(), lane_id() == _highest(ballot(True))
    if supplies:
        present[0] = 0
    barrier()
    if supplies:
        _put(slots, warp, total)
        atomic_or(present, 0, np.uint32(1) << warp)
    barrier()
    warps = present[0] & ((np.uint32(1) << warp) - 1) if earlier_only else present[0]
    found, result = _combine_slots(slots, warps, total, combine)
    barrier()  # A later trip of an enclosing loop uses the same slots.
    return found, result


def block_reduce(value: Any, combine: Combine) -> Any:
    """`value` combined over the block. `combine` must be associative and commutative."""
    return _across_warps(warp_reduce(value, combine), combine, earlier_only=False)[1]


def block_scan(value: Any, combine: Combine) -> Any:
    """`value` combined over this thread and those before it. `combine` must be associative."""
    own = warp_scan(value, combine)
    found, earlier = _across_warps(own, combine, earlier_only=True)
    return select(found, combine(earlier, own), own)


def _before(inclusive: Any) -> Any:
    """The inclusive sum of the lane before this one, or zero."""
    below = ballot(True) & ((np.uint64(1) << lane_id()) - 1)
    return select(below != 0, shuffle(inclusive, _highest(below)), like(inclusive, 0))


def warp_cumsum(value: Any, exclusive: bool = False) -> Any:
    """The sum over the lanes below this one, and over this one unless `exclusive`."""
    inclusive = warp_scan(_summand(value), operator.add)
    return _before(inclusive) if exclusive else inclusive


def block_cumsum(value: Any, exclusive: bool = False) -> Any:
    """The sum over the threads before this one, and over this one unless `exclusive`."""
    inclusive = warp_scan(_summand(value), operator.add)
    own = _before(inclusive) if exclusive else inclusive
    found, earlier = _across_warps(inclusive, operator.add, earlier_only=True)
    return select(found, earlier + own, own)


def smaller(a: Any, b: Any) -> Any:
    return like(a, np.minimum(a, b))


def larger(a: Any, b: Any) -> Any:
    return like(a, np.maximum(a, b))


def warp_sum(value: Any) -> Any:
    """The sum over the warp, in at least 32 bits."""
    return warp_reduce(_summand(value), operator.add)


def warp_min(value: Any) -> Any:
    """The least value in the warp, or NaN if there is one."""
    return warp_reduce(value, smaller)


def warp_max(value: Any) -> Any:
    """The greatest value in the warp, or NaN if there is one."""
    return warp_reduce(value, larger)


def block_sum(value: Any) -> Any:
    """The sum over the block, in at least 32 bits."""
    return block_reduce(_summand(value), operator.add)


def barrier_count(predicate: Any) -> Any:
    """A barrier that gives, as an int32, the number of threads whose `predicate` is true."""
    return np.int32(block_sum(np.int32(bool(predicate))))


def block_min(value: Any) -> Any:
    """The least value in the block, or NaN if there is one."""
    return block_reduce(value, smaller)


def block_max(value: Any) -> Any:
    """The greatest value in the block, or NaN if there is one."""
    return block_reduce(value, larger)
