"""Makes the lanes of a warp see each other's accesses to shared memory in the order of the source.

Kernels that were written for warps in lockstep pass values through shared memory with no barrier,
as in `s[t] += s[t + 16]; s[t] += s[t + 8]`. LLVM would keep only the last of those stores, and a
processor's strand may be part of a warp. So a SYNC_WARP goes wherever such accesses may meet. It
takes lowered IR, and a kernel in which no load may see an unordered store stays as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from lanewise.dialects import core, gpu
from lanewise.ir import Constant, Effect, Module, Op, Region, Value
from lanewise.ir.types import SHARED
from lanewise.passes.divergence import Divergence, all_ids_vary
from lanewise.passes.survey import Survey

_UNKNOWN = -1


class _Origin(NamedTuple):
    """What a value is made from."""

    number: int  # Equal for values that are worked out alike from the same sources.
    loops: int = 0  # How many loops enclose the innermost of those sources.
    array: Op | None = None  # The static array that it points into, if that can be seen.


class _Access(NamedTuple):
    writes: bool
    pointer: _Origin
    depth: int  # That of the outermost region that the thread has been in since.
    met_at: int | None = None  # That of the last region whose lanes have met since.
    parted: Op | None = (
        None  # The first statement at `depth` since, if any, that lanes may jump from.
    )


_Pending = frozenset[_Access]  # Those that no barrier has followed yet.


class _Origins:
    def __init__(self, body: Region) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._known: dict[Value, _Origin] = {}
        self._region(body, 0)

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def of(self, value: Value) -> _Origin:
        if isinstance(value, Constant):
            return _Origin(self._number((value.type, value.number)))
        return self._known[value]

    def _sources(self, values: Iterable[Value], loops: int) -> None:
        self._known |= {value: _Origin(self._number(value), loops) for value in values}

    def _region(self, region: Region, loops: int) -> None:
        self._sources(region.arguments, loops)
        for op in region.ops:
            for inner in op.regions:
                self._region(inner, loops + (op.kind is core.LOOP))
            if op.kind.effects & ~Effect.PER_THREAD or len(op.results) != 1:
                self._sources(op.results, loops)
                continue
            given, attributes = list(map(self.of, op.operands)), op.attributes
            key = op.kind, op.result.type, repr(attributes), *(each.number for each in given)
            array = given[0].array if op.kind in (core.OFFSET, core.DISPLACE) else None
            self._known[op.result] = _Origin(
                self._number(key),
                max((each.loops for each in given), default=0),
                op if "label" in attributes and attributes["size"] else array,
            )


def _may_differ_and_meet(first: _Origin, second: _Origin) -> bool:
    """Whether one lane's `first` may be another lane's `second`."""
    is_apart = first.array and second.array and first.array is not second.array
    return not is_apart and (first.number != second.number or first.number == _UNKNOWN)


def _is_jumped_from(statement: Op) -> bool:
    inner = set(statement.walk())
    return any(op.kind is core.LEAVE and op.attributes["target"] not in inner for op in inner)


def _past(pending: _Pending, depth: int, parted: Op | None) -> _Pending:
    """A meeting in the region at `depth` does not help the lanes that are outside it."""
    covered = {each for each in pending if (each.depth, each.parted) == (depth, parted)}
    return pending - covered | {each._replace(met_at=depth) for each in covered if depth}


class _Search:
    """Finds the statements before which lanes must meet: each is in a region around both accesses.

    With `every_sort` it orders any two accesses of which one writes, and else only loads.
    """

    def __init__(
        self, body: Region, origin_of: Callable[[Value], _Origin], every_sort: bool
    ) -> None:
        self.points: dict[Op, Region] = {}
        self._origin_of, self._every_sort = origin_of, every_sort
        self._path: list[tuple[Op, Region]] = []
        self._at_end: dict[Op, set[_Access]] = {}  # What reaches the end of each control op.
        self._is_second_trip = False
        self._region(body, frozenset())

    def _region(self, region: Region, pending: _Pending) -> _Pending:
        """What is pending where it yields."""
        depth = len(self._path)
        for op in region.ops:
            self._path.append((op, region))
            if op in self.points:
                pending = _past(pending, depth, None)
            if pending and op.regions and _is_jumped_from(op):
                pending = frozenset(
                    e._replace(parted=e.parted or op) if e.depth == depth else e for e in pending
                )
            pending = self._statement(op, pending)
            self._path.pop()
        return pending

    def _statement(self, op: Op, pending: _Pending) -> _Pending:
        if op.regions:
            return self._control(op, pending)
        if op.kind in (core.LOAD, core.STORE) and op.operands[0].type is SHARED:
            is_ours = op.location and op.location.chain()[0].source.internal
            return pending if is_ours else self._access(op, pending)
        if op.kind is core.LEAVE:
            self._at_end[op.attributes["target"]] |= pending
        ends = op.kind.effects & Effect.TERMINATES and op.kind is not core.YIELD
        return frozenset() if ends or op.kind in gpu.BARRIERS else pending

    def _control(self, op: Op, pending: _Pending) -> _Pending:
        depth, reaching = len(self._path) - 1, self._at_end.setdefault(op, set())
        for region in op.regions:
            left = self._region(region, pending)
            if op.kind is not core.LOOP:
                reaching |= left
            elif left and not self._is_second_trip:
                self._is_second_trip = True
                self._region(region, self._on_next_trip(left))
                self._is_second_trip = False
        return frozenset(
            e._replace(depth=depth, parted=None) if e.depth > depth else e for e in reaching
        )

    def _on_next_trip(self, pending: _Pending) -> _Pending:
        """The same arithmetic may then give another address."""
        loops = sum(op.kind is core.LOOP for op, _ in self._path)
        return frozenset(
            each._replace(pointer=each.pointer._replace(number=_UNKNOWN))
            if each.pointer.loops >= loops
            else each
            for each in pending
        )

    def _access(self, op: Op, pending: _Pending) -> _Pending:
        writes, pointer = op.kind is core.STORE, self._origin_of(op.operands[0])
        if self._every_sort or not writes:
            rivals = (e for e in pending if (writes or e.writes) and e.met_at != e.depth)
            rivals = (e for e in rivals if _may_differ_and_meet(e.pointer, pointer))
            for depth, parted in {(each.depth, each.parted) for each in rivals}:
                statement, region = self._path[depth]
                self.points[parted or statement] = region
                pending = _past(pending, depth, parted)
        if self._every_sort or writes:
            pending |= {_Access(writes, pointer, len(self._path) - 1)}
        return pending


def _lanes_can_meet(module: Module, ops: Sequence[Op]) -> bool:
    """A kernel that names lanes, or in which they wait apart, could deadlock at a new meeting."""
    if any(op.kind in gpu.AMONG or op.attributes.get("waits") for op in ops):
        return False
    divergence = Divergence(module.kernel, all_ids_vary)
    return not any(op.kind in gpu.BARRIERS and divergence.is_guarded(op) for op in ops)


def order_within_warps(module: Module, survey: Survey) -> None:
    """Change `module` in place, and tell `survey`."""
    body = module.kernel.body
    if not _Search(body, lambda _: _Origin(_UNKNOWN), False).points:  # This settles most, quickly.
        return
    origin_of = _Origins(body).of
    if _Search(body, origin_of, False).points and _lanes_can_meet(module, list(body.walk())):
        for statement, region in _Search(body, origin_of, True).points.items():
            meeting = Op(gpu.SYNC_WARP, (), {}, statement.location)
            region.ops.insert(region.ops.index(statement), meeting)
        survey.kinds.add(gpu.SYNC_WARP)
