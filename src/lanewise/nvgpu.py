"""NVIDIA's own instructions, for use inside kernels.

Each needs a feature. On a target without it the kernel is refused with `UnsupportedFeature`, so
portable kernels keep these behind `if gpu.has(feature):`.
"""

from lanewise.language.nvidia.assembly import asm
from lanewise.language.nvidia.copies import (
    cp_async,
    cp_async_arrive,
    cp_async_commit,
    cp_async_wait,
    tensor_map,
    tensormap_replace,
    tma_commit,
    tma_load,
    tma_store,
    tma_wait,
)
from lanewise.language.nvidia.matrices import ldmatrix, mma, stmatrix
from lanewise.language.nvidia.synchronisation import (
    cluster_arrive,
    cluster_barrier,
    cluster_id,
    cluster_rank,
    cluster_size,
    cluster_wait,
    elect,
    launch_dependents,
    mbarriers,
    named_barrier,
    proxy_fence,
    remote,
    wait_for_previous,
)
from lanewise.language.nvidia.warpgroups import (
    accumulator,
    setmaxnreg,
    warpgroup_id,
    wgmma,
    wgmma_wait,
)

__all__ = [
    "accumulator",
    "asm",
    "cluster_arrive",
    "cluster_barrier",
    "cluster_id",
    "cluster_rank",
    "cluster_size",
    "cluster_wait",
    "cp_async",
    "cp_async_arrive",
    "cp_async_commit",
    "cp_async_wait",
    "elect",
    "launch_dependents",
    "ldmatrix",
    "mbarriers",
    "mma",
    "named_barrier",
    "proxy_fence",
    "remote",
    "setmaxnreg",
    "stmatrix",
    "tensor_map",
    "tensormap_replace",
    "tma_commit",
    "tma_load",
    "tma_store",
    "tma_wait",
    "wait_for_previous",
    "warpgroup_id",
    "wgmma",
    "wgmma_wait",
]
