"""mfma and wmma, with the hardware's lane layouts.

Products are summed exactly and rounded once, where the hardware rounds at each step.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

import numpy as np

from lanewise.backends.sim.arithmetic import TF32_BITS, bits_of, narrow_dtype
from lanewise.backends.sim.batch import Here
from lanewise.backends.sim.instructions import runs
from lanewise.backends.sim.lanes import Data
from lanewise.backends.sim.threads import WHOLE_WARP
from lanewise.dialects import amdgpu
from lanewise.layout.instructions import MatrixInstruction


@cache
def _places(instruction: MatrixInstruction, role: str) -> tuple[Data, ...]:
    """The row and the column of each element of each lane."""
    layout, lanes = instruction.layout(role), np.arange(instruction.lanes)[:, None]
    positions = np.array(layout.positions)
    return tuple(0 * lanes + layout.offset(lanes, axis) + positions[:, axis] for axis in (0, 1))


def _by_wave(here: Here, registers: Sequence[Data]) -> Data:
    """The axes are the wave, the lane and the register."""
    stacked = np.stack([here.lanes.spread(each) for each in registers], axis=-1)
    return stacked.reshape(-1, here.op.attributes["instruction"].lanes, len(registers))


def _operand(here: Here, role: str, registers: Sequence[Data], name: str) -> Data:
    """Each wave's matrix, as float64."""
    instruction = here.op.attributes["instruction"]
    bits = bits_of(_by_wave(here, registers).view(narrow_dtype(name)))
    rows, columns = _places(instruction, role)
    matrix = np.empty((len(bits), *instruction.layout(role).shape), bits.dtype)
    matrix[:, rows, columns] = bits
    for position in np.flatnonzero((matrix[:, rows, columns] != bits).any(axis=-1)):
        raise here.error(
            here.lanes.index[position],
            f"gives {instruction.name} other elements of {role.upper()} than the lane "
            f"{instruction.size} away does.",
            f"On this chip both halves of a wave must hold all of {role.upper()}.",
        )
    cut = matrix & TF32_BITS if instruction.rough else matrix
    return cut.view(narrow_dtype(name)).astype(np.float64)


@runs(amdgpu.MFMA, amdgpu.WMMA, after=WHOLE_WARP)
def _multiply_add(here: Here, *registers: Data) -> list[Data]:
    instruction, types = here.op.attributes["instruction"], here.op.attributes["types"]
    a, b, c = amdgpu.matrix_operands(registers, len(here.op.results))
    (rows, columns), before = _places(instruction, "c"), _by_wave(here, c)
    with np.errstate(all="ignore"):
        product = _operand(here, "a", a, types[0]) @ _operand(here, "b", b, types[1])
        total = product[:, rows, columns] + before
        total = (total.astype(np.int64) if before.dtype.kind == "i" else total).astype(before.dtype)
    return list(np.ascontiguousarray(total.reshape(-1, len(c)).T))
