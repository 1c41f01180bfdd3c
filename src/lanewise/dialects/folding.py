"""Folds of the core ops, applied as they are built. Each gives what running the op would give.

Only what the compiler itself must know is folded here: integers, comparisons and conversions.
Float arithmetic is left to LLVM.
"""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from lanewise.ir import Constant, OpKind, Value
from lanewise.ir.types import BOOL, F32, Scalar

PREDICATES: dict[str, Callable[[Any, Any], Any]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_INTEGER: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "absolute": abs,
    "minimum": min,
    "maximum": max,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "floor_divide": lambda a, b: a // b if b else 0,
    "modulo": lambda a, b: a % b if b else 0,
    "shift_left": lambda a, b: a << b if 0 <= b < 64 else 0,
    "shift_right": lambda a, b: a >> (b if 0 <= b < 64 else 64),
}
_RIGHT_IDENTITY = {"add": 0, "subtract": 0, "multiply": 1, "floor_divide": 1, "or": 0, "xor": 0}
_LEFT_IDENTITY = {"add": 0, "multiply": 1, "or": 0, "xor": 0}
_SINGLE, _EXACT_INTEGERS = struct.Struct("f"), 2**53

Fold = Callable[[Sequence[Value], Any, dict[str, Any]], Value | None]


def convert(number: Any, to: Scalar) -> Any:
    """`number` as CAST would convert it."""
    if to is BOOL:
        return bool(number)
    if to is F32:
        if -_EXACT_INTEGERS <= number <= _EXACT_INTEGERS:
            return _SINGLE.unpack(_SINGLE.pack(number))[0]
        with np.errstate(over="ignore"):
            # Going through a Python float would round a large integer twice.
            exact = np.asarray(number) if -(2**63) <= number < 2**64 else np.float64(number)
            return float(exact.astype(np.float32))
    if to.kind == "f":
        return float(number)
    if isinstance(number, float):
        return 0 if math.isnan(number) else int(min(max(number, to.lowest), to.highest))
    return to.wrap(int(number))


def _integer_fold(name: str) -> Fold:
    compute = _INTEGER[name]
    left_identity, right_identity = _LEFT_IDENTITY.get(name), _RIGHT_IDENTITY.get(name)

    def fold(operands: Sequence[Value], to: Any, _: dict[str, Any]) -> Value | None:
        if to.kind == "f" or not isinstance(to, Scalar):
            return None
        left, right = operands[0], operands[-1]
        if isinstance(right, Constant):
            if isinstance(left, Constant):
                numbers = (left.number, right.number)[: len(operands)]
                return Constant(to, convert(compute(*numbers), to))
            return left if right.number == right_identity else None
        return right if isinstance(left, Constant) and left.number == left_identity else None

    return fold


def _compare(operands: Sequence[Value], to: Any, attributes: dict[str, Any]) -> Value | None:
    left, right = operands
    if to is BOOL and isinstance(left, Constant) and isinstance(right, Constant):
        return Constant(BOOL, PREDICATES[attributes["predicate"]](left.number, right.number))
    return None


def _select(operands: Sequence[Value], _: Any, __: dict[str, Any]) -> Value | None:
    condition, first, second = operands
    if isinstance(condition, Constant) and not isinstance(condition.number, tuple):
        return first if condition.number else second
    return first if first is second else None


def _cast(operands: Sequence[Value], to: Any, _: dict[str, Any]) -> Value | None:
    (value,) = operands
    if value.type == to:
        return value
    if isinstance(value, Constant) and isinstance(to, Scalar):
        return Constant(to, convert(value.number, to))
    return None


def _bitcast(operands: Sequence[Value], to: Any, _: dict[str, Any]) -> Value | None:
    return operands[0] if operands[0].type == to else None


def install(declarations: Iterable[object]) -> None:
    """Give the op kinds among `declarations` their folds."""
    folds: dict[str, Fold] = {name: _integer_fold(name) for name in _INTEGER}
    folds.update(compare=_compare, select=_select, cast=_cast, bitcast=_bitcast)
    for kind in declarations:
        if isinstance(kind, OpKind):
            kind.fold = folds.get(kind.name)
