"""Warp operations that name their members, on targets whose lanes move together.

There they act among those members that are present. That is the same, unless members come to one
meeting by different paths.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from lanewise.dialects import core, gpu
from lanewise.ir import Module, Op, Value
from lanewise.passes.divergence import Divergence
from lanewise.passes.rewriting import Rewriter


def may_meet_apart(module: Module, divergence: Divergence) -> bool:
    """Whether members could wait for each other in different branches, or on different trips."""
    guards: dict[str, set[Any]] = defaultdict(set)
    for op in module.kernel.body.walk():
        if op.kind in gpu.AMONG and divergence.is_guarded(op):
            path = divergence.enclosing[op]
            parting = [outer for outer in path if outer in divergence.divergent]
            if any(outer.kind is core.LOOP for outer in path[: path.index(parting[-1])]):
                return True
            arms = tuple((outer, op in outer.regions[0].walk()) for outer in parting)
            guards[op.attributes["mode"]].add(arms)
    return any(len(each) > 1 for each in guards.values())


def among_present(module: Module) -> Module:
    """Turn each into the operation among the lanes that reach it together."""
    if not any(op.kind in gpu.AMONG for op in module.kernel.body.walk()):
        return module
    rewriter = Rewriter()
    build = rewriter.build

    def exchange(op: Op) -> Value:
        value, lane, members = rewriter.operands(op)
        if (mode := op.attributes["mode"]) != "ballot":
            return build(gpu.SHUFFLE, value, lane, mode=mode)
        return build(core.AND, build(gpu.BALLOT, value, to=members.type), members)

    rewriter.handlers[gpu.EXCHANGE_AMONG] = exchange
    rewriter.handlers[gpu.SYNC_AMONG] = lambda _: build.emit(gpu.SYNC_WARP).results
    return rewriter.module(module)
