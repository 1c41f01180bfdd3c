"""Turns a kernel into the function that one strand runs.

`place_threads` works out the ids from what the scheduler passes, leaving LANE_ID as the position in
the strand. `suspend_at_waits` then makes each wait for other threads a return to the scheduler.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.backends.strands import scheduler
from lanewise.backends.strands.scheduler import Entry
from lanewise.dialects import core, gpu, simd
from lanewise.ir import Constant, Function, Module, Op, Parameter, Value
from lanewise.ir.types import BOOL, GLOBAL, I32, I64, SHARED, U32
from lanewise.passes.rewriting import Rewriter
from lanewise.passes.vectorize import source_lane
from lanewise.targets import launch_record

_WARP_BITS = 5


def new_entry() -> tuple[Entry, list[Value]]:
    """The arguments of a strand, by name and in the scheduler's order."""
    w: Any = tuple(Value(I64) for _ in range(scheduler.ENTRY_WORDS))
    return Entry(w[0], w[1:4], w[4:7], w[7:10], *w[10:]), list(w)


def without_extent_guards(module: Module) -> Module:
    """For a scheduler that starts no thread beyond the extent."""
    rewriter = Rewriter()

    def compare(op: Op) -> Any:
        maker, limit = op.operands[0].op, op.operands[1]
        if maker and maker.kind is gpu.GLOBAL_ID and isinstance(limit, Parameter):
            if limit.word == launch_record.EXTENT + maker.attributes["axis"]:
                return Constant(BOOL, op.attributes["predicate"] in ("<", "<=", "!="))
        return rewriter.copy(op)

    rewriter.handlers[core.COMPARE] = compare
    return rewriter.module(module)


def place_threads(module: Module, entry: Entry, axis: int | None, in_lanes: bool = False) -> Module:
    """Lanes are neighbours along `axis`, or only in rank if that is None."""
    return _Placement(entry, axis, in_lanes).module(module)


class _Placement(Rewriter):
    def __init__(self, entry: Entry, axis: int | None, in_lanes: bool) -> None:
        super().__init__()
        self.entry, self.axis, self.in_lanes = entry, axis, in_lanes
        self.sizes: list[Value] = []
        self.handlers = {
            gpu.THREAD_ID: lambda op: self.thread(op.attributes["axis"], op.result.type),
            gpu.BLOCK_ID: lambda op: self.cast(entry.block[op.attributes["axis"]], op.result.type),
            gpu.GLOBAL_ID: self.global_id,
            gpu.LANE_ID: self.lane_id,
            gpu.WARP_ID: self.warp_id,
            gpu.SHARED_BASE: lambda _: self.build(core.BITCAST, entry.shared, to=SHARED),
        }

    def function(self, old: Function, new: Function) -> None:
        if not self.sizes:
            self.sizes = [Parameter(I32, launch_record.BLOCK + k, f"size{k}") for k in range(3)]
            new.body.arguments += self.sizes
            if self.in_lanes:
                idle = core.compare(
                    self.build, self.lane(I32), ">=", self.cast(self.entry.count, I32)
                )
                with core.when(self.build, idle):
                    self.build.emit(core.EXIT)
        self.ops(old.body.ops)

    def cast(self, value: Value, to: Any) -> Value:
        return self.build(core.CAST, value, to=to, roomy=True)

    def lane(self, to: Any) -> Value:
        return self.build(gpu.LANE_ID, to=to) if self.in_lanes else Constant(to, 0)

    def in_lane(self, first: Value, to: Any) -> Value:
        return self.build(core.ADD, self.cast(first, to), self.lane(to))

    def thread(self, axis: int, to: Any) -> Value:
        if self.axis is not None:
            return (self.in_lane if axis == self.axis else self.cast)(self.entry.thread[axis], to)
        rest = self.in_lane(self.entry.rank, I32)
        for size in self.sizes[:axis]:
            rest = self.build(core.QUOTIENT, rest, size)
        return self.cast(self.build(core.REMAINDER, rest, self.sizes[axis]), to)

    def global_id(self, op: Op) -> Value:
        axis, to = op.attributes["axis"], op.result.type
        if self.axis is not None:
            return (self.in_lane if axis == self.axis else self.cast)(self.entry.position[axis], to)
        factors = (self.cast(each, to) for each in (self.entry.block[axis], self.sizes[axis]))
        return self.build(core.ADD, self.build(core.MULTIPLY, *factors), self.thread(axis, to))

    def lane_id(self, op: Op) -> Value:
        first = self.build(core.AND, self.entry.rank, Constant(I64, (1 << _WARP_BITS) - 1))
        return self.in_lane(first, op.result.type)

    def warp_id(self, op: Op) -> Value:
        warp = self.build(core.RAW_SHIFT_RIGHT, self.entry.rank, Constant(I64, _WARP_BITS))
        return self.cast(warp, op.result.type)


