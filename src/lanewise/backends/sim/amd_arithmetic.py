"""AMD's byte permutes, float8 conversions and approximations, which round correctly here."""

from __future__ import annotations

import numpy as np

from lanewise.backends.sim.arithmetic import APPROXIMATIONS, flushed, narrow_dtype
from lanewise.backends.sim.batch import Here
from lanewise.backends.sim.instructions import runs
from lanewise.backends.sim.lanes import Data
from lanewise.dialects import amdgpu


@runs(amdgpu.APPROXIMATE)
def _approximate(here: Here, x: Data) -> Data:
    exact = APPROXIMATIONS[name := here.op.attributes["function"]]
    if name in ("sin", "cos"):  # They take turns of the circle.
        return exact(2 * np.pi * np.fmod(x.astype(np.float64), 1)).astype(np.float32)
    return flushed(exact(flushed(x).astype(np.float64)).astype(np.float32))


@runs(amdgpu.PERMUTE_BYTES)
def _permute_bytes(here: Here, *words: Data) -> Data:
    picks = enumerate(here.op.attributes["picks"])
    return sum((words[pick // 4] >> pick % 4 * 8 & 0xFF) << 8 * k for k, pick in picks)


@runs(amdgpu.NARROW_FLOAT8)
def _narrow(here: Here, x: Data) -> Data:
    return np.asarray(x).astype(narrow_dtype(here.op.attributes["format"])).view(np.uint8)[()]
