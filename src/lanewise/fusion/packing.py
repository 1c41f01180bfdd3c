"""Finds room for the temporaries of a long plan, so that a call allocates only a few times.

A result's memory is free until the result is first written, and temporaries use it meanwhile. Those
that fit in no result share one block. So do those that must start as zeros.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.fusion.graph import Kind
from lanewise.fusion.planning.expressions import Buffer
from lanewise.fusion.plans import Step
from lanewise.fusion.writing.source import Region, Workspace
from lanewise.language.scalars import cdiv

_ALIGNMENT = 256
SCRATCH, ZEROS = "scratch", "zeros"


class _Life(NamedTuple):
    size: int
    first: int  # The positions of the first and the last step that touch it.
    last: int


class _Block:
    def __init__(self, capacity: float, free_until: float) -> None:
        self.capacity, self.free_until, self.size = capacity, free_until, 0
        self._tenants: list[tuple[int, _Life]] = []

    def admit(self, life: _Life) -> int | None:
        """The lowest offset that is free for the whole of `life`, if there is one."""
        if life.last >= self.free_until or life.size > self.capacity:
            return None
        offset = 0
        meeting = (t for t in self._tenants if t[1].first <= life.last and life.first <= t[1].last)
        for start, other in sorted(meeting):
            if offset + life.size > start:
                offset = max(offset, start + other.size)
        if offset + life.size > self.capacity:
            return None
        self._tenants.append((offset, life))
        self.size = max(self.size, offset + life.size)
        return offset


class Packing(NamedTuple):
    # For each temporary: the result that it lies in, or SCRATCH or ZEROS, and its offset there.
    homes: dict[object, tuple[object, int]]
    sizes: dict[str, int]  # Those of SCRATCH and ZEROS.


def key_of(array: Region | Workspace) -> object:
    """Two workspaces may be equal, and each is its own memory."""
    return array.buffer if isinstance(array, Region) else id(array)


def _bytes(array: Region | Workspace) -> int:
    shaped = array.buffer.node if isinstance(array, Region) else array
    return math.prod(shaped.shape) * shaped.dtype.itemsize


def pack(steps: Sequence[Step], results: Sequence[Buffer]) -> Packing:
    lives, zeroed = dict[object, _Life](), set[object]()
    for position, step in enumerate(steps):
        for array in (a for a in step.written.arguments if isinstance(a, Region | Workspace)):
            if isinstance(array, Workspace) and array.zeroed:
                zeroed.add(key_of(array))
            if isinstance(array, Workspace) or array.buffer.node.kind is not Kind.INPUT:
                life = lives.get(key_of(array)) or _Life(_bytes(array), position, position)
                lives[key_of(array)] = life._replace(last=position)
    own = {each: lives.pop(each) for each in results if each in lives}
    blocks: dict[object, _Block] = {
        each: _Block(life.size, life.first) for each, life in own.items()
    }
    blocks[SCRATCH] = _Block(math.inf, math.inf)
    zeros, homes = 0, dict[object, tuple[object, int]]()
    for key, life in sorted(lives.items(), key=lambda pair: -pair[1].size):
        life = life._replace(size=max(cdiv(life.size, _ALIGNMENT), 1) * _ALIGNMENT)
        if key in zeroed:
            homes[key], zeros = (ZEROS, zeros), zeros + life.size
            continue
        offers = ((home, block.admit(life)) for home, block in blocks.items())
        homes[key] = next((home, offset) for home, offset in offers if offset is not None)
    return Packing(homes, {SCRATCH: blocks[SCRATCH].size, ZEROS: zeros})
