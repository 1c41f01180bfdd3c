"""numba's `cuda`, as names and options on the one compiler. docs/numba.md has the differences."""

import importlib
from typing import Any

from lanewise import types as types
from lanewise.cuda.captures import literal_unroll as literal_unroll
from lanewise.cuda.decorator import jit as jit
from lanewise.cuda.device import *  # noqa: F403
from lanewise.cuda.errors import KernelRuntimeError as KernelRuntimeError
from lanewise.cuda.errors import TypingError as TypingError
from lanewise.cuda.hints import In as In
from lanewise.cuda.hints import InOut as InOut
from lanewise.cuda.hints import Out as Out
from lanewise.cuda.vector_names import VECTORS as _VECTORS
from lanewise.types import *  # noqa: F403

# These are imported on first use. A name that is also its module's stands for that module.
_NAMES_OF_MODULES = {
    **{name: name for name in ("args", "cg", "config", "fp16", "libdevice", "random")},
    "bf16": "bf16 bfloat16",
    "compiling": "compile compile_all compile_for_current_device compile_ptx "
    "compile_ptx_for_current_device",
    "cudadrv": "cudadrv devicearray devices driver runtime",
    "host.contexts": "current_context defer_cleanup profile_start profile_stop profiling "
    "require_context synchronize",
    "host.creation": "device_array device_array_like to_device",
    "host.devices": "cuda_error is_available",
    "host.errors": "CudaSupportError NoGpuWarning",
    "host.host_arrays": "managed_array managed_array_like mapped mapped_array mapped_array_like "
    "pinned pinned_array pinned_array_like",
    "host.interfaces": "as_cuda_array from_cuda_array_interface is_cuda_array",
    "host.memory": "MemoryInfo MemoryPointer",
    "host.queries": "close detect get_current_device gpus is_bfloat16_supported "
    "is_float16_supported is_fp8_supported list_devices select_device",
    "host.sharing": "open_ipc_array",
    "host.streams": "default_stream event event_elapsed_time external_stream "
    "legacy_default_stream per_thread_default_stream stream",
    "host.versions": "is_supported_version",
    "linkables": "Archive Cubin CUSource Fatbin LinkableCode LTOIR Object PTXSource",
    "linking": "declare_device ffi",
    "pointers": "carray farray",
    "reduction": "Reduce reduce",
    "ufuncs.decorators": "guvectorize vectorize",
    "vectors": " ".join(_VECTORS),
}
_SLOW_TO_IMPORT = {
    name: module for module, names in _NAMES_OF_MODULES.items() for name in names.split()
}


def __getattr__(name: str) -> Any:
    if name not in _SLOW_TO_IMPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_SLOW_TO_IMPORT[name]}")
    globals()[name] = module if _SLOW_TO_IMPORT[name] == name else getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_SLOW_TO_IMPORT})
