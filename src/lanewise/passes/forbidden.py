"""Refuses the parts of the language that `forbid=` has switched off."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.diagnostics import CompileError, Location
from lanewise.dialects import amdgpu, core
from lanewise.ir import Module, Op
from lanewise.ir.types import F64, TileType

_REMEDIES = {
    "float64": 'Convert with lanewise.float32(), or set literals="narrow".',
    "print": "Write the values to an array.",
    "assert": "Test with `if`, and write the outcome to an array.",
    "raise": "Write the outcome to an array, and return.",
    "atomics": "Give each thread its own element.",
    "local_arrays": "Use variables or tuples, or pass a scratch array.",
    "recursion": "Write it as a loop.",
    "extern": "Write the function in Python.",
}
FEATURES = frozenset(_REMEDIES)
_ATOMICS = (
    *(core.ATOMIC, core.COMPARE_EXCHANGE, core.ATOMIC_LOAD, core.ATOMIC_STORE),
    *(amdgpu.BUFFER_ATOMIC, amdgpu.BUFFER_COMPARE_EXCHANGE),
)
_OF_KINDS = {
    **dict.fromkeys(_ATOMICS, "atomics"),
    **{core.PRINT: "print", core.ALLOCATE: "local_arrays", core.CALL_LINKED: "extern"},
}


def refusal(feature: str, location: Location | None) -> CompileError:
    message = f"This needs {feature}, which the kernel's forbid= has switched off."
    return CompileError(message, _REMEDIES[feature], location)


def _ops(module: Module) -> Iterator[Op]:
    for op in module.walk():
        yield from op.attributes["body"].ops if "body" in op.attributes else ()
        yield op


def refuse_ops(module: Module, forbidden: frozenset[str]) -> None:
    """Even an op whose result nobody uses counts."""
    for op in _ops(module):
        if (feature := _OF_KINDS.get(op.kind)) in forbidden:
            raise refusal(str(feature), op.location)


def refuse_float64(module: Module) -> None:
    """It takes a module with no dead code, since each Python float starts out as a float64."""
    for op in (op for op in _ops(module) if not op.regions or op.kind is core.FOR):
        for value in (*op.results, *op.operands):
            part = value.type.dtype.part if isinstance(value.type, TileType) else value.type
            if part is F64:
                raise refusal("float64", op.location)
