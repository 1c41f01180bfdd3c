"""Removes, in place, the ops, results, carried values and kernel parameters that nothing needs."""

from __future__ import annotations

from lanewise.dialects import core
from lanewise.ir import Effect, Module, Op, Region, Value

_FLOWS = (core.YIELD, core.LEAVE, core.LOOP, core.FOR)


def remove_dead_code(module: Module) -> Module:
    flows: dict[Value, list[Value]] = {}
    pending: list[Value] = []
    for function in module.functions:
        flows |= core.sources(function.body)
    needed: set[Op] = set()
    for op in module.walk():
        if stays := op.kind.effects & Effect.OBSERVABLE or op.attributes.get("site"):
            needed.add(op)
        if op.kind is core.FOR:
            pending += (*op.operands[:3], op.regions[0].arguments[0])
            # A result exists for each carried value, so the two live or die together.
            for argument, result in zip(core.carried(op), op.results, strict=True):
                flows[argument].append(result)
        elif stays and op.kind not in _FLOWS:
            pending += op.operands
    live: set[Value] = set()
    while pending:
        value = pending.pop()
        if value not in live:
            live.add(value)
            if value.op is None or value.op.regions:
                pending += flows.get(value, ())
            elif value.op not in needed:
                needed.add(value.op)
                pending += value.op.operands
    for function in module.functions:
        _sweep(function.body, None, live, needed)
    body = module.kernel.body
    body.arguments = [parameter for parameter in body.arguments if parameter in live]
    return module


def _sweep(region: Region, parent: Op | None, live: set[Value], needed: set[Op]) -> None:
    region.ops = [op for op in region.ops if op in needed]
    for op in region.ops:
        if op.kind is core.YIELD or op.kind is core.LEAVE:
            pairs = zip(op.operands, core.destination(op, parent), strict=True)
            op.operands = [value for value, receiver in pairs if receiver in live]
        elif op.regions:
            for inner in op.regions:
                _sweep(inner, op, live, needed)
            if op.kind in core.LOOPS:
                fixed = 3 * (op.kind is core.FOR)
                pairs = zip(op.operands[fixed:], core.carried(op), strict=True)
                op.operands = [*op.operands[:fixed], *(v for v, kept in pairs if kept in live)]
                op.regions[0].arguments = [v for v in op.regions[0].arguments if v in live]
            op.results = [result for result in op.results if result in live]
