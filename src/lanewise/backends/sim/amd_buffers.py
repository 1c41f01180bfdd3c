"""Buffer accesses. Each is the plain access of the lanes whose offset is within the size."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.backends.sim.arithmetic import dtype_of
from lanewise.backends.sim.batch import Here, Launch
from lanewise.backends.sim.instructions import STAGES, runs
from lanewise.backends.sim.lanes import Data
from lanewise.dialects import amdgpu, core
from lanewise.ir import Op
from lanewise.ir.types import Vector

_PLAIN_KINDS = {
    amdgpu.BUFFER_LOAD: core.LOAD,
    amdgpu.BUFFER_STORE: core.STORE,
    amdgpu.BUFFER_ATOMIC: core.ATOMIC,
    amdgpu.BUFFER_COMPARE_EXCHANGE: core.COMPARE_EXCHANGE,
}


def _plain_ops(launch: Launch) -> dict[Op, Op]:
    plain = {}
    for op in launch.program.module.walk():
        if op.kind in _PLAIN_KINDS:
            operands = [op.operands[0], *op.operands[3:]]
            plain[op] = Op(_PLAIN_KINDS[op.kind], operands, op.attributes, op.location)
            plain[op].results = op.results
    return plain


def _within(here: Here, size: Data, offset: Data, width: int) -> Data:
    size, offset = (here.lanes.spread(each).astype(np.int64) for each in (size, offset))
    for position in np.flatnonzero(size > amdgpu.BUFFER_BYTES):
        problem = f"describes a buffer of {size[position]:,} bytes, which is too large."
        raise here.error(here.lanes.index[position], problem)
    # Chips differ in which of its bytes such an access reaches.
    for position in np.flatnonzero((offset < size) & (offset + width > size)):
        raise here.error(
            here.lanes.index[position],
            f"makes an access that is partly out of bounds: {width} bytes at byte "
            f"{offset[position]:,} of a buffer of {size[position]:,}.",
        )
    return offset < size


def _require_uniform(here: Here, *fields: Data) -> None:
    waves = here.lanes.index // here.batch.warp
    for field in (each for each in fields if each.ndim):
        for position in np.flatnonzero(field != field[np.searchsorted(waves, waves)]):
            problem = "describes another buffer than the first lane of its wave does."
            raise here.error(here.lanes.index[position], problem)


@runs(*_PLAIN_KINDS)
def _access(here: Here, base: Data, size: Data, offset: Data, *given: Data) -> Data:
    plain, spread = here.batch.launch.part(_plain_ops)[here.op], here.lanes.spread
    if here.op.attributes.get("uniform"):
        _require_uniform(here, base, size)
    type_ = (plain.results or plain.operands)[-1].type
    each, dtype = (type_.lanes,) if isinstance(type_, Vector) else (), dtype_of(type_)
    within = _within(here, size, offset, dtype.itemsize * max((1, *each)))
    result = np.zeros((here.lanes.size, *each), dtype)
    if (lanes := here.lanes.split(within)[0]) is not None:
        action: Any = STAGES[plain.kind][-1]
        operands = (spread(each)[within] for each in (base + offset.astype(np.int64), *given))
        found = action(Here(here.batch, plain, lanes), *operands)
        result[within] = found if plain.results else 0
    return result if plain.results else None
