"""The threads that run a tile kernel's own code, and the small pieces of IR that emitters share."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lanewise.dialects import core, gpu, simd
from lanewise.frontend.context import current
from lanewise.frontend.dtypes import DType
from lanewise.frontend.values import Array, Storage, weak_int
from lanewise.ir import Constant, Op, Region, Value, types
from lanewise.language import indexing, threads
from lanewise.language.arrays import dense_strides
from lanewise.language.conversions import truth
from lanewise.language.nvidia.synchronisation import named_barrier
from lanewise.tiling import limits
from lanewise.tiling.schedule import Schedule

_BARRIER = 1
_SMALL_SCRATCH, _LINE = 1024, 16


def _test(condition: Any) -> Value:
    return condition if isinstance(condition, Value) else truth(condition)


def all_of(conditions: Sequence[Any]) -> Value:
    result: Value = Constant(types.BOOL, True)
    for condition in conditions:
        result = current().build(core.AND, result, _test(condition))
    return result


def either(
    condition: Any, *arms: Callable[[], Sequence[Value] | None], uniform: bool = False
) -> Sequence[Value]:
    """The values that the first arm emits if `condition` holds, or else the second."""
    build, test, arms = current().build, _test(condition), (*arms, lambda: None)
    if isinstance(test, Constant):
        return arms[not test.number]() or ()
    op = core.branch(build, test)
    op.attributes = {"uniform": True} if uniform else {}
    for region, arm in zip(op.regions, arms, strict=False):
        with build.inside(region):
            values = build.emit(core.YIELD, list(arm() or ())).operands
    return [op.add_result(value.type) for value in values]


def repeat(
    start: Any,
    stop: Any,
    step: Any,
    trip: Callable[..., Sequence[Value] | None],
    carried: Sequence[Value] = (),
) -> Sequence[Value]:
    """A loop over a range. `trip` takes the counter and the carried values, and gives the next."""
    build, kinds = current().build, [value.type for value in carried]
    if all(type(each) is int for each in (start, stop, step)) and len(range(start, stop, step)) < 2:
        return (trip(start, *carried) if start < stop else None) or carried
    region = Region(list(map(Value, [types.I64, *kinds])))
    bounds = map(indexing.index_value, (start, stop, step))
    op = build.emit(core.FOR, [*bounds, *carried], kinds, [region])
    with build.inside(region):
        counter, *values = region.arguments
        build.emit(core.YIELD, list(trip(weak_int(counter), *values) or ()))
    return op.results


@contextmanager
def in_prologue() -> Iterator[None]:
    """What is emitted inside is visible in the whole kernel."""
    tracer = current()
    with tracer.build.inside(tracer.prologue.region):
        yield


def array_at(
    memory: Value, start: int, shape: tuple[int, ...], dtype: DType, strides: Any = None
) -> Array:
    """The array that is `start` bytes into some shared memory."""
    terms = memory, Constant(types.I64, start), Constant(types.I64, 1)
    pointer = current().build(core.ELEMENT, *terms, unit=1, roots=frozenset())
    return Array(Storage(dtype, dtype.itemsize), pointer, shape, strides or dense_strides(shape))


class Variables:
    """Registers that can be set anywhere, and start as zeros."""

    def __init__(self, kinds: Sequence[types.Type]) -> None:
        build = current().build
        self._cells = [(build(simd.VARIABLE, to=types.LOCAL, holds=kind), kind) for kind in kinds]
        self.set([Constant(kind, 0) for kind in kinds])

    def set(self, values: Sequence[Value]) -> None:
        """The first ones, if there are fewer `values`."""
        for (cell, _), value in zip(self._cells, values, strict=False):
            current().build.emit(simd.SET, [cell, value])

    def get(self) -> list[Value]:
        return [current().build(simd.GET, cell, to=kind) for cell, kind in self._cells]


class Team:
    def __init__(self, schedule: Schedule) -> None:
        self.size = schedule.threads
        self.rank: Any = threads.thread_id(0) if self.size > 1 else 0
        self.repeats = schedule.persistent  # Whether the code being emitted may run again.
        self._producers = schedule.producers
        self._scratch: Op | None = None

    def producers(self) -> Team:
        """The threads after these, which only load. They have no barrier of their own."""
        others = copy.copy(self)
        others.size, others.rank = self._producers, (self.rank - self.size) % self._producers
        return others

    def barrier(self) -> None:
        if self._producers:
            named_barrier(_BARRIER, self.size)
        elif self.size > 1:
            threads.barrier()

    def once(self, action: Callable[[], Any]) -> None:
        """In the first thread alone."""

        def arm() -> None:
            action()

        either(self.rank < 1, arm)

    def scratch(self, *wanted: tuple[Sequence[int], DType], padding: int = 0) -> list[Array]:
        """Shared arrays that last until the next call. Bytes of `padding` can spread the banks."""
        build, layouts, total = current().build, [], 0
        for shape, dtype in wanted:
            row = shape[-1] * dtype.itemsize
            extra = -(-padding // dtype.itemsize) * (len(shape) > 1 and row % (2 * _LINE) == 0)
            sizes = (*shape[:-1], shape[-1] + extra)
            layouts.append((total, tuple(shape), dtype, dense_strides(sizes)))
            total += -(-math.prod(sizes) * dtype.itemsize // _LINE) * _LINE
        limits.require_room_to_exchange(tuple(wanted[0][0]), total, current().target)
        alone = total <= _SMALL_SCRATCH and not self.repeats
        if self.repeats or (self._scratch and not alone):
            self.barrier()  # Others may still be reading what was there.
        if alone or (op := self._scratch) is None:
            with in_prologue():
                op = build.emit(gpu.SHARED, (), [types.SHARED], bytes=0, label="exchanges")
            self._scratch = self._scratch if alone else op
        op.attributes["bytes"] = max(op.attributes["bytes"], total)
        return [array_at(op.result, *each) for each in layouts]
