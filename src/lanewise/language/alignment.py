"""What an address is known to be a multiple of, and checks for the instructions that need more."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

from lanewise.diagnostics import CompileError
from lanewise.diagnostics.sites import Site, Template
from lanewise.dialects import core, gpu
from lanewise.frontend.context import current
from lanewise.frontend.values import Array
from lanewise.ir import Constant, Parameter, Value
from lanewise.ir.types import I64
from lanewise.language.conversions import truth
from lanewise.language.indexing import index_value
from lanewise.passes.shared_memory import alignment_of

_ANY = 1 << 12  # No instruction asks for more.
_AS_THEIR_OPERANDS = (core.ADD, core.SUBTRACT, core.MINIMUM, core.MAXIMUM, core.NEGATE, core.CAST)


def multiple_of(
    value: Value, flows: Mapping[Value, Sequence[Value]] | None = None, depth: int = 8
) -> int:
    """A power of two that divides the integer or the address `value`.

    With the `flows` into loops and joins, it sees through those.
    """
    if isinstance(value, Constant):
        return math.gcd(int(value.number), _ANY)
    if isinstance(value, Parameter):
        return value.alignment
    if flows and value in flows and depth:
        # By induction: a value that comes round again has whatever is being shown of it.
        inner = ChainMap({value: ()}, flows)  # type: ignore[arg-type]
        return math.gcd(_ANY, *(multiple_of(each, inner, depth - 1) for each in flows[value]))
    if (op := value.op) is None or depth == 0 or not (value.type.integer or value.type.kind == "p"):
        return 1
    if op.kind is gpu.SHARED:
        return alignment_of(op)
    parts = [multiple_of(operand, flows, depth - 1) for operand in op.operands]
    if op.kind is core.ELEMENT:
        steps = (
            a * b * op.attributes["unit"] for a, b in zip(parts[1::2], parts[2::2], strict=True)
        )
        return math.gcd(parts[0], *steps)
    if op.kind is core.MULTIPLY:
        return min(math.prod(parts), _ANY)
    if op.kind is core.AND:
        return max(parts)
    return min(parts) if op.kind in _AS_THEIR_OPERANDS else 1


def rows_are_aligned(array: Array, size: int, dense: int | None = None) -> bool:
    """Whether the start of `array`, and every stride but the unit one, is known to be aligned."""
    strides = [each for each in array.strides if type(each) is not int or each != 1]
    if dense is not None:
        strides = [each for axis, each in enumerate(array.strides) if axis != dense]
    steps = (multiple_of(index_value(stride)) * array.storage.unit for stride in strides)
    return math.gcd(multiple_of(array.pointer), *steps) % size == 0


def aligned(value: Value, size: int, what: str, unless: Any = False) -> Value:
    """An address or an offset that is a multiple of `size`. The hardware would stop the whole GPU.

    One that is not is reported and rounded down. The thread goes on, since others may wait for it.
    """
    tracer, problem = current(), f"{what} must be aligned to {size} bytes"
    if multiple_of(value) % size == 0:
        return value
    if isinstance(value, Constant):
        raise CompileError(f"{problem[0].upper()}{problem[1:]}.")
    if not tracer.options.boundscheck:
        return value
    build = tracer.build
    rest = build(core.AND, build(core.BITCAST, value, to=I64), Constant(I64, size - 1))
    with core.when(
        build, core.invert(build, build(core.OR, core.compare(build, rest, "==", 0), truth(unless)))
    ):
        build.emit(core.REPORT, site=Site(Template((problem,)), build.location, "ValueError"))
    if value.type is I64:
        return build(core.SUBTRACT, value, rest)
    return build(core.OFFSET, value, build(core.NEGATE, rest), unit=1)


def realigned(array: Array, size: int, what: str, unless: Any = False) -> Array:
    return Array(
        array.storage, aligned(array.pointer, size, what, unless), array.shape, array.strides
    )
