"""Shuffles and votes among the lanes of a warp that reach them together.

With `members`, a mask of lanes, each waits for those instead, wherever they make the same call.
"""

from __future__ import annotations

from typing import Any

from lanewise.diagnostics import CompileError
from lanewise.dialects import core, gpu
from lanewise.frontend import shapes
from lanewise.frontend.context import current, macro
from lanewise.frontend.dtypes import UINT64, NumberType
from lanewise.frontend.values import describe, strong
from lanewise.ir import Constant, Value, types
from lanewise.ir.types import U32, U64, Scalar
from lanewise.language import indexing
from lanewise.language.conversions import as_number, convert, truth
from lanewise.language.primitives import Bool, Integer, select, trailing_zeros


def split(item: Any) -> tuple[Any, list[Value]]:
    """The shape of a number or a tuple of numbers, and its IR values."""
    shape = shapes.shape_of(item, loose=True)
    kinds = shapes.ir_types(shape)
    if not kinds or not all(type(kind) is Scalar for kind in kinds):
        raise CompileError(f"Only numbers and tuples of them cross lanes, not {describe(item)}.")
    return shape, list(shapes.flatten(item, shape))


def to_words(value: Value) -> list[Value]:
    build = current().build
    if value.type.bits < 32:
        return [build(core.CAST, value, to=U32)]
    bits = build(core.BITCAST, value, to=types.unsigned(value.type.bits))
    halves = (
        [bits, build(core.RAW_SHIFT_RIGHT, bits, Constant(U64, 32))] if bits.type is U64 else [bits]
    )
    return [build(core.CAST, half, to=U32) for half in halves]


def from_words(words: list[Value], to: types.Type) -> Value:
    build = current().build
    if len(words) == 2:
        low, high = (build(core.CAST, word, to=U64) for word in words)
        words = [build(core.OR, low, build(core.RAW_SHIFT_LEFT, high, Constant(U64, 32)))]
    return build(core.CAST if to.bits < 32 else core.BITCAST, words[0], to=to)


def _mask(members: Any) -> Value:
    members, type_ = as_number(members)
    if type_.dtype.kind not in "iu":
        raise CompileError(f"A mask of lanes is an integer, not {type_}.")
    bits = convert(members % 2**64 if type(members) is int else members, NumberType(UINT64))
    return current().build(core.CAST, bits.value, to=types.unsigned(current().target.warp_size))


def _among(mode: str, value: Value, lane: Value, members: Any) -> Value:
    mask = _mask(members)
    to = mask.type if mode == "ballot" else U32
    return current().build(gpu.EXCHANGE_AMONG, value, lane, mask, to=to, mode=mode)


@macro
def sync_warp(members: Any = None) -> None:
    """A barrier among the lanes of the warp that reach it together, or among `members`."""
    if members is None:
        current().build.emit(gpu.SYNC_WARP)
    else:
        current().build.emit(gpu.SYNC_AMONG, [_mask(members)], mode="sync")


def _shuffle(mode: str, item: Any, lane: Any, members: Any) -> Any:
    tracer = current()
    shape, parts = split(item)
    within = indexing.as_index(lane, "A shuffle") & (tracer.target.warp_size - 1)
    source = tracer.build(core.CAST, indexing.index_value(within), to=U32)

    def move(word: Value) -> Value:
        if members is None:
            return tracer.build(gpu.SHUFFLE, word, source, mode=mode)
        return _among(mode, word, source, members)

    moved = [from_words(list(map(move, to_words(part))), part.type) for part in parts]
    return shapes.rebuild(shape, iter(moved))


@macro
def shuffle(value: Any, lane: Any, members: Any = None) -> Any:
    """The `value` of `lane`."""
    return _shuffle("index", value, lane, members)


@macro
def shuffle_xor(value: Any, mask: Any, members: Any = None) -> Any:
    """The `value` of lane_id() ^ mask."""
    return _shuffle("xor", value, mask, members)


@macro
def shuffle_up(value: Any, distance: Any, members: Any = None) -> Any:
    """The `value` of lane_id() - distance, or this lane's own if there is no such lane."""
    return _shuffle("up", value, distance, members)


@macro
def shuffle_down(value: Any, distance: Any, members: Any = None) -> Any:
    """The `value` of lane_id() + distance, or this lane's own if there is no such lane."""
    return _shuffle("down", value, distance, members)


@macro
def ballot(predicate: Any, members: Any = None) -> Any:
    """A uint64 with a bit set for each lane whose `predicate` is true."""
    tracer, vote = current(), truth(predicate)
    if members is None:
        lanes = tracer.build(gpu.BALLOT, vote, to=types.unsigned(tracer.target.warp_size))
    else:
        lanes = _among("ballot", vote, Constant(U32, 0), members)
    return convert(strong(lanes), NumberType(UINT64))


def any_lane(predicate: Any, members: Any = None) -> Bool:
    """Whether `predicate` is true in some lane."""
    return ballot(predicate, members) != 0


def all_lanes(predicate: Any, members: Any = None) -> Bool:
    """Whether `predicate` is true in every lane."""
    return ballot(not predicate, members) == 0


@macro
def _words_of(item: Any) -> tuple[Any, ...]:
    return tuple(strong(word) for part in split(item)[1] for word in to_words(part))


@macro
def match_in_hardware(word: Any, members: Any) -> Any:
    return strong(_among("match", word.value, Constant(U32, 0), members))


def match_word(word: Integer, members: Integer) -> Integer:
    pending = result = ballot(True, members)
    while pending:
        same = word == shuffle(word, trailing_zeros(pending), members)
        group = ballot(same, members)
        result = select(same, group, result)
        pending &= ~group
    return result


def match(value: Any, members: Any = None) -> Integer:
    """A uint64 with a bit set for each lane whose `value` has the same bits as this one's."""
    words = _words_of(value)
    lanes = match_word(words[0], members)
    for word in words[1:]:
        lanes &= match_word(word, members)
    return lanes
