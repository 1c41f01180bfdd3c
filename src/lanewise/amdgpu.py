"""AMD's own instructions, for use inside kernels.

Each needs a feature. On a target without it the kernel is refused with `UnsupportedFeature`, so
portable kernels keep these behind `if gpu.has(feature):`.
"""

from lanewise.language.amd.buffers import (
    buffer_atomic_add,
    buffer_atomic_and,
    buffer_atomic_cas,
    buffer_atomic_exchange,
    buffer_atomic_max,
    buffer_atomic_min,
    buffer_atomic_or,
    buffer_atomic_xor,
    buffer_load,
    buffer_store,
)
from lanewise.language.amd.lanes import dpp, read_first_lane, swizzle
from lanewise.language.amd.matrices import mfma, positions, wmma
from lanewise.language.amd.scheduling import (
    iglp_opt,
    lds_barrier,
    s_setprio,
    sched_barrier,
    sched_group_barrier,
)

__all__ = [
    "buffer_atomic_add",
    "buffer_atomic_and",
    "buffer_atomic_cas",
    "buffer_atomic_exchange",
    "buffer_atomic_max",
    "buffer_atomic_min",
    "buffer_atomic_or",
    "buffer_atomic_xor",
    "buffer_load",
    "buffer_store",
    "dpp",
    "iglp_opt",
    "lds_barrier",
    "mfma",
    "positions",
    "read_first_lane",
    "s_setprio",
    "sched_barrier",
    "sched_group_barrier",
    "swizzle",
    "wmma",
]
