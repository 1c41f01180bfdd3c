"""Shuffles and votes among the lanes of a warp that reach them together."""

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
from lanewise.language.conversions import convert, truth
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


def _shuffle(mode: str, item: Any, lane: Any) -> Any:
    tracer = current()
    shape, parts = split(item)
    within = indexing.as_index(lane, "A shuffle") & (tracer.target.warp_size - 1)
    source = tracer.build(core.CAST, indexing.index_value(within), to=U32)
    moved = []
    for part in parts:
        words = [tracer.build(gpu.SHUFFLE, word, source, mode=mode) for word in to_words(part)]
        moved.append(from_words(words, part.type))
    return shapes.rebuild(shape, iter(moved))


@macro
def shuffle(value: Any, lane: Any) -> Any:
    """The `value` of `lane`."""
    return _shuffle("index", value, lane)


@macro
def shuffle_xor(value: Any, mask: Any) -> Any:
    """The `value` of lane_id() ^ mask."""
    return _shuffle("xor", value, mask)


@macro
def shuffle_up(value: Any, distance: Any) -> Any:
    """The `value` of lane_id() - distance, or this lane's own if there is no such lane."""
    return _shuffle("up", value, distance)


@macro
def shuffle_down(value: Any, distance: Any) -> Any:
    """The `value` of lane_id() + distance, or this lane's own if there is no such lane."""
    return _shuffle("down", value, distance)


@macro
def ballot(predicate: Any) -> Any:
    """A uint64 with a bit set for each lane whose `predicate` is true."""
    tracer = current()
    lanes = tracer.build(gpu.BALLOT, truth(predicate), to=types.unsigned(tracer.target.warp_size))
    return convert(strong(lanes), NumberType(UINT64))


def any_lane(predicate: Any) -> Bool:
    """Whether `predicate` is true in some lane."""
    return ballot(predicate) != 0


def all_lanes(predicate: Any) -> Bool:
    """Whether `predicate` is true in every lane."""
    return ballot(not predicate) == 0


@macro
def _words_of(item: Any) -> tuple[Any, ...]:
    return tuple(strong(word) for part in split(item)[1] for word in to_words(part))


def match_word(word: Integer) -> Integer:
    pending = result = ballot(True)
    while pending:
        same = word == shuffle(word, trailing_zeros(pending))
        group = ballot(same)
        result = select(same, group, result)
        pending &= ~group
    return result


def match(value: Any) -> Integer:
    """A uint64 with a bit set for each lane whose `value` has the same bits as this one's."""
    words = _words_of(value)
    lanes = match_word(words[0])
    for word in words[1:]:
        lanes &= match_word(word)
    return lanes
