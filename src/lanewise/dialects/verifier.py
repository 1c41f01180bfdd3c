"""Checks that IR obeys the declarations of its ops and the rules of visibility.

A failure here is a fault in the compiler, never in the user's kernel. LLVM would answer the same
fault with an obscure message or by ending the process.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.dialects import core
from lanewise.ir import Constant, Effect, Function, Module, Op, Region, Value
from lanewise.ir.builder import result_type
from lanewise.ir.types import Type

_KINDS = {"B": "b", "I": "iu", "P": "p"}


class MalformedIr(Exception):
    """The IR breaks one of its own rules."""


def verify(module: Module) -> None:
    for function in module.functions:
        # Until `close_functions` has run, a recursive function may use its callers' values.
        others = [each for each in module.functions if each is not function]
        inherited = () if function is module.kernel else map(Function.values, others)
        _verify_region(function, function.body, set().union(*inherited), [])


def _require(condition: object, op: Op, problem: str) -> None:
    if not condition:
        types = ", ".join(str(operand.type) for operand in op.operands)
        place = f"\n{op.location.render()}" if op.location else ""
        raise MalformedIr(f"{op.kind.name}({types}) {problem}{place}")


def _verify_region(function: Function, region: Region, visible: set[Value], path: list[Op]) -> None:
    if not region.terminated:
        raise MalformedIr(f"a region of {function.name} has no terminator")
    defined = list(region.arguments)
    visible.update(defined)
    for op in region.ops:
        ends = op.kind.effects & Effect.TERMINATES
        _require(not ends or op is region.ops[-1], op, "is followed by other ops")
        for operand in op.operands:
            _require(isinstance(operand, Constant) or operand in visible, op, "uses a hidden value")
        _verify_signature(op)
        _verify_flow(function, op, path)
        for inner in op.regions:
            _verify_region(function, inner, visible, [*path, op])
        defined += op.results
        visible.update(op.results)
    visible.difference_update(defined)


def _verify_signature(op: Op) -> None:
    letters = op.kind.operands.rstrip("*")
    extra = len(op.operands) - len(letters)
    _require(extra == 0 or (extra > 0 and "*" in op.kind.operands), op, "has the wrong arity")
    pairs = list(zip(letters, op.operands, strict=False))
    shared = {operand.type for letter, operand in pairs if letter == "T"}
    _require(len(shared) <= 1, op, "mixes types")
    for letter, operand in pairs:
        _require(operand.type.kind in _KINDS.get(letter, "biufp"), op, "has a wrong operand type")
    if op.kind.result in "TBP":
        _require(op.result.type == result_type(op.kind, op.operands), op, "has a wrong result type")


def _types(values: Sequence[Value]) -> list[Type]:
    return [value.type for value in values]


def _verify_flow(function: Function, op: Op, path: list[Op]) -> None:
    given = _types(op.operands)
    if op.kind is core.LEAVE:
        _require(op.attributes["target"] in path, op, "is outside its target")
    if op.kind in (core.YIELD, core.LEAVE):
        _require(path, op, "is outside any control op")
        wanted = _types(core.destination(op, path[-1]))
    elif op.kind in core.LOOPS:
        wanted = given[: 3 * (op.kind is core.FOR)] + _types(core.carried(op))
    elif op.kind is core.RETURN:
        wanted = function.results
    elif op.kind is core.CALL:
        wanted = _types(op.attributes["callee"].body.arguments)
    else:
        return
    _require(given == wanted, op, f"should pass {wanted}")
