"""Gives each shared array its place in the block's one allocation."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise.diagnostics import CompileError, Location
from lanewise.dialects import core, gpu
from lanewise.ir import Builder, Constant, Module, Op, Parameter, Value
from lanewise.ir.types import I64, SHARED
from lanewise.layout import swizzles
from lanewise.targets import Target, launch_record

ALIGNMENT = 16
_BULK_ALIGNMENT = 128  # What tensor maps and bulk copies need.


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


def alignment_of(request: Op) -> int:
    """What the address of a SHARED op will be a multiple of."""
    size = request.attributes["bytes"]
    if request.attributes.get("swizzle"):
        return swizzles.ALIGNMENT
    usual = _BULK_ALIGNMENT if size and size % _BULK_ALIGNMENT == 0 else ALIGNMENT
    return max(usual, int(request.attributes.get("alignment", 1)))


def _past_dynamic(build: Builder, module: Module, start: Value) -> Value:
    """The first aligned address after the bytes that the launch asks for."""
    size = Parameter(I64, launch_record.DYNAMIC_SHARED, "shared", natural=True)
    module.kernel.body.arguments.append(size)
    padded = build(core.ADD, size, Constant(I64, swizzles.ALIGNMENT - 1))
    return build(
        core.OFFSET, start, build(core.AND, padded, Constant(I64, -swizzles.ALIGNMENT)), unit=1
    )


def _place(op: Op, base: Value, start: int) -> None:
    """The array's `label` and `size` stay, for the simulator to check and name accesses by."""
    described = {"label": op.attributes["label"], "size": op.attributes["bytes"]}
    op.kind, op.operands, op.attributes = core.DISPLACE, [base], {"bytes": start, **described}


def allocate(
    module: Module, ops: Sequence[Op], target: Target, linked_bytes: int | None, limit: int
) -> SharedLayout:
    """Turn each SHARED among `ops`, in place, into a displacement from the base.

    Linked code finds its `extern __shared__` arrays at the base. If it has any, `linked_bytes` are
    kept for it there, the dynamic part follows, and the static arrays come last.
    """
    requests = [op for op in ops if op.kind is gpu.SHARED]
    if not requests and not linked_bytes:
        return SharedLayout(0, ())
    prologue = Builder()
    base = static_base = prologue(gpu.SHARED_BASE, to=SHARED)
    reserved = -(-(linked_bytes or 0) // _BULK_ALIGNMENT) * _BULK_ALIGNMENT
    arrays: list[tuple[str, int, Location | None]] = [("linked code", reserved, None)] * bool(
        reserved
    )
    statics = [op for op in requests if op.attributes["bytes"] is not None]
    total = reserved
    if linked_bytes is not None and statics:
        static_base = _past_dynamic(prologue, module, base)
    # In this order, most arrays are aligned with no padding.
    for op in sorted(statics, key=alignment_of, reverse=True):
        size = op.attributes["bytes"]
        total += -total % alignment_of(op)
        arrays.append((op.attributes["label"], size, op.location))
        _place(op, static_base, total)
        total += -(-size // ALIGNMENT) * ALIGNMENT
    dynamics = [op for op in requests if op.kind is gpu.SHARED]
    total += -total % max(map(alignment_of, dynamics), default=1)
    for op in dynamics:
        _place(op, base, total if linked_bytes is None else reserved)
    module.kernel.body.ops[:0] = prologue.region.ops
    total += swizzles.ALIGNMENT * (static_base is not base)
    layout = SharedLayout(total, arrays)
    if total > limit:
        largest = max(arrays, key=lambda array: array[1])
        raise CompileError(*layout.too_large(0, limit, target), largest[2])
    return layout
