"""Products on the square matrix instructions that a target lists, for fragments and for tiles.

Operands and sums lie in the `turned_lanes` of the instruction.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence

from lanewise.dialects import amdgpu
from lanewise.frontend.context import current
from lanewise.frontend.dtypes import DType
from lanewise.ir import Value
from lanewise.layout.fragments import Position
from lanewise.layout.instructions import MatrixInstruction
from lanewise.targets import Target

SIZE = 16  # Larger instructions are no faster, and fit fewer shapes.
_KINDS = {"mfma": amdgpu.MFMA, "wmma": amdgpu.WMMA}
Words = Mapping[int, Sequence[Value]]  # For each row or column, a lane's registers along K.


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


def _candidates(target: Target) -> list[MatrixInstruction]:
    return [each for each in target.matrix_instructions if each.size == SIZE]


def instruction_for(
    target: Target, left: DType, right: DType, depth: int, rough: bool
) -> MatrixInstruction | None:
    """The fastest that takes these types, and whose depth divides `depth`."""
    suitable = (
        each
        for each in _candidates(target)
        if {left.name, right.name} <= set(each.inputs) and each.rough <= rough
    )
    fitting = (each for each in suitable if depth % each.depth == 0)
    return max(fitting, key=lambda each: each.depth, default=None)


def model_for(target: Target, itemsize: int) -> MatrixInstruction | None:
    """One whose lanes suit all the target's products with elements of this size."""
    wide = itemsize == 8
    return min(_candidates(target), key=lambda each: (each.sum == "float64") != wide, default=None)


def accumulate(
    instruction: MatrixInstruction,
    types: Sequence[DType],
    operands: tuple[Words, Words],
    sum_at: Callable[[Position], Value],
    width: int = SIZE,
) -> dict[Position, Value]:
    """Lane 0's sums, with the product added. Each group of columns has `width` distinct ones."""
    (lefts, rights), sums = operands, dict[Position, Value]()
    step = instruction.depth // instruction.groups * min(types[0].itemsize, 4) // 4
    columns, names = instruction.turned_columns, (types[1].name, types[0].name)
    for start in range(0, len(lefts[0]), step):
        for row, left in itertools.product(lefts, rights):
            places = [(row, left + column % width) for column in columns]
            words = rights[left][start : start + step], lefts[row][start : start + step]
            before = [sums.get(place) or sum_at(place) for place in places]
            sums.update(zip(places, multiply_add(instruction, names, *words, before), strict=True))
    return sums
