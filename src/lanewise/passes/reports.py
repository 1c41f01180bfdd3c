"""Turns FAULT and PRINT into writes to the channels that the launch record points at.

All the faults of a function share one tail, so a check costs the hot path a compare and a branch.
Recursive functions get a stack check, and a last result that says whether the thread lives.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.diagnostics.sites import Site, Template
from lanewise.dialects import core, simd
from lanewise.ir import Constant, Function, Module, Op, Parameter, Value, types
from lanewise.ir.types import BOOL, GLOBAL, I32, I64, LOCAL
from lanewise.passes.rewriting import Rewriter
from lanewise.targets import Target, launch_record

# Looking seldom is cheap, and all warps that are in a loop together then see the same.
_TRIPS_BETWEEN_LOOKS = 1024


def lower_reports(module: Module, target: Target) -> Module:
    kinds = (core.FAULT, core.REPORT, core.PRINT, core.CALL)
    if not any(op.kind in kinds or "waits" in op.attributes for op in module.walk()):
        return module
    return _Reports(target).module(module)


def _recurses(function: Function) -> bool:
    pending, reached = [function], set[Function]()
    while pending:
        calls = (op for op in pending.pop().body.walk() if op.kind is core.CALL)
        fresh = {op.attributes["callee"] for op in calls} - reached
        reached |= fresh
        pending += fresh
    return function in reached


class _Reports(Rewriter):
    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self.faults = Parameter(GLOBAL, launch_record.FAULTS, "faults", alignment=8)
        self.output = Parameter(GLOBAL, launch_record.OUTPUT, "output", alignment=8)
        self.stack_base: Value | None = None
        self.helper: Function | None = None
        self.tail: Op
        self.trips: dict[Op, Value] = {}  # A variable for each loop that may run away.
        self.handlers = {
            core.CALL: self.call,
            core.EXIT: lambda op: self.end_thread() if self.helper else self.copy(op),
            core.FAULT: lambda op: self.fault(op.attributes["site"], self.operands(op)),
            core.PRINT: self.print,
            core.REPORT: lambda op: self.claim(
                self.record(op.attributes["site"], self.operands(op))
            ),
            core.RETURN: self.return_alive,
            core.YIELD: self.next_trip,
        }

    def function(self, old: Function, new: Function) -> None:
        build = self.build
        if self.stack_base is None:
            new.body.arguments += [self.faults, self.output]
            self.stack_base = build(core.STACK_POSITION, to=I64)
        else:
            self.helper = old
            new.results.append(BOOL)
        for loop in (op for op in old.body.walk() if "may_run_away" in op.attributes):
            self.trips[loop] = build(simd.VARIABLE, to=LOCAL, holds=I32)
            build.emit(simd.SET, [self.trips[loop], Constant(I32, 0)])
        sizes = [len(op.operands) for op in old.body.walk() if op.kind is core.FAULT]
        if not sizes and self.helper is None:
            self.ops(old.body.ops)
            return
        self.tail = core.block(build, [I64] * (1 + max(sizes, default=0)))
        with build.inside(self.tail.regions[0]):
            if self.helper and _recurses(old):
                self.check_stack(old, self.stack_base)
            self.ops(old.body.ops)
        self.claim(self.tail.results)
        self.end_thread()

    def claim(self, words: Sequence[Value]) -> None:
        """Report a fault, if it is the first."""
        build, claimed = self.build, self.word(self.faults, launch_record.CLAIMED)
        earlier = build(core.ATOMIC, claimed, Constant(I64, 1), operation="exchange")
        with core.when(build, core.compare(build, earlier, "==", 0)):
            self.write(self.word(self.faults, launch_record.FAULT_SITE), words)

    def check_stack(self, function: Function, base: Value) -> None:
        build = self.build
        used = build(core.SUBTRACT, base, build(core.STACK_POSITION, to=I64))
        calls = (op.location for op in function.body.walk() if op.kind is core.CALL)
        limit = self.target.stack_bytes
        text = f"the calls of `{function.name}` took more than {limit:,} bytes of stack"
        with core.when(build, core.compare(build, used, ">", limit)):
            self.fault(Site(Template((text,)), next(calls, None), "RecursionError"), [])

    def word(self, channel: Value, position: int | Value) -> Value:
        offset = Constant(I64, position) if isinstance(position, int) else position
        return self.build(core.OFFSET, channel, offset, unit=8)

    def write(self, address: Value, words: Sequence[Value]) -> None:
        """Store a record, and tell the host that there is one."""
        build = self.build
        for position, word in enumerate(words):
            build.emit(core.STORE, [self.word(address, position), word], alignment=8)
        doorbell = build(
            core.LOAD, self.word(self.faults, launch_record.DOORBELL), to=I64, alignment=8
        )
        build.emit(
            core.STORE, [build(core.BITCAST, doorbell, to=GLOBAL), Constant(I64, 1)], alignment=8
        )

    def record(self, site: Site, values: Sequence[Value]) -> list[Value]:
        words: list[Value] = [Constant(I64, site.number(len(values)))]
        for value in values:
            if value.type.kind == "f":
                value = self.build(core.BITCAST, value, to=types.unsigned(value.type.bits))
            words.append(self.build(core.CAST, value, to=I64))
        return words

    def fault(self, site: Site, values: Sequence[Value]) -> None:
        words = self.record(site, values)
        words += [Constant(I64, 0)] * (len(self.tail.results) - len(words))
        self.build.emit(core.LEAVE, words, target=self.tail, rare=True)

    def print(self, op: Op) -> None:
        build, words = self.build, self.record(op.attributes["site"], self.operands(op))
        start = build(core.ATOMIC, self.output, Constant(I64, len(words)), operation="add")
        with core.when(build, core.compare(build, start, "<", launch_record.OUTPUT_WORDS)):
            self.write(self.word(self.word(self.output, 1), start), words)

    def end_thread(self) -> None:
        if self.helper is None:
            self.build.emit(core.EXIT)
        else:
            self.build.emit(core.RETURN, [Constant(t, 0) for t in (*self.helper.results, BOOL)])

    def return_alive(self, op: Op) -> None:
        self.build.emit(core.RETURN, [*self.operands(op), Constant(BOOL, True)])

    def call(self, op: Op) -> Sequence[Value]:
        new = self.emit_like(op, self.operands(op), [*(value.type for value in op.results), BOOL])
        with core.when(self.build, core.invert(self.build, new.results[-1])):
            self.end_thread()
        return new.results[:-1]

    def next_trip(self, op: Op) -> None:
        build, loop = self.build, self.parents[-1]
        if loop.attributes.get("waits"):  # The thread that this one waits for may have failed.
            self.end_if_any_failed()
        elif loop in self.trips:
            count = build(core.ADD, build(simd.GET, self.trips[loop], to=I32), Constant(I32, 1))
            count = build(core.AND, count, Constant(I32, _TRIPS_BETWEEN_LOOKS - 1))
            build.emit(simd.SET, [self.trips[loop], count])
            with core.when(build, core.compare(build, count, "==", 0)):
                self.end_if_any_failed()
        self.copy(op)

    def end_if_any_failed(self) -> None:
        failed = self.build(core.ATOMIC_LOAD, self.word(self.faults, launch_record.CLAIMED), to=I64)
        with core.when(self.build, core.compare(self.build, failed, "!=", 0)):
            self.end_thread()
