"""What a kernel does with memory and threads, and whether its target can do all that."""

from __future__ import annotations

from lanewise.diagnostics import CompileError, Location
from lanewise.dialects import core, gpu
from lanewise.ir import Effect, Module, Op, OpKind, Parameter, Value
from lanewise.ir.types import CONSTANT, GLOBAL
from lanewise.passes import polynomials as poly
from lanewise.passes.facts import Facts
from lanewise.targets import Target, launch_record

# Each feature that a kernel needs, with the first thing that needs it and where that is.
Needs = dict[str, tuple[str, Location | None]]

_OBSERVES = Effect.ACCESS | Effect.ORDERS  # Those of the atomics.
_MANY_TERMS = 24
_ABOUT_BLOCKS = (gpu.THREAD_ID, gpu.BLOCK_ID, gpu.LANE_ID, gpu.WARP_ID, gpu.SHARED)


class Survey:
    """One look at a module that has no dead code."""

    def __init__(self, module: Module) -> None:
        self.kernel, self.ops = module.kernel, list(module.walk())
        self.kinds: set[OpKind] = {op.kind for op in self.ops}
        self.parameters = [p for p in module.kernel.body.arguments if isinstance(p, Parameter)]
        # The first write to each array, by its launch word.
        self.written: dict[int, Location | None] = {}
        for op in reversed(self.ops):
            if op.kind.effects & Effect.WRITES:
                self.written |= dict.fromkeys(op.attributes.get("roots", ()), op.location)
        self.cooperation: Op | None = next(filter(cooperates, self.ops), None)
        self.linked_calls = [op for op in self.ops if op.kind is core.CALL_LINKED]
        # Code that the compiler cannot see into: linked functions and inline assembly.
        self.opaque = self.linked_calls + [op for op in self.ops if "text" in op.attributes]
        self.local_bytes = sum(
            op.attributes["bytes"] for op in self.ops if op.kind is core.ALLOCATE
        )

    def absorb(self, later: Survey) -> None:
        """Learn what a package's pass has added since."""
        self.kinds |= later.kinds
        self.written = later.written | self.written
        self.cooperation = self.cooperation or later.cooperation
        self.local_bytes = max(self.local_bytes, later.local_bytes)

    @property
    def flat(self) -> bool:
        """Whether threads know only their global ids, so that any grouping into blocks will do."""
        geometry = any(parameter.word < launch_record.EXTENT for parameter in self.parameters)
        asks = any(kind in _ABOUT_BLOCKS or kind.feature == "clusterid" for kind in self.kinds)
        return not (geometry or asks or self.cooperation or self.opaque)

    @property
    def is_awaited(self) -> bool:
        """Whether a failing thread must go on, for the sake of the others."""
        return any(kind.effects & Effect.AWAITED for kind in self.kinds)

    def needs(self, required: Needs) -> Needs:
        """What the ops need, after what `requires=` has asked for."""
        needs = dict(required)
        for op in self.ops:
            for feature in (*op.attributes.get("features", ()), op.kind.feature):
                if feature:
                    needs.setdefault(feature, (op.kind.name, op.location))
        return needs

    def mark_waiting_loops(self) -> bool:
        """Mark each `while` of the user's that watches memory. Gives whether there is any."""
        if not any(kind.effects & Effect.ORDERS for kind in self.kinds):
            return False
        used: set[Value] = {value for op in self.ops for value in op.operands}
        found = False
        for op in self.ops:
            if is_open_ended(op):
                if any(o.kind is core.FENCE or _observes(o, used) for o in op.walk()):
                    found = op.attributes["waits"] = True
        return found

    def unaliased(self, facts: Facts) -> dict[int, bool]:
        """The arrays that nothing else writes while a thread runs, and whether each is written."""
        if self.kinds.intersection((core.FENCE, core.ATOMIC_LOAD, core.CALL_FOREIGN)):
            return {}
        # Opaque code may fence, and may follow any address that it is given.
        if core.C_ADDRESS in self.kinds or any(
            "text" in op.attributes and op.kind.effects & Effect.WRITES for op in self.opaque
        ):
            return {}
        arrays = [parameter.word for parameter in self.parameters if parameter.type is GLOBAL]
        alone = set(arrays)
        # These are written through tensor maps, and have no pointer among the parameters.
        mapped = [word for word in self.written if word >= 0 and word not in alone]
        for position, first in enumerate(arrays):
            for second in (*mapped, *arrays[:position]):
                if first in self.written or second in self.written:
                    if not are_apart(facts, first, second):
                        alone -= {first, second}
        if any(kind.effects & Effect.ORDERS for kind in self.kinds):
            alone -= set(self.written)  # Other threads' writes are meant to be seen.
        return {word: word in self.written for word in alone}


def is_mostly_polynomials(module: Module) -> bool:
    """Whether the kernel is the math library's code, with no access to an array in any loop."""
    ops = list(module.walk())
    terms = sum(op.kind is core.FMA for op in ops)
    if terms < max(_MANY_TERMS, len(ops) // 10) or module.helpers:
        return False
    looped = (inner for op in ops if op.kind in core.LOOPS for inner in op.walk())
    accesses = (op for op in looped if op.kind.effects & Effect.ACCESS)
    in_tables = all(op.operands[0].type is CONSTANT for op in accesses)
    return in_tables and all(op.kind is not core.ALLOCATE for op in ops)


def _observes(op: Op, used: set[Value]) -> bool:
    return op.kind.effects & _OBSERVES == _OBSERVES and not used.isdisjoint(op.results)


def cooperates(op: Op) -> bool:
    convergent = op.kind.effects & Effect.CONVERGENT or op.attributes.get("cooperates")
    return op.kind is gpu.SHARED or bool(convergent)


def is_open_ended(op: Op) -> bool:
    """Whether `op` is a user's loop with no count of trips."""
    return op.kind is core.LOOP and op.location is not None and not op.location.source.internal


def are_apart(facts: Facts, first: int, second: int) -> bool:
    """Whether the arrays at these launch words can be assumed not to overlap."""
    first, second = max(first, second), min(first, second)
    return facts.assume(_before(first, second), _before(second, first))


def _before(first: int, second: int) -> poly.Polynomial:
    lowest, beyond = second + launch_record.LOWEST, first + launch_record.BEYOND
    return poly.gap(poly.unknown(lowest), poly.unknown(beyond))


def check_limits(module: Module, survey: Survey, target: Target) -> None:
    if survey.local_bytes > target.local_bytes:
        largest = max(
            (op for op in survey.ops if op.kind is core.ALLOCATE),
            key=lambda op: op.attributes["bytes"],
        )
        raise CompileError(
            f"A thread's local arrays take {survey.local_bytes:,} bytes, and {target} allows "
            f"{target.local_bytes:,}.",
            "Pass a scratch array with a row for each thread.",
            largest.location,
        )
    for op in (op for helper in module.helpers for op in helper.body.walk()):
        if op.kind.effects & Effect.CONVERGENT or op.attributes.get("waits"):
            raise CompileError(
                "A function that calls itself cannot wait for other threads, as barriers, warp "
                "operations and spin-waits do.",
                "Write the recursion as a loop.",
                op.location,
            )
