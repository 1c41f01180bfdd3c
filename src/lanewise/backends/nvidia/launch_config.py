"""CUlaunchConfig and its attributes, for the launches that cuLaunchKernel cannot express."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.backends.protocols import Program
from lanewise.language.native import foreign, memory
from lanewise.language.primitives import Integer
from lanewise.language.threads import local

COOPERATIVE, CLUSTER_DIMENSION, PROGRAMMATIC_SERIALIZATION = 2, 4, 6  # The numbers of cuda.h.
CONFIG_WORDS = 7


class _Attribute(ctypes.Structure):
    _fields_ = (("id", ctypes.c_uint64), ("value", ctypes.c_uint32 * 16))


def attributes(values: Mapping[int, tuple[int, ...]]) -> ctypes.Array[_Attribute]:
    return (_Attribute * len(values))(*(_Attribute(*each) for each in values.items()))


def attributes_of(program: Program) -> ctypes.Array[_Attribute]:
    """The size of a cluster is not among them, since the code states it."""
    if program.cooperative:  # All its blocks start together, so none of them can start early.
        return attributes({COOPERATIVE: (1,)})
    return attributes({PROGRAMMATIC_SERIALIZATION: (1,)} if program.dependent else {})


def config_words(sizes: Any, shared_bytes: Any, stream: Any, listed: Any, count: Any) -> Any:
    """`sizes` are the grid and the block. This is both ordinary Python and kernel code."""
    pairs = [sizes[first] | sizes[first + 1] << 32 for first in (0, 2, 4)]
    return (*pairs, shared_bytes, stream, listed, count)


def config(
    sizes: Sequence[int], shared_bytes: int, stream: int, listed: ctypes.Array[_Attribute]
) -> ctypes.Array[ctypes.c_int64]:
    """The caller keeps `listed` alive."""
    words = config_words(sizes, shared_bytes, stream, ctypes.addressof(listed), len(listed))
    return (ctypes.c_int64 * CONFIG_WORDS)(*words)


def launch_natively(
    launch: Integer,
    kernel: Integer,
    record: Integer,
    shared_bytes: Integer,
    stream: Integer,
    parameters: Integer,
    listed: Integer,
    count: Integer,
) -> Integer:
    """The native launcher's call of cuLaunchKernelEx, which is at `launch`."""
    words = local(CONFIG_WORDS, np.int64)
    words[:] = config_words(memory(record), shared_bytes, stream, listed, count)
    return int(foreign(launch, np.int32, words, kernel, parameters, 0))
