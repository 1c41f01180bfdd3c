"""What a kernel does with memory and threads, and whether its target can do all that."""

from __future__ import annotations

from collections.abc import Mapping

from lanewise.diagnostics import CompileError, Location, UnsupportedFeature
from lanewise.dialects import core, gpu
from lanewise.ir import Effect, Module, Op, OpKind, Parameter, Value
from lanewise.ir.types import GLOBAL
from lanewise.passes import polynomials as poly
from lanewise.passes.facts import Facts
from lanewise.targets import Target, all_targets, launch_record

_OBSERVES = (core.ATOMIC, core.COMPARE_EXCHANGE, core.ATOMIC_LOAD)
_ABOUT_BLOCKS = (gpu.THREAD_ID, gpu.BLOCK_ID, gpu.LANE_ID, gpu.WARP_ID, gpu.SHARED)


class Survey:
    """One look at a module that has no dead code."""

    def __init__(self, module: Module) -> None:
        self.ops = list(module.walk())
        self.kinds: set[OpKind] = {op.kind for op in self.ops}
        self.parameters = [p for p in module.kernel.body.arguments if isinstance(p, Parameter)]
        # The first write to each array, by its launch word.
        self.written: dict[int, Location | None] = {}
        for op in reversed(self.ops):
            if op.kind.effects & Effect.WRITES:
                self.written |= dict.fromkeys(op.attributes.get("roots", ()), op.location)
        together = (
            op for op in self.ops if op.kind is gpu.SHARED or op.kind.effects & Effect.CONVERGENT
        )
        self.cooperation: Op | None = next(together, None)
        self.local_bytes = sum(
            op.attributes["bytes"] for op in self.ops if op.kind is core.ALLOCATE
        )

    @property
    def flat(self) -> bool:
        """Whether threads know only their global ids, so that any grouping into blocks will do."""
        geometry = any(parameter.word < launch_record.EXTENT for parameter in self.parameters)
        return not (geometry or self.cooperation or self.kinds.intersection(_ABOUT_BLOCKS))

    def mark_waiting_loops(self) -> bool:
        """Mark each `while` of the user's that watches memory. Gives whether there is any."""
        if not any(kind.effects & Effect.ORDERS for kind in self.kinds):
            return False
        used: set[Value] = {value for op in self.ops for value in op.operands}
        found = False
        for op in self.ops:
            if op.kind is core.LOOP and op.location and not op.location.source.internal:
                inner = list(op.walk())
                if any(
                    o.kind is core.FENCE or (o.kind in _OBSERVES and o.result in used)
                    for o in inner
                ):
                    found = op.attributes["waits"] = True
        return found

    def unaliased(self, facts: Facts) -> dict[int, bool]:
        """The arrays that nothing else writes while a thread runs, and whether each is written."""
        if self.kinds.intersection((core.FENCE, core.ATOMIC_LOAD, core.CALL_FOREIGN)):
            return {}
        arrays = [parameter.word for parameter in self.parameters if parameter.type is GLOBAL]
        alone = set(arrays)
        for position, first in enumerate(arrays):
            for second in arrays[:position]:
                if first in self.written or second in self.written:
                    if not facts.assume(_before(first, second), _before(second, first)):
                        alone -= {first, second}
        if any(kind.effects & Effect.ORDERS for kind in self.kinds):
            alone -= set(self.written)  # Other threads' writes are meant to be seen.
        return {word: word in self.written for word in alone}


def _before(first: int, second: int) -> poly.Polynomial:
    lowest, beyond = second + launch_record.LOWEST, first + launch_record.BEYOND
    return poly.gap(poly.unknown(lowest), poly.unknown(beyond))


def needed_features(
    survey: Survey, required: Mapping[str, tuple[str, Location | None]]
) -> dict[str, tuple[str, Location | None]]:
    """Each feature that the kernel needs, with the first thing that needs it."""
    needs = dict(required)
    for op in survey.ops:
        if feature := op.attributes.get("feature") or op.kind.feature:
            needs.setdefault(feature, (op.kind.name, op.location))
    return needs


def check_features(needs: Mapping[str, tuple[str, Location | None]], target: Target) -> None:
    """Refuse what the target lacks, all at once. LLVM would end the process instead."""
    problems = []
    for feature, (what, location) in needs.items():
        if not target.has(feature):
            having = ", ".join(each.name for each in all_targets() if feature in each.features)
            problems.append(
                UnsupportedFeature(
                    f"{what} needs {feature}, which {target} ({target.generation}) does not have.",
                    f"It is available on {having}. `if gpu.has({feature!r}):` can choose other code.",
                    location,
                    feature=feature,
                    target=target,
                )
            )
    if problems:
        problems[0].others = problems[1:]
        raise problems[0]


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
