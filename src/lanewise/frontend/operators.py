"""Every operator is a call: of an operand's special method, or of the function in `operator`."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import Any

from lanewise.frontend import objects
from lanewise.frontend.frames import Frame
from lanewise.frontend.optionals import unwrapped
from lanewise.frontend.values import Number

# Each operator's function, its special method, and that of the right operand.
OPERATORS: dict[type, tuple[Callable[..., Any], str, str]] = {
    node: (getattr(operator, f"__{name}__"), f"__{name}__", f"__{mirror or 'r' + name}__")
    for node, name, mirror in [
        *[(ast.Add, "add", ""), (ast.Sub, "sub", ""), (ast.Mult, "mul", "")],
        *[(ast.Div, "truediv", ""), (ast.FloorDiv, "floordiv", ""), (ast.Mod, "mod", "")],
        *[(ast.Pow, "pow", ""), (ast.LShift, "lshift", ""), (ast.RShift, "rshift", "")],
        *[(ast.BitAnd, "and", ""), (ast.BitOr, "or", ""), (ast.BitXor, "xor", "")],
        *[(ast.USub, "neg", ""), (ast.UAdd, "pos", ""), (ast.Invert, "invert", "")],
        *[(ast.Lt, "lt", "gt"), (ast.LtE, "le", "ge"), (ast.Gt, "gt", "lt")],
        *[(ast.GtE, "ge", "le"), (ast.Eq, "eq", "eq"), (ast.NotEq, "ne", "ne")],
        *[(ast.MatMult, "matmul", ""), (ast.Subscript, "getitem", "")],
    ]
}


def operate(frame: Frame, node: ast.AST, operation: type, *operands: Any) -> Any:
    function, forward, mirror = OPERATORS[operation]
    frame.at(node)
    tracer = frame.tracer
    if type(operands[0]) is not Number or type(operands[-1]) is not Number:
        if method := objects.special_method(tracer, operands[0], forward):
            return tracer.call(method, *operands[1:])
        if method := objects.special_method(tracer, operands[-1], mirror):
            return tracer.call(method, operands[0])
    return tracer.call_as_written(function, operands, {})


def store(frame: Frame, node: ast.AST, owner: Any, index: Any, item: Any) -> None:
    frame.at(node)
    if method := objects.special_method(frame.tracer, owner, "__setitem__"):
        frame.tracer.call(method, index, item)
    else:
        frame.tracer.call(operator.setitem, unwrapped(owner), index, unwrapped(item))
