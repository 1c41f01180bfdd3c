"""Gives each shared array its place in the block's one allocation. The dynamic part comes last."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise.diagnostics import CompileError, Location
from lanewise.dialects import core, gpu
from lanewise.ir import Builder, Module, Op
from lanewise.ir.types import SHARED
from lanewise.targets import Target

ALIGNMENT = 16


class SharedLayout(NamedTuple):
    static_bytes: int
    arrays: Sequence[tuple[str, int, Location | None]]  # The label, size and place of each.

    def too_large(self, dynamic_bytes: int, available: int, where: object) -> tuple[str, str]:
        """The message and the remedy for a block that does not fit."""
        users = [
            f"{size:,} for {label}" + (f" at line {place.chain()[-1].line}" if place else "")
            for label, size, place in self.arrays
        ]
        users += [f"{dynamic_bytes:,} that the launch asks for"] * bool(dynamic_bytes)
        return (
            f"A block needs {self.static_bytes + dynamic_bytes:,} bytes of shared memory, and "
            f"{where} has {available:,}: {', '.join(users)}.",
            "Use smaller tiles or a narrower type.",
        )


def allocate(module: Module, ops: Sequence[Op], target: Target) -> SharedLayout:
    """Turn each SHARED among `ops`, in place, into a displacement from the base."""
    requests = [op for op in ops if op.kind is gpu.SHARED]
    if not requests:
        return SharedLayout(0, ())
    prologue = Builder()
    base = prologue(gpu.SHARED_BASE, to=SHARED)
    module.kernel.body.ops[:0] = prologue.region.ops
    total, arrays = 0, []
    for op in sorted(requests, key=lambda op: op.attributes["bytes"] is None):
        size, label = op.attributes["bytes"], op.attributes["label"]
        op.kind, op.operands, op.attributes = core.DISPLACE, [base], {"bytes": total}
        if size is not None:
            arrays.append((label, size, op.location))
            total += -(-size // ALIGNMENT) * ALIGNMENT
    layout = SharedLayout(total, arrays)
    if total > target.shared_bytes:
        largest = max(arrays, key=lambda array: array[1])
        raise CompileError(*layout.too_large(0, target.shared_bytes, target), largest[2])
    return layout
