"""The intermediate representation: typed SSA values and ops in structured regions."""

from lanewise.ir.builder import Builder
from lanewise.ir.nodes import (
    Constant,
    Effect,
    Function,
    Module,
    Op,
    OpKind,
    Parameter,
    Region,
    Value,
)

__all__ = [
    "Builder",
    "Constant",
    "Effect",
    "Function",
    "Module",
    "Op",
    "OpKind",
    "Parameter",
    "Region",
    "Value",
]
