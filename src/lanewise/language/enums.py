"""Members of enums that are chosen at run time.

If all of an enum's values are integers, a member's code is its value. Otherwise it is its position.
"""

from __future__ import annotations

import enum
import inspect
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

from lanewise.diagnostics import CompileError, MissingAttribute
from lanewise.frontend import objects, shapes
from lanewise.frontend.context import current
from lanewise.frontend.values import (
    Coded,
    Method,
    Tracked,
    coded,
    codes_of,
    describe,
    is_coded_by_value,
    sort_of,
    weak_int,
)
from lanewise.language.conversions import truth
from lanewise.language.indexing import as_index, index_value
from lanewise.language.primitives import select

_OF_FLAGS = operator.and_, operator.or_, operator.xor


def code_of(member: Any) -> Any:
    if isinstance(member, Coded):
        return weak_int(member.code)
    cls = sort_of(member)
    return member.value if is_coded_by_value(cls) else codes_of(cls)[member]


def _for_each_member(member: Coded, name: str, read: Callable[[Any], Any]) -> Any:
    if issubclass(member.sort, enum.Flag):
        raise MissingAttribute(f"A flag that is chosen at run time has no `{name}`.", "Use .value.")
    call, ((first, _), *rest) = current().call, codes_of(member.sort).items()
    result = read(first)
    for each, code in rest:
        try:
            shapes.join(shapes.shape_of(result), shapes.shape_of(read(each)))
        except shapes.Mismatch:
            raise CompileError(
                f"The `{name}` of {describe(member)} must be known at compile time.",
                "Compare the member, or give all members numbers, or tuples of one length.",
            ) from None
        result = select(call(operator.eq, code_of(member), code), read(each), result)
    return result


def attribute(member: Coded, name: str) -> Any:
    tracer, cls = current(), member.sort
    if name == "value" and is_coded_by_value(cls):
        return code_of(member)
    found = inspect.getattr_static(cls, name, None)
    if isinstance(found, FunctionType):
        return Method(objects.attribute(tracer, cls, name), member)
    if isinstance(found, property):
        getter = objects.attribute(tracer, objects.attribute(tracer, cls, name), "fget")
        return tracer.call(getter, member)
    if issubclass(cls, int) and hasattr(int, name):
        return objects.attribute(tracer, code_of(member), name)
    return _for_each_member(member, name, lambda each: objects.attribute(tracer, each, name))


def look_up(cls: Any, value: Any) -> Any:
    """`cls(value)`, for a value that is known only at run time."""
    if sort_of(value) is cls:
        return value
    tracer = current()
    if issubclass(cls, enum.Flag):
        code = as_index(value, f"{cls.__name__}()")
        known = 0
        for each in cls.__members__.values():
            known |= each.value
        valid = issubclass(cls, int) or tracer.call(operator.eq, code & ~known, 0)
    else:
        code, valid = 0, False
        for each, own in codes_of(cls).items():
            matches = tracer.call(operator.eq, value, each.value)
            code, valid = select(matches, own, code), valid | matches
    tracer.fail_unless(truth(valid), "ValueError", lambda: [value, f" is not a {cls.__name__}"])
    return coded(cls, index_value(code))


def operate(function: Any, *items: Any) -> Any:
    """An operator with a member among its operands, if it is more than arithmetic on integers."""
    call, cls = current().call, sort_of(items[0])
    if function is bool:
        if issubclass(cls, enum.Flag):
            return call(bool, code_of(items[0]))
        return _for_each_member(items[0], "truth", bool)
    alike = all(sort_of(each) is cls and not isinstance(each, Tracked) for each in items)
    if function in (operator.eq, operator.ne, operator.is_):
        test = operator.ne if function is operator.ne else operator.eq
        return call(test, *map(code_of, items)) if alike else test is operator.ne
    if alike and issubclass(cls, enum.Flag):
        if function in _OF_FLAGS:
            return coded(cls, index_value(call(function, *map(code_of, items))))
        if function is operator.contains:
            whole, part = map(code_of, items)
            return call(operator.eq, whole & part, part)
    raise CompileError(
        f"{function.__name__}() does not take {' and '.join(map(describe, items))}.",
        "Take its .value, or use an IntEnum.",
    )
