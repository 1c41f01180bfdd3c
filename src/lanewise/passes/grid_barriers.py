"""Turns GRID_BARRIER into block barriers, fences and atomics.

The grid's state is one word: a generation in its top bit, and counts of the blocks that have
arrived and of those that are gone. Whichever block makes those add up to the whole grid starts the
next generation. A block learns that it is gone by counting its threads as they end, so this pass
must come after faults have become exits.
"""

from __future__ import annotations

from functools import partial, reduce

from lanewise.diagnostics import CompileError
from lanewise.dialects import core, gpu
from lanewise.ir import Constant, Function, Module, Op, Parameter, Value
from lanewise.ir.types import GLOBAL, U32
from lanewise.passes.rewriting import Rewriter
from lanewise.targets import Target, launch_record

_COUNT_BITS = 15  # No GPU holds that many blocks at once.
_ARRIVED, _GONE, _GENERATION = 1, 1 << _COUNT_BITS, 1 << 31


def lower_grid_barriers(module: Module, target: Target, embedded: bool) -> Module:
    first = next(op for op in module.kernel.body.walk() if op.kind is gpu.GRID_BARRIER)
    if embedded:
        raise CompileError(
            "gpu.grid_barrier() works only in kernels that Lanewise launches.",
            "Return to the calling kernel, and wait for the grid there.",
            first.location,
        )
    return _GridBarriers(first, target).module(module)


def _number(value: int) -> Constant:
    return Constant(U32, value % 2**32)


class _GridBarriers(Rewriter):
    def __init__(self, first: Op, target: Target) -> None:
        super().__init__()
        self.target = target
        self.first = first
        self.handlers = {
            core.EXIT: self.end_thread,
            gpu.BARRIER: self.written_barrier,
            gpu.GRID_BARRIER: self.grid_barrier,
        }

    def function(self, old: Function, new: Function) -> None:
        if self.first in old.body.walk():
            self.blocks = self.product(new, launch_record.GRID)
            self.threads = self.product(new, launch_record.BLOCK)
            self.start(self.recomputed(self.first.operands[0]))
        self.ops(old.body.ops)

    def recomputed(self, value: Value) -> Value:
        """The address of a shared array, worked out again where every exit can see it."""
        if value.op is None:
            return value
        operands = list(map(self.recomputed, value.op.operands))
        return self.emit_like(value.op, operands, [value.type]).result

    def product(self, kernel: Function, first: int) -> Value:
        words = range(first, first + 3)
        sizes: list[Value] = [Parameter(U32, word, f"word{word}") for word in words]
        kernel.body.arguments += sizes
        return reduce(partial(self.build, core.MULTIPLY), sizes)

    def start(self, shared: Value) -> None:
        build = self.build
        build.location = self.first.location
        self.living, self.leader = shared, build(core.DISPLACE, shared, bytes=4)
        self.state = build(gpu.GRID_STATE, to=GLOBAL)
        lanes = _number(self.target.warp_size)
        warp_start = build(core.MULTIPLY, build(gpu.WARP_ID, to=U32), lanes)
        self.rank = build(core.ADD, warp_start, build(gpu.LANE_ID, to=U32))
        with core.when(build, core.compare(build, self.rank, "==", 0)):
            build.emit(core.STORE, [self.living, self.threads], alignment=4)
        self.block_barrier()

    def written_barrier(self, op: Op) -> list[Value]:
        new = self.emit_like(op, self.operands(op), [result.type for result in op.results])
        new.attributes = {"aligned": self.target.in_lockstep}  # As for `block_barrier`.
        return list(new.results)

    def block_barrier(self) -> None:
        # Where lanes run apart, those that have returned may still have `end_thread` to run.
        self.build.emit(gpu.BARRIER, aligned=self.target.in_lockstep)

    def add(self, address: Value, amount: Value) -> Value:
        return self.build(core.ATOMIC, address, amount, operation="add")

    def count_block(self, unit: int) -> Value:
        """Count this block as arrived or as gone. Gives the state that this leaves."""
        build, mask = self.build, _number(_GONE - 1)
        build.emit(core.FENCE, scope="device")
        state = build(core.ADD, self.add(self.state, _number(unit)), _number(unit))
        arrived = build(core.AND, state, mask)
        gone = build(core.AND, build(core.RAW_SHIFT_RIGHT, state, _number(_COUNT_BITS)), mask)
        everyone = core.compare(build, build(core.ADD, arrived, gone), "==", self.blocks)
        with core.when(build, everyone):
            release = build(core.SUBTRACT, _number(_GENERATION), arrived)
            # The last block of all leaves both counts at zero, for the next launch.
            reset = build(core.MULTIPLY, gone, _number(-_GONE))
            none_left = core.compare(build, arrived, "==", 0)
            self.add(self.state, build(core.SELECT, none_left, reset, release))
        return state

    def grid_barrier(self, _: Op) -> None:
        build = self.build
        # Any thread may have ended. Of the others, the last to write here acts for the block.
        build.emit(core.ATOMIC_STORE, [self.leader, self.rank])
        self.block_barrier()
        leader = build(core.LOAD, self.leader, to=U32, alignment=4)
        with core.when(build, core.compare(build, leader, "==", self.rank)):
            arrival = self.count_block(_ARRIVED)
            spin = core.loop(build)
            spin.attributes["waits"] = True
            with core.filling(build, spin.regions[0]):
                changes = build(core.XOR, build(core.ATOMIC_LOAD, self.state, to=U32), arrival)
                with core.when(build, core.compare(build, changes, ">=", _GENERATION)):
                    core.leave(build, spin)
            build.emit(core.FENCE, scope="device")
        self.block_barrier()

    def end_thread(self, _: Op) -> None:
        build = self.build
        build.location = self.first.location
        build.emit(core.FENCE, scope="device")
        with core.when(build, core.compare(build, self.add(self.living, _number(-1)), "==", 1)):
            self.count_block(_GONE)
        build.emit(core.EXIT)
