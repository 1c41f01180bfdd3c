"""Which accesses of a tile kernel may meet in memory, and the barriers that keep them in order.

A block's accesses take effect in the order of the program, though different threads make them.
Thread code orders its accesses among themselves.
"""

from __future__ import annotations

from typing import NamedTuple

from lanewise.dialects import core, tile
from lanewise.ir import Effect, Function, Op, types
from lanewise.language.tiles.memory import window_of
from lanewise.passes.facts import Facts
from lanewise.passes.survey import are_apart
from lanewise.tiling.flow import THREAD, Flow, is_opaque

_SHARED, _ANYWHERE = -2, -3  # These stand beside the launch words of arrays.
_ACCESSES = (
    *(core.LOAD, core.STORE, core.ATOMIC_LOAD, core.ATOMIC_STORE),
    *(core.ATOMIC, core.COMPARE_EXCHANGE, tile.LOAD, tile.STORE),
)


class Access(NamedTuple):
    reads: frozenset[int]
    writes: frozenset[int]


def _access(op: Op) -> Access:
    if is_opaque(op):
        return Access(frozenset(), frozenset({_ANYWHERE}))
    if "body" in op.attributes:
        parts = list(map(_access, op.attributes["body"].ops))
        return Access(*(frozenset().union(*(part[k] for part in parts)) for k in (0, 1)))
    if op.kind not in _ACCESSES:
        return Access(frozenset(), frozenset())
    pointer = window_of(op).array.pointer if op.kind in tile.ALL else op.operands[0]
    places = {
        types.GLOBAL: op.attributes.get("roots", frozenset({_ANYWHERE})),
        types.SHARED: frozenset({_SHARED}),
    }.get(pointer.type, frozenset())  # type: ignore[arg-type]
    writes = op.kind.effects & Effect.WRITES
    return Access(frozenset(), places) if writes else Access(places, frozenset())


class Hazards:
    def __init__(self, kernel: Function, facts: Facts) -> None:
        self._facts = facts
        self.accesses = {op: each for op in kernel.body.walk() if any(each := _access(op))}
        self._written = frozenset().union(*(each.writes for each in self.accesses.values()))
        self.uses_shared = any(_SHARED in a.reads | a.writes for a in self.accesses.values())

    def _meet(self, first: frozenset[int], second: frozenset[int]) -> bool:
        return any(
            a == b or _ANYWHERE in (a, b) or (min(a, b) >= 0 and not are_apart(self._facts, a, b))
            for a in sorted(first)
            for b in sorted(second)
        )

    def is_stable(self, op: Op) -> bool:
        """Whether the load `op` reads global memory that the kernel does not change."""
        places = self.accesses[op].reads if op in self.accesses else frozenset()
        return _SHARED not in places and not self._meet(places, self._written)

    def _conflict(self, first: Op, second: Op) -> bool:
        a, b = self.accesses[first], self.accesses[second]
        return self._meet(a.writes, b.reads | b.writes) or self._meet(a.reads, b.writes)

    def is_alone(self, op: Op, flow: Flow) -> bool:
        """Whether no other access of the block can meet that of `op`."""
        others = (each for each in self.accesses if each is not op or flow.loops(op))
        return not any(self._conflict(op, each) for each in others)

    def barriers(self, flow: Flow) -> tuple[set[Op], set[Op]]:
        """The ops that need a barrier before them, and those that need one after."""
        before, after = set(), set()
        by_threads = {op for op in self.accesses if is_opaque(op) or flow.varies(op) & THREAD}
        outermost = {op: flow.loops(op)[-1:] for op in self.accesses}
        # Of the ops that are alike, only the first and the last can make a difference.
        alike: dict[object, list[Op]] = {}
        for op, access in self.accesses.items():
            alike.setdefault((access, op in by_threads, *outermost[op]), []).append(op)
        for op in (op for op in self.accesses if op not in by_threads):
            for first, last in ((ops[0], ops[-1]) for ops in alike.values()):
                if not self._conflict(op, first):
                    continue
                again = bool(outermost[op]) and outermost[op] == outermost[first]
                if again or flow.order[first] < flow.order[op]:
                    before.add(op)
                if first in by_threads and (again or flow.order[last] > flow.order[op]):
                    after.add(op)
        return before, after
