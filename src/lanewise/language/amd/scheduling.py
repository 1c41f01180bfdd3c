"""The LDS barrier, and hints that order instructions and waves without changing any result."""

from __future__ import annotations

from typing import Any

from lanewise.diagnostics import CompileError
from lanewise.dialects import amdgpu, gpu
from lanewise.frontend.context import current, macro
from lanewise.language.amd.features import require
from lanewise.language.operands import bounded

# In the order of the bits of LLVM's masks.
_SORTS = (
    *("alu", "valu", "salu", "matrix"),
    *("vmem", "vmem_read", "vmem_write", "ds", "ds_read", "ds_write", "transcendental"),
)
# LLVM's other two strategies assume the shape of one particular kernel.
_STRATEGIES = {"small_gemm": 0, "exp_interleave": 3}


@macro
def lds_barrier() -> None:
    """`gpu.barrier` for shared memory alone. It neither waits for nor orders global accesses."""
    require("amdgpu", "amdgpu.lds_barrier")
    current().build.emit(gpu.BARRIER, shared_only=True)


def _hint(name: str, *fields: int) -> None:
    require("amdgpu", f"amdgpu.{name}")
    current().build.emit(amdgpu.HINT, hint=name, fields=fields)


def _mask(sorts: Any) -> int:
    names = sorts if isinstance(sorts, tuple) else (sorts,)
    if not all(isinstance(name, str) and name in _SORTS for name in names):
        raise CompileError(
            "A sort of instruction is given by its name, and several by a tuple of names.",
            f"The names are {', '.join(map(repr, _SORTS))}.",
        )
    return sum({1 << _SORTS.index(name) for name in names})


@macro
def sched_barrier(allow: Any = ()) -> None:
    """The compiler moves no instruction past this point, except those of the sorts in `allow`."""
    _hint("sched_barrier", _mask(allow))


@macro
def sched_group_barrier(sorts: Any, count: int, pipeline: int = 0) -> None:
    """Group `count` earlier instructions of `sorts`. A pipeline's groups run in the order given."""
    size = bounded(count, "The count of a group", range(1, 1025))
    _hint("sched_group_barrier", _mask(sorts), size, bounded(pipeline, "pipeline=", range(1024)))


@macro
def iglp_opt(strategy: str = "small_gemm") -> None:
    """Interleave the matrix instructions around this point with LDS accesses, or with exp."""
    if not isinstance(strategy, str) or strategy not in _STRATEGIES:
        raise CompileError(f"The strategy is {' or '.join(map(repr, _STRATEGIES))}.")
    _hint("iglp_opt", _STRATEGIES[strategy])


@macro
def s_setprio(priority: int) -> None:
    """Set this wave's priority over the others of its SIMD. It starts at 0, of 0 to 3."""
    _hint("s_setprio", bounded(priority, "A priority", range(4)))
