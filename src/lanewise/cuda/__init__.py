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
from lanewise.cuda.host import NAMES as _ON_THE_HOST
from lanewise.cuda.vector_names import VECTORS as _VECTORS
from lanewise.types import *  # noqa: F403

# What few programs use is imported on first use: each name, and its module in this package.
_SLOW_TO_IMPORT: dict[str, str] = {}
_SLOW_TO_IMPORT |= _ON_THE_HOST
_SLOW_TO_IMPORT |= {"config": "config", "declare_device": "linking", "ffi": "linking"}
_SLOW_TO_IMPORT |= dict.fromkeys(
    ("LinkableCode", "CUSource", "PTXSource", "LTOIR", "Cubin", "Fatbin", "Object", "Archive"),
    "linkables",
)
_SLOW_TO_IMPORT |= {
    f"compile{form}": "compiling"
    for form in ("", "_all", "_ptx", "_for_current_device", "_ptx_for_current_device")
}
_SLOW_TO_IMPORT |= dict.fromkeys(("vectorize", "guvectorize"), "ufuncs.decorators")
_SLOW_TO_IMPORT |= dict.fromkeys(("reduce", "Reduce"), "reduction")
_SLOW_TO_IMPORT |= dict.fromkeys(_VECTORS, "vectors")
_SLOW_TO_IMPORT |= {name: name for name in ("args", "bf16", "cg", "fp16", "libdevice", "random")}
_SLOW_TO_IMPORT["bfloat16"] = "bf16"
_SLOW_TO_IMPORT |= dict.fromkeys(("carray", "farray"), "pointers")


def __getattr__(name: str) -> Any:
    if name not in _SLOW_TO_IMPORT:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_SLOW_TO_IMPORT[name]}")
    globals()[name] = module if _SLOW_TO_IMPORT[name] == name else getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *_SLOW_TO_IMPORT})
