"""Names the argument that is at fault when a launch is refused."""

from __future__ import annotations

import ast
import dataclasses
import re
import reprlib
from collections.abc import Iterator, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from lanewise.diagnostics import CompileError, LaunchError, UnsupportedFeature
from lanewise.frontend import annotations as annotated
from lanewise.frontend.reads import passed_as
from lanewise.runtime.arrays import Views, view_of

Arguments = Sequence[tuple[str, Any]]
_ARRAY_ATTRIBUTES = ("shape", "size", "ndim", "strides", "T")


class ArgumentError(LaunchError, CompileError):
    """The kernel does not compile for an argument of this kind. Either might be what is wrong."""


def look_at_arrays(arguments: Arguments, views: Views) -> None:
    """Raise for an array that no kernel could take."""
    for name, item in arguments:
        if isinstance(item, tuple | list):
            look_at_arrays([(f"{name}[{k}]", each) for k, each in enumerate(item)], views)
        elif not isinstance(item, int | float | str):
            try:
                views.of(item)
            except LaunchError as error:
                message = f"`{name}` cannot be passed. {error.message}"
                raise LaunchError(message, error.remedy) from error.__cause__


def _is_unusual(item: Any) -> bool:
    """Whether few kernels would take `item`, though one may at compile time."""
    if isinstance(item, int | float | complex | np.generic):
        return passed_as(item) is None
    usual = isinstance(item, tuple | np.dtype) or callable(item) or dataclasses.is_dataclass(item)
    return not usual and view_of(item) is None


def _used_as_arrays(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    for node in nodes:
        match node:
            case ast.Subscript(value=owner) | ast.Call(func=ast.Name("len"), args=[owner]):
                yield owner
            case ast.Attribute(value=owner, attr=name) if name in _ARRAY_ATTRIBUTES:
                yield owner


def explained(error: CompileError, function: FunctionType, arguments: Arguments) -> CompileError:
    """`error`, or an ArgumentError if the kernel's line that failed uses a suspect argument."""
    span = error.location.chain()[0].span if error.location else None
    if not isinstance(span, ast.AST) or isinstance(error, UnsupportedFeature):
        return error
    # The body of a loop or a branch would have had a location of its own.
    parts = [span] if isinstance(span, ast.expr) else ast.iter_child_nodes(span)
    nodes = [node for part in parts if isinstance(part, ast.expr) for node in ast.walk(part)]
    named = {node.id for node in nodes if isinstance(node, ast.Name)}
    indexed = {node.id for node in _used_as_arrays(nodes) if isinstance(node, ast.Name)}
    huge = [int(digits) for digits in re.findall(r"-?\d{19,999}", error.message)]
    hints = annotated.hints(function)
    for name, item in arguments:
        quoted = type(item) is int and item in huge
        if not (name in named or quoted) or annotated.is_const(hints.get(name)):
            continue
        if _is_unusual(item) or (name in indexed and passed_as(item) is not None):
            remedy = "Pass an array, or a number of at most 64 bits."
            if name in indexed:
                remedy = "Pass an array, such as one from numpy.asarray()."
            message = f"`{name}` is {reprlib.repr(item)}, of type {type(item).__name__}."
            return ArgumentError(f"{message} {error.message}", remedy, error.location)
    return error
