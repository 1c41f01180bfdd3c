"""A wave's matrix instructions: mfma on CDNA, and wmma on RDNA."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.dialects import amdgpu
from lanewise.frontend.context import current
from lanewise.ir import Value
from lanewise.layout.instructions import MatrixInstruction

_KINDS = {"mfma": amdgpu.MFMA, "wmma": amdgpu.WMMA}


def multiply_add(
    instruction: MatrixInstruction,
    types: tuple[str, str],
    a: Sequence[Value],
    b: Sequence[Value],
    c: Sequence[Value],
) -> Sequence[Value]:
    """The registers of a @ b + c. Elements under 32 bits come packed in uint32s."""
    op = current().build.emit(
        _KINDS[instruction.name],
        [*a, *b, *c],
        [each.type for each in c],
        instruction=instruction,
        types=types,
        features=(instruction.feature,),
        cooperates=True,
    )
    return op.results
