"""Shuffles, votes and matches among the lanes that a mask names."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.cuda.device.operands import cast, integer, typed
from lanewise.diagnostics import CompileError
from lanewise.frontend.context import current, macro
from lanewise.language import threads, warps
from lanewise.language.primitives import Bool, Integer, select


@macro
def _members(mask: Any) -> Any:
    target = current().target
    if target.warp_size != 32:
        raise CompileError(
            f"This works with masks of 32 lanes, and a warp of {target} has {target.warp_size}.",
            "Use the warp operations of lanewise.gpu.",
        )
    return cast(integer(mask, "Mask type"), np.uint32)


@macro
def _vote(predicate: Any) -> Any:
    return integer(predicate, "Predicate", "biu")


@macro
def _offered(value: Any) -> Any:
    return typed(value)


def syncwarp(mask: Integer = 0xFFFFFFFF) -> None:
    """Wait for the lanes in `mask`, and see what they wrote."""
    warps.sync_warp(_members(mask))


def shfl_sync(mask: Integer, value: Any, src_lane: Integer) -> Any:
    """The `value` of `src_lane`."""
    return warps.shuffle(_offered(value), src_lane, _members(mask))


def shfl_up_sync(mask: Integer, value: Any, delta: Integer) -> Any:
    """The `value` of laneid - delta, or this lane's own if that is outside the warp."""
    return warps.shuffle_up(_offered(value), delta, _members(mask))


def shfl_down_sync(mask: Integer, value: Any, delta: Integer) -> Any:
    """The `value` of laneid + delta, or this lane's own if that is outside the warp."""
    return warps.shuffle_down(_offered(value), delta, _members(mask))


def shfl_xor_sync(mask: Integer, value: Any, lane_mask: Integer) -> Any:
    """The `value` of laneid ^ lane_mask."""
    return warps.shuffle_xor(_offered(value), lane_mask, _members(mask))


def ballot_sync(mask: Integer, predicate: Any) -> Integer:
    """An int32 with a bit set for each lane in `mask` whose `predicate` is true."""
    return np.int32(warps.ballot(_vote(predicate), _members(mask)))


def any_sync(mask: Integer, predicate: Any) -> Bool:
    """Whether `predicate` is true in some lane in `mask`."""
    return ballot_sync(mask, predicate) != 0


def all_sync(mask: Integer, predicate: Any) -> Bool:
    """Whether `predicate` is true in every lane in `mask`."""
    return ballot_sync(mask, not _vote(predicate)) == 0


def eq_sync(mask: Integer, predicate: Any) -> Bool:
    """Whether the lanes in `mask` agree on `predicate`."""
    return all_sync(mask, predicate) == any_sync(mask, predicate)


def match_any_sync(mask: Integer, value: Any) -> Integer:
    """An int32 with a bit set for each lane in `mask` whose `value` has the bits of this one's."""
    return np.int32(warps.match(_offered(value), _members(mask)))


def match_all_sync(mask: Integer, value: Any) -> tuple[Integer, Bool]:
    """The lanes in `mask` and True if they all have the same `value`, and else 0 and False."""
    lanes = match_any_sync(mask, value)
    agree = lanes == ballot_sync(mask, True)
    return select(agree, lanes, np.int32(0)), agree


def activemask() -> Integer:
    """A uint32 with a bit set for each lane that is here with this one."""
    return _members(warps.ballot(True))


def lanemask_lt() -> Integer:
    """A uint32 with a bit set for each lane below this one."""
    return _members((np.uint32(1) << threads.lane_id()) - 1)
