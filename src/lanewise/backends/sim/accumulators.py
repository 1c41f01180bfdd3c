"""Follows the registers of a wgmma until a wait has covered it.

Each value that may come from a wgmma gets a tag, a second value that moves with it and holds the
time at which that wgmma started. Any other op that reads the value checks the tag first.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from lanewise.backends.sim.batch import Batch, Here, source_of
from lanewise.backends.sim.lanes import Data
from lanewise.dialects import core, nvgpu, simd
from lanewise.ir import Constant, Module, Op, Value
from lanewise.ir.types import I64

Move = tuple[Sequence[Value], Sequence[Value]]
_UNTAGGED = Constant(I64, 0)


class Warpgroups:
    """For each lane, the state of its warpgroup."""

    def __init__(self, batch: Batch) -> None:
        self.complete = np.zeros(batch.size, np.int64)  # The last time that a wait has covered.
        self.fenced = np.zeros(batch.size, bool)  # Whether it has since it last read a result.


def require_complete(here: Here, *tags: Data) -> None:
    state, index = here.batch.part(Warpgroups), here.lanes.index
    for tag in map(here.lanes.spread, tags):
        for position in np.flatnonzero(tag > state.complete[index]):
            raise here.error(
                index[position],
                "reads the accumulator of a wgmma that may still be in flight. That is a race.",
                f"No wait has covered this wgmma:\n"
                f"{source_of(here.batch.launch.history[tag[position]])}\n"
                "Commit it, and wait until its group is no longer pending.",
            )
        state.fenced[index[tag > 0]] = False


class Tags:
    def __init__(self, module: Module) -> None:
        self._tags: dict[Value, Value] = {}
        pending = [v for op in module.walk() if op.kind is nvgpu.WGMMA for v in op.results]
        receivers: dict[Value, list[Value]] = {}
        for source, receiver in self._flows(module) if pending else ():
            receivers.setdefault(source, []).append(receiver)
        while pending:
            if (value := pending.pop()) not in self._tags:
                self._tags[value] = Value(I64)
                pending += receivers.get(value, ())

    def _flows(self, module: Module) -> Iterator[tuple[Value, Value]]:
        for receiver, sources in core.sources(module.kernel.body).items():
            yield from ((source, receiver) for source in sources)
        for move in filter(None, map(self.move_of, module.walk())):
            yield from zip(*move, strict=True)

    @staticmethod
    def move_of(op: Op) -> Move | None:
        """The sources and the receivers of an op that only passes values on."""
        if op.kind is simd.SET:
            return op.operands[1:], op.operands[:1]
        return (op.operands, op.results) if op.kind in (simd.GET, nvgpu.WGMMA_WAIT) else None

    def moved(self, sources: Sequence[Value], receivers: Sequence[Value]) -> Move:
        """The same move, with the tags."""
        tags = self._tags
        tagged = [pair for pair in zip(sources, receivers, strict=True) if pair[1] in tags]
        return (
            [*sources, *(tags.get(source, _UNTAGGED) for source, _ in tagged)],
            [*receivers, *(tags[receiver] for _, receiver in tagged)],
        )

    def read_by(self, op: Op) -> list[Value]:
        if op.kind is nvgpu.WGMMA_WAIT:
            return []
        read = op.operands[: -len(op.results)] if op.kind is nvgpu.WGMMA else op.operands
        return [self._tags[value] for value in read if value in self._tags]

    def around(self, op: Op) -> tuple[list[Value], list[Value]]:
        """The operands and results of an action. A wgmma takes its accumulator's tag first."""
        if op.kind is nvgpu.WGMMA_WAIT:
            return [], []
        if op.kind is not nvgpu.WGMMA:
            return list(op.operands), op.results
        tag = self._tags.get(op.operands[-1], _UNTAGGED)
        return [tag, *op.operands], [*op.results, *(self._tags[value] for value in op.results)]