def suspend_at_waits(module: Module, entry: Entry) -> Module:
    return _Suspension(entry).module(module)


class _Suspension(Rewriter):
    def __init__(self, entry: Entry) -> None:
        super().__init__()
        self.entry = entry
        self.handlers = {
            core.EXIT: self.end,
            core.YIELD: self.next_trip,
            gpu.BARRIER: lambda _: self.wait(scheduler.AT_BARRIER),
            gpu.GRID_BARRIER: lambda _: self.wait(scheduler.AT_GRID_BARRIER),
            gpu.BALLOT: self.ballot,
            gpu.SHUFFLE: self.shuffle,
            gpu.EXCHANGE_AMONG: lambda op: (
                self.ballot(op) if op.attributes["mode"] == "ballot" else self.shuffle(op)
            ),
            **dict.fromkeys(
                (gpu.SYNC_WARP, gpu.SYNC_AMONG),
                lambda op: self.exchange(op, Constant(U32, 0), Constant(U32, 0)),
            ),
        }

    def word(self, position: int) -> Value:
        state = self.build(core.BITCAST, self.entry.state, to=GLOBAL)
        return self.build(core.DISPLACE, state, bytes=8 * position)

    def write(self, position: int, value: Value) -> None:
        wide = self.build(core.CAST, value, to=I64)
        self.build.emit(core.STORE, [self.word(position), wide], alignment=8)

    def read(self, position: int) -> Value:
        return self.build(
            core.CAST, self.build(core.LOAD, self.word(position), to=I64, alignment=8), to=U32
        )

    def wait(self, status: int) -> None:
        self.write(scheduler.STATUS, Constant(I64, status))
        self.build.emit(simd.SUSPEND)

    def end(self, op: Op) -> None:
        # The others must not pass a barrier and use what this one has not written. They deadlock.
        status = scheduler.ABANDONED if op.attributes.get("abandons") else scheduler.ENDED
        self.write(scheduler.STATUS, Constant(I64, status))
        self.copy(op)

    def next_trip(self, op: Op) -> None:
        if self.parents[-1].attributes.get("waits"):
            self.wait(scheduler.RUNNABLE)
        self.copy(op)

    def exchange(self, op: Op, offered: Value, source: Value) -> None:
        mask = self.build(core.CAST, self.get(op.operands[-1]), to=I64)
        self.write(scheduler.MASK, self.build(core.OR, mask, Constant(I64, gpu.meeting_tag(op))))
        self.write(scheduler.OFFERED, offered)
        self.write(scheduler.SOURCE, source)
        self.wait(scheduler.IN_WARP_OP)

    def ballot(self, op: Op) -> Value:
        self.exchange(op, self.get(op.operands[0]), Constant(U32, 0))
        return self.read(scheduler.VOTES)

    def shuffle(self, op: Op) -> Sequence[Value]:
        build, size = self.build, 1 << _WARP_BITS
        value, operand, _ = self.operands(op)
        lane = build(core.AND, build(core.CAST, self.entry.rank, to=U32), Constant(U32, size - 1))
        self.exchange(op, value, source_lane(build, op.attributes["mode"], lane, operand, size))
        return [self.read(scheduler.RECEIVED)]
