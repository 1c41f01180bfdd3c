"""Emits an op as inline PTX."""

from __future__ import annotations

import re
from collections.abc import Sequence

from lanewise.ir import Op, Value
from lanewise.ir.types import CLUSTER, SHARED, U32, Type
from lanewise.llvm import operations
from lanewise.llvm.emitter import Emitter
from lanewise.llvm.line_tables import quoted


def _constraint(type_: Type) -> str:
    if type_.kind == "f":
        return {32: "f", 64: "d"}[type_.bits]
    return {1: "b", 8: "c", 16: "h", 32: "r", 64: "l"}[type_.bits]


def _as_register(out: Emitter, value: Value) -> Value:
    """A shared address takes 32 bits."""
    if value.type not in (SHARED, CLUSTER):
        return value
    address = Value(U32)
    out.names[address] = out.emit(f"ptrtoint {out.typed(value)} to i32")
    return address


def assembly(
    out: Emitter,
    op: Op,
    text: str,
    *,
    pure: bool = False,
    converges: bool = False,
    in_place: bool = False,
) -> Sequence[str]:
    """In `text`, %0, %1, ... are the results of `op` and then its operands.

    With `in_place`, the results are in the same registers as the last operands.
    """
    template = quoted(re.sub(r"%(\d+)", r"${\1}", text.replace("$", "$$")))
    operands, tied = [_as_register(out, value) for value in op.operands], len(op.results) * in_place
    constraints = [f"={_constraint(value.type)}" for value in op.results]
    constraints += [_constraint(value.type) for value in operands[: len(operands) - tied]]
    constraints += [*map(str, range(tied)), *["~{memory}"] * (not pure)]
    callee = f'asm{"" if pure else " sideeffect"} {template}, "{",".join(constraints)}"'
    traits = " memory(none) nounwind willreturn" * pure + " convergent" * converges
    return operations.invoke(out, op, callee, operands, traits)
