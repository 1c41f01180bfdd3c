"""Comparisons, identity and membership. Integers of different types compare exactly."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable
from functools import reduce
from types import FunctionType
from typing import Any

from lanewise.diagnostics import CompileError
from lanewise.dialects import core
from lanewise.dialects.folding import PREDICATES
from lanewise.frontend import dtypes, shapes
from lanewise.frontend.calls import evaluate_now
from lanewise.frontend.context import Macro, current
from lanewise.frontend.dtypes import WEAK, NumberType
from lanewise.frontend.expressions import unroll
from lanewise.frontend.optionals import Optional
from lanewise.frontend.reads import Step
from lanewise.frontend.values import (
    Array,
    Coded,
    Iteration,
    Number,
    Tracked,
    describe,
    is_constant,
    is_frozen,
    is_reference,
    is_time,
    known,
    number,
    type_of,
)
from lanewise.ir import Constant, Value, types
from lanewise.language import records
from lanewise.language.arithmetic import is_numeric, is_python_number, logical_not
from lanewise.language.conversions import as_number, convert, truth, working
from lanewise.language.registry import macro_for, register

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


def _compare_integers(predicate: str, left: Any, right: Any, type_: NumberType) -> Value:
    build = current().build
    if is_python_number(left):
        return _compare_integers(_MIRRORED[predicate], right, left, type_)
    own = as_number(left)[1]
    if is_python_number(right):
        part = type_.dtype.part
        if not part.lowest <= right <= part.highest:
            return Constant(types.BOOL, PREDICATES[predicate](0, right))
    else:
        other = as_number(right)[1]
        if other.dtype is dtypes.UINT64 and own.dtype.kind == "i":
            return _compare_integers(_MIRRORED[predicate], right, left, type_)
        if own.dtype is dtypes.UINT64 and other.dtype.kind == "i":
            below_zero = core.compare(build, convert(right, other).value, "<", 0)
            plain = core.compare(
                build, convert(left, own).value, predicate, convert(right, own).value
            )
            settled = Constant(types.BOOL, PREDICATES[predicate](0, -1))
            return build(core.SELECT, below_zero, settled, plain)
        type_ = dtypes.promote(NumberType(own.dtype), NumberType(other.dtype))
    return core.compare(build, convert(left, type_).value, predicate, convert(right, type_).value)


def _compare_numbers(predicate: str, left: Any, right: Any) -> Any:
    (left, first), (right, second) = as_number(left), as_number(right)
    type_, build = dtypes.promote(first, second), current().build
    result = NumberType(dtypes.BOOL, type_.weak)
    if first.dtype.kind in "biu" and second.dtype.kind in "biu":
        return number(result, _compare_integers(predicate, left, right, type_))
    if type_.dtype.kind == "c" and predicate not in ("==", "!="):
        raise CompileError("Complex numbers have no order.", "Compare their abs(), or their .real.")
    pairs = zip(working(left, type_).parts, working(right, type_).parts, strict=True)
    tests = [core.compare(build, a, predicate, b) for a, b in pairs]
    both = core.AND if predicate == "==" else core.OR
    return number(result, build(both, *tests) if len(tests) == 2 else tests[0])


def _compare_tuples(predicate: str, left: tuple[Any, ...], right: tuple[Any, ...]) -> Any:
    if predicate in ("==", "!=") and len(left) != len(right):
        return predicate == "!="
    result = PREDICATES[predicate](len(left), len(right))
    for a, b in reversed(list(zip(left, right, strict=False))):
        if predicate == "!=":
            result = compare("!=", a, b) | result
        else:
            result = compare("==", a, b) & result
            if predicate != "==":
                result = compare(predicate[0], a, b) | result
    return result


def _has_no_equality(item: Any) -> bool:
    return not any("__eq__" in vars(cls) for cls in type(item).__mro__[:-1])


def compare(predicate: str, left: Any, right: Any) -> Any:
    if is_reference(left) and is_reference(right) and predicate in ("==", "!="):
        return _compare_tuples(predicate, records.contents(left), records.contents(right))
    if is_numeric(left) and is_numeric(right):
        if is_python_number(left) and is_python_number(right):
            return evaluate_now(PREDICATES[predicate], left, right)
        return _compare_numbers(predicate, left, right)
    if isinstance(left, tuple) and isinstance(right, tuple):
        return _compare_tuples(predicate, left, right)
    if is_constant(left) and is_constant(right):
        return evaluate_now(PREDICATES[predicate], left, right)
    pair = (left, right)
    if Coded in map(type, pair) or any(map(is_time, pair)):
        if not any(each is None or isinstance(each, str) for each in pair):
            return current().language.on_codes(PREDICATES[predicate], left, right)
    if predicate in ("==", "!=") and not any(isinstance(each, Array) for each in pair):
        objects = [each.object if isinstance(each, Tracked) else each for each in pair]
        if type_of(left) is type_of(right) and is_frozen(objects[0]):
            return _compare_tuples(predicate, *(tuple(shapes.fields(each)) for each in pair))
        simple = (Number, str, type(None), FunctionType)
        if any(isinstance(each, simple) or _has_no_equality(each) for each in objects):
            same = is_same(left, right)
            return same if predicate == "==" else logical_not(same)
    raise CompileError(
        f"`{predicate}` does not take {describe(left)} and {describe(right)}.",
        "A thread works on elements: index the array."
        if Array in map(type, pair)
        else "Compare numbers, or tuples of them.",
    )


def _comparison(predicate: str) -> Callable[[Any, Any], Any]:
    return lambda left, right, /: compare(predicate, left, right)


for _predicate, _function in PREDICATES.items():
    register(Macro(_comparison(_predicate), _predicate), _function)


def pinned(item: Any) -> Any:
    """The Python object behind `item`, which launches will then check by identity."""
    return current().recorder.pin(item) if isinstance(item, Tracked) else item


@macro_for(operator.is_)
def is_same(left: Any, right: Any, /) -> Any:
    if {type(left), type(right)} == {Optional, type(None)}:
        return logical_not((right if left is None else left).present)
    if left is None or right is None or left is right:
        return left is right
    if isinstance(left, Coded) or isinstance(right, Coded):
        return current().language.on_codes(operator.is_, left, right)
    if isinstance(left, Number) or isinstance(right, Number):
        if not (is_numeric(left) and is_numeric(right)):
            return False
        if as_number(left)[1] == as_number(right)[1] == WEAK[bool]:
            return compare("==", left, right)
        raise CompileError("`is` does not compare run-time numbers.", "Use ==.")
    if isinstance(left, Array) and isinstance(right, Array):
        raise CompileError(
            "`is` does not compare arrays, since any two arguments may be the same.",
            "Pass a flag that says whether they are.",
        )
    return pinned(left) is pinned(right)


@macro_for(operator.contains)
def contains(container: Any, item: Any, /) -> Any:
    tracer = current()
    item = known(item)
    if isinstance(container, Tracked) and is_constant(item):
        return tracer.recorder.read(container, Step.CONTAINS, item)
    if is_constant(container) and is_constant(item):
        return evaluate_now(operator.contains, container, item)
    if issubclass(type_of(container), enum.Flag):
        return tracer.language.on_codes(operator.contains, container, item)
    items = tracer.language.iterate(container)
    if isinstance(items, Iteration) and (items.item or as_number(item)[1].dtype.kind not in "biu"):
        return tracer.call(_occurs, items, item)
    if isinstance(items, Iteration):
        return tracer.call(_in_range, item, items.start, items.stop, items.step)
    tests = (truth(compare("==", item, each)) for each in unroll(tracer, items))
    none: Value = Constant(types.BOOL, False)
    return number(WEAK[bool], reduce(lambda a, b: tracer.build(core.OR, a, b), tests, none))


def _occurs(items: Any, wanted: Any) -> Any:
    return any(item == wanted for item in items)


def _in_range(item: Any, start: Any, stop: Any, step: Any) -> Any:
    between = start <= item < stop if step > 0 else stop < item <= start
    return between and (int(item) - start) % step == 0
