"""AMD's byte permutes, float8 conversions and approximations, which round correctly here."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from lanewise.backends.sim.arithmetic import narrow_dtype
from lanewise.backends.sim.batch import Here
from lanewise.backends.sim.instructions import runs
from lanewise.backends.sim.lanes import Data
from lanewise.dialects import amdgpu

_FLUSHING: dict[str, Callable[[Data], Data]] = {
    "exp2": np.exp2,
    "log2": np.log2,
    "rcp": np.reciprocal,
    "rsq": lambda x: 1 / np.sqrt(x),
    "sqrt": np.sqrt,
}
_OF_TURNS = {"sin": np.sin, "cos": np.cos}


def _flushed(x: Data) -> Data:
    return x * (abs(x) >= np.finfo(np.float32).tiny)


@runs(amdgpu.APPROXIMATE)
def _approximate(here: Here, x: Data) -> Data:
    name, x = here.op.attributes["function"], x.astype(np.float64)
    if name in _OF_TURNS:
        return _OF_TURNS[name](2 * np.pi * np.fmod(x, 1)).astype(np.float32)
    return _flushed(_FLUSHING[name](_flushed(x)).astype(np.float32))


@runs(amdgpu.PERMUTE_BYTES)
def _permute_bytes(here: Here, *words: Data) -> Data:
    picks = enumerate(here.op.attributes["picks"])
    return sum((words[pick // 4] >> pick % 4 * 8 & 0xFF) << 8 * k for k, pick in picks)


@runs(amdgpu.NARROW_FLOAT8)
def _narrow(here: Here, x: Data) -> Data:
    return np.asarray(x).astype(narrow_dtype(here.op.attributes["format"])).view(np.uint8)[()]


@runs(amdgpu.WIDEN_FLOAT8)
def _widen(here: Here, bits: Data) -> Data:
    return np.asarray(bits).view(narrow_dtype(here.op.attributes["format"])).astype(np.float32)[()]
