"""Windows that go through a buffer descriptor, so that their edges take no branches.

The descriptor starts at the window's corner. So an array may have any size, and a thread's offsets
are the same in every trip of a loop. What must not be touched gets an offset that no size reaches.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise.dialects import amdgpu, core
from lanewise.frontend.context import current
from lanewise.frontend.values import Array, weak_int
from lanewise.ir import Constant, Parameter, Value
from lanewise.ir.types import GLOBAL, U32, Type
from lanewise.language import indexing
from lanewise.language.tiles.memory import Window
from lanewise.layout.tiles import Position, TileLayout
from lanewise.passes import polynomials as poly
from lanewise.passes.facts import Facts
from lanewise.targets import Target
from lanewise.tiling.layouts import dense_axis


class Reach(NamedTuple):
    """With a `bounded` axis, the descriptor's size leaves out what lies past the end of that."""

    bounded: int | None = None


def _strides(array: Array) -> list[Any]:
    """Without the masks that show alignment, which may change that of an axis of one element."""

    def bare(value: Value) -> Any:
        if value.op is not None and value.op.kind is core.AND:
            return bare(value.op.operands[0])
        return int(value.number) if isinstance(value, Constant) else weak_int(value)

    return [bare(indexing.index_value(stride)) for stride in array.strides]


def _at_launch(item: Any) -> poly.Polynomial | None:
    value = indexing.index_value(item)
    if isinstance(value, Constant):
        return poly.constant(value.number)
    return poly.unknown(value.word) if isinstance(value, Parameter) else None


def _is_at_most(small: Any, large: Any, facts: Facts) -> bool:
    if type(small) is type(large) is int:
        return small <= large
    low, high = _at_launch(small), _at_launch(large)
    return low is not None and high is not None and facts.assume(poly.gap(high, low))


def reach_of(
    array: Array, layout: TileLayout, may_bound: bool, target: Target, facts: Facts
) -> Reach | None:
    """None unless a descriptor covers any window of this layout in `array`."""
    dtype, rank = array.dtype, len(layout.shape)
    plain = array.pointer.type is GLOBAL and array.storage.unit == dtype.itemsize
    if not (target.has(amdgpu.BUFFER_LOAD.feature) and plain and dtype.kind in "iuf"):
        return None
    share = amdgpu.BUFFER_BYTES // dtype.itemsize // (rank + 1)
    for axis, stride in enumerate(strides := _strides(array)):
        most = share // layout.cover(axis)
        if not (_is_at_most(0, stride, facts) and _is_at_most(stride, most, facts)):
            return None
    if may_bound and rank == 2 and (dense := dense_axis(array)) is not None:
        if _is_at_most(array.shape[dense], strides[1 - dense], facts):
            return Reach(1 - dense)
    return Reach()


def _word(number: Any) -> Value:
    return current().build(core.CAST, indexing.index_value(number), to=U32)


class Descriptor:
    """It emits on demand, so it serves one stretch of code."""

    def __init__(
        self, window: Window, reach: Reach, layout: TileLayout, offsets: Sequence[Any]
    ) -> None:
        """This thread's elements are `offsets` further along than those of thread 0."""
        (array, start, *_), build, call = window, current().build, current().call
        size, strides = array.dtype.itemsize, _strides(array)
        corner = sum(place * stride for place, stride in zip(start, strides, strict=True))
        self._base = build(core.OFFSET, array.pointer, indexing.index_value(corner), unit=size)
        self._strides = [_word(stride * size) for stride in strides]
        self._first = self._moved(Constant(U32, 0), offsets)
        self._traits: dict[str, Any] = {"roots": array.storage.roots, "uniform": True}
        self._size: Value = Constant(U32, amdgpu.BUFFER_BYTES)
        if (axis := reach.bounded) is not None:
            # A clamp would become a vector instruction, and the descriptor no longer uniform.
            first, last = (
                call(min, start[axis] + k, array.shape[axis]) for k in (0, layout.shape[axis])
            )
            self._size = build(core.MULTIPLY, _word(last - first), self._strides[axis])

    def _moved(self, offset: Value, steps: Sequence[Any]) -> Value:
        build = current().build
        for step, stride in zip(steps, self._strides, strict=True):
            offset = build(core.ADD, offset, build(core.MULTIPLY, _word(step), stride))
        return offset

    def _operands(self, position: Position, wanted: Value) -> list[Value]:
        outside, offset = Constant(U32, amdgpu.OUTSIDE), self._moved(self._first, position)
        chosen = current().build(core.SELECT, wanted, offset, outside)
        return [self._base, self._size, chosen]

    def load(self, position: Position, wanted: Value, to: Type, alignment: int) -> Value:
        """Zero unless it is `wanted`."""
        operands = self._operands(position, wanted)
        build = current().build
        return build(amdgpu.BUFFER_LOAD, *operands, to=to, alignment=alignment, **self._traits)

    def store(self, position: Position, wanted: Value, value: Value, alignment: int) -> None:
        operands = [*self._operands(position, wanted), value]
        current().build.emit(amdgpu.BUFFER_STORE, operands, alignment=alignment, **self._traits)
