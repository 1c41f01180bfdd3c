"""Whether one GPU thread should run several of the kernel's threads, and which ones.

With one element a thread, too few bytes are under way to fill a large GPU's memory system. This
takes lowered IR, and the launch that it is compiled for: what it asks of that becomes a fact.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

from lanewise.dialects import core, gpu
from lanewise.ir import Effect, Module, Op, Region, Value
from lanewise.passes import polynomials as poly
from lanewise.passes.divergence import Divergence
from lanewise.passes.facts import Facts
from lanewise.passes.interior import hopeful_strides
from lanewise.passes.merged_code import merged, placed_in_lanes
from lanewise.passes.residues import WIDEST_ACCESS, Residues
from lanewise.targets.launch_record import EXTENT, Merging

_ACCESSES = (core.LOAD, core.STORE, core.ATOMIC, core.COMPARE_EXCHANGE)
_CONTROL = (core.IF, core.BLOCK, core.LOOP, core.YIELD, core.LEAVE, core.EXIT, core.FAULT)
_ALLOWED = frozenset({*_ACCESSES, *_CONTROL, core.UNREACHABLE, gpu.THREAD_ID, gpu.GLOBAL_ID})
_NEVER = (gpu.WARP_ID, gpu.SHARED, gpu.SHARED_BASE)

# A smaller launch ends about as soon as the next is queued. Threads that loop run for longer, so
# they need more rounds to keep the last one from leaving much of the GPU idle.
_MANY_THREADS, _MANY_LOOPING_THREADS = 1 << 21, 1 << 22
_LONG_ROW, _MANY_ROWS = 1024, 64
_OPS_PER_BYTE = 20  # With more, arithmetic is the limit.
_MOST_OPS = 640  # For all the lanes.
_MOST_SPREAD_LANES = 8


def may_merge(module: Module) -> bool:
    """Whether no thread can tell, or be held up by, another one sharing its place."""
    return not module.helpers and all(
        (op.kind in _ALLOWED or not op.kind.effects)
        and (op.regions or len(op.results) < 2)
        and not (op.kind in _NEVER or op.kind.lowering or op.kind.feature == "clusterid")
        and op.attributes.keys().isdisjoint(("waits", "text"))
        for op in module.walk()
    )


def _size(access: Op) -> int:
    return (*access.operands, *access.results)[-1].type.bits // 8


def _unmasked(region: Region, divergence: Divergence) -> Iterator[Op]:
    """The ops that all lanes run together."""
    for op in region.ops:
        yield op
        for inner in op.regions if op not in divergence.divergent else ():
            yield from _unmasked(inner, divergence)
        if op in divergence.leaky:
            return


class Merger:
    """`axes` are the kernel's axes in the hardware's order. `lanes` insists on so many."""

    def __init__(
        self,
        module: Module,
        facts: Facts,
        axes: list[int],
        exact_axes: int,
        warp_size: int,
        lanes: int | None,
    ) -> None:
        self._module, self._facts, self._axes, self._exact_axes = module, facts, axes, exact_axes
        self._warp_size, self._insisted = warp_size, lanes
        self._ops = list(module.walk())
        self._accesses = [op for op in self._ops if op.kind in _ACCESSES]
        self._ids = {(op.kind, op.attributes["axis"]) for op in self._ops if op.kind in gpu.IDS}
        self._used = [axis for axis in axes if any(axis == each for _, each in self._ids)]

    def choose(self) -> Merging | None:
        if not self._used or not (self._insisted or self._is_worth_it()):
            return None
        first, *others = self._used
        for axis in others[:1]:
            if (found := self._across(axis)) and self._reaches(_MANY_ROWS, axis):
                return found
        if self._insisted or self._reaches(_LONG_ROW, first):
            return self._along(first) or self._spread(first)
        for axis in others:
            # Neighbouring rows often share loads, but a warp must not be spread over short ones.
            if self._reaches(self._warp_size, first) and self._reaches(_MANY_ROWS, axis):
                return self._spread(axis, 1)
            if self._reaches(_LONG_ROW, axis):
                return self._spread(axis)
        return None

    def apply(self, merging: Merging) -> Module:
        return merged(self._placed(merging), merging.lanes)

    def _placed(self, merging: Merging) -> Module:
        axis = self._axes[merging.axis]
        return placed_in_lanes(self._module, merging, axis, axis < self._exact_axes)

    def _reaches(self, count: int, *axes: int) -> bool:
        ids = reduce(poly.multiply, (poly.unknown(EXTENT + axis) for axis in axes))
        return bool(self._insisted) or self._facts.decide(poly.shifted(ids, -count))

    def _is_worth_it(self) -> bool:
        if not len(self._ops) <= min(
            _OPS_PER_BYTE * sum(map(_size, self._accesses)), _MOST_OPS / 2
        ):
            return False
        loops = [op for op in self._ops if op.kind is core.LOOP]
        if not self._reaches(_MANY_LOOPING_THREADS if loops else _MANY_THREADS, 0, 1, 2):
            return False
        return not loops or self._stream(loops)

    def _stream(self, loops: list[Op]) -> bool:
        """Whether each loop reads or writes memory, and a warp does so in whole cache lines."""
        first = self._used[0]
        analysis = Divergence(self._module.kernel, lambda op: int(op.attributes["axis"] == first))
        for loop in loops:
            inside = [op for op in loop.walk() if op.kind in _ACCESSES]
            varying = [op for op in inside if analysis.stride(op.operands[0]) != 0]
            if not varying or any(analysis.stride(op.operands[0]) != _size(op) for op in varying):
                return False
        return True

    def _lanes(self, most: int) -> int:
        """Enough for the widest access to move as many bytes as one instruction can."""
        widest = max(map(_size, self._accesses), default=1)
        wanted = max(min(WIDEST_ACCESS // widest, most), 2)
        return self._insisted or min(wanted, 1 << (_MOST_OPS // len(self._ops)).bit_length() - 1)

    def _knows_blocks(self, axis: int) -> bool:
        return not self._ids.isdisjoint({(gpu.THREAD_ID, axis), (gpu.BLOCK_ID, axis)})

    def _spread(self, axis: int, step: int = 0) -> Merging:
        """Each access of a warp stays as it was."""
        step = 0 if self._knows_blocks(axis) else step or self._warp_size
        return Merging(self._axes.index(axis), self._lanes(_MOST_SPREAD_LANES), step)

    def _neighbours(self, axis: int) -> _Neighbours | None:
        if self._knows_blocks(axis):
            return None
        merging = Merging(self._axes.index(axis), self._lanes(WIDEST_ACCESS), 1)
        return _Neighbours(self._placed(merging), merging)

    def _along(self, axis: int) -> Merging | None:
        """Neighbours in a warp, unless that would scatter an access that is whole now."""
        found = self._neighbours(axis)
        return found.merging if found and all(map(found.suits, found.accesses)) else None

    def _across(self, axis: int) -> Merging | None:
        """Neighbours in a column, if that joins an access which a warp scatters."""
        found = self._neighbours(axis)
        return found.merging if found and any(map(found.joins, found.accesses)) else None


class _Neighbours:
    """What becomes of each access if the lanes have consecutive ids."""

    def __init__(self, placed: Module, merging: Merging) -> None:
        self.merging = merging
        self._hopeful = hopeful_strides(placed.kernel, merging.lanes)
        self._residues = Residues(placed.kernel, self._hopeful)
        self._whole = set(_unmasked(placed.kernel.body, self._hopeful))
        self.accesses = [op for op in placed.walk() if op.kind in _ACCESSES]
        self._from_data: set[Value] = set()
        for op in placed.walk():
            gathers = op.kind.effects & Effect.READS and self._hopeful.stride(op.result) != 0
            if gathers or not self._from_data.isdisjoint(op.operands):
                self._from_data.update(op.results)

    def joins(self, access: Op) -> bool:
        step, lanes = self._hopeful.stride(access.operands[0]) or 0, self.merging.lanes
        if access.kind not in (core.LOAD, core.STORE) or access not in self._whole:
            return False
        aligned = self._residues.alignment(access, 0 if step > 0 else lanes - 1)
        return abs(step) == _size(access) and aligned >= min(abs(step) * lanes, WIDEST_ACCESS)

    def suits(self, access: Op) -> bool:
        pointer = access.operands[0]
        step = self._hopeful.stride(pointer)
        if step == 0 or pointer in self._from_data or self.joins(access):
            return True
        # The pieces of a load that is out of line come from the same lines of the cache.
        return access.kind is core.LOAD and step == _size(access) and access in self._whole
