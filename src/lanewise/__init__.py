"""Lanewise compiles Python functions to kernels for GPUs and the CPU."""

import importlib
from typing import TYPE_CHECKING, Any

from lanewise import gpu, nvgpu, random
from lanewise.compiler.cache import cache_info
from lanewise.compiler.pipeline import Compiled
from lanewise.diagnostics import (
    CompileError,
    KernelError,
    LaunchError,
    PromotionWarning,
    UnsupportedFeature,
)
from lanewise.frontend import dtypes
from lanewise.frontend.annotations import Const
from lanewise.frontend.hooks import Hooks
from lanewise.frontend.overlays import Overlays
from lanewise.kernels.ahead_of_time import compile
from lanewise.kernels.kernel import Kernel, device, kernel
from lanewise.language.c_types import ConstPointer, Pointer, Vector
from lanewise.language.externs import Binary, CudaSource, LtoIr, PtxSource, extern
from lanewise.language.scalars import cdiv
from lanewise.runtime.places import available_places, synchronize
from lanewise.targets import Target, target
from lanewise.version import __version__

if TYPE_CHECKING:
    # No other form lets a checker accept the number in `Array[float32, 2]`.
    from typing import Annotated as Array

    from lanewise import amdgpu, cuda, tile, types
    from lanewise.backends.sim.counting import count_accesses
    from lanewise.cuda.ufuncs.on_host import guvectorize, vectorize
    from lanewise.fusion.decorator import conv2d, fuse
    from lanewise.integrations.jax_calls.kernels import jax_function
    from lanewise.integrations.torch_operators import torch_operator
    from lanewise.kernels.device_functions import compile_device
    from lanewise.kernels.tuning.decorator import autotune
    from lanewise.measuring.limits import device_limits
    from lanewise.measuring.measurements import bench
    from lanewise.measuring.sweeps import sweep
else:
    from lanewise.frontend.annotations import Array

__all__ = [
    "Array",
    "Binary",
    "CompileError",
    "Compiled",
    "Const",
    "ConstPointer",
    "CudaSource",
    "Hooks",
    "Kernel",
    "KernelError",
    "LaunchError",
    "LtoIr",
    "Overlays",
    "Pointer",
    "PromotionWarning",
    "PtxSource",
    "Target",
    "UnsupportedFeature",
    "Vector",
    "__version__",
    "amdgpu",
    "autotune",
    "available_places",
    "bench",
    "cache_info",
    "cdiv",
    "compile",
    "compile_device",
    "conv2d",
    "count_accesses",
    "cuda",
    "device",
    "device_limits",
    "extern",
    "fuse",
    "gpu",
    "guvectorize",
    "jax_function",
    "kernel",
    "nvgpu",
    "random",
    "sweep",
    "synchronize",
    "target",
    "tile",
    "torch_operator",
    "types",
    "vectorize",
]

for _error in (CompileError, KernelError, LaunchError, UnsupportedFeature):
    _error.__module__ = __name__


_SLOW_TO_IMPORT = {
    "autotune": "kernels.tuning.decorator",
    "bench": "measuring.measurements",
    "compile_device": "kernels.device_functions",
    "conv2d": "fusion.decorator",
    "count_accesses": "backends.sim.counting",
    "device_limits": "measuring.limits",
    "fuse": "fusion.decorator",
    "guvectorize": "cuda.ufuncs.on_host",
    "jax_function": "integrations.jax_calls.kernels",
    "sweep": "measuring.sweeps",
    "torch_operator": "integrations.torch_operators",
    "vectorize": "cuda.ufuncs.on_host",
}


def __getattr__(name: str) -> Any:
    """What is slow to import: some functions, and scalar types such as `bfloat16`."""
    if name in _SLOW_TO_IMPORT:
        return getattr(importlib.import_module(f"lanewise.{_SLOW_TO_IMPORT[name]}"), name)
    if name in ("amdgpu", "cuda", "tile", "types"):
        return importlib.import_module(f"lanewise.{name}")
    dtype = dtypes.BY_NAME.get("bool" if name == "bool_" else name)
    if dtype is None:
        types = importlib.import_module("lanewise.types")  # It has numba's other names.
        if name not in (*types.__all__, "from_dtype", "typeof"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(types, name)
    globals()[name] = dtype.scalar_type
    return dtype.scalar_type


def __dir__() -> list[str]:
    return [*__all__, *dtypes.BY_NAME]
